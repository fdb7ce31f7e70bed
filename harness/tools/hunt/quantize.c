#include "harness/tools/hunt/quantize.h"

#include <math.h>

#include "reference/kernels/base/eval.h"
#include "reference/ops.h"

/* The operands of a quantizer, and its axis as qc_put wants it. */
typedef struct {
    int scale, zero_point;
    char axis[8];
} Grid;

QcDtype qc_any_integers(QcSketch *s) {
    static const QcDtype TYPES[] = {QC_U8, QC_I8, QC_U16, QC_I16};
    return TYPES[qc_roll(s, 0, qc_odds(s, 15) ? 3 : 1)];
}

/* Spreads the tensor's range, times `reach`, over the levels of `integers`. */
static Grid put_grid(QcSketch *s, const QcTensor *real, QcDtype dtype, QcFormat integers, int axis,
                     double reach) {
    QcShape shape = axis == QC_NONE ? QC_SCALAR : QC_SHAPE(real->shape.dims[axis]);
    QcTensor *scales = qc_tensor_empty(QC_F32, shape), *zeros = qc_tensor_empty(dtype, shape);
    size_t inner = axis == QC_NONE ? 1 : qc_shape_product(real->shape, axis + 1, real->shape.rank);
    bool symmetric = integers.min < 0 && qc_odds(s, 50);
    for (size_t c = 0; c < scales->count; c++) {
        double low = 0, high = 0.05;
        for (size_t i = 0; i < real->count; i++) {
            double value = i / inner % scales->count == c ? qc_tensor_get(real, i) : 0;
            low = fmin(low, symmetric ? -fabs(value) : value);
            high = fmax(high, symmetric ? fabs(value) : value);
        }
        double scale = (high - low) / (integers.max - integers.min);
        qc_tensor_set(scales, c, scale * reach);
        qc_tensor_set(zeros, c, symmetric ? 0 : integers.min - round(low / scale));
    }
    Grid grid = {qc_put_tensor(s, scales), .axis = ""};
    bool implied = dtype == QC_U8 && qc_tensor_max_abs(zeros) == 0 && qc_odds(s, 30);
    grid.zero_point = qc_put_tensor(s, zeros);
    if (implied)
        grid.zero_point = QC_NONE;
    if (axis != QC_NONE)
        g_snprintf(grid.axis, sizeof grid.axis, "%d", qc_odds(s, 20) ? axis - real->shape.rank : axis);
    return grid;
}

static int dequantize(QcSketch *s, int integers, Grid grid) {
    return qc_put(s, QC_IDS(integers, grid.scale, grid.zero_point), "DequantizeLinear axis=%s", grid.axis);
}

static int quantize(QcSketch *s, int x, Grid grid) {
    return qc_put(s, QC_IDS(x, grid.scale, grid.zero_point), "QuantizeLinear axis=%s", grid.axis);
}

static Grid activation_grid(QcSketch *s, const QcTensor *real, QcDtype dtype) {
    int axis = real->shape.rank > 0 && qc_slip(s) ? qc_roll(s, 0, real->shape.rank - 1) : QC_NONE;
    double reach = qc_pick(s, "1|1|1.3|2|0.6");
    return put_grid(s, real, dtype, *qc_format(dtype), axis, reach * qc_random_uniform(s->random, 1.01, 1.1));
}

int qc_put_qdq(QcSketch *s, int x, QcDtype dtype) {
    Grid grid = activation_grid(s, s->values->at[x], dtype);
    return dequantize(s, quantize(s, x, grid), grid);
}

typedef struct {
    const QcSketch *plain;
    QcSketch *s;
    QcDtype dtype;
    int *ids;    /* by plain value: what its readers now read */
    Grid *grids; /* by plain value; the scale is QC_NONE while it is not quantized */
    int gaps;    /* how often in 100 a quantizer is left out */
} Quantizer;

/* Stores the integers themselves, or leaves the QuantizeLinear for the runtime to fold. */
static int stored(QcSketch *s, int real, Grid grid) {
    int integers = quantize(s, real, grid);
    return dequantize(s, qc_odds(s, 85) ? qc_put_tensor(s, qc_tensor_ref(s->values->at[integers])) : integers,
                      grid);
}

/* Weights keep to 7 bits, since the sums of some CPUs saturate with 8, which their makers document. */
static int weight(Quantizer *q, const QcNode *layer) {
    QcSketch *s = q->s;
    int plain = layer->inputs[1];
    const QcTensor *real = q->plain->values->at[plain];
    QcDtype dtype = qc_odds(s, 75) ? QC_I8 : QC_U8;
    int axis = real->shape.rank < 2 || qc_odds(s, 50) ? QC_NONE
               : qc_odds(s, 85)                       ? qc_layer_weight_axis(layer, real->shape.rank)
                                                      : qc_roll(s, 0, real->shape.rank - 1);
    q->grids[plain] = put_grid(s, real, dtype, qc_format_reduced(qc_format(dtype)), axis, 1);
    return stored(s, q->ids[plain], q->grids[plain]);
}

/* Its scale should be the product of the input's and the weight's. A slip gives it another. */
static int bias(Quantizer *q, const QcNode *layer) {
    QcSketch *s = q->s;
    int plain = layer->inputs[2], left = q->grids[layer->inputs[0]].scale,
        right = q->grids[layer->inputs[1]].scale;
    const QcTensor *real = q->plain->values->at[plain];
    if (left == QC_NONE || right == QC_NONE || qc_odds(s, 15))
        return q->ids[plain];
    const QcTensor *steps = s->values->at[right];
    bool per_channel = steps->count > 1 && qc_shape_equal(steps->shape, real->shape);
    double factor = qc_tensor_get(s->values->at[left], 0) * (qc_slip(s) ? 3 : 1);
    QcTensor *scales = qc_tensor_empty(QC_F32, per_channel ? steps->shape : QC_SCALAR);
    QcTensor *integers = qc_tensor_empty(QC_I32, real->shape);
    for (size_t i = 0; i < real->count; i++) {
        size_t c = per_channel ? i : 0;
        qc_tensor_set(scales, c, factor * qc_tensor_get(steps, c));
        qc_tensor_set(integers, i, round(qc_tensor_get(real, i) / qc_tensor_get(scales, c)));
    }
    int scale = qc_put_tensor(s, scales);
    return qc_put(s, QC_IDS(qc_put_tensor(s, integers), scale), "DequantizeLinear axis=%s",
                  per_channel ? "0" : "");
}

static int operand(Quantizer *q, const QcNode *node, int index) {
    int plain = node->inputs[index];
    const QcTensor *real = qc_graph_constant(q->plain->graph, plain);
    if (!real || real->dtype != QC_F32 || qc_odds(q->s, q->gaps))
        return plain == QC_NONE ? QC_NONE : q->ids[plain];
    if (qc_node_has(node, QC_OP_LAYER) && index > 0)
        return index == 1 ? weight(q, node) : bias(q, node);
    if (qc_node_has(node, QC_OP_ARITHMETIC | QC_OP_JOIN) || qc_node_is(node, "Where"))
        return stored(q->s, q->ids[plain], activation_grid(q->s, real, q->dtype));
    return q->ids[plain];
}

/* `inherited` is the value whose grid a quantizer would hand on, or QC_NONE. */
static void quantize_value(Quantizer *q, int plain, int inherited) {
    QcSketch *s = q->s;
    const QcTensor *real = s->values->at[q->ids[plain]];
    if (real->dtype != QC_F32 || qc_odds(s, q->gaps))
        return;
    bool inherits = inherited != QC_NONE && q->grids[inherited].scale != QC_NONE &&
                    s->values->at[q->grids[inherited].scale]->shape.rank == 0 && qc_odds(s, 70);
    Grid grid = q->grids[plain] =
        inherits ? q->grids[inherited] : activation_grid(s, real, qc_slip(s) ? qc_any_integers(s) : q->dtype);
    q->ids[plain] = dequantize(s, quantize(s, q->ids[plain], grid), grid);
}

static void redraw(Quantizer *q, const QcReaders *readers, const QcNode *node) {
    g_autofree int *inputs = qc_ids_new(node->n_inputs);
    for (int i = 0; i < node->n_inputs; i++)
        inputs[i] = operand(q, node, i);
    int first = qc_put_like(q->s, node, inputs);
    bool keeps_range = qc_node_has(node, QC_OP_MOVER | QC_OP_PICK | QC_OP_POOL | QC_OP_RESAMPLE | QC_OP_PAD);
    for (int i = 0; i < node->n_outputs; i++) {
        int reader = qc_readers_sole(readers, node->outputs[i]);
        bool before_clamp = reader != QC_NONE && qc_node_has(q->plain->graph->nodes[reader], QC_OP_CLAMP);
        q->ids[node->outputs[i]] = first + i;
        if (!before_clamp || qc_odds(q->s, 30))
            quantize_value(q, node->outputs[i], keeps_range ? node->inputs[0] : QC_NONE);
    }
}

QcSketch *qc_sketch_quantize(const QcSketch *plain) {
    const QcGraph *graph = plain->graph;
    QcSketch *s = qc_sketch_new(plain->random);
    g_autofree int *ids = qc_ids_new(graph->n_values);
    g_autofree Grid *grids = g_new0(Grid, graph->n_values);
    Quantizer q = {plain, s, qc_any_integers(s), ids, grids};
    q.gaps = (int)qc_pick(s, "0|0|10|35");
    for (int id = 0; id < graph->n_values; id++) {
        grids[id] = (Grid){QC_NONE};
        if (graph->values[id]->constant)
            ids[id] = qc_put_tensor(s, qc_tensor_ref(graph->values[id]->constant));
    }
    for (int i = 0; i < graph->n_inputs; i++) {
        ids[graph->inputs[i]] = qc_put_fed(s, qc_tensor_ref(plain->values->at[graph->inputs[i]]));
        quantize_value(&q, graph->inputs[i], QC_NONE);
    }
    g_autoptr(QcReaders) readers = qc_readers_new(graph);
    for (int n = 0; n < graph->n_nodes && !s->spoiled; n++)
        redraw(&q, readers, graph->nodes[n]);
    for (int i = 0; i < graph->n_outputs && !s->spoiled; i++)
        qc_graph_mark_output(s->graph, ids[graph->outputs[i]]);
    return s;
}

bool qc_sketch_can_quantize(const QcSketch *plain) {
    for (int n = 0; n < plain->graph->n_nodes; n++)
        if (qc_node_has(plain->graph->nodes[n], QC_OP_QDQ | QC_OP_INTEGER_LAYER | QC_OP_CAST) ||
            qc_node_is_any(plain->graph->nodes[n], "Floor Ceil Round Sign ThresholdedRelu Reciprocal Log"))
            return false;
    return true;
}
