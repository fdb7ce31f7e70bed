/* One pass in running order. Where a chain of nodes is replaced, the replacement is made at its last node,
 * and the rest is left for pruning. Scales and zero points are carried over as the file has them, however
 * wrong: judging them is the ladder's work. */
#include "quantized/import.h"

#include <math.h>

#include "quantized/import/rescale.h"
#include "reference/graph/qparams.h"
#include "reference/onnx/model.h"
#include "reference/ops/traits.h"
#include "reference/passes.h"

static bool is_single(const QcGraph *graph, int value) {
    QcShape shape = value == QC_NONE ? QC_SCALAR : graph->values[value]->shape;
    return shape.rank == 0 || (shape.rank == 1 && shape.dims[0] == 1);
}

static QcNode *copy_as(QcExpansion *e, const char *op, int output, const int *inputs, int n_inputs) {
    QcNode *node = qc_expand_core(e, op, output, inputs, n_inputs);
    qc_node_copy_attributes(node, e->node);
    return node;
}

/* QLinearConv and QLinearMatMul. */

static bool import_qlinear(QcExpansion *e) {
    if (!qc_node_is_any(e->node, "QLinearConv QLinearMatMul") || e->node->n_inputs < 8)
        return false;
    const int *in = e->node->inputs;
    bool is_conv = qc_node_is(e->node, "QLinearConv");
    for (int i = 1; i < 8; i++)
        if (i != 3 && in[i] != QC_NONE && e->graph->values[in[i]]->shape.rank > 1)
            return false;
    if (!is_single(e->graph, in[6]))
        return false;
    int input = qc_expand_dequantize(e, in[0], in[1], in[2], -2);
    int weight = qc_expand_dequantize(e, in[3], in[4], in[5], is_conv ? 0 : -1);
    int bias = qc_expand_dequantize_bias(e, qc_expand_input(e, 8), in[1], in[4]);
    QcNode *core = copy_as(e, is_conv ? "Conv" : "MatMul", QC_NONE, QC_IDS(input, weight, bias));
    qc_expand_node(e, "QuantizeLinear", qc_expand_output(e, 0), QC_IDS(core->outputs[0], in[6], in[7]));
    return true;
}

/* Operators that work on the quantized integers themselves. */

typedef struct {
    const char *ops;
    unsigned operands; /* a bit for each input that is on the integers' scale; the last bit is for the rest */
    int outputs;       /* how many outputs are */
} Carrier;

static const Carrier CARRIERS[] = {
    {"MaxPool GlobalMaxPool ReduceMax ReduceMin TopK Reshape Flatten Squeeze Unsqueeze Transpose Slice "
     "Gather GatherElements GatherND Expand Tile DepthToSpace SpaceToDepth Resize",
     1, 1},
    {"Split", 1, INT32_MAX},
    {"Concat Max Min Clip Relu", ~0U, 1},
    {"Pad", 1 | 4, 1},
    {"Where", 2 | 4, 1},
    {"ArgMax ArgMin", 1, 0},
};

static bool carries(const Carrier *carrier, int input) {
    return carrier->operands >> MIN(input, 31) & 1;
}

/* The QuantizeLinear of the first operand that has one. With a scale that would not give the integers back,
 * such as 0 or infinity, the operator has to stay on them. */
static const QcNode *find_writer(const QcExpansion *e, const Carrier *carrier, QcQparams *qparams) {
    for (int i = 0; i < e->node->n_inputs; i++) {
        const QcNode *writer = qc_graph_producer(e->graph, e->node->inputs[i]);
        if (!carries(carrier, i) || !qc_node_is(writer, "QuantizeLinear") ||
            !qc_qparams_of_node(e->graph, writer, qparams))
            continue;
        bool in_float32 = e->graph->values[writer->inputs[1]]->dtype == QC_F32;
        return in_float32 && qparams->scale > 1e-30 && qparams->scale < 1e30 ? writer : NULL;
    }
    return NULL;
}

static int real_constant(QcExpansion *e, double integer, QcQparams qparams) {
    return qc_expand_constant(e, "real",
                              qc_tensor_scalar(QC_F32, (integer - qparams.zero_point) * qparams.scale));
}

static int real_operand(QcExpansion *e, int value, const QcNode *writer, QcQparams qparams) {
    const QcTensor *constant = qc_graph_constant(e->graph, value);
    if (constant && constant->count == 1 && qc_node_is_any(e->node, "Pad Clip"))
        return real_constant(e, qc_tensor_get(constant, 0), qparams);
    return qc_expand_dequantize(e, value, writer->inputs[1], qc_node_input(writer, 2), 1);
}

/* Pad's default value and Relu's floor are the integer 0, which is a real 0 only if the zero point is. */
static void keep_integer_zero(QcExpansion *e, QcNode *node, QcQparams qparams) {
    if (qparams.zero_point == 0)
        return;
    if (qc_node_is(node, "Pad") && qc_node_input(node, 2) == QC_NONE &&
        g_str_equal(qc_node_string(node, "mode", "constant"), "constant"))
        qc_node_set_input(node, 2, real_constant(e, 0, qparams));
    if (qc_node_is(node, "Relu")) {
        node->op = g_intern_static_string("Clip");
        qc_node_set_input(node, 1, real_constant(e, 0, qparams));
    }
}

static void wrap_carrier(QcExpansion *e, const Carrier *carrier, const QcNode *writer, QcQparams qparams) {
    const QcNode *node = e->node;
    g_autofree int *inputs = g_memdup2(node->inputs, node->n_inputs * sizeof(int));
    g_autofree int *outputs = g_memdup2(node->outputs, node->n_outputs * sizeof(int));
    for (int i = 0; i < node->n_inputs; i++)
        if (carries(carrier, i) && inputs[i] != QC_NONE)
            inputs[i] = real_operand(e, inputs[i], writer, qparams);
    g_autofree char *real_name = g_strconcat(node->name, "/", node->op, NULL);
    for (int i = 0; i < MIN(node->n_outputs, carrier->outputs); i++)
        outputs[i] = qc_graph_add_value(e->graph, real_name);
    QcNode *core =
        qc_graph_add_node(e->graph, node->op, node->name, inputs, node->n_inputs, outputs, node->n_outputs);
    qc_node_copy_attributes(core, node);
    keep_integer_zero(e, core, qparams);
    for (int i = 0; i < MIN(node->n_outputs, carrier->outputs); i++) {
        QcNode *quantize = qc_expand_node(e, "QuantizeLinear", node->outputs[i],
                                          QC_IDS(outputs[i], writer->inputs[1], qc_node_input(writer, 2)));
        if (qc_node_attribute(writer, "output_dtype"))
            qc_node_copy_attribute(quantize, qc_node_attribute(writer, "output_dtype"));
    }
}

static bool import_carrier(QcExpansion *e) {
    if (g_str_equal(qc_node_string(e->node, "coordinate_transformation_mode", ""), "tf_crop_and_resize"))
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(CARRIERS); i++) {
        QcQparams qparams;
        const QcNode *writer =
            qc_node_is_any(e->node, CARRIERS[i].ops) ? find_writer(e, &CARRIERS[i], &qparams) : NULL;
        if (writer) {
            wrap_carrier(e, &CARRIERS[i], writer, qparams);
            return true;
        }
    }
    return false;
}

/* Quantized parameters. */

static QcTensor *transposed(const QcNode *node, const QcTensor *stored, int *axis) {
    int count = 0, rank = stored->shape.rank, order[QC_MAX_RANK], old_axis = *axis;
    const int64_t *perm = qc_node_ints(node, "perm", &count);
    for (int i = 0; i < rank; i++) {
        order[i] = count == rank ? (int)(perm[i] + rank) % rank : rank - 1 - i;
        if (order[i] == old_axis)
            *axis = i;
    }
    return qc_tensor_transpose(stored, order);
}

/* NULL if the shape is not known, or if it merges or splits the axis of the scales. */
static QcTensor *reshaped(QcShape shape, const QcTensor *stored, int *axis) {
    for (int i = 0; i < shape.rank; i++)
        if (shape.dims[i] == QC_UNKNOWN)
            return NULL;
    if (shape.rank == QC_UNKNOWN || qc_shape_product(shape, 0, shape.rank) != stored->count)
        return NULL;
    for (int i = 0; *axis != QC_NONE && i < shape.rank; i++) {
        if (shape.dims[i] == stored->shape.dims[*axis] &&
            qc_shape_product(shape, 0, i) == qc_shape_product(stored->shape, 0, *axis)) {
            *axis = i;
            return qc_tensor_reshape(stored, shape);
        }
    }
    return *axis == QC_NONE ? qc_tensor_reshape(stored, shape) : NULL;
}

static bool import_moved_parameter(QcExpansion *e) {
    QcParameter parameter;
    int input = qc_expand_input(e, 0), output = qc_expand_output(e, 0);
    const QcNode *reader = qc_graph_producer(e->graph, input);
    if (!qc_node_has(e->node, QC_OP_MOVER) || !reader || output == QC_NONE ||
        !qc_parameter_of(e->graph, input, &parameter) || qc_node_int(reader, "block_size", 0) != 0)
        return false;
    int axis = parameter.axis;
    QcTensor *moved = qc_node_is(e->node, "Transpose")
                          ? transposed(e->node, parameter.stored, &axis)
                          : reshaped(e->graph->values[output]->shape, parameter.stored, &axis);
    if (!moved)
        return false;
    int stored = qc_expand_constant(e, "stored", moved);
    QcNode *node = qc_expand_core(e, "DequantizeLinear", output,
                                  QC_IDS(stored, reader->inputs[1], qc_node_input(reader, 2)));
    if (axis != QC_NONE)
        qc_node_set_int(node, "axis", axis);
    return true;
}

/* Tools that quantize every node's output also quantize a weight again after its Reshape or Transpose. */
static bool import_requantized_parameter(QcExpansion *e) {
    QcParameter parameter;
    int input = qc_expand_input(e, 0);
    if (!qc_node_is(e->node, "QuantizeLinear") || !qc_graph_producer(e->graph, input) ||
        !qc_parameter_of(e->graph, input, &parameter))
        return false;
    QcQparams qparams;
    if (!qc_qparams_of_node(e->graph, e->node, &qparams))
        return false;
    g_autoptr(QcTensor) real = qc_parameter_real(&parameter, QC_F32);
    qc_value_hold(e->graph->values[qc_expand_output(e, 0)], qc_quantize(real, qparams));
    return true;
}

/* An embedding. This runs on the imported graph, since only there does every reader have a
 * DequantizeLinear. */
static bool import_table(QcExpansion *e) {
    enum { MOST_MOVERS = 4 };
    QcQparams qparams;
    const QcNode *reader = e->node,
                 *chain[MOST_MOVERS + 1] = {qc_graph_producer(e->graph, qc_expand_input(e, 0))};
    int length = 0;
    for (; length < MOST_MOVERS && qc_node_has(chain[length], QC_OP_MOVER); length++)
        chain[length + 1] = qc_graph_producer(e->graph, chain[length]->inputs[0]);
    const QcNode *gather = chain[length];
    if (!qc_node_is(reader, "DequantizeLinear") || !qc_node_is(gather, "Gather") ||
        !qc_graph_constant(e->graph, gather->inputs[0]) || !qc_qparams_of_node(e->graph, reader, &qparams))
        return false;
    e->node = gather;
    int real = qc_expand_dequantize(e, gather->inputs[0], reader->inputs[1], qc_node_input(reader, 2), 1);
    for (int i = length; i >= 0; i--) {
        e->node = chain[i];
        real = copy_as(e, chain[i]->op, i == 0 ? reader->outputs[0] : QC_NONE,
                       QC_IDS(real, qc_node_input(chain[i], 1)))
                   ->outputs[0];
    }
    return true;
}

/* PyTorch's exporter casts quantized integers to the dtype that they have. */
static void read_past_idle_casts(QcGraph *graph) {
    for (int n = 0; n < graph->n_nodes; n++) {
        QcNode *node = graph->nodes[n];
        for (int i = 0; i < node->n_inputs; i++) {
            const QcNode *cast = qc_graph_producer(graph, node->inputs[i]);
            QcDtype dtype = qc_node_is(cast, "Cast") ? graph->values[cast->inputs[0]]->dtype : QC_UNDEFINED;
            if (dtype && !qc_dtype_is_float(dtype) && dtype == graph->values[node->inputs[i]]->dtype)
                node->inputs[i] = cast->inputs[0];
        }
    }
}

/* Whether these are the ends of an integer of fewer bits, and so no activation's. */
static bool are_ends_of_a_format(double low, double high) {
    return high >= 1 && exp2(rint(log2(high + 1))) == high + 1 &&
           (low == 0 || low == -high || low == -high - 1);
}

/* PyTorch's reduce_range, and Brevitas, clip the integers that a QuantizeLinear wrote. */
static void narrow_clipped_quantizers(QcGraph *graph) {
    for (int n = 0; n < graph->n_nodes; n++) {
        QcNode *clip = graph->nodes[n];
        const QcNode *writer = qc_graph_producer(graph, qc_node_input(clip, 0));
        const QcTensor *low = qc_graph_constant(graph, qc_node_input(clip, 1)),
                       *high = qc_graph_constant(graph, qc_node_input(clip, 2));
        QcQparams qparams;
        if (!qc_node_is(clip, "Clip") || !qc_qparams_of_node(graph, writer, &qparams) ||
            !qc_node_has(writer, QC_OP_QUANTIZE) || qc_node_attribute(writer, QC_LEVELS) || !low || !high ||
            !are_ends_of_a_format(qc_tensor_get(low, 0), qc_tensor_get(high, 0)))
            continue;
        qc_node_set_ints(clip, QC_LEVELS, (int64_t[]){qc_tensor_get_int(low, 0), qc_tensor_get_int(high, 0)},
                         2);
        clip->op = writer->op;
        qc_node_copy_attributes(clip, writer);
        clip->n_inputs = writer->n_inputs;
        for (int i = 0; i < writer->n_inputs; i++)
            clip->inputs[i] = writer->inputs[i];
    }
}

static bool quantize_alike(const QcGraph *graph, const QcNode *a, const QcNode *b) {
    QcQparams first, second;
    return qc_qparams_of_node(graph, a, &first) && qc_qparams_of_node(graph, b, &second) &&
           qc_qparams_equal(first, second) &&
           qc_attribute_equal(qc_node_attribute(a, QC_LEVELS), qc_node_attribute(b, QC_LEVELS));
}

/* Some tools give each reader of a tensor a quantizer of its own, all alike. */
static void read_past_twin_quantizers(QcGraph *graph) {
    g_autofree int *first = qc_ids_new(graph->n_values); /* by float: its first integers */
    for (int n = 0; n < graph->n_nodes; n++) {
        QcNode *node = graph->nodes[n];
        if (qc_node_is(node, "QuantizeLinear") && first[node->inputs[0]] == QC_NONE)
            first[node->inputs[0]] = node->outputs[0];
        const QcNode *writer = qc_graph_producer(graph, qc_node_input(node, 0));
        if (qc_node_is(writer, "QuantizeLinear") &&
            quantize_alike(graph, writer, qc_graph_producer(graph, first[writer->inputs[0]])))
            node->inputs[0] = first[writer->inputs[0]];
    }
}

/* Tables are found in a second pass, among the operators that the first has written. */
static QcGraph *import_nodes(const QcGraph *graph, bool tables) {
    g_autoptr(QcReaders) readers = qc_readers_new(graph);
    QcExpansion e = {.graph = qc_graph_copy_values(graph)};
    for (int n = 0; n < graph->n_nodes; n++) {
        e.node = graph->nodes[n];
        if (!(tables ? import_table(&e)
                     : import_qlinear(&e) || qc_import_rescale(&e, graph, readers) || import_carrier(&e) ||
                           import_moved_parameter(&e) || import_requantized_parameter(&e)))
            qc_graph_copy_node(e.graph, e.node);
    }
    return e.graph;
}

QcGraph *qc_qdq_import(const QcGraph *graph, GError **error) {
    g_autoptr(QcGraph) direct = qc_graph_copy(graph);
    read_past_idle_casts(direct);
    narrow_clipped_quantizers(direct);
    g_autoptr(QcGraph) live = qc_graph_prune(direct);
    read_past_twin_quantizers(live);
    g_autoptr(QcGraph) with_operators = import_nodes(live, false);
    g_autoptr(QcGraph) with_tables = import_nodes(with_operators, true);
    g_autoptr(QcGraph) pruned = qc_graph_prune(with_tables);
    qc_graph_name_nodes_uniquely(pruned);
    return qc_graph_fold(pruned, error);
}
