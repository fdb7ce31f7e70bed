/* The operator table, and what every call shares: signatures, dtypes and the allocation of results. */
#include "reference/ops.h"
#include "reference/ops/op.h"

enum { MAX_SIGNATURE = 9 };

const QcOperator *const QC_FAMILIES[] = {
    QC_ACTIVATION_OPERATORS, QC_ARITHMETIC_OPERATORS,    QC_CONVOLUTION_OPERATORS,  QC_MATRIX_OPERATORS,
    QC_POOL_OPERATORS,       QC_NORMALIZATION_OPERATORS, QC_SHAPE_OPERATORS,        QC_MOVEMENT_OPERATORS,
    QC_INDEXING_OPERATORS,   QC_GENERATOR_OPERATORS,     QC_QUANTIZATION_OPERATORS, QC_REDUCTION_OPERATORS,
    QC_RESIZE_OPERATORS,     QC_EINSUM_OPERATORS,        QC_SELECTION_OPERATORS,    NULL,
};

static GHashTable *by_name;

/* Before any graph is built, as a node shares its operator's name only if that is interned already. */
__attribute__((constructor)) static void index_operators(void) {
    by_name = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t family = 0; QC_FAMILIES[family]; family++)
        for (const QcOperator *op = QC_FAMILIES[family]; op->name; op++)
            g_hash_table_insert(by_name, (char *)g_intern_static_string(op->name), (QcOperator *)op);
}

const QcOperator *qc_operator_find(const char *name) {
    return g_hash_table_lookup(by_name, name);
}

QcCall *qc_call_new(const QcNode *node, GError **error) {
    const QcOperator *op = qc_operator_find(node->op);
    if (!op) {
        qc_unsupported(error, "node '%s': the operator %s is not supported", node->name, node->op);
        return NULL;
    }
    int n_in = MAX(node->n_inputs, MAX_SIGNATURE), n_out = MAX(node->n_outputs, MAX_SIGNATURE);
    QcCall *call = g_new(QcCall, 1);
    *call = (QcCall){.node = node,
                     .op = op,
                     .in = g_new0(QcOperand, n_in),
                     .out = g_new0(QcOperand, n_out),
                     .x = g_new0(QcTensor *, n_in),
                     .y = g_new0(QcTensor *, n_out),
                     .error = error};
    return call;
}

void qc_call_free(QcCall *call) {
    if (!call)
        return;
    for (int i = 0; i < call->node->n_inputs; i++)
        qc_tensor_unref(call->x[i]);
    for (int i = 0; i < call->node->n_outputs; i++)
        qc_tensor_unref(call->y[i]);
    g_free(call->in);
    g_free(call->out);
    g_free(call->x);
    g_free(call->y);
    g_free(call);
}

/* '\0' past the end. */
static char letter_at(const char *signature, int index) {
    for (const char *at = signature; *at; at++)
        if (*at != '|' && (index-- == 0 || at[1] == '*'))
            return *at;
    return '\0';
}

/* What the letter asks for, or NULL if the dtype is that. */
static const char *unmet_demand(char letter, QcDtype dtype) {
    bool is_float = qc_dtype_is_float(dtype), is_integer = !is_float && dtype != QC_BOOL;
    switch (g_ascii_tolower(letter)) {
    case 'n':
        return dtype != QC_BOOL ? NULL : "a number";
    case 'f':
        return is_float ? NULL : "a float";
    case 'z':
        return is_integer ? NULL : "an integer";
    case 'q':
        return dtype == QC_U8 || dtype == QC_I8 ? NULL : "uint8 or int8";
    case 'i':
        return dtype == QC_I32 || dtype == QC_I64 ? NULL : "int32 or int64";
    case 'b':
        return dtype == QC_BOOL ? NULL : "bool";
    default:
        return NULL;
    }
}

static bool share_type(QcCall *call, QcDtype dtype, QcDtype *shared) {
    bool floats = qc_dtype_is_float(dtype) && qc_dtype_is_float(*shared);
    if (*shared != QC_UNDEFINED && *shared != dtype && !floats)
        return qc_reject(call, "the operands are %s and %s; cast them to one type", qc_format(*shared)->name,
                         qc_format(dtype)->name);
    if (qc_format(dtype)->bits > qc_format(*shared)->bits)
        *shared = dtype;
    return true;
}

static bool check_inputs(QcCall *call, QcDtype *shared) {
    const char *signature = call->op->inputs;
    int required = MAX((int)strcspn(signature, "|*"), strchr(signature, '*') ? call->node->n_inputs : 0);
    for (int i = 0; i < MAX(required, call->node->n_inputs); i++) {
        if (!qc_has_input(call, i)) {
            if (i < required)
                return qc_reject(call, "input %d is missing", i);
            continue;
        }
        char letter = letter_at(signature, i);
        if (!letter)
            return qc_reject(call, "%d inputs are too many", call->node->n_inputs);
        const char *demand = unmet_demand(letter, call->in[i].dtype);
        if (demand)
            return qc_reject(call, "input %d is %s, and must be %s", i, qc_format(call->in[i].dtype)->name,
                             demand);
        if (g_ascii_isupper(letter) && !share_type(call, call->in[i].dtype, shared))
            return false;
    }
    return true;
}

static bool infer_outputs(QcCall *call) {
    QcDtype shared = QC_UNDEFINED;
    if (!check_inputs(call, &shared))
        return false;
    for (int i = 0; i < call->node->n_outputs; i++) {
        char letter = letter_at(call->op->outputs, i);
        if (!letter)
            return qc_reject(call, "%d outputs are too many", call->node->n_outputs);
        QcDtype dtype = letter == 'i' ? QC_I64 : letter == 'b' ? QC_BOOL : shared;
        call->out[i] = (QcOperand){dtype, {QC_UNKNOWN}};
    }
    bool ranks_known = true;
    for (int i = 0; i < call->node->n_inputs; i++) {
        ranks_known &= call->in[i].shape.rank >= 0;
        if (qc_has_input(call, i) && g_ascii_isupper(letter_at(call->op->inputs, i)))
            call->in[i].dtype = shared;
    }
    if ((ranks_known || strchr(call->op->outputs, '?')) && !call->op->infer(call))
        return false;
    for (int i = 0; i < call->node->n_outputs; i++)
        if (!qc_check_size(call->out[i].shape, call->error))
            return false;
    return true;
}

static bool blame_node(QcCall *call) {
    g_prefix_error(call->error, "node '%s' (%s): ", call->node->name, call->node->op);
    return false;
}

bool qc_call_infer(QcCall *call) {
    return infer_outputs(call) || blame_node(call);
}

/* Only the conversions and the views take packed elements. Other operators get and give whole bytes. */
static QcDtype working_dtype(const QcCall *call, QcDtype dtype) {
    bool takes_packed = !call->op->run || (call->op->traits & QC_OP_QDQ);
    return qc_dtype_is_packed(dtype) && !takes_packed ? qc_dtype_common(dtype) : dtype;
}

static bool compute_results(QcCall *call) {
    for (int i = 0; i < call->node->n_inputs; i++) {
        g_autoptr(QcTensor) given = call->x[i];
        bool is_weight = i == 1 && (call->op->traits & QC_OP_LAYER); /* the product widens it by tiles */
        call->x[i] = given && !is_weight ? qc_tensor_cast(given, working_dtype(call, call->in[i].dtype))
                                         : qc_tensor_ref(given);
    }
    if (!call->op->run) {
        call->y[0] = qc_tensor_reshape(call->x[0], call->out[0].shape);
        return true;
    }
    bool all_empty = true;
    for (int i = 0; i < call->node->n_outputs; i++) {
        if (qc_shape_is_known(call->out[i].shape)) {
            call->y[i] =
                qc_tensor_new(working_dtype(call, call->out[i].dtype), call->out[i].shape, call->error);
            if (!call->y[i])
                return false;
        }
        all_empty &= call->y[i] && call->y[i]->count == 0;
    }
    if (!all_empty && !call->op->run(call))
        return false;
    for (int i = 0; i < call->node->n_outputs; i++) {
        g_autoptr(QcTensor) made = call->y[i];
        call->y[i] = made && qc_dtype_is_packed(call->out[i].dtype) ? qc_tensor_cast(made, call->out[i].dtype)
                                                                    : qc_tensor_ref(made);
    }
    return true;
}

bool qc_call_run(QcCall *call) {
    return compute_results(call) || blame_node(call);
}

bool qc_operator_run(const QcNode *node, QcTensor *const *inputs, QcTensor **outputs, GError **error) {
    return qc_layer_run(node, inputs, NULL, outputs, error);
}

bool qc_layer_run(const QcNode *node, QcTensor *const *inputs, const QcParameter *weight, QcTensor **outputs,
                  GError **error) {
    g_autoptr(QcCall) call = qc_call_new(node, error);
    if (!call)
        return false;
    for (int i = 0; i < node->n_inputs; i++) {
        call->x[i] = qc_tensor_ref(inputs[i]);
        if (inputs[i])
            call->in[i] = (QcOperand){inputs[i]->dtype, inputs[i]->shape};
    }
    call->weight = weight;
    if (weight && weight->scale)
        call->in[1].dtype = weight->scale->dtype;
    if (!qc_call_infer(call) || !qc_call_run(call))
        return false;
    for (int i = 0; i < node->n_outputs; i++)
        if (node->outputs[i] != QC_NONE)
            outputs[i] = g_steal_pointer(&call->y[i]);
    return true;
}
