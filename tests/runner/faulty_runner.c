/* A runner for the tests. It computes on the plain kernels, and the option `bug` plants one of these:
 *   pad      the optimizer PadFusion hands a Pad to the MaxPool after it, which then ignores the zeros
 *   twice    the same, and LatePadFusion does it if PadFusion is off
 *   shape    PadFusion drops the Pad altogether
 *   abort    PadFusion crashes
 *   kernel   Sigmoid is 5% too large
 *   floor    QuantizeLinear rounds down
 *   crash, hang, noise, short, refuse   it fails so, in run number `at`
 * With `pids=FILE` it starts a child that never ends, and writes both their numbers there. */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "harness/subject/runtimes/arrays.h"
#include "reference/graph/qparams.h"
#include "reference/kernels/base/eval.h"
#include "reference/onnx.h"

static json_t *options;
static QcGraph *graph;

static const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bool has_bug(const char *bug) {
    return g_str_equal(text_of(options, "bug"), bug);
}

static json_t *hello(json_t *request) {
    options = json_incref(json_object_get(request, "options"));
    if (*text_of(options, "pids")) {
        pid_t child = fork();
        if (child == 0)
            for (;;)
                pause();
        g_autofree char *pids = g_strdup_printf("%d %d", getpid(), child);
        g_file_set_contents(text_of(options, "pids"), pids, -1, NULL);
    }
    return json_pack("{ss}", "runtime", "Faulty 1.0");
}

static bool is_on(const json_t *request, const char *optimizer) {
    const json_t *off = json_object_get(request, "off");
    for (size_t i = 0; i < json_array_size(off); i++)
        if (g_str_equal(json_string_value(json_array_get(off, i)), optimizer))
            return false;
    return json_is_true(json_object_get(request, "optimize"));
}

/* As in ONNX Runtime, a fusion leaves alone what writes an output, so a tap hides it. */
static void fuse_pads(void) {
    g_autoptr(QcReaders) readers = qc_readers_new(graph);
    for (int n = 0; n < graph->n_nodes; n++) {
        QcNode *pad = graph->nodes[n];
        int reader = qc_readers_sole(readers, pad->outputs[0]);
        if (!qc_node_is(pad, "Pad") || reader == QC_NONE || !qc_node_is(graph->nodes[reader], "MaxPool") ||
            readers->is_output[graph->nodes[reader]->outputs[0]])
            continue;
        if (has_bug("abort"))
            (void)raise(SIGKILL);
        if (has_bug("shape"))
            graph->nodes[reader]->inputs[0] = pad->inputs[0];
        if (has_bug("pad") || has_bug("twice"))
            qc_node_set_input(pad, 2,
                              qc_graph_add_constant(graph, "low", qc_tensor_scalar(QC_F32, -INFINITY)));
    }
}

static json_t *open_model(const json_t *request) {
    g_autoptr(GError) error = NULL;
    qc_graph_free(graph);
    if (!(graph = qc_onnx_load(text_of(request, "model"), &error)))
        return json_pack("{ss}", "error", error->message);
    if (is_on(request, "PadFusion") || (has_bug("twice") && is_on(request, "LatePadFusion")))
        fuse_pads();
    return json_pack("{so}", "workaround",
                     json_sprintf("switch_off(%zu)", json_array_size(json_object_get(request, "off"))));
}

static void distort(QcFrame *values, int value, double factor, double shift) {
    QcTensor *copy = qc_tensor_copy(values->at[value]);
    for (size_t i = 0; i < copy->count; i++)
        qc_tensor_set(copy, i, qc_tensor_get(copy, i) * factor + shift);
    qc_frame_take(values, value, copy);
}

static bool compute(QcFrame *values, GError **error) {
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        QcQparams qparams;
        if (has_bug("floor") && qc_node_is(node, "QuantizeLinear") &&
            qc_qparams_of_node(graph, node, &qparams))
            distort(values, node->inputs[0], 1, -0.4999 * qparams.scale);
        if (!qc_node_eval(node, values, QC_AS_DECLARED, error))
            return false;
        if (has_bug("kernel") && qc_node_is(node, "Sigmoid"))
            distort(values, node->outputs[0], 1.05, 0);
    }
    return true;
}

static json_t *run(const json_t *request) {
    static int runs;
    bool now = ++runs >= g_ascii_strtoll(text_of(options, "at"), NULL, 10);
    if (now && has_bug("crash") && fputs("out of luck\n", stderr) >= 0)
        (void)raise(SIGKILL);
    while (now && has_bug("hang"))
        pause();
    if (now && has_bug("noise"))
        puts("Loading kernels...");
    if (now && has_bug("refuse"))
        return json_pack("{ss}", "error", "no such kernel");

    const json_t *inputs = json_object_get(request, "inputs"), *outputs = json_object_get(request, "outputs");
    g_autoptr(QcFrame) given = qc_frame_new(graph->n_inputs);
    g_autoptr(GError) error = NULL;
    for (int i = 0; i < given->count; i++)
        given->at[i] =
            qc_array_receive(json_array_get(inputs, i), "", text_of(json_array_get(inputs, i), "file"), NULL);
    g_autoptr(QcFrame) values = qc_graph_bind(graph, given->at);
    if (!compute(values, &error))
        return json_pack("{ss}", "error", error->message);
    json_t *written = json_array();
    for (int i = 0; i < graph->n_outputs; i++) {
        const char *file = text_of(json_array_get(outputs, i), "file");
        json_array_append_new(written, qc_array_send(values->at[graph->outputs[i]], "", file, NULL));
        if (now && has_bug("short"))
            g_file_set_contents(file, "x", -1, NULL);
    }
    return json_pack("{so}", "outputs", written);
}

static json_t *answer(json_t *request) {
    const char *kind = text_of(request, "request");
    if (g_str_equal(kind, "optimizers"))
        return json_pack("{s[sssss]}", "optimizers", "ConstantFolding", "PadFusion", "GeluFusion",
                         "LatePadFusion", "Layout");
    return g_str_equal(kind, "hello")  ? hello(request)
           : g_str_equal(kind, "open") ? open_model(request)
                                       : run(request);
}

int main(void) {
    for (json_t *request; (request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL)); json_decref(request)) {
        json_t *reply = answer(request);
        char *line = json_dumps(reply, JSON_COMPACT);
        puts(line);
        (void)fflush(stdout);
        free(line);
        json_decref(reply);
    }
    return 0;
}
