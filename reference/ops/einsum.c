/* Einsum. Operands are multiplied in from the left, each as one matrix product: a label that both sides have
 * is a batch axis if something later needs it, and otherwise is summed. */
#include "reference/ops/matrix_product.h"
#include "reference/ops/view.h"

/* Labels below QC_MAX_RANK stand for the axes under an ellipsis, aligned at the end; letters for
 * themselves. */
enum { LABELS = 128, MAX_OPERANDS = 8 };

typedef struct {
    int rank;
    unsigned char labels[QC_MAX_RANK];
} Term;

typedef struct {
    int n_inputs;
    Term inputs[MAX_OPERANDS], output;
    int64_t sizes[LABELS];
    int uses[LABELS];
} Equation;

static int letters_in(const char *text) {
    int count = 0;
    for (; *text; text++)
        count += g_ascii_isalpha(*text);
    return count;
}

/* `hidden` is the number of axes that an ellipsis stands for. */
static bool parse_term(const char *text, int hidden, Term *term) {
    const char *ellipsis = strstr(text, "...");
    int length = (int)strlen(text), letters = letters_in(text);
    *term = (Term){0};
    if (length != letters + (ellipsis ? 3 : 0) || hidden < 0 ||
        letters + (ellipsis ? hidden : 0) > QC_MAX_RANK)
        return false;
    for (const char *at = text; *at; at++) {
        if (*at != '.')
            term->labels[term->rank++] = *at;
        for (int i = 0; at == ellipsis && i < hidden; i++)
            term->labels[term->rank++] = QC_MAX_RANK - hidden + i;
    }
    return true;
}

static bool measure_term(Equation *equation, const Term *term, QcShape shape) {
    for (int axis = 0; axis < term->rank; axis++) {
        int64_t *size = &equation->sizes[term->labels[axis]], dim = shape.dims[axis];
        if (equation->uses[term->labels[axis]]++ == 0 || *size == 1 || (*size < 0 && dim >= 0 && dim != 1))
            *size = dim;
        else if (dim != 1 && qc_dims_differ(*size, dim))
            return false;
        else if (*size < 0 && dim < 0 && dim != *size)
            *size = QC_UNKNOWN;
    }
    return term->rank == shape.rank;
}

static bool parse_output(Equation *equation, const char *text) {
    g_autoptr(GString) implied = g_string_new("...");
    int hidden = 0;
    for (int label = 0; label < LABELS; label++) {
        hidden += label < QC_MAX_RANK && equation->uses[label] > 0;
        if (label >= QC_MAX_RANK && equation->uses[label] == 1)
            g_string_append_c(implied, (char)label);
    }
    Term *output = &equation->output;
    bool valid = parse_term(text ? text : implied->str, hidden, output);
    for (int axis = 0; axis < output->rank; axis++)
        valid &=
            equation->uses[output->labels[axis]] > 0 && !memchr(output->labels, output->labels[axis], axis);
    return valid;
}

static bool read_equation(QcCall *call, Equation *equation) {
    const char *given = qc_node_string(call->node, "equation", "");
    if (call->node->n_inputs > MAX_OPERANDS)
        return qc_unsupported(call->error, "more than %d operands are not supported", MAX_OPERANDS);
    g_autoptr(GString) text = g_string_new(given);
    g_string_replace(text, " ", "", 0);
    char *arrow = strstr(text->str, "->");
    if (arrow)
        *arrow = '\0';
    g_auto(GStrv) terms = g_strsplit(text->str, ",", MAX_OPERANDS + 1);
    *equation = (Equation){call->node->n_inputs};
    bool valid = (int)MAX(g_strv_length(terms), 1) == equation->n_inputs;
    for (int i = 0; valid && i < equation->n_inputs; i++) {
        const char *term = terms[i] ? terms[i] : "";
        valid = parse_term(term, call->in[i].shape.rank - letters_in(term), &equation->inputs[i]) &&
                measure_term(equation, &equation->inputs[i], call->in[i].shape);
    }
    return (valid && parse_output(equation, arrow ? arrow + 2 : NULL)) ||
           qc_reject(call, "the equation '%s' is malformed, or does not fit the operands' shapes", given);
}

static QcShape shape_of(const Equation *equation, const Term *term) {
    QcShape shape = {term->rank};
    for (int axis = 0; axis < term->rank; axis++)
        shape.dims[axis] = equation->sizes[term->labels[axis]];
    return shape;
}

static bool infer_einsum(QcCall *call) {
    Equation equation;
    if (!read_equation(call, &equation))
        return false;
    call->out[0].shape = shape_of(&equation, &equation.output);
    return true;
}

static bool has_label(const Term *term, int label) {
    return memchr(term->labels, label, term->rank) != NULL;
}

/* A label that repeats walks the diagonal, and an axis of size 1 stretches. */
static int64_t stride_of_label(const Term *term, const QcTensor *tensor, int label) {
    int64_t stride = 0;
    for (int axis = 0; axis < term->rank; axis++)
        if (term->labels[axis] == label && tensor->shape.dims[axis] != 1)
            stride += qc_stride_of(tensor->shape, axis);
    return stride;
}

static QcMatrices single_element(const QcTensor *tensor) {
    return (QcMatrices){tensor, qc_offsets_new(1, 0), qc_offsets_new(1, 0), qc_offsets_new(1, 0)};
}

static bool contract(QcCall *call, const Equation *equation, const Term terms[3], const QcTensor *left,
                     const QcTensor *right, QcTensor *result) {
    g_auto(QcMatrixProduct)
        product = {single_element(left), single_element(right), single_element(result), .alpha = 1};
    for (int label = 0; label < LABELS; label++) {
        bool in_left = has_label(&terms[0], label), in_right = has_label(&terms[1], label);
        int64_t size = equation->sizes[label], a = stride_of_label(&terms[0], left, label);
        int64_t b = stride_of_label(&terms[1], right, label), c = stride_of_label(&terms[2], result, label);
        if (!in_left && !in_right)
            continue;
        if (!has_label(&terms[2], label)) {
            if ((double)product.a.columns.count * (double)size > (double)QC_MAX_TENSOR_BYTES / 64)
                return qc_fail_as(call->error, QC_ERROR_LIMIT, "a sum has more than 2^26 terms");
            qc_offsets_nest(&product.a.columns, size, a);
            qc_offsets_nest(&product.b.rows, size, b);
        } else if (in_left && in_right) {
            qc_offsets_nest(&product.a.batches, size, a);
            qc_offsets_nest(&product.b.batches, size, b);
            qc_offsets_nest(&product.c.batches, size, c);
        } else {
            qc_offsets_nest(in_left ? &product.a.rows : &product.b.columns, size, in_left ? a : b);
            qc_offsets_nest(in_left ? &product.c.rows : &product.c.columns, size, c);
        }
    }
    qc_matrix_product_run(&product);
    return true;
}

/* The labels of two terms that the output, or an operand after `step`, still needs. */
static bool label_intermediate(QcCall *call, const Equation *equation, int step, Term terms[3]) {
    terms[2] = (Term){0};
    for (int label = 0; label < LABELS; label++) {
        bool needed = has_label(&equation->output, label);
        for (int later = step + 1; later < equation->n_inputs; later++)
            needed |= has_label(&equation->inputs[later], label);
        if (!needed || !(has_label(&terms[0], label) || has_label(&terms[1], label)))
            continue;
        if (!qc_check_new_rank(call, terms[2].rank + 1))
            return false;
        terms[2].labels[terms[2].rank++] = label;
    }
    return true;
}

static bool run_einsum(QcCall *call) {
    Equation equation;
    if (!read_equation(call, &equation))
        return false;
    QcDtype dtype = qc_dtype_is_float(call->y[0]->dtype) ? QC_F64 : call->y[0]->dtype;
    Term terms[3] = {equation.inputs[0]};
    g_autoptr(QcTensor) left = qc_tensor_ref(call->x[0]);
    int last = MAX(equation.n_inputs - 1, 1);
    for (int step = 1; step < last; step++) {
        g_autoptr(QcTensor) previous = g_steal_pointer(&left);
        terms[1] = equation.inputs[step];
        if (!label_intermediate(call, &equation, step, terms))
            return false;
        left = qc_tensor_new(dtype, shape_of(&equation, &terms[2]), call->error);
        if (!left || !contract(call, &equation, terms, previous, call->x[step], left))
            return false;
        terms[0] = terms[2];
    }
    /* A lone operand is multiplied by the scalar 1. */
    g_autoptr(QcTensor) right = call->x[last] ? qc_tensor_ref(call->x[last]) : qc_tensor_scalar(dtype, 1);
    terms[1] = equation.inputs[last];
    terms[2] = equation.output;
    return contract(call, &equation, terms, left, right, call->y[0]);
}

const QcOperator QC_EINSUM_OPERATORS[] = {
    {"Einsum", "N*", "T", infer_einsum, run_einsum, .traits = QC_OP_COSTLY, .attributes = "equation:s"},
    {NULL},
};
