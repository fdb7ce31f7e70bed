#include "harness/pairing/view.h"

QcQparams qc_written_qparams(const QcGraph *graph, int value) {
    const QcNode *writer = qc_graph_producer(graph, value);
    QcQparams qparams;
    return qc_node_is(writer, "QuantizeLinear") && qc_qparams_of_node(graph, writer, &qparams)
               ? qparams
               : QC_UNQUANTIZED;
}

static QcView inverse(const QcView *view) {
    QcView back = *view;
    for (int axis = 0; axis < view->rank; axis++)
        back.order[view->order[axis]] = axis;
    return back;
}

/* A tensor of another rank is a fault, which whoever compares its shape reports. */
static QcTensor *permute(const QcView *view, const QcTensor *tensor) {
    return view->rank > 0 && view->rank == tensor->shape.rank ? qc_tensor_transpose(tensor, view->order)
                                                              : qc_tensor_ref(tensor);
}

QcTensor *qc_view_align(const QcView *view, const QcTensor *held) {
    QcView back = inverse(view);
    return permute(&back, held);
}

QcTensor *qc_view_feed(const QcView *view, const QcTensor *real) {
    g_autoptr(QcTensor) held = view->qparams.dtype == QC_UNDEFINED ? qc_tensor_cast(real, view->dtype)
                                                                   : qc_quantize(real, view->qparams);
    return permute(view, held);
}

static int append_permute(const QcView *view, QcGraph *graph, int value, const char *name) {
    if (view->rank == 0)
        return value;
    QcNode *node = qc_graph_apply(graph, "Transpose", name, QC_IDS(value));
    QcValue *from = graph->values[value], *to = graph->values[node->outputs[0]];
    int64_t order[QC_MAX_RANK];
    to->dtype = from->dtype;
    to->shape.rank = view->rank;
    for (int axis = 0; axis < view->rank; axis++) {
        order[axis] = view->order[axis];
        to->shape.dims[axis] = from->shape.rank == view->rank ? from->shape.dims[order[axis]] : QC_UNKNOWN;
    }
    qc_node_set_ints(node, "perm", order, view->rank);
    return node->outputs[0];
}

int qc_view_append_feed(const QcView *view, QcGraph *graph, int value, const char *name) {
    value = append_permute(view, graph, value, "permuted");
    if (view->qparams.dtype == QC_UNDEFINED && view->dtype == graph->values[value]->dtype)
        return value;
    int fed = qc_graph_add_value(graph, name);
    if (view->qparams.dtype != QC_UNDEFINED)
        qc_qparams_add_node(graph, "QuantizeLinear", view->qparams, value, fed);
    else
        qc_node_set_int(qc_graph_add_node(graph, "Cast", NULL, &value, 1, &fed, 1), "to", view->dtype);
    graph->values[fed]->dtype = view->dtype;
    return fed;
}

int qc_view_append_real(const QcView *view, QcGraph *graph, int value, const char *name) {
    QcView back = inverse(view);
    if (view->qparams.dtype != QC_UNDEFINED && !qc_dtype_is_float(graph->values[value]->dtype))
        value = qc_qparams_add_node(graph, "DequantizeLinear", view->qparams, value,
                                    qc_graph_add_value(graph, name))
                    ->outputs[0];
    return append_permute(&back, graph, value, name);
}
