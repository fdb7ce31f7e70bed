/* Model files go as far as they can: loaded, printed, folded, brought into QDQ form, and run while small. */
#include "quantized/import.h"
#include "reference/kernels/base/eval.h"
#include "reference/onnx.h"
#include "reference/passes.h"
#include "reference/passes/infer.h"
#include "tests/fuzz/targets.h"

/* A large tensor is legal, and only slows the search. */
enum { MOST_ELEMENTS = 4096, MOST_NODES = 64, FREE_SIZE = 2 };

static bool is_small(QcShape shape) {
    double count = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        count *= (double)MAX(shape.dims[axis], 1);
    return count <= MOST_ELEMENTS;
}

static QcTensor *input_for(const QcValue *value) {
    QcShape shape = value->shape.rank == QC_UNKNOWN ? QC_SHAPE(FREE_SIZE, FREE_SIZE) : value->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = shape.dims[axis] == QC_UNKNOWN ? FREE_SIZE : shape.dims[axis];
    if (value->dtype == QC_UNDEFINED || !is_small(shape))
        return NULL;
    QcTensor *tensor = qc_tensor_empty(value->dtype, shape);
    for (size_t i = 0; i < tensor->count; i++)
        qc_tensor_set(tensor, i, (double)((i + 2) % 4) * 0.75 - 0.5);
    return tensor;
}

static bool stays_small(const QcNode *node, const QcFrame *values) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcCall) call = qc_call_new(node, &error);
    for (int i = 0; i < node->n_inputs; i++) {
        if (node->inputs[i] == QC_NONE)
            continue;
        call->x[i] = qc_tensor_ref(values->at[node->inputs[i]]);
        call->in[i] = (QcOperand){call->x[i]->dtype, call->x[i]->shape};
        if (!is_small(call->x[i]->shape))
            return false;
    }
    bool small = fuzz_succeeded(qc_call_infer(call), &error);
    for (int i = 0; small && i < node->n_outputs; i++)
        small = is_small(call->out[i].shape);
    return small;
}

static void evaluate(const QcGraph *graph, QcPrecision precision) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcFrame) inputs = qc_frame_new(graph->n_inputs);
    for (int i = 0; i < graph->n_inputs; i++)
        if (!(inputs->at[i] = input_for(graph->values[graph->inputs[i]])))
            return;
    g_autoptr(QcFrame) values = qc_graph_bind(graph, inputs->at);
    for (int n = 0; n < MIN(graph->n_nodes, MOST_NODES); n++)
        if (!stays_small(graph->nodes[n], values) ||
            !fuzz_succeeded(qc_node_eval(graph->nodes[n], values, precision, &error), &error))
            return;
}

static bool use_model(const QcGraph *graph) {
    g_autoptr(GError) error = NULL;
    g_free(qc_onnx_print(graph, (QcOnnxStyle){.elide_weights = true}));
    g_autoptr(QcGraph) folded = qc_graph_fold(graph, &error);
    if (!fuzz_succeeded(folded, &error))
        return false;
    evaluate(folded, QC_AS_DECLARED);
    g_autoptr(QcGraph) imported = qc_qdq_import(folded, &error);
    if (!fuzz_succeeded(imported, &error))
        return false;
    evaluate(imported, QC_IN_DOUBLE);
    return true;
}

bool fuzz_onnx(const uint8_t *bytes, size_t size) {
    /* External data finds one file beside the model. */
    static const uint8_t EXTERNAL[64] = {1, 2, 3, 4};
    static char *path;
    if (!path)
        path = g_strconcat(fuzz_file("weights.bin", EXTERNAL, sizeof EXTERNAL), ".onnx", NULL);
    g_autoptr(GError) error = NULL;
    g_autoptr(QcGraph) graph = qc_onnx_parse_binary(bytes, size, path, &error);
    return fuzz_succeeded(graph, &error) && use_model(graph);
}

bool fuzz_onnx_text(const uint8_t *bytes, size_t size) {
    g_autoptr(GError) error = NULL;
    g_autofree char *text = g_strndup((const char *)bytes, size);
    g_autoptr(QcGraph) graph = qc_onnx_parse_text(text ? text : "", &error);
    return fuzz_succeeded(graph, &error) && use_model(graph);
}
