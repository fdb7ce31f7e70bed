/* A converter may move a step, such as a factor or a shift, from one node to a later one. The later node then
 * goes wrong when it is fed the reference's tensors, and right when it is fed the candidate's own. The
 * tensors between only seem to have twins. Without them, the ladder judges the nodes together. */
#include "harness/pairing/matching.h"
#include "reference/kernels/base/eval.h"
#include "reference/passes/fusion.h"

enum { MAX_LOOSE = 16, FLOAT_DB = 60, NO_WORSE_DB = 3 };

typedef struct {
    const QcMatching *matching;
    const QcGraph *graph; /* the candidate, with a Relu for each range that stands for one */
    int *twins;           /* by its values */
    bool *fed;            /* by the same: it is taken from the reference */
    bool *fixed;          /* and must be */
} Search;

static const QcTensor *expected_of(const Search *search, int value) {
    const QcNode *ours = qc_graph_producer(search->matching->reference, search->twins[value]);
    bool lacks_activation =
        qc_node_has(ours, QC_OP_CLAMP) && !qc_node_has(qc_graph_producer(search->graph, value), QC_OP_CLAMP);
    return qc_our_tensor(search->matching, lacks_activation ? ours->inputs[0] : search->twins[value]);
}

static int value_named(const QcGraph *graph, const QcGraph *other, int value) {
    return qc_graph_find_value(graph, other->values[value]->name);
}

static double likeness(const Search *search, int value) {
    g_autoptr(QcGraph) cone = qc_cone(search->graph, value, search->fed);
    g_autoptr(QcFrame) inputs = qc_frame_new(cone->n_inputs);
    for (int i = 0; i < cone->n_inputs; i++) {
        int twin = search->twins[value_named(search->graph, cone, cone->inputs[i])];
        if (twin == QC_NONE)
            return -INFINITY;
        inputs->at[i] = qc_tensor_ref(qc_our_tensor(search->matching, twin));
    }
    g_autoptr(QcFrame) values = qc_graph_eval(cone, inputs->at, QC_AS_DECLARED, NULL);
    return qc_likeness(expected_of(search, value), values ? values->at[cone->outputs[0]] : NULL);
}

/* Lets the candidate compute what lies behind the value, back to the nearest layers. Nearest first. */
static int loosen(Search *search, int value, int *loose) {
    int count = 0;
    for (int next = -1; next < count; next++) {
        g_autoptr(QcGraph) cone = qc_cone(search->graph, next < 0 ? value : loose[next], search->fed);
        for (int i = 0; (next < 0 || qc_count_layers(cone) == 0) && i < cone->n_inputs && count < MAX_LOOSE;
             i++) {
            int input = value_named(search->graph, cone, cone->inputs[i]);
            if (search->fed[input] && !search->fixed[input] && qc_ids_find(loose, count, input) == QC_NONE)
                loose[count++] = input;
        }
    }
    for (int i = 0; i < count; i++)
        search->fed[loose[i]] = false;
    return count;
}

static void unmatch_behind(Search *search, int value, const char **matches) {
    int loose[MAX_LOOSE];
    double alone = likeness(search, value);
    int count = loosen(search, value, loose);
    double carried = count > 0 ? likeness(search, value) : alone;
    bool undoes = carried >= fmax(QC_LIKELY_DB, alone + 2 * QC_CLEARLY_BETTER_DB);
    /* Each that it can do without goes back. */
    for (int i = 0; i < count; i++) {
        search->fed[loose[i]] = true;
        search->fed[loose[i]] = !undoes || likeness(search, value) >= fmin(carried, FLOAT_DB) - NO_WORSE_DB;
        if (!search->fed[loose[i]])
            matches[search->twins[loose[i]]] = NULL;
    }
}

/* Rounded parameters keep a sound node from coming as near as a float one does. */
static bool seems_wrong(const Search *search, int value, const QcTwin *tensor) {
    double score = tensor->score;
    if (tensor->has_our_parameters && score >= QC_LIKELY_DB)
        return false;
    if (score < QC_SURE_DB || score >= FLOAT_DB)
        return score < QC_SURE_DB;
    g_autoptr(QcGraph) cone = qc_cone(search->graph, value, search->fed);
    return !qc_graph_has(cone, QC_OP_DEQUANTIZE);
}

void qc_unmatch_undone(const QcMatching *matching, const QcGraph *quantized, const bool *kept,
                       const char **matches) {
    g_autoptr(QcGraph) graph = qc_strip_quantizers(quantized, true);
    g_autofree int *twins = qc_ids_new(graph->n_values);
    g_autofree bool *fed = g_new0(bool, graph->n_values + 1), *fixed = g_new0(bool, graph->n_values + 1);
    Search search = {matching, graph, twins, fed, fixed};
    for (int own = 0; own < matching->candidate->n_values; own++) {
        int value = value_named(graph, matching->candidate, own), twin = matching->tensors[own].twin;
        if (value == QC_NONE || twin == QC_NONE || !matches[twin])
            continue;
        twins[value] = twin;
        fed[value] = true;
        fixed[value] =
            kept[own] || !qc_graph_producer(graph, value) || matching->ours.readers->is_output[twin];
        if (qc_graph_producer(graph, value) && seems_wrong(&search, value, &matching->tensors[own]))
            unmatch_behind(&search, value, matches);
        qc_tape_settle(matching->floats);
    }
}
