/* An elementwise body with one 8-bit input has 256 possible results, which the plain kernels compute once. */
#include "quantized/kernels/specialists.h"

enum { ENTRIES = 256, BLOCK = 8192 };

static const char ELEMENTWISE[] =
    "Abs Add Ceil Celu Clip Cos Div Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity "
    "LeakyRelu Log Max Min Mish Mul Neg Pow PRelu Reciprocal Relu Round Selu Sigmoid Sign "
    "Sin Softplus Softsign Sqrt Sub Tanh ThresholdedRelu";

typedef struct {
    QcShortcut base;
    QcDtype dtype;
    int least_rank; /* below it, a constant would add axes to the result */
    QcTensor *table;
} Table;

#define LOOK_UP(type)                                                                                        \
    for (size_t i = first; i < end; i++)                                                                     \
        ((type *)to)[i] = ((const type *)entries)[bytes[i]];

static void look_up(const QcTensor *table, const uint8_t *bytes, size_t first, size_t end,
                    void *restrict to) {
    const void *entries = table->data;
    size_t size = qc_dtype_size(table->dtype);
    QC_FOR_ELEMENT_SIZE(size, LOOK_UP);
}

static bool fill(Table *self, GError **error) {
    QcShape shape = {MAX(self->least_rank, 1)}; /* PRelu wants as many axes as its slope has */
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = axis == 0 ? ENTRIES : 1;
    g_autoptr(QcTensor) every = qc_tensor_empty(self->dtype, shape);
    for (int i = 0; i < ENTRIES; i++)
        ((uint8_t *)every->data)[i] = (uint8_t)i;
    return self->base.fallback->run(self->base.fallback, &every, &self->table, error);
}

static QcTensor *attempt(QcShortcut *shortcut, QcTensor *const *inputs, GError **error) {
    Table *self = (Table *)shortcut;
    const QcTensor *input = inputs[0];
    if (input->dtype != self->dtype || input->shape.rank < self->least_rank ||
        (!self->table && !fill(self, error)) || self->table->count != ENTRIES)
        return NULL;
    QcTensor *output = qc_tensor_new(self->table->dtype, input->shape, error);
    if (!output)
        return NULL;
#pragma omp parallel for if (input->count > QC_PARALLEL_ELEMENTS)
    for (size_t first = 0; first < input->count; first += BLOCK)
        look_up(self->table, input->data, first, MIN(first + BLOCK, input->count), output->data);
    shortcut->kernel.implementation = "plain:table";
    return output;
}

static void clear(QcShortcut *shortcut) {
    qc_tensor_unref(((Table *)shortcut)->table);
}

/* Raises *rank to that of the node's constant operands. */
static bool is_elementwise(const QcGraph *body, const QcNode *node, int *rank) {
    QcQparams qparams;
    bool converts = qc_qparams_of_node(body, node, &qparams);
    if (!converts && !qc_node_is_any(node, ELEMENTWISE))
        return false;
    for (int i = 0; i < (converts ? 1 : node->n_inputs); i++) {
        const QcTensor *constant = qc_graph_constant(body, node->inputs[i]);
        if (constant && constant->count != 1)
            return false;
        *rank = MAX(*rank, constant ? constant->shape.rank : 0);
    }
    return true;
}

QcKernel *qc_kernel_table(const QcGraph *body) {
    QcDtype dtype = body->n_inputs == 1 ? body->values[body->inputs[0]]->dtype : QC_UNDEFINED;
    if (dtype != QC_U8 && dtype != QC_I8)
        return NULL;
    int rank = 0;
    for (int n = 0; n < body->n_nodes; n++)
        if (!is_elementwise(body, body->nodes[n], &rank))
            return NULL;
    Table *self = g_new(Table, 1);
    *self = (Table){.dtype = dtype, .least_rank = rank};
    return qc_shortcut_init(&self->base, attempt, clear, qc_kernel_in_double(body));
}
