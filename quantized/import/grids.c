/* Constant folding turns a weight's QuantizeLinear and DequantizeLinear into floats that lie on a grid. Only
 * the grid tells how far rounding can have moved them. */
#include <math.h>

#include "quantized/import.h"
#include "reference/graph/qparams.h"
#include "reference/onnx/expansion.h"
#include "reference/ops/traits.h"
#include "reference/passes.h"

/* With fewer, weights could lie on a grid by chance or by design. */
enum { MIN_ELEMENTS = 4, MIN_LEVELS = 7 };

static bool is_multiple(double value, double step) {
    double level = value / step;
    return fabs(level - rint(level)) <= 4 * qc_format(QC_F32)->epsilon * fabs(level);
}

typedef struct {
    double step; /* 0 if there is no grid */
    double low, high;
} Grid;

/* The coarsest grid of 8 bits that holds all these values. */
static Grid grid_of(const QcRows *rows, int64_t first, int64_t count, double *row) {
    const QcFormat *bytes = qc_format(QC_U8);
    double low = 0, high = 0;
    for (int64_t r = first; r < first + count; r++) {
        qc_rows_read(rows, r, 1, row, NULL);
        for (int64_t i = 0; i < rows->width; i++) {
            low = fmin(low, row[i]);
            high = fmax(high, row[i]);
        }
    }
    if (low == high)
        return (Grid){1};
    for (int levels = 1; levels <= bytes->max; levels++) {
        double step = (high - low) / levels;
        bool fits = is_multiple(low, step);
        for (int64_t r = first; fits && r < first + count; r++) {
            qc_rows_read(rows, r, 1, row, NULL);
            for (int64_t i = 0; fits && i < rows->width; i++)
                fits = is_multiple(row[i], step);
        }
        if (fits)
            return (Grid){step, rint(low / step), rint(high / step)};
    }
    return (Grid){0};
}

/* One for the whole weight, or one for each channel; or NULL. */
static GArray *grids_of(const QcGraph *graph, const QcNode *layer) {
    const QcTensor *weight =
        qc_node_has(layer, QC_OP_LAYER) ? qc_graph_constant(graph, qc_node_input(layer, 1)) : NULL;
    if (!weight || weight->dtype != QC_F32 || weight->shape.rank < 2 || weight->count < MIN_ELEMENTS)
        return NULL;
    QcRows rows = qc_rows_of(&(QcParameter){weight, .axis = QC_NONE},
                             qc_layer_weight_axis(layer, weight->shape.rank), 1);
    g_autofree double *row = g_new(double, rows.width);
    g_autoptr(GArray) grids = g_array_new(FALSE, FALSE, sizeof(Grid));
    if (grid_of(&rows, 0, 1, row).step == 0)
        return NULL;
    Grid whole = grid_of(&rows, 0, rows.count, row);
    double levels = whole.high - whole.low;
    if (whole.step > 0)
        g_array_append_val(grids, whole);
    for (int64_t r = 0; whole.step == 0 && r < rows.count; r++) {
        Grid grid = grid_of(&rows, r, 1, row);
        if (grid.step == 0 || rows.width < MIN_ELEMENTS)
            return NULL;
        levels = fmax(levels, grid.high - grid.low);
        g_array_append_val(grids, grid);
    }
    return levels >= MIN_LEVELS ? g_steal_pointer(&grids) : NULL;
}

/* Takes the scales and the zero points. */
static int quantized(QcExpansion *e, int value, QcTensor *scales, QcTensor *zeros, int axis) {
    const QcTensor *real = qc_graph_constant(e->graph, value);
    QcTensor *levels = qc_tensor_empty(zeros->dtype, real->shape);
    QcParameter parameter = {levels, scales, zeros, scales->count > 1 ? axis : QC_NONE};
    for (size_t i = 0; i < real->count; i++) {
        size_t slice = qc_parameter_slice(&parameter, i);
        qc_tensor_set(levels, i,
                      rint(qc_tensor_get(real, i) / qc_tensor_get(scales, slice)) +
                          qc_tensor_get(zeros, slice));
    }
    int stored = qc_expand_constant(e, "levels", levels), scale = qc_expand_constant(e, "scale", scales);
    return qc_expand_dequantize(e, stored, scale, qc_expand_constant(e, "zero_point", zeros), axis);
}

/* A bias that was folded too lies on the grid of the input's scale times the weight's. */
static int recover_bias(QcExpansion *e, const QcTensor *weight_scales) {
    int value = qc_expand_input(e, 2);
    const QcTensor *bias = qc_graph_constant(e->graph, value);
    QcQparams input;
    if (!bias || bias->shape.rank != 1 ||
        (weight_scales->count != 1 && weight_scales->count != bias->count) || qc_tensor_max_abs(bias) == 0 ||
        !qc_qparams_of_node(e->graph, qc_graph_producer(e->graph, e->node->inputs[0]), &input))
        return value;
    g_autoptr(QcTensor) scales = qc_tensor_empty(QC_F32, weight_scales->shape);
    for (size_t i = 0; i < bias->count; i++) {
        double step = input.scale * qc_tensor_get(weight_scales, i % scales->count);
        if (!is_multiple(qc_tensor_get(bias, i), step) ||
            !(fabs(qc_tensor_get(bias, i) / step) < qc_format(QC_I32)->max))
            return value;
        qc_tensor_set(scales, i % scales->count, step);
    }
    return quantized(e, value, qc_tensor_ref(scales), qc_tensor_zeros(QC_I32, scales->shape), 0);
}

static void recover_layer(QcExpansion *e, const GArray *grids) {
    const QcFormat *symmetric = qc_format(QC_I8);
    const Grid *grid = &g_array_index(grids, Grid, 0);
    bool fits_signed = true;
    for (guint i = 0; i < grids->len; i++)
        fits_signed &= grid[i].low >= symmetric->min && grid[i].high <= symmetric->max;
    QcShape shape = grids->len == 1 ? QC_SCALAR : QC_SHAPE(grids->len);
    QcTensor *scales = qc_tensor_empty(QC_F32, shape),
             *zeros = qc_tensor_empty(fits_signed ? QC_I8 : QC_U8, shape);
    for (guint i = 0; i < grids->len; i++) {
        qc_tensor_set(scales, i, grid[i].step);
        qc_tensor_set(zeros, i, fits_signed ? 0 : -grid[i].low);
    }
    int axis = qc_layer_weight_axis(e->node, e->graph->values[e->node->inputs[1]]->shape.rank);
    int weight = quantized(e, e->node->inputs[1], scales, zeros, axis), bias = recover_bias(e, scales);
    QcNode *layer = qc_graph_copy_node(e->graph, e->node);
    layer->inputs[1] = weight;
    if (bias != QC_NONE)
        layer->inputs[2] = bias;
}

static bool has_grid_of_size(const QcGraph *model, size_t count) {
    for (int n = 0; n < model->n_nodes; n++) {
        const QcTensor *weight = qc_graph_constant(model, qc_node_input(model->nodes[n], 1));
        g_autoptr(GArray) grids = weight && weight->count == count ? grids_of(model, model->nodes[n]) : NULL;
        if (grids)
            return true;
    }
    return false;
}

QcGraph *qc_recover_grids(const QcGraph *graph, const QcGraph *model, GError **error) {
    g_autoptr(QcGraph) result = qc_graph_copy_values(graph);
    QcExpansion e = {.graph = result};
    for (int n = 0; n < graph->n_nodes; n++) {
        e.node = graph->nodes[n];
        g_autoptr(GArray) grids = grids_of(graph, e.node);
        if (grids && !has_grid_of_size(model, qc_graph_constant(graph, e.node->inputs[1])->count))
            recover_layer(&e, grids);
        else
            qc_graph_copy_node(result, e.node);
    }
    return result->n_nodes > graph->n_nodes ? qc_graph_fold(result, error) : g_steal_pointer(&result);
}
