#include "harness/pairing/flow.h"

#include "reference/ops.h"

static int tie(QcFlow *flow, int a, int b) {
    return a == b || MIN(a, b) == QC_ANY_FACTOR ? MAX(a, b) : qc_sets_join((int *)flow->ties->data, a, b);
}

QcFlow *qc_flow_new(const QcGraph *graph, const QcShape *shapes, const QcFrame *settings) {
    QcFlow *flow = g_new(QcFlow, 1);
    *flow = (QcFlow){graph,
                     shapes,
                     settings,
                     qc_graph_data_values(graph),
                     qc_frame_new(graph->n_values),
                     g_array_new(FALSE, FALSE, sizeof(int))};
    g_free(qc_flow_add_unknowns(flow, QC_FIRST_UNKNOWN));
    return flow;
}

void qc_flow_free(QcFlow *flow) {
    if (!flow)
        return;
    g_free(flow->is_data);
    qc_frame_free(flow->labels);
    g_array_unref(flow->ties);
    g_free(flow);
}

int *qc_flow_add_unknowns(QcFlow *flow, int64_t count) {
    int *labels = g_new(int, count);
    for (int64_t i = 0; i < count; i++) {
        labels[i] = (int)flow->ties->len;
        g_array_append_val(flow->ties, labels[i]);
    }
    return labels;
}

/* Where an element of `full` lies in a tensor of `part`, which broadcasts to it. */
static size_t index_in(QcShape part, QcShape full, size_t index) {
    size_t result = 0, stride = 1;
    for (int back = 1; back <= part.rank; back++) {
        size_t size = MAX(full.dims[full.rank - back], 1);
        result += part.dims[part.rank - back] > 1 ? index % size * stride : 0;
        stride *= part.dims[part.rank - back];
        index /= size;
    }
    return result;
}

/* Both take `labels`. */
static QcTensor *spread(QcTensor *labels, QcShape shape) {
    if (qc_shape_equal(labels->shape, shape))
        return labels;
    QcTensor *result = qc_tensor_empty(QC_I32, shape);
    for (size_t i = 0; i < result->count; i++)
        ((int *)result->data)[i] = ((const int *)labels->data)[index_in(labels->shape, shape, i)];
    qc_tensor_unref(labels);
    return result;
}

static QcTensor *gather(QcFlow *flow, QcTensor *labels, QcShape kept) {
    QcTensor *result = qc_tensor_zeros(QC_I32, kept);
    for (size_t i = 0; i < labels->count; i++) {
        int *label = (int *)result->data + index_in(kept, labels->shape, i);
        *label = tie(flow, *label, ((const int *)labels->data)[i]);
    }
    qc_tensor_unref(labels);
    return result;
}

static QcShape shape_of(const QcFlow *flow, int value) {
    return flow->shapes[value];
}

static QcTensor *labels_of(const QcFlow *flow, int value) {
    return flow->labels->at[value] ? qc_tensor_ref(flow->labels->at[value])
                                   : spread(qc_tensor_scalar(QC_I32, QC_NO_FACTOR), shape_of(flow, value));
}

void qc_flow_stop(QcFlow *flow, int value) {
    if (value == QC_NONE || !flow->labels->at[value])
        return;
    g_autoptr(QcTensor) all = gather(flow, labels_of(flow, value), QC_SCALAR);
    tie(flow, *(int *)all->data, QC_NO_FACTOR);
}

/* Of rank QC_UNKNOWN if the value has no such axis. */
static QcShape by_channel(const QcFlow *flow, int value, int64_t channels, int trailing_axes) {
    QcShape shape = shape_of(flow, value);
    if (channels == 1 && shape.rank != QC_UNKNOWN)
        return QC_SCALAR;
    if (shape.rank <= trailing_axes || shape.dims[shape.rank - 1 - trailing_axes] != channels)
        return (QcShape){QC_UNKNOWN};
    return (QcShape){trailing_axes + 1, {channels, 1, 1, 1, 1, 1, 1, 1}};
}

void qc_flow_write(QcFlow *flow, int value, const int *labels, int64_t channels, int trailing_axes) {
    QcShape shape = by_channel(flow, value, channels, trailing_axes);
    if (shape.rank != QC_UNKNOWN)
        qc_frame_take(flow->labels, value,
                      spread(qc_tensor_of_bytes(QC_I32, shape, labels), shape_of(flow, value)));
    for (int64_t c = 0; shape.rank == QC_UNKNOWN && c < channels; c++)
        tie(flow, labels[c], QC_NO_FACTOR);
}

int *qc_flow_read(QcFlow *flow, int value, int64_t channels, int trailing_axes) {
    QcShape shape = by_channel(flow, value, channels, trailing_axes);
    if (shape.rank == QC_UNKNOWN)
        qc_flow_stop(flow, value);
    g_autoptr(QcTensor) labels = shape.rank != QC_UNKNOWN && flow->labels->at[value]
                                     ? gather(flow, labels_of(flow, value), shape)
                                     : spread(qc_tensor_scalar(QC_I32, QC_NO_FACTOR), QC_SHAPE(channels));
    return g_memdup2(labels->data, qc_tensor_bytes(labels));
}

static bool is_open(const QcFlow *flow, int value) {
    const QcTensor *labels = value == QC_NONE ? NULL : flow->labels->at[value];
    for (size_t i = 0; labels && i < labels->count; i++)
        if (qc_set_of((int *)flow->ties->data, ((const int *)labels->data)[i]) >= QC_FIRST_UNKNOWN)
            return true;
    return false;
}

/* A node that only moves elements moves their labels in the same way. */
static bool move_labels(QcFlow *flow, const QcNode *node) {
    g_autoptr(QcFrame) inputs = qc_frame_new(node->n_inputs), outputs = qc_frame_new(node->n_outputs);
    for (int i = 0; i < node->n_inputs; i++) {
        int value = node->inputs[i];
        bool is_moved = i == 0 || qc_node_has(node, QC_OP_JOIN);
        if (value == QC_NONE)
            continue;
        const QcTensor *setting = flow->settings->at[value];
        if (!is_moved && !setting)
            return false;
        bool is_filling = !is_moved && qc_dtype_is_float(setting->dtype);
        if (!is_moved && (flow->is_data[value] || (is_filling && qc_tensor_max_abs(setting) > 0)))
            return false;
        inputs->at[i] =
            is_moved ? labels_of(flow, value) : qc_tensor_cast(setting, is_filling ? QC_I32 : setting->dtype);
    }
    if (!qc_operator_run(node, inputs->at, outputs->at, NULL))
        return false;
    for (int i = 0; i < node->n_outputs; i++)
        if (node->outputs[i] != QC_NONE)
            qc_frame_take(flow->labels, node->outputs[i], qc_tensor_ref(outputs->at[i]));
    return true;
}

/* Pools and the like mix the elements of a channel. */
static QcTensor *through_window(QcFlow *flow, const QcNode *node, QcShape output) {
    QcShape kept = shape_of(flow, node->inputs[0]);
    if (kept.rank < 2 || kept.dims[0] != output.dims[0] || kept.dims[1] != output.dims[1])
        return NULL;
    for (int axis = 2; axis < kept.rank; axis++)
        kept.dims[axis] = 1;
    return spread(gather(flow, labels_of(flow, node->inputs[0]), kept), output);
}

static QcTensor *through_reduction(QcFlow *flow, const QcNode *node, QcShape output) {
    const QcTensor *axes = qc_graph_constant(flow->graph, qc_node_input(node, 1));
    QcShape kept = shape_of(flow, node->inputs[0]);
    if (!axes || axes->count == 0 || kept.rank == 0)
        return NULL;
    for (size_t i = 0; i < axes->count; i++)
        kept.dims[(qc_tensor_get_int(axes, i) + kept.rank) % kept.rank] = 1;
    g_autoptr(QcTensor) labels = gather(flow, labels_of(flow, node->inputs[0]), kept);
    return qc_tensor_reshape(labels, output);
}

static QcTensor *through_sum(QcFlow *flow, const QcNode *node, QcShape output) {
    QcTensor *sum = qc_tensor_zeros(QC_I32, output);
    for (int n = 0; n < node->n_inputs; n++) {
        g_autoptr(QcTensor) term = spread(labels_of(flow, node->inputs[n]), output);
        for (size_t i = 0; i < sum->count; i++)
            ((int *)sum->data)[i] = tie(flow, ((int *)sum->data)[i], ((const int *)term->data)[i]);
    }
    return sum;
}

/* A product has the factors of one operand. If both may have some, the second is taken to have none. */
static QcTensor *through_product(QcFlow *flow, const QcNode *node, QcShape output) {
    int side = !is_open(flow, node->inputs[0]);
    QcShape kept = shape_of(flow, node->inputs[side]);
    if (side == 1 && qc_node_is(node, "Div"))
        return NULL;
    qc_flow_stop(flow, node->inputs[!side]);
    if (qc_node_has(node, QC_OP_BATCHED)) {
        if (kept.rank < 2 || shape_of(flow, node->inputs[!side]).rank < 2)
            return NULL;
        kept.dims[kept.rank - 1 - side] = 1;
    }
    return spread(gather(flow, labels_of(flow, node->inputs[side]), kept), output);
}

static QcTensor *labels_after(QcFlow *flow, const QcNode *node) {
    QcShape output = shape_of(flow, node->outputs[0]);
    if (qc_node_has(node, QC_OP_SHIFT) || qc_node_is_any(node, "Sum Mean Max Min"))
        return through_sum(flow, node, output);
    if (qc_node_has(node, QC_OP_SCALE | QC_OP_BATCHED))
        return through_product(flow, node, output);
    for (int i = 1; i < node->n_inputs; i++)
        qc_flow_stop(flow, node->inputs[i]);
    if (qc_node_is_any(node, "Relu LeakyRelu PRelu Identity"))
        return labels_of(flow, node->inputs[0]);
    if (qc_node_has(node, QC_OP_POOL | QC_OP_GLOBAL_POOL | QC_OP_RESAMPLE))
        return through_window(flow, node, output);
    return qc_node_is_any(node, "ReduceMean ReduceSum ReduceMax ReduceMin")
               ? through_reduction(flow, node, output)
               : NULL;
}

static bool passes_labels(QcFlow *flow, const QcNode *node) {
    for (int i = 0; i < node->n_inputs; i++)
        if (node->inputs[i] != QC_NONE && shape_of(flow, node->inputs[i]).rank == QC_UNKNOWN)
            return false;
    if (qc_node_has(node, QC_OP_MOVER | QC_OP_PICK | QC_OP_PAD) &&
        !qc_node_has(node, QC_OP_POOL | QC_OP_GLOBAL_POOL))
        return move_labels(flow, node);
    if (node->outputs[0] == QC_NONE || shape_of(flow, node->outputs[0]).rank == QC_UNKNOWN)
        return false;
    qc_frame_take(flow->labels, node->outputs[0], labels_after(flow, node));
    return flow->labels->at[node->outputs[0]] != NULL;
}

void qc_flow_through(QcFlow *flow, const QcNode *node) {
    bool reads_unknowns = false;
    for (int i = 0; !reads_unknowns && i < node->n_inputs; i++)
        reads_unknowns = is_open(flow, node->inputs[i]);
    if (!reads_unknowns || qc_node_has(node, QC_OP_MEASURE) || passes_labels(flow, node))
        return;
    for (int i = 0; i < node->n_inputs; i++)
        qc_flow_stop(flow, node->inputs[i]);
}
