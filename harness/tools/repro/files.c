/* Writes a case as a suite that is also in ONNX's test-data layout. model.onnx is always the graph whose
 * outputs are expected: the float nodes, or where a kernel is at fault, the quantized ones. */
#include <inttypes.h>

#include "harness/suite/rules_text.h"
#include "harness/tools/repro/scene.h"
#include "reference/kernels/base/eval.h"
#include "reference/onnx.h"
#include "reports/render/wording.h"
#include "reports/store/text.h"

static bool expects_the_subject(const QcCase *test) {
    return test->scene->in_kernel && test->form != QC_AS_PIPELINE;
}

static QcFrame *evaluate(const QcGraph *graph, const QcFrame *inputs, const QcFrame *like, GError **error) {
    g_autoptr(QcFrame) values = qc_graph_eval(graph, inputs->at, QC_IN_DOUBLE, error);
    QcFrame *outputs = values ? qc_frame_new(graph->n_outputs) : NULL;
    for (int i = 0; outputs && i < outputs->count; i++)
        outputs->at[i] = qc_tensor_cast(values->at[graph->outputs[i]], like->at[i]->dtype);
    return outputs;
}

/* With the shapes of this one sample, so that no axis has to be guessed. */
static bool write_graph(QcStaging *folder, const char *name, const QcGraph *graph, const QcFrame *inputs,
                        GError **error) {
    g_autoptr(QcGraph) copy = qc_graph_copy(graph);
    for (int i = 0; i < copy->n_inputs; i++)
        copy->values[copy->inputs[i]]->shape = inputs->at[i]->shape;
    for (int value = 0; value < copy->n_values; value++)
        if (qc_graph_producer(copy, value))
            copy->values[value]->shape.rank = QC_UNKNOWN;
    return qc_onnx_save(copy, qc_staging_add(folder, name), (QcOnnxStyle){0}, error);
}

static bool write_tensors(QcStaging *folder, const char *prefix, const QcGraph *graph, const int *values,
                          const QcFrame *tensors, GError **error) {
    for (int i = 0; i < tensors->count; i++) {
        g_autofree char *name = g_strdup_printf("%s_%d.pb", prefix, i);
        if (!qc_onnx_save_tensor(tensors->at[i], graph->values[values[i]]->name, qc_staging_add(folder, name),
                                 error))
            return false;
    }
    return true;
}

/* With the integers that the kernel read, the recording is judged element by element. */
static bool write_integer_inputs(QcStaging *folder, const QcGraph *graph, const QcFrame *inputs,
                                 GError **error) {
    g_autoptr(QcFrame) values = qc_graph_bind(graph, inputs->at);
    for (int n = 0, count = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        QcQparams qparams;
        if (!qc_node_is(node, "QuantizeLinear") || !qc_qparams_of_node(graph, node, &qparams) ||
            !values->at[node->inputs[0]] || qc_graph_constant(graph, node->inputs[0]))
            continue;
        g_autoptr(QcTensor) integers = qc_quantize(values->at[node->inputs[0]], qparams);
        g_autofree char *name = g_strdup_printf("actual/integer_input_%d.pb", count++);
        if (!qc_onnx_save_tensor(integers, graph->values[node->outputs[0]]->name,
                                 qc_staging_add(folder, name), error))
            return false;
    }
    return true;
}

static void append_pipeline(GString *text, const QcCase *test) {
    const QcSuite *suite = test->scene->suite;
    g_autoptr(QcAssignment) assignment =
        qc_assignment_new(test->cut->source, suite->rules, test->scene->pipeline->backend);
    g_autoptr(GPtrArray) used = g_ptr_array_new();
    for (guint i = 0; i < suite->rules->len; i++)
        if (qc_assignment_used(assignment, suite->rules->pdata[i]))
            g_ptr_array_add(used, suite->rules->pdata[i]);
    g_autofree char *rules = qc_rules_text(used, "  ");
    g_string_append_printf(text, "qconfig:\n%s", rules);
}

static char *suite_text(const QcCase *test) {
    const QcSuite *suite = test->scene->suite;
    GString *text = g_string_new("# From `qcheck repro`; see README.md.\n");
    if (expects_the_subject(test))
        g_string_append(text, "model: float.onnx\ncandidate: model.onnx\n");
    else
        g_string_append_printf(text, "model: model.onnx\n%s",
                               test->form == QC_AS_PIPELINE ? "" : "candidate: candidate.onnx\n");
    g_string_append_printf(text, "inputs: test_data_set_0\n%sbackend: %s\n",
                           test->form == QC_AS_RECORDING ? "recorded: actual\n" : "",
                           test->scene->pipeline->backend->name);
    if (suite->precision)
        g_string_append_printf(text, "precision: %s\n", suite->precision);
    if (test->form == QC_AS_PIPELINE)
        append_pipeline(text, test);
    if (test->form == QC_AS_PIPELINE && test->injected) {
        g_autofree char *fault = qc_yaml_quote(suite->inject);
        g_string_append_printf(text, "inject: %s\n", fault);
    }
    for (int i = 0; suite->leaf && suite->leaf[i]; i++) {
        g_autofree char *glob = qc_yaml_quote(suite->leaf[i]);
        g_string_append_printf(text, "%s  - %s\n", i ? "" : "leaf:\n", glob);
    }
    return g_string_free(text, FALSE);
}

static bool write_graphs(const QcCase *test, const QcFrame *inputs, QcStaging *folder, GError **error) {
    const QcCut *cut = test->cut;
    bool swapped = expects_the_subject(test);
    return write_graph(folder, swapped ? "float.onnx" : "model.onnx", cut->source, inputs, error) &&
           (test->form == QC_AS_PIPELINE ||
            write_graph(folder, swapped ? "model.onnx" : "candidate.onnx",
                        test->form == QC_AS_FLOAT_CANDIDATE ? cut->fused : cut->subject, inputs, error));
}

bool qc_case_write(const QcCase *test, QcStaging *folder, GError **error) {
    const QcCut *cut = test->cut;
    const QcGraph *source = cut->source;
    g_autoptr(QcFrame) inputs = qc_cut_inputs(cut, test->witness->given);
    g_autoptr(QcFrame) computed = qc_cut_actual(test->scene, cut, test->witness->given, error);
    g_autoptr(QcFrame) expected =
        computed ? evaluate(expects_the_subject(test) ? cut->subject : source, inputs, computed, error)
                 : NULL;
    if (!expected)
        return false;
    /* Where a graph is at fault, the actual values are those of the graph that is written. */
    g_autoptr(QcFrame) actual =
        test->scene->in_kernel || test->form == QC_AS_PIPELINE
            ? qc_frame_copy(computed)
            : evaluate(test->form == QC_AS_FLOAT_CANDIDATE ? cut->fused : cut->subject, inputs, computed,
                       error);
    g_autofree char *suite = suite_text(test);
    return actual && write_graphs(test, inputs, folder, error) &&
           write_tensors(folder, "test_data_set_0/input", source, source->inputs, inputs, error) &&
           write_tensors(folder, "test_data_set_0/output", source, source->outputs, expected, error) &&
           write_tensors(folder, "actual/output", source, source->outputs, actual, error) &&
           (test->form != QC_AS_RECORDING || write_integer_inputs(folder, cut->subject, inputs, error)) &&
           qc_staging_write(folder, "suite.yaml", suite, error);
}

static void append_files(GString *text, const QcCase *test) {
    static const char *const ACTUAL[] = {
        [QC_AS_FLOAT_CANDIDATE] = "what `candidate.onnx` gives",
        [QC_AS_QUANTIZED_CANDIDATE] = "what the quantized nodes gave",
        [QC_AS_RECORDING] = "what the kernel gave",
        [QC_AS_PIPELINE] = "what these nodes gave in the original run, with its calibration",
    };
    g_string_append(text, "| file | holds |\n|---|---|\n");
    if (expects_the_subject(test))
        g_string_append(text, "| `model.onnx` | the quantized nodes, in QDQ form; they are sound |\n"
                              "| `float.onnx` | the float nodes that they stand for |\n");
    else
        g_string_append(text, "| `model.onnx` | the float nodes |\n");
    if (!expects_the_subject(test) && test->form != QC_AS_PIPELINE)
        g_string_append(text, "| `candidate.onnx` | what they were turned into |\n");
    g_string_append_printf(text,
                           "| `test_data_set_0/input_N.pb` | their inputs, from sample %" PRId64 " |\n"
                           "| `test_data_set_0/output_N.pb` | expected: `model.onnx` in exact arithmetic |\n"
                           "| `actual/output_N.pb` | actual: %s |\n",
                           test->witness->sample, ACTUAL[test->form]);
    if (test->form == QC_AS_RECORDING)
        g_string_append(text, "| `actual/integer_input_N.pb` | the integers that it read |\n");
}

bool qc_case_describe(const QcCase *test, const QcFinding *again, QcStaging *folder, GError **error) {
    static const char *const FACTS[] = {"qcheck", "backend", "onednn", "cpu", "isa", "inject"};
    g_autofree char *words = qc_word_finding(again, NULL, false);
    g_auto(GStrv) lines = g_strsplit(words, "\n", -1);
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_append_printf(text, "# A test case for %s\n\n`qcheck run .` in this folder reports:\n\n",
                           again->cause);
    for (GStrv line = lines; *line; line++)
        g_string_append_printf(text, "    %s\n", *line); /* indented, so that no name acts as Markdown */
    append_files(g_string_append_c(text, '\n'), test);
    g_string_append(text, "\nThe original run:\n\n");
    for (size_t i = 0; i < G_N_ELEMENTS(FACTS); i++) {
        g_autofree char *fact = qc_text_printable(qc_result_environment(test->scene->run, FACTS[i]));
        if (*fact)
            g_string_append_printf(text, "    %s: %s\n", FACTS[i], fact);
    }
    if (test->scene->recorded)
        g_string_append(text,
                        "\nThe actual values come from a recording, which another runtime made, perhaps on "
                        "another machine.\n");
    return qc_staging_write(folder, "README.md", text->str, error);
}
