#include "quantized/import/rescale.h"

#include "reference/graph/qparams.h"

typedef struct {
    const QcNode *core; /* MatMulInteger or ConvInteger */
    int scales[2];      /* of its input and its weight; the first is QC_NONE if one constant holds both */
    int bias;
} Chain;

static bool is_conv(const Chain *chain) {
    return qc_node_is(chain->core, "ConvInteger");
}

static bool is_single(QcShape shape) {
    bool single = shape.rank != QC_UNKNOWN;
    for (int axis = 0; axis < shape.rank; axis++)
        single &= shape.dims[axis] == 1;
    return single;
}

/* Whether a constant, broadcast against the core's output, keeps its shape and varies by channel at most. */
static bool is_per_channel(const QcGraph *graph, const Chain *chain, int value) {
    const QcTensor *constant = qc_graph_constant(graph, value);
    QcShape output = graph->values[chain->core->outputs[0]]->shape,
            weight = graph->values[chain->core->inputs[1]]->shape;
    if (!constant || weight.rank < 2 ||
        constant->shape.rank > (is_conv(chain) ? weight.rank : MAX(output.rank, 1)))
        return false;
    int axis = constant->shape.rank - (is_conv(chain) ? weight.rank - 1 : 1);
    int64_t channels = weight.dims[is_conv(chain) ? 0 : weight.rank - 1];
    return constant->count == 1 ||
           (axis >= 0 && constant->shape.dims[axis] == channels && constant->count == (size_t)channels);
}

static const QcNode *sole_producer(const QcGraph *graph, const QcReaders *readers, int value,
                                   const char *ops) {
    const QcNode *node = qc_graph_producer(graph, value);
    return qc_node_is_any(node, ops) && qc_readers_sole(readers, value) != QC_NONE ? node : NULL;
}

static const QcNode *core_behind_cast(const QcGraph *graph, const QcReaders *readers, int value) {
    const QcNode *cast = sole_producer(graph, readers, value, "Cast");
    bool to_float = cast && graph->values[value]->dtype == QC_F32;
    return to_float ? sole_producer(graph, readers, cast->inputs[0], "MatMulInteger ConvInteger") : NULL;
}

static bool is_scale_of(const QcGraph *graph, int scale, int integers) {
    const QcNode *writer = qc_graph_producer(graph, integers);
    return qc_node_is(writer, "DynamicQuantizeLinear") && writer->n_outputs > 1 &&
           writer->outputs[1] == scale;
}

static bool is_dynamic_scale(const QcGraph *graph, int scale) {
    const QcNode *writer = qc_graph_producer(graph, scale);
    return writer && is_scale_of(graph, scale, writer->outputs[0]);
}

/* A product does not say which factor is whose. A constant goes with the constant operand. */
static bool assign_scales(const QcGraph *graph, Chain *chain, int a, int b) {
    const int *operands = chain->core->inputs;
    bool swap = is_scale_of(graph, a, operands[1]) || is_scale_of(graph, b, operands[0]);
    if (!swap && !is_scale_of(graph, a, operands[0]) && !is_scale_of(graph, b, operands[1]))
        swap = qc_graph_constant(graph, a) != NULL;
    chain->scales[0] = swap ? b : a;
    chain->scales[1] = swap ? a : b;
    QcShape shapes[] = {graph->values[chain->scales[0]]->shape, graph->values[chain->scales[1]]->shape};
    return shapes[0].rank <= 1 && is_single(shapes[0]) &&
           (shapes[1].rank == 0 || is_per_channel(graph, chain, chain->scales[1]));
}

/* cast * (a * b), (cast * a) * b, or cast * constant, with the operands of each Mul either way round. */
static bool match_scales(const QcGraph *graph, const QcReaders *readers, const QcNode *mul, Chain *chain) {
    for (int side = 0; side < 2; side++) {
        int factor = mul->inputs[1 - side];
        chain->core = core_behind_cast(graph, readers, mul->inputs[side]);
        const QcNode *product = qc_graph_producer(graph, factor);
        if (chain->core && qc_node_is(product, "Mul"))
            return assign_scales(graph, chain, product->inputs[0], product->inputs[1]);
        if (chain->core) {
            chain->scales[0] = QC_NONE;
            chain->scales[1] = factor;
            return is_per_channel(graph, chain, factor);
        }
        const QcNode *inner = sole_producer(graph, readers, mul->inputs[side], "Mul");
        for (int i = 0; inner && i < 2; i++) {
            chain->core = core_behind_cast(graph, readers, inner->inputs[i]);
            if (chain->core &&
                (is_dynamic_scale(graph, factor) || is_dynamic_scale(graph, inner->inputs[1 - i])))
                return assign_scales(graph, chain, inner->inputs[1 - i], factor);
        }
    }
    return false;
}

static bool match_bias(const QcGraph *graph, const QcReaders *readers, const QcNode *add, Chain *chain) {
    for (int side = 0; side < 2; side++) {
        const QcNode *mul = sole_producer(graph, readers, add->inputs[side], "Mul");
        chain->bias = add->inputs[1 - side];
        if (mul && match_scales(graph, readers, mul, chain) && is_conv(chain) &&
            is_per_channel(graph, chain, chain->bias))
            return (int64_t)qc_graph_constant(graph, chain->bias)->count ==
                   graph->values[chain->core->inputs[1]]->shape.dims[0];
    }
    return false;
}

static bool has_plain_zero_points(const QcGraph *graph, const QcNode *core) {
    int input = qc_node_input(core, 2), weight = qc_node_input(core, 3);
    if (input != QC_NONE && (graph->values[input]->shape.rank > 1 || !is_single(graph->values[input]->shape)))
        return false;
    return weight == QC_NONE || graph->values[weight]->shape.rank == 0 ||
           (graph->values[weight]->shape.rank == 1 && graph->values[weight]->constant);
}

static int flattened(QcExpansion *e, int value, const char *role) {
    const QcTensor *constant = qc_graph_constant(e->graph, value);
    if (!constant || constant->shape.rank <= 1)
        return value;
    return qc_expand_constant(e, role, qc_tensor_reshape(constant, QC_SHAPE((int64_t)constant->count)));
}

/* A DequantizeLinear's scale and zero point must have one shape, where the integer operator's need not. */
static int as_many_as(QcExpansion *e, int value, int other, const char *role) {
    const QcTensor *own = qc_graph_constant(e->graph, value), *model = qc_graph_constant(e->graph, other);
    if (!own || !model || own->count != 1 || model->count <= 1)
        return value;
    QcTensor *wide = qc_tensor_empty(own->dtype, model->shape);
    for (size_t i = 0; i < wide->count; i++)
        qc_tensor_set(wide, i, qc_tensor_get(own, 0));
    return qc_expand_constant(e, role, wide);
}

/* The input gets its writer's scale and the weight the rest, so a wrong product shows in the weight. */
static void split_product(QcExpansion *e, Chain *chain) {
    QcQparams written = QC_UNQUANTIZED;
    const QcNode *writer = qc_graph_producer(e->graph, chain->core->inputs[0]);
    if (!qc_qparams_of_node(e->graph, writer, &written) || !(written.scale > 1e-30 && written.scale < 1e30))
        written.scale = 1;
    chain->scales[0] = qc_expand_constant(e, "input_scale", qc_tensor_scalar(QC_F32, written.scale));
    QcTensor *rest = qc_tensor_copy(qc_graph_constant(e->graph, chain->scales[1]));
    for (size_t i = 0; i < rest->count; i++)
        qc_tensor_set(rest, i, qc_tensor_get(rest, i) / written.scale);
    chain->scales[1] = qc_expand_constant(e, "weight_scale", rest);
}

bool qc_import_rescale(QcExpansion *e, const QcGraph *source, const QcReaders *readers) {
    Chain chain = {.bias = QC_NONE};
    bool matches = (qc_node_is(e->node, "Mul") && match_scales(source, readers, e->node, &chain)) ||
                   (qc_node_is(e->node, "Add") && match_bias(source, readers, e->node, &chain));
    if (!matches || !has_plain_zero_points(source, chain.core))
        return false;
    const QcTensor *zero_points = qc_graph_constant(source, qc_node_input(chain.core, 3));
    if (zero_points && zero_points->count > 1 && !qc_graph_constant(source, chain.scales[1]))
        return false;
    int output = qc_expand_output(e, 0);
    const QcNode *core = e->node = chain.core;
    if (chain.scales[0] == QC_NONE)
        split_product(e, &chain);
    int input = qc_expand_dequantize(e, core->inputs[0], chain.scales[0], qc_node_input(core, 2), 1);
    int scale = flattened(e, chain.scales[1], "weight_scale"), zero = qc_node_input(core, 3);
    scale = as_many_as(e, scale, zero, "weight_scales");
    zero = as_many_as(e, zero, scale, "weight_zero_points");
    int weight = qc_expand_dequantize(e, core->inputs[1], scale, zero, is_conv(&chain) ? 0 : -1);
    QcNode *node = qc_expand_core(e, is_conv(&chain) ? "Conv" : "MatMul", output,
                                  QC_IDS(input, weight, flattened(e, chain.bias, "bias")));
    qc_node_copy_attributes(node, core);
    return true;
}
