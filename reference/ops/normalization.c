/* Normalizations and the softmax family. Most work on lanes: the elements that share their statistics. */
#include "reference/ops/functions.h"
#include "reference/ops/view.h"

typedef void (*LaneFunction)(const QcCall *call, size_t lane, double *values, size_t count);

static void map_rows(QcCall *call, const QcTensor *x, QcTensor *y, size_t length, LaneFunction function) {
    size_t rows = x->count / length;
#pragma omp parallel if (x->count > QC_PARALLEL_ELEMENTS)
    {
        g_autoptr(QcTensor) scratch = qc_tensor_empty(QC_F64, QC_SHAPE((int64_t)length));
#pragma omp for
        for (size_t row = 0; row < rows; row++) {
            qc_tensor_read(x, row * length, length, scratch->data);
            function(call, row, scratch->data, length);
            qc_tensor_write(y, row * length, length, scratch->data);
        }
    }
}

/* Swaps the last two axes of `from`, seen as [outer, length, inner]. */
static void swap_axes(const QcTensor *from, QcLanes lanes, QcTensor *to) {
    QcView view = {from};
    qc_view_add_axis(&view, (int64_t)lanes.outer, (int64_t)(lanes.length * lanes.inner));
    qc_view_add_axis(&view, (int64_t)lanes.inner, 1);
    qc_view_add_axis(&view, (int64_t)lanes.length, (int64_t)lanes.inner);
    qc_view_copy(&view, to);
}

static bool map_lanes(QcCall *call, int axis, LaneFunction function) {
    QcLanes lanes = qc_lanes_of(call->x[0]->shape, axis);
    if (lanes.inner == 1) {
        map_rows(call, call->x[0], call->y[0], lanes.length, function);
        return true;
    }
    g_autoptr(QcTensor) rows = qc_tensor_empty(call->x[0]->dtype, call->x[0]->shape);
    swap_axes(call->x[0], lanes, rows);
    map_rows(call, rows, rows, lanes.length, function);
    swap_axes(rows, (QcLanes){lanes.outer, lanes.inner, lanes.length}, call->y[0]);
    return true;
}

enum { WAYS = 8 };

/* Several running totals let this vectorise, and keep the order of the terms the same on every CPU. */
#define REDUCTION(name, start, COMBINE, term)                                                                \
    QC_VECTORIZED static double name(const double *values, size_t count) {                                   \
        double totals[WAYS], total = (start);                                                                \
        for (int way = 0; way < WAYS; way++)                                                                 \
            totals[way] = (start);                                                                           \
        size_t i = 0;                                                                                        \
        for (; i + WAYS <= count; i += WAYS)                                                                 \
            for (int way = 0; way < WAYS; way++)                                                             \
                totals[way] = COMBINE(totals[way], term(values[i + way]));                                   \
        for (; i < count; i++)                                                                               \
            total = COMBINE(total, term(values[i]));                                                         \
        for (int way = 0; way < WAYS; way++)                                                                 \
            total = COMBINE(total, totals[way]);                                                             \
        return total;                                                                                        \
    }
#define PLUS(a, b) ((a) + (b))
#define SQUARE(x) ((x) * (x))

REDUCTION(sum_of, 0, PLUS, +)
REDUCTION(sum_of_magnitudes, 0, PLUS, fabs)
REDUCTION(sum_of_squares, 0, PLUS, SQUARE)
REDUCTION(largest_of, -INFINITY, MAX, +) /* may pass a NaN over, which then spoils the sum */

double qc_sum(const double *values, size_t count) {
    return sum_of(values, count);
}

QC_VECTORIZED static void rescale(double *values, size_t count, double center, double factor, double shift) {
    for (size_t i = 0; i < count; i++)
        values[i] = (values[i] - center) * factor + shift;
}

QC_VECTORIZED static void exponentiate(double *values, size_t count, double center) {
    for (size_t i = 0; i < count; i++)
        values[i] = qc_exp(values[i] - center);
}

static void softmax(G_GNUC_UNUSED const QcCall *call, G_GNUC_UNUSED size_t lane, double *values,
                    size_t count) {
    exponentiate(values, count, largest_of(values, count));
    rescale(values, count, 0, 1 / sum_of(values, count), 0);
}

static void log_softmax(G_GNUC_UNUSED const QcCall *call, G_GNUC_UNUSED size_t lane, double *values,
                        size_t count) {
    double largest = largest_of(values, count), sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += qc_exp(values[i] - largest);
    rescale(values, count, largest, 1, -log(sum));
}

static void hardmax(G_GNUC_UNUSED const QcCall *call, G_GNUC_UNUSED size_t lane, double *values,
                    size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        best = values[i] > values[best] ? i : best;
    for (size_t i = 0; i < count; i++)
        values[i] = i == best;
}

static void lp_normalize(const QcCall *call, G_GNUC_UNUSED size_t lane, double *values, size_t count) {
    bool manhattan = qc_node_int(call->node, "p", 2) == 1;
    double norm = manhattan ? sum_of_magnitudes(values, count) : sqrt(sum_of_squares(values, count));
    rescale(values, count, 0, norm == 0 ? 0 : 1 / norm, 0);
}

static bool infer_along_axis(QcCall *call) {
    int axis = 0;
    return qc_check_axis(call, qc_node_int(call->node, "axis", -1), call->in[0].shape.rank, &axis) &&
           qc_infer_same(call);
}

static bool infer_lp_normalization(QcCall *call) {
    int64_t p = qc_node_int(call->node, "p", 2);
    return p == 1 || p == 2 ? infer_along_axis(call) : qc_reject(call, "p must be 1 or 2");
}

static bool run_along_axis(QcCall *call) {
    return map_lanes(call, qc_axis_of(call, -1), *(const LaneFunction *)call->op->detail);
}

static double epsilon_of(const QcCall *call) {
    return qc_node_float(call->node, "epsilon", 1e-5);
}

static bool infer_per_channel(QcCall *call) {
    if (!qc_check_rank(call, 0, 2, QC_MAX_RANK))
        return false;
    for (int i = 1; i < call->node->n_inputs; i++)
        if (!qc_check_count(call, i, call->in[0].shape.dims[1]))
            return false;
    return qc_infer_same(call);
}

static bool infer_batch_normalization(QcCall *call) {
    bool training = qc_node_int(call->node, "training_mode", 0) != 0;
    for (int i = 1; i < call->node->n_outputs; i++)
        training |= call->node->outputs[i] != QC_NONE;
    if (training)
        return qc_unsupported(call->error, "training mode is not supported; export the model in eval mode");
    return infer_per_channel(call);
}

static bool run_batch_normalization(QcCall *call) {
    QcLanes lanes = qc_lanes_of(call->x[0]->shape, 1);
    size_t total = call->x[0]->count;
    g_assert(lanes.length > 0); /* `run` is skipped for an empty result */
    g_autofree double *centers = g_new(double, 3 * lanes.length);
    double *factors = centers + lanes.length, *shifts = factors + lanes.length, epsilon = epsilon_of(call);
    for (size_t c = 0; c < lanes.length; c++) {
        centers[c] = qc_tensor_get(call->x[3], c);
        factors[c] = qc_tensor_get(call->x[1], c) / sqrt(qc_tensor_get(call->x[4], c) + epsilon);
        shifts[c] = qc_tensor_get(call->x[2], c);
    }
#pragma omp parallel for if (total > QC_PARALLEL_ELEMENTS)
    for (size_t first = 0; first < total; first += QC_CHUNK) {
        double values[QC_CHUNK];
        size_t count = MIN((size_t)QC_CHUNK, total - first);
        size_t c = first / lanes.inner % lanes.length, left = lanes.inner - first % lanes.inner;
        qc_tensor_read(call->x[0], first, count, values);
        for (size_t done = 0; done < count; done += left, left = lanes.inner) {
            rescale(values + done, MIN(left, count - done), centers[c], factors[c], shifts[c]);
            c = c + 1 < lanes.length ? c + 1 : 0;
        }
        qc_tensor_write(call->y[0], first, count, values);
    }
    return true;
}

/* Takes the mean off, and gives it. */
static double center(const QcCall *call, double *values, size_t count, double *inverse_deviation) {
    double mean = sum_of(values, count) / (double)count;
    rescale(values, count, mean, 1, 0);
    *inverse_deviation = 1 / sqrt(sum_of_squares(values, count) / (double)count + epsilon_of(call));
    return mean;
}

static void normalize_group(const QcCall *call, size_t lane, double *values, size_t count) {
    QcLanes lanes = qc_lanes_of(call->x[0]->shape, 1);
    double factor = 0;
    size_t channel = lane * count / lanes.inner % lanes.length;
    center(call, values, count, &factor);
    for (size_t done = 0; done < count; done += lanes.inner, channel++)
        rescale(values + done, lanes.inner, 0, factor * qc_tensor_get(call->x[1], channel),
                qc_tensor_get(call->x[2], channel));
}

static bool run_instance_normalization(QcCall *call) {
    map_rows(call, call->x[0], call->y[0], qc_lanes_of(call->x[0]->shape, 1).inner, normalize_group);
    return true;
}

static bool infer_group_normalization(QcCall *call) {
    int64_t groups = qc_node_int(call->node, "num_groups", 0);
    if (!infer_per_channel(call))
        return false;
    return (groups >= 1 && MAX(call->in[0].shape.dims[1], 0) % groups == 0) ||
           qc_reject(call, "num_groups = %" PRId64 " does not divide the channels of %s", groups,
                     qc_dims_text(call->in[0].shape).text);
}

static bool run_group_normalization(QcCall *call) {
    QcLanes lanes = qc_lanes_of(call->x[0]->shape, 1);
    size_t channels = lanes.length / qc_node_int(call->node, "num_groups", 0);
    map_rows(call, call->x[0], call->y[0], channels * lanes.inner, normalize_group);
    return true;
}

static bool infer_layer_normalization(QcCall *call) {
    QcShape shape = call->in[0].shape;
    call->out[1].dtype = call->out[2].dtype = call->in[0].dtype == QC_F64 ? QC_F64 : QC_F32;
    if (shape.rank < 0)
        return true;
    if (!infer_along_axis(call) || !qc_check_stretch(call, 1, shape) || !qc_check_stretch(call, 2, shape))
        return false;
    for (int axis = qc_axis_of(call, -1); axis < shape.rank; axis++) {
        if (shape.dims[axis] == 0)
            return qc_reject(call, "axis %d is empty, so there is nothing to normalize", axis);
        shape.dims[axis] = 1;
    }
    call->out[1].shape = call->out[2].shape = shape;
    return true;
}

QC_VECTORIZED static void scale_each(double *values, size_t count, double factor, const double *scales,
                                     const double *shifts) {
    for (size_t i = 0; i < count; i++)
        values[i] = values[i] * factor * scales[i] + (shifts ? shifts[i] : 0);
}

QC_VECTORIZED static void scale_by_singles(double *values, size_t count, double factor, const float *scales,
                                           const float *shifts) {
    for (size_t i = 0; i < count; i++)
        values[i] = values[i] * factor * scales[i] + shifts[i];
}

static bool is_one_row(const QcTensor *parameter, size_t count) {
    return parameter && parameter->dtype == QC_F32 && parameter->count == count &&
           (size_t)qc_dim_from_end(parameter->shape, 1) == count;
}

static void normalize_layer(const QcCall *call, size_t lane, double *values, size_t count) {
    double factor = 0, mean = center(call, values, count, &factor);
    if (call->y[1])
        qc_tensor_set(call->y[1], lane, mean);
    if (call->y[2])
        qc_tensor_set(call->y[2], lane, factor);
    if (is_one_row(call->x[1], count) && is_one_row(call->x[2], count)) {
        scale_by_singles(values, count, factor, call->x[1]->data, call->x[2]->data);
        return;
    }
    QcView scale = qc_view_broadcast(call->x[1], call->x[0]->shape);
    QcView shift = call->x[2] ? qc_view_broadcast(call->x[2], call->x[0]->shape) : scale;
    for (size_t done = 0; done < count; done += QC_CHUNK) {
        double scales[QC_CHUNK], shifts[QC_CHUNK];
        size_t length = MIN((size_t)QC_CHUNK, count - done);
        qc_view_read(&scale, lane * count + done, length, scales);
        if (call->x[2])
            qc_view_read(&shift, lane * count + done, length, shifts);
        scale_each(values + done, length, factor, scales, call->x[2] ? shifts : NULL);
    }
}

static bool run_layer_normalization(QcCall *call) {
    QcShape shape = call->x[0]->shape;
    map_rows(call, call->x[0], call->y[0], qc_shape_product(shape, qc_axis_of(call, -1), shape.rank),
             normalize_layer);
    return true;
}

static bool infer_lrn(QcCall *call) {
    int64_t size = qc_node_int(call->node, "size", 0);
    if (size < 1 || size > QC_MAX_WINDOW)
        return qc_reject(call, "size must lie between 1 and %" PRId64, QC_MAX_WINDOW);
    return infer_per_channel(call);
}

static void normalize_locally(const QcCall *call, G_GNUC_UNUSED size_t lane, double *values, size_t count) {
    size_t size = qc_node_int(call->node, "size", 0);
    double alpha = qc_node_float(call->node, "alpha", 1e-4) / (double)size;
    double beta = qc_node_float(call->node, "beta", 0.75), bias = qc_node_float(call->node, "bias", 1);
    g_autofree double *given = g_memdup2(values, count * sizeof *values);
    for (size_t c = 0; c < count; c++) {
        size_t first = c - MIN(c, (size - 1) / 2), end = MIN(c + size / 2 + 1, count);
        values[c] /= pow(bias + alpha * sum_of_squares(given + first, end - first), beta);
    }
}

static bool run_lrn(QcCall *call) {
    return map_lanes(call, 1, normalize_locally);
}

const QcOperator QC_NORMALIZATION_OPERATORS[] = {
    {"BatchNormalization", "Fffff", "TTTTT", infer_batch_normalization, run_batch_normalization,
     .traits = QC_OP_FIXED_NORM, .attributes = "epsilon:f momentum:f training_mode:i"},
    {"GroupNormalization", "FFF", "T", infer_group_normalization, run_group_normalization,
     .traits = QC_OP_NORM, .attributes = "epsilon:f num_groups:i stash_type:i"},
    {"Hardmax", "F", "T", infer_along_axis, run_along_axis, &(const LaneFunction){hardmax},
     .attributes = "axis:i"},
    {"InstanceNormalization", "FFF", "T", infer_per_channel, run_instance_normalization, .traits = QC_OP_NORM,
     .attributes = "epsilon:f"},
    {"LRN", "F", "T", infer_lrn, run_lrn, .traits = QC_OP_COSTLY,
     .attributes = "alpha:f beta:f bias:f size:i"},
    {"LayerNormalization", "FF|F", "T??", infer_layer_normalization, run_layer_normalization,
     .traits = QC_OP_NORM, .attributes = "axis:i epsilon:f stash_type:i"},
    {"LogSoftmax", "F", "T", infer_along_axis, run_along_axis, &(const LaneFunction){log_softmax},
     .traits = QC_OP_SOFTMAX | QC_OP_TRANSCENDENTAL, .attributes = "axis:i"},
    {"LpNormalization", "F", "T", infer_lp_normalization, run_along_axis, &(const LaneFunction){lp_normalize},
     .attributes = "axis:i p:i"},
    {"Softmax", "F", "T", infer_along_axis, run_along_axis, &(const LaneFunction){softmax},
     .traits = QC_OP_SOFTMAX | QC_OP_TRANSCENDENTAL, .attributes = "axis:i"},
    {NULL},
};
