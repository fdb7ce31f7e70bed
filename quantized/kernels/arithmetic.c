/* Light lowered operators in one pass, in double, with no tensor in between. */
#include "quantized/kernels/specialists.h"
#include "reference/ops/op.h"

typedef enum { CONVERT, ADD, SUBTRACT, MULTIPLY, AVERAGE } Operation;

typedef struct {
    QcShortcut base;
    Operation operation;
    int inputs[2];
    QcQparams qparams[2];
    QcTail tail;
    QcDtype dtype;
} Arithmetic;

static QcTensor *convert(const Arithmetic *self, const QcTensor *input) {
    /* Into 8 bits, ONNX's division in float32 differs from double only within 2e-5 steps of a tie. */
    if (input->dtype == QC_F32 && qc_dtype_size(self->dtype) == 1 &&
        qc_activation_is_identity(self->tail.activation))
        return qc_quantize(input, self->tail.qparams);
    return qc_requantize(input, self->qparams[0], self->tail, self->dtype);
}

static QcTensor *average(const Arithmetic *self, const QcTensor *input) {
    QcShape shape = input->shape;
    if (shape.rank < 3 || input->count == 0)
        return NULL;
    size_t plane = qc_shape_product(shape, 2, shape.rank);
    for (int axis = 2; axis < shape.rank; axis++)
        shape.dims[axis] = 1;
    QcQparams qparams = self->qparams[0], centring = {qparams.dtype, 1, qparams.zero_point};
    g_autoptr(QcTensor) means = qc_tensor_empty(QC_F64, shape);
#pragma omp parallel for if (input->count > QC_PARALLEL_ELEMENTS)
    for (size_t i = 0; i < means->count; i++) {
        double total = 0, values[QC_CHUNK];
        for (size_t first = 0; first < plane; first += QC_CHUNK) {
            size_t count = MIN((size_t)QC_CHUNK, plane - first);
            qc_read_real(input, centring, i * plane + first, count, values);
            total += qc_sum(values, count);
        }
        ((double *)means->data)[i] = total * qparams.scale / (double)plane;
    }
    return qc_requantize(means, QC_UNQUANTIZED, self->tail, self->dtype);
}

/* How many neighbouring elements of `whole` each element of `part` meets, as a gate of [N,C,1,1] meets a
 * plane; 0 for any other kind of broadcasting. */
static size_t repeats_within(QcShape part, QcShape whole) {
    if (part.rank != whole.rank)
        return 0;
    int shared = 0;
    while (shared < whole.rank && part.dims[shared] == whole.dims[shared])
        shared++;
    return qc_shape_product(part, shared, part.rank) == 1 ? qc_shape_product(whole, shared, whole.rank) : 0;
}

static void read_repeated(const QcTensor *tensor, QcQparams qparams, size_t repeats, size_t first,
                          size_t count, double *values) {
    if (repeats == 1) {
        qc_read_real(tensor, qparams, first, count, values);
        return;
    }
    for (size_t i = 0; i < count;) {
        double value;
        qc_read_real(tensor, qparams, (first + i) / repeats, 1, &value);
        for (size_t end = MIN(count, i + repeats - (first + i) % repeats); i < end; i++)
            values[i] = value;
    }
}

QC_VECTORIZED static void apply(Operation operation, double *restrict a, const double *b, size_t count) {
    for (size_t i = 0; i < count; i++)
        a[i] = operation == ADD ? a[i] + b[i] : operation == SUBTRACT ? a[i] - b[i] : a[i] * b[i];
}

static QcTensor *combine(const Arithmetic *self, const QcTensor *a, const QcTensor *b, GError **error) {
    QcShape shape = a->count >= b->count ? a->shape : b->shape;
    size_t a_repeats = repeats_within(a->shape, shape), b_repeats = repeats_within(b->shape, shape);
    QcTensor *output = a_repeats && b_repeats ? qc_tensor_new(self->dtype, shape, error) : NULL;
    if (!output)
        return NULL;
#pragma omp parallel for if (output->count > QC_PARALLEL_ELEMENTS)
    for (size_t first = 0; first < output->count; first += QC_CHUNK) {
        double left[QC_CHUNK], right[QC_CHUNK];
        size_t count = MIN((size_t)QC_CHUNK, output->count - first);
        read_repeated(a, self->qparams[0], a_repeats, first, count, left);
        read_repeated(b, self->qparams[1], b_repeats, first, count, right);
        apply(self->operation, left, right, count);
        qc_write_through(self->tail, left, count, output, first);
    }
    return output;
}

static QcTensor *attempt(QcShortcut *shortcut, QcTensor *const *inputs, GError **error) {
    const Arithmetic *self = (Arithmetic *)shortcut;
    const QcTensor *first = inputs[self->inputs[0]];
    shortcut->kernel.implementation = "plain:arithmetic";
    if (self->operation == CONVERT)
        return convert(self, first);
    return self->operation == AVERAGE ? average(self, first)
                                      : combine(self, first, inputs[self->inputs[1]], error);
}

static bool read_operand(const QcGraph *body, int value, int place, Arithmetic *self) {
    if (!qc_body_input_of(body, value, &self->inputs[place], &self->qparams[place]))
        return false;
    bool is_real = qc_dtype_is_float(body->values[body->inputs[self->inputs[place]]]->dtype);
    return qc_qparams_are_regular(self->qparams[place]) &&
           is_real == (self->qparams[place].dtype == QC_UNDEFINED);
}

static bool match(const QcGraph *body, Arithmetic *self) {
    int value = qc_body_tail_of(body, body->outputs[0], &self->tail.activation, &self->tail.qparams);
    const QcNode *node = qc_graph_producer(body, value);
    if (!qc_qparams_are_regular(self->tail.qparams))
        return false;
    if (qc_node_is(node, "GlobalAveragePool")) {
        self->operation = AVERAGE;
        return read_operand(body, qc_node_input(node, 0), 0, self) && self->qparams[0].dtype != QC_UNDEFINED;
    }
    if (!qc_node_is_any(node, "Add Sub Mul"))
        return read_operand(body, value, 0, self);
    self->operation = qc_node_is(node, "Add") ? ADD : qc_node_is(node, "Sub") ? SUBTRACT : MULTIPLY;
    return read_operand(body, qc_node_input(node, 0), 0, self) &&
           read_operand(body, qc_node_input(node, 1), 1, self);
}

QcKernel *qc_kernel_arithmetic(const QcGraph *body) {
    Arithmetic fields = {.operation = CONVERT, .dtype = qc_body_output_dtype(body, 0)};
    if (!match(body, &fields))
        return NULL;
    Arithmetic *self = g_memdup2(&fields, sizeof fields);
    return qc_shortcut_init(&self->base, attempt, NULL, qc_kernel_in_double(body));
}
