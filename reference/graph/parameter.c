#include "reference/graph/parameter.h"

#include <math.h>
#include <string.h>

#include "reference/tensor/simd.h"

bool qc_parameter_of(const QcGraph *graph, int value, QcParameter *parameter) {
    *parameter = (QcParameter){.stored = qc_graph_constant(graph, value), .axis = QC_NONE};
    const QcNode *node = qc_graph_producer(graph, value);
    if (!qc_node_is(node, "DequantizeLinear"))
        return parameter->stored != NULL;
    const QcTensor *stored = qc_graph_constant(graph, qc_node_input(node, 0));
    const QcTensor *scale = qc_graph_constant(graph, qc_node_input(node, 1));
    const QcTensor *zero = qc_graph_constant(graph, qc_node_input(node, 2));
    if (!stored || !scale || (qc_node_input(node, 2) != QC_NONE && (!zero || zero->count != scale->count)))
        return false;
    int64_t axis = qc_node_int(node, "axis", 1);
    axis += axis < 0 ? stored->shape.rank : 0;
    if (scale->count == 1) {
        *parameter = (QcParameter){stored, scale, zero, QC_NONE};
        return true;
    }
    int64_t block = qc_node_int(node, "block_size", 0);
    if (axis < 0 || axis >= stored->shape.rank || block < 0)
        return false;
    QcShape wanted = block ? stored->shape : QC_SHAPE(stored->shape.dims[axis]);
    if (block)
        wanted.dims[axis] = wanted.dims[axis] / block + (wanted.dims[axis] % block != 0);
    if (!qc_shape_equal(scale->shape, wanted))
        return false;
    *parameter = (QcParameter){stored, scale, zero, (int)axis, block};
    return true;
}

/* How many neighbouring elements have the same place along the axis. */
static size_t slice_run(const QcParameter *parameter) {
    QcShape shape = parameter->stored->shape;
    return qc_shape_product(shape, parameter->axis + 1, shape.rank);
}

bool qc_real_parameter_of(const QcGraph *graph, int value, QcParameter *parameter) {
    return value != QC_NONE && qc_parameter_of(graph, value, parameter) &&
           (parameter->scale || qc_dtype_is_float(parameter->stored->dtype));
}

bool qc_parameter_is_streamed(const QcParameter *parameter) {
    enum { FEWEST_ELEMENTS = 1 << 16 };
    return parameter->stored->shape.rank == 2 && parameter->stored->count >= FEWEST_ELEMENTS;
}

size_t qc_parameter_slice(const QcParameter *parameter, size_t index) {
    if (parameter->axis == QC_NONE)
        return 0;
    size_t run = slice_run(parameter), length = parameter->stored->shape.dims[parameter->axis];
    size_t along = index / run % length,
           blocks = parameter->block ? parameter->scale->shape.dims[parameter->axis] : 0;
    return blocks ? (index / run / length * blocks + along / parameter->block) * run + index % run : along;
}

/* How many elements from `index` on have one scale, or else neighbouring scales. */
static size_t stretch_at(const QcParameter *parameter, size_t run, size_t index) {
    if (run > 1 || parameter->axis == QC_NONE)
        return parameter->axis == QC_NONE ? SIZE_MAX : run - index % run;
    size_t length = parameter->stored->shape.dims[parameter->axis];
    return length - index % length;
}

QC_VECTORIZED void qc_dequantize_doubles(double *values, size_t count, double scale, double zero) {
    for (size_t i = 0; i < count; i++)
        values[i] = (values[i] - zero) * scale;
}

static void read_grid(const QcParameter *parameter, size_t slice, size_t count, double *scales,
                      double *zeros) {
    qc_tensor_read(parameter->scale, slice, count, scales);
    if (parameter->zero_point)
        qc_tensor_read(parameter->zero_point, slice, count, zeros);
    else
        memset(zeros, 0, count * sizeof *zeros);
}

/* Repeats each of the first values `times` times, in place, less `skipped` copies of the first. */
QC_VECTORIZED static void spread(double *values, size_t times, size_t skipped, size_t total) {
    for (size_t end = total, index = (skipped + total - 1) / times + 1; index-- > 0;) {
        size_t start = MAX(index * times, skipped) - skipped;
        double value = values[index];
        for (size_t i = start; i < end; i++)
            values[i] = value;
        end = start;
    }
}

void qc_parameter_grid(const QcParameter *parameter, size_t first, size_t count, double *scales,
                       double *zeros) {
    size_t run = slice_run(parameter);
    /* Neighbours have scales of their own along the last axis, and across blocks. */
    bool each = parameter->block ? run > 1 : run == 1 && parameter->axis != QC_NONE;
    for (size_t done = 0, length = 0; done < count; done += length) {
        length = MIN(stretch_at(parameter, run, first + done), count - done);
        bool in_blocks = run == 1 && parameter->block;
        size_t sharing = in_blocks ? (size_t)parameter->block
                         : each    ? 1
                                   : length,
               skipped =
                   in_blocks ? (first + done) % parameter->stored->shape.dims[parameter->axis] % sharing : 0;
        read_grid(parameter, qc_parameter_slice(parameter, first + done),
                  (skipped + length - 1) / sharing + 1, scales + done, zeros + done);
        if (!each && length > 1) {
            spread(scales + done, sharing, skipped, length);
            spread(zeros + done, sharing, skipped, length);
        }
    }
}

QC_VECTORIZED static void dequantize_each(double *values, const double *scales, const double *zeros,
                                          size_t count) {
    for (size_t i = 0; i < count; i++)
        values[i] = (values[i] - zeros[i]) * scales[i];
}

/* The levels of a float lie further apart the larger they are. */
QC_VECTORIZED static void read_steps(const QcParameter *parameter, size_t first, size_t count,
                                     const double *scales, double *steps) {
    const QcFormat *format = qc_format(parameter->stored->dtype);
    if (format->epsilon == 0) {
        for (size_t i = 0; i < count; i++)
            steps[i] = fabs(scales[i]);
        return;
    }
    qc_tensor_read(parameter->stored, first, count, steps);
    for (size_t i = 0; i < count; i++)
        steps[i] = fabs(scales[i]) * qc_format_step_at(format, steps[i]);
}

void qc_parameter_read(const QcParameter *parameter, size_t first, size_t count, double *values,
                       double *steps) {
    if (values)
        qc_tensor_read(parameter->stored, first, count, values);
    if (steps && !parameter->scale)
        memset(steps, 0, count * sizeof *steps);
    for (size_t done = 0, length = 0; parameter->scale && done < count; done += length) {
        double scales[QC_CHUNK], zeros[QC_CHUNK];
        bool shared =
            parameter->axis == QC_NONE && (!steps || qc_format(parameter->stored->dtype)->epsilon == 0);
        length = shared ? count : MIN(G_N_ELEMENTS(scales), count - done);
        qc_parameter_grid(parameter, first + done, shared ? 1 : length, scales, zeros);
        if (values && shared)
            qc_dequantize_doubles(values, count, scales[0], zeros[0]);
        else if (values)
            dequantize_each(values + done, scales, zeros, length);
        if (steps && shared)
            qc_copy_strided(steps, &(double){fabs(scales[0])}, (int64_t)count, 0, sizeof *steps);
        else if (steps)
            read_steps(parameter, first + done, length, scales, steps + done);
    }
}

QcTensor *qc_parameter_real(const QcParameter *parameter, QcDtype dtype) {
    const QcTensor *stored = parameter->stored;
    if (!parameter->scale)
        return qc_tensor_cast(stored, dtype);
    QcTensor *result = qc_tensor_empty(dtype, stored->shape);
#pragma omp parallel for if (stored->count > QC_PARALLEL_ELEMENTS)
    for (size_t first = 0; first < stored->count; first += QC_CHUNK) {
        double buffer[QC_CHUNK], *values = dtype == QC_F64 ? (double *)result->data + first : buffer;
        size_t count = MIN((size_t)QC_CHUNK, stored->count - first);
        qc_parameter_read(parameter, first, count, values, NULL);
        if (values == buffer)
            qc_tensor_write(result, first, count, values);
    }
    return result;
}

double qc_parameter_max_abs(const QcParameter *parameter) {
    if (!parameter->scale)
        return qc_tensor_max_abs(parameter->stored);
    double largest = 0, values[QC_CHUNK];
    for (size_t first = 0; first < parameter->stored->count; first += QC_CHUNK) {
        QcTensor chunk = {QC_F64, .count = MIN((size_t)QC_CHUNK, parameter->stored->count - first), values};
        qc_parameter_read(parameter, first, chunk.count, values, NULL);
        largest = fmax(largest, qc_tensor_max_abs(&chunk));
    }
    return largest;
}

QcRows qc_rows_of(const QcParameter *weight, int axis, int64_t groups) {
    QcShape shape = weight->stored->shape;
    int64_t count = shape.dims[axis] * groups;
    return (QcRows){*weight, count, count ? (int64_t)weight->stored->count / count : 0, shape.dims[axis],
                    (int64_t)qc_shape_product(shape, axis + 1, shape.rank)};
}

size_t qc_rows_index(const QcRows *rows, int64_t row, int64_t column) {
    int64_t within = row % rows->per_group;
    return (row - within) * rows->width + (column / rows->run * rows->per_group + within) * rows->run +
           column % rows->run;
}

/* The rows are the stored columns. Some stored rows are turned at once, so that whole cache lines are
 * written. */
static void read_columns(const QcRows *rows, int64_t first, int64_t count, double *values, double *steps) {
    enum { TOGETHER = 8 };
    g_autofree double *strips = g_new(double, 2 * TOGETHER * count);
    double *targets[] = {values, steps}, *sources[] = {strips, strips + TOGETHER * count};
    for (int64_t column = 0; column < rows->width; column += TOGETHER) {
        int64_t columns = MIN(TOGETHER, rows->width - column);
        for (int64_t i = 0; i < columns; i++)
            qc_parameter_read(&rows->parameter, (column + i) * rows->count + first, count,
                              values ? sources[0] + i * count : NULL, steps ? sources[1] + i * count : NULL);
        for (int part = 0; part < 2; part++)
            for (int64_t row = 0; targets[part] && row < count; row++)
                for (int64_t i = 0; i < columns; i++)
                    targets[part][row * rows->width + column + i] = sources[part][i * count + row];
    }
}

void qc_rows_read(const QcRows *rows, int64_t first, int64_t count, double *values, double *steps) {
    int64_t width = rows->width, run = rows->run;
    if (run == width) {
        qc_parameter_read(&rows->parameter, first * width, count * width, values, steps);
        return;
    }
    if (run == 1 && rows->per_group == rows->count) {
        read_columns(rows, first, count, values, steps);
        return;
    }
    /* Neighbouring rows of a group lie side by side, a run of each. */
    g_autofree double *strip = g_new(double, 2 * count * run);
    for (int64_t row = 0, together = 0; row < count; row += together) {
        together = MIN(count - row, rows->per_group - (first + row) % rows->per_group);
        double *strip_steps = strip + together * run;
        for (int64_t column = 0; column < width; column += run) {
            qc_parameter_read(&rows->parameter, qc_rows_index(rows, first + row, column), together * run,
                              values ? strip : NULL, steps ? strip_steps : NULL);
            for (int64_t r = 0; r < together; r++) {
                for (int64_t i = 0; i < run; i++) {
                    if (values)
                        values[(row + r) * width + column + i] = strip[r * run + i];
                    if (steps)
                        steps[(row + r) * width + column + i] = strip_steps[r * run + i];
                }
            }
        }
    }
}
