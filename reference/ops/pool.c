/* Pools. For each output row, the input rows under the window are merged into one line, and the window then
 * slides along that line. */
#include "reference/ops/functions.h"
#include "reference/ops/window.h"

typedef enum { MAXIMUM, AVERAGE, NORM } Pooling;

typedef struct {
    Pooling pooling;
    QcConvolution g;
    bool counts_padding;
    double p;
} Pool;

typedef struct {
    int64_t first, end;
} Range;

/* The steps i below `count` for which start + i * step lies in [0, size). */
static Range steps_inside(int64_t start, int64_t step, int64_t count, int64_t size) {
    int64_t first = MAX(qc_divide_up(-start, step), 0);
    return (Range){first, MAX(first, MIN(qc_divide_up(size - start, step), count))};
}

static int64_t source_of(const QcConvolution *g, int axis, int64_t out, int64_t tap) {
    return out * g->stride[axis] + tap * g->dilation[axis] - g->pad_before[axis];
}

static Range taps_inside(const QcConvolution *g, int axis, int64_t out) {
    return steps_inside(source_of(g, axis, out, 0), g->dilation[axis], g->kernel[axis], g->in[axis]);
}

static double divisor_along(const Pool *pool, int axis, int64_t out) {
    const QcConvolution *g = &pool->g;
    Range taps = taps_inside(g, axis, out);
    if (pool->counts_padding)
        taps = steps_inside(out * g->stride[axis], g->dilation[axis], g->kernel[axis],
                            g->pad_before[axis] + g->in[axis] + g->pad_after[axis]);
    return (double)(taps.end - taps.first);
}

QC_VECTORIZED static void merge(Pooling pooling, double *restrict into, const double *restrict from,
                                int64_t count, int64_t stride) {
    if (pooling == MAXIMUM)
        for (int64_t i = 0; i < count; i++)
            into[i] = qc_max(into[i], from[i * stride]);
    else
        for (int64_t i = 0; i < count; i++)
            into[i] += from[i * stride];
}

QC_VECTORIZED static void reset(Pooling pooling, double *values, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        values[i] = pooling == MAXIMUM ? -INFINITY : 0;
}

static void merge_rows(const Pool *pool, const QcTensor *x, int64_t plane, int64_t d, int64_t h, double *row,
                       double *line) {
    const QcConvolution *g = &pool->g;
    Range deep = taps_inside(g, 0, d), high = taps_inside(g, 1, h);
    reset(pool->pooling, line, g->in[2]);
    for (int64_t i = deep.first; i < deep.end; i++)
        for (int64_t j = high.first; j < high.end; j++) {
            int64_t source = (plane * g->in[0] + source_of(g, 0, d, i)) * g->in[1] + source_of(g, 1, h, j);
            qc_tensor_read(x, source * g->in[2], g->in[2], row);
            for (int64_t w = 0; pool->pooling == NORM && w < g->in[2]; w++)
                row[w] = pow(fabs(row[w]), pool->p);
            merge(pool->pooling, line, row, g->in[2], 1);
        }
}

static void slide_by_output(const Pool *pool, const double *line, double *results) {
    for (int64_t out = 0; out < pool->g.out[2]; out++) {
        Range taps = taps_inside(&pool->g, 2, out);
        for (int64_t tap = taps.first; tap < taps.end; tap++)
            merge(pool->pooling, results + out, line + source_of(&pool->g, 2, out, tap), 1, 1);
    }
}

static void slide_along(const Pool *pool, const double *line, double *results) {
    const QcConvolution *g = &pool->g;
    reset(pool->pooling, results, g->out[2]);
    int64_t travel = (g->out[2] - 1) * g->stride[2];
    Range taps = steps_inside(travel - g->pad_before[2], g->dilation[2], g->kernel[2], g->in[2] + travel);
    /* In a window far wider than the line, most taps reach no output. */
    if (taps.end - taps.first > g->in[2] * g->out[2]) {
        slide_by_output(pool, line, results);
        return;
    }
    for (int64_t tap = taps.first; tap < taps.end; tap++) {
        Range outs = steps_inside(source_of(g, 2, 0, tap), g->stride[2], g->out[2], g->in[2]);
        if (outs.first < outs.end)
            merge(pool->pooling, results + outs.first, line + source_of(g, 2, outs.first, tap),
                  outs.end - outs.first, g->stride[2]);
    }
}

static void pool_planes(const Pool *pool, const QcTensor *x, QcTensor *y) {
    const QcConvolution *g = &pool->g;
    int64_t width = g->out[2], rows = (int64_t)y->count / width;
    g_autofree double *divisors = g_new(double, width);
    for (int64_t w = 0; w < width; w++)
        divisors[w] = divisor_along(pool, 2, w);
#pragma omp parallel if (x->count > QC_PARALLEL_ELEMENTS)
    {
        g_autoptr(QcTensor) scratch = qc_tensor_empty(QC_F64, QC_SHAPE(2 * g->in[2] + width));
        double *row = scratch->data, *line = row + g->in[2], *results = line + g->in[2];
#pragma omp for
        for (int64_t index = 0; index < rows; index++) {
            int64_t h = index % g->out[1], d = index / g->out[1] % g->out[0];
            merge_rows(pool, x, index / g->out[1] / g->out[0], d, h, row, line);
            slide_along(pool, line, results);
            double area =
                pool->pooling == AVERAGE ? divisor_along(pool, 0, d) * divisor_along(pool, 1, h) : 1;
            for (int64_t w = 0; pool->pooling != MAXIMUM && w < width; w++)
                results[w] =
                    pool->pooling == NORM ? pow(results[w], 1 / pool->p) : results[w] / (area * divisors[w]);
            qc_tensor_write(y, index * width, width, results);
        }
    }
}

/* The first place under an output's window that holds its maximum. */
static int64_t locate_maximum(const QcConvolution *g, const QcTensor *x, double maximum, int64_t index,
                              bool column_major) {
    int64_t out[3];
    Range taps[3];
    for (int axis = 2; axis >= 0; index /= g->out[axis--]) {
        out[axis] = index % g->out[axis];
        taps[axis] = taps_inside(g, axis, out[axis]);
    }
    int64_t plane = index * qc_volume(g->in);
    for (int64_t i = taps[0].first; i < taps[0].end; i++)
        for (int64_t j = taps[1].first; j < taps[1].end; j++)
            for (int64_t k = taps[2].first; k < taps[2].end; k++) {
                int64_t d = source_of(g, 0, out[0], i), h = source_of(g, 1, out[1], j);
                int64_t w = source_of(g, 2, out[2], k), place = (d * g->in[1] + h) * g->in[2] + w;
                double value = qc_tensor_get(x, plane + place);
                if (value == maximum || isnan(value))
                    return plane + (column_major ? (w * g->in[1] + h) * g->in[0] + d : place);
            }
    return QC_NONE;
}

static bool infer_pool(QcCall *call) {
    QcConvolution geometry;
    if (!qc_pool_of(call->node, call->in[0].shape, &geometry, call->error))
        return false;
    call->out[0].shape = call->out[1].shape = geometry.output;
    return true;
}

static bool run_pool(QcCall *call) {
    Pool pool = {.pooling = *(const Pooling *)call->op->detail,
                 .counts_padding = qc_node_int(call->node, "count_include_pad", 0) != 0,
                 .p = (double)qc_node_int(call->node, "p", 2)};
    if (!qc_pool_of(call->node, call->x[0]->shape, &pool.g, call->error))
        return false;
    pool_planes(&pool, call->x[0], call->y[0]);
    bool column_major = qc_node_int(call->node, "storage_order", 0) != 0;
    for (size_t i = 0; call->y[1] && i < call->y[1]->count; i++)
        ((int64_t *)call->y[1]->data)[i] =
            locate_maximum(&pool.g, call->x[0], qc_tensor_get(call->y[0], i), (int64_t)i, column_major);
    return true;
}

static bool infer_global_pool(QcCall *call) {
    qc_infer_same(call);
    for (int axis = 2; axis < call->in[0].shape.rank; axis++)
        call->out[0].shape.dims[axis] = 1;
    return qc_check_rank(call, 0, 2, QC_MAX_RANK);
}

static bool run_global_pool(QcCall *call) {
    Pooling pooling = *(const Pooling *)call->op->detail;
    size_t area = call->x[0]->count / call->y[0]->count;
    double p = (double)qc_node_int(call->node, "p", 2);
#pragma omp parallel for if (call->x[0]->count > QC_PARALLEL_ELEMENTS)
    for (size_t plane = 0; plane < call->y[0]->count; plane++) {
        double values[QC_CHUNK], total = pooling == MAXIMUM ? -INFINITY : 0;
        for (size_t first = 0; first < area; first += QC_CHUNK) {
            size_t count = MIN((size_t)QC_CHUNK, area - first);
            qc_tensor_read(call->x[0], plane * area + first, count, values);
            if (pooling == AVERAGE)
                total += qc_sum(values, count);
            else
                for (size_t i = 0; i < count; i++)
                    total = pooling == MAXIMUM ? qc_max(total, values[i]) : total + pow(fabs(values[i]), p);
        }
        qc_tensor_set(call->y[0], plane,
                      pooling == AVERAGE ? total / (double)area
                      : pooling == NORM  ? pow(total, 1 / p)
                                         : total);
    }
    return true;
}

const QcOperator QC_POOL_OPERATORS[] = {
    {"AveragePool", "F", "T", infer_pool, run_pool, &(const Pooling){AVERAGE},
     .traits = QC_OP_POOL | QC_OP_BLEND,
     .attributes = "auto_pad:s ceil_mode:i count_include_pad:i dilations:I kernel_shape:I pads:I strides:I"},
    {"GlobalAveragePool", "F", "T", infer_global_pool, run_global_pool, &(const Pooling){AVERAGE},
     .traits = QC_OP_GLOBAL_POOL | QC_OP_BLEND},
    {"GlobalLpPool", "F", "T", infer_global_pool, run_global_pool, &(const Pooling){NORM},
     .attributes = "p:i"},
    {"GlobalMaxPool", "N", "T", infer_global_pool, run_global_pool, &(const Pooling){MAXIMUM},
     .traits = QC_OP_GLOBAL_POOL},
    {"LpPool", "F", "T", infer_pool, run_pool, &(const Pooling){NORM}, .traits = QC_OP_POOL,
     .attributes = "auto_pad:s ceil_mode:i dilations:I kernel_shape:I p:i pads:I strides:I"},
    {"MaxPool", "N", "Ti", infer_pool, run_pool, &(const Pooling){MAXIMUM}, .traits = QC_OP_POOL | QC_OP_PICK,
     .attributes = "auto_pad:s ceil_mode:i dilations:I kernel_shape:I pads:I storage_order:i strides:I"},
    {NULL},
};
