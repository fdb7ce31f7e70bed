/* The repaired graph, as it is written. */
#include "harness/tools/tune/repair.h"
#include "reference/passes.h"

/* ONNX Runtime carries a dequantizer across these by adding a quantizer. For int8 at opset 21, one of its
 * later passes then makes that invalid, and it refuses the file. So the file brings its own, which rounds
 * nothing. */
static const char CARRIED_ACROSS[] = "MaxPool Reshape Transpose Squeeze Unsqueeze Slice";

static bool is_read_as_real(const QcGraph *graph, const QcReaders *readers, int value) {
    bool real = readers->is_output[value];
    for (int i = readers->first[value]; i < readers->first[value + 1]; i++)
        real |= !qc_node_is(graph->nodes[readers->nodes[i]], "QuantizeLinear");
    return real;
}

static int add_value_beside(QcGraph *graph, int value, const char *suffix) {
    g_autofree char *name = g_strconcat(graph->values[value]->name, suffix, NULL);
    return qc_graph_add_value(graph, name);
}

static QcGraph *quantize_after_movers(const QcGraph *old) {
    g_autoptr(QcReaders) readers = qc_readers_new(old);
    g_autofree bool *is_data = qc_graph_data_values(old);
    QcGraph *graph = qc_graph_copy_values(old);
    for (int n = 0; n < old->n_nodes; n++) {
        const QcNode *node = old->nodes[n], *before = qc_graph_producer(graph, qc_node_input(node, 0));
        int output = node->outputs[0];
        qc_graph_copy_node(graph, node);
        const QcTensor *zero = qc_node_is(before, "DequantizeLinear")
                                   ? qc_graph_constant(graph, qc_node_input(before, 2))
                                   : NULL;
        if (!zero || zero->dtype != QC_I8 || zero->count != 1 || !qc_node_is_any(node, CARRIED_ACROSS) ||
            output == QC_NONE || !is_data[output] || !is_read_as_real(old, readers, output))
            continue;
        int moved = add_value_beside(graph, output, "/moved"),
            integers = add_value_beside(graph, output, "/quantized");
        qc_graph_redirect_output(graph, graph->n_nodes - 1, 0, moved);
        qc_graph_add_node(graph, "QuantizeLinear", NULL, QC_IDS(moved, before->inputs[1], before->inputs[2]),
                          &integers, 1);
        qc_graph_add_node(graph, "DequantizeLinear", NULL,
                          QC_IDS(integers, before->inputs[1], before->inputs[2]), &output, 1);
    }
    for (int n = 0; n < graph->n_nodes; n++)
        graph->nodes[n]->group = QC_NONE;
    return graph;
}

/* The file's own end takes its name back. */
static int own_end(QcGraph *graph, int adopted, const QcEnd *end) {
    g_autofree char *name = g_strdup(graph->values[adopted]->name),
                    *inner = g_strconcat(name, "/float", NULL);
    qc_graph_rename_value(graph, adopted, inner);
    int own = qc_graph_add_value(graph, name);
    const QcValue *ours = graph->values[adopted];
    QcValue *theirs = graph->values[own];
    theirs->dtype = end->qparams.dtype == QC_UNDEFINED ? ours->dtype : end->qparams.dtype;
    theirs->shape = ours->shape;
    for (int axis = 0; axis < ours->shape.rank; axis++) {
        theirs->shape.dims[axis] = ours->shape.dims[end->order.rank ? end->order.axes[axis] : axis];
        theirs->dim_names[axis] = ours->dim_names[end->order.rank ? end->order.axes[axis] : axis];
    }
    return own;
}

static void restore_end(QcGraph *graph, const QcEnd *end, bool is_input) {
    if (end->qparams.dtype == QC_UNDEFINED && end->order.rank == 0)
        return;
    int *place = &(is_input ? graph->inputs : graph->outputs)[end->index], adopted = *place;
    int own = *place = own_end(graph, adopted, end), real = own;
    if (end->qparams.dtype != QC_UNDEFINED) {
        g_autofree char *name = g_strconcat(graph->values[own]->name, "/real", NULL);
        real = qc_graph_add_value(graph, name);
    }
    if (is_input && real != own)
        qc_qparams_add_node(graph, "DequantizeLinear", end->qparams, own, real);
    if (is_input)
        qc_append_transpose(graph, qc_axis_order_inverse(end->order), real, adopted);
    else
        qc_append_transpose(graph, end->order, adopted, real);
    if (!is_input && real != own)
        qc_qparams_add_node(graph, "QuantizeLinear", end->qparams, real, own);
}

/* The import gave the graph the model's inputs and outputs. */
static QcGraph *restore_interface(const QcRepair *repair, const QcGraph *adopted, GError **error) {
    g_autoptr(QcGraph) graph = qc_graph_copy_values(adopted);
    for (int i = 0; i < repair->job->model->n_inputs; i++)
        restore_end(graph, &repair->inputs[i], true);
    for (int n = 0; n < adopted->n_nodes; n++)
        qc_graph_copy_node(graph, adopted->nodes[n]);
    for (int i = 0; i < repair->job->model->n_outputs; i++)
        restore_end(graph, &repair->outputs[i], false);
    return qc_graph_fold(graph, error);
}

QcGraph *qc_repaired_graph(const QcRepair *repair, GError **error) {
    g_autoptr(QcGraph) undone = qc_culprits_undo(repair->culprits, repair->undone, false);
    g_autoptr(QcGraph) restored = restore_interface(repair, undone, error);
    g_autoptr(QcGraph) loadable = restored ? quantize_after_movers(restored) : NULL;
    return loadable ? qc_graph_fold(loadable, error) : NULL;
}
