/* Holds a file's nodes against the specification of their own opset, as a runtime does when it loads them.
 * Only candidates must pass: qcheck could run many a file that cannot be deployed. Types are followed from
 * the inputs and constants; one that is not known, or that qcheck lacks, passes every rule. */
#include <inttypes.h>
#include <string.h>

#include "reference/graph/qparams.h"
#include "reference/onnx/model.h"
#include "reference/onnx/signatures.h"

#define QUANTIZE "QuantizeLinear com.microsoft.QuantizeLinear"
#define DEQUANTIZE "DequantizeLinear com.microsoft.DequantizeLinear"

typedef struct {
    const QcGraph *graph;
    const QcModel *model;
    QcDtype *dtypes; /* by value */
    const QcNode *node;
    int64_t opset;
} Walk;

static QcDtype known(int64_t type) {
    return type > 0 && type < QC_DTYPE_END && qc_format((QcDtype)type)->bits > 0 ? (QcDtype)type
                                                                                 : QC_UNDEFINED;
}

static QcDtype input_dtype(const Walk *walk, int index) {
    int value = qc_node_input(walk->node, index);
    return value == QC_NONE ? QC_UNDEFINED : walk->dtypes[value];
}

static const char *input_name(const Walk *walk, int index) {
    return walk->graph->values[walk->node->inputs[index]]->name;
}

/* '\0' past the end. */
static char letter_at(const char *letters, int index) {
    for (; *letters; letters++)
        if (*letters != '|' && (index-- == 0 || letters[1] == '*'))
            return *letters;
    return '\0';
}

static QcDtype fixed_dtype(char letter) {
    static const QcDtype DTYPES[128] = {
        ['f'] = QC_F32, ['i'] = QC_I32, ['l'] = QC_I64, ['u'] = QC_U8, ['b'] = QC_BOOL};
    return DTYPES[(unsigned char)letter];
}

static unsigned allowed_types(const QcSignature *signature, char letter) {
    return g_ascii_isupper(letter) ? signature->types[letter - 'T'] : QC_TYPE_BIT(fixed_dtype(letter));
}

/* The first input under a letter whose type is known, or QC_NONE. */
static int first_with(const Walk *walk, const QcSignature *signature, char letter) {
    for (int i = 0; g_ascii_isupper(letter) && i < walk->node->n_inputs; i++)
        if (letter_at(signature->inputs, i) == letter && input_dtype(walk, i))
            return i;
    return QC_NONE;
}

static bool refuse_type(const Walk *walk, const QcSignature *signature, int index, GError **error) {
    QcDtype dtype = input_dtype(walk, index);
    for (const QcSignature *later = signature; (later = qc_signature_next(walk->node, later));)
        if (allowed_types(later, letter_at(later->inputs, index)) & QC_TYPE_BIT(dtype))
            return qc_fail(error,
                           "its input '%s' is %s, which needs opset %d, and the model has opset %" PRId64,
                           input_name(walk, index), qc_format(dtype)->name, later->since, walk->opset);
    g_autoptr(GString) list = g_string_new(NULL);
    for (int type = QC_F32; type < QC_DTYPE_END; type++)
        if (allowed_types(signature, letter_at(signature->inputs, index)) & QC_TYPE_BIT(type))
            g_string_append_printf(list, "%s%s", list->len ? " or " : "", qc_format((QcDtype)type)->name);
    return qc_fail(error, "its input '%s' is %s, and must be %s", input_name(walk, index),
                   qc_format(dtype)->name, list->str);
}

static bool check_inputs(const Walk *walk, const QcSignature *signature, GError **error) {
    const QcNode *node = walk->node;
    int required = (int)strcspn(signature->inputs, "|*"), bound[G_N_ELEMENTS(signature->types)];
    for (size_t i = 0; i < G_N_ELEMENTS(bound); i++)
        bound[i] = first_with(walk, signature, (char)('T' + i));
    for (int i = 0; i < MAX(node->n_inputs, required); i++) {
        char letter = letter_at(signature->inputs, i);
        bool given = qc_node_input(node, i) != QC_NONE;
        if (given ? !letter : i < required)
            return qc_fail(error, "input %d is %s at opset %" PRId64, i,
                           given ? "one too many" : "missing, and is required", walk->opset);
        QcDtype dtype = input_dtype(walk, i);
        if (!dtype)
            continue;
        if (qc_dtype_first_opset(dtype) > walk->opset && !strchr(node->op, '.') &&
            !qc_node_is(node, "SimplifiedLayerNormalization"))
            return qc_fail(
                error, "its input '%s' is %s, which needs opset %d, and the model has opset %" PRId64,
                input_name(walk, i), qc_format(dtype)->name, qc_dtype_first_opset(dtype), walk->opset);
        if (!(allowed_types(signature, letter) & QC_TYPE_BIT(dtype)))
            return refuse_type(walk, signature, i, error);
        int first = g_ascii_isupper(letter) ? bound[letter - 'T'] : i;
        if (input_dtype(walk, first) != dtype)
            return qc_fail(error, "its inputs '%s' and '%s' are %s and %s, and must have one type",
                           input_name(walk, first), input_name(walk, i),
                           qc_format(input_dtype(walk, first))->name, qc_format(dtype)->name);
    }
    return true;
}

static bool check_attributes(const Walk *walk, GError **error) {
    for (int i = 0; i < walk->node->n_attributes; i++) {
        const char *name = walk->node->attributes[i].name;
        int since = qc_attribute_first_opset(walk->node, name);
        if (qc_node_is(walk->node, "QuantizeLinear") && g_str_equal(name, QC_LEVELS)) /* only qcheck's has */
            return qc_fail(error, "it has no attribute `%s` in any opset", name);
        if (since > walk->opset)
            return qc_fail(error, "its attribute `%s` needs opset %d, and the model has opset %" PRId64, name,
                           since, walk->opset);
    }
    return true;
}

static bool check_quantizer(const Walk *walk, GError **error) {
    const QcNode *node = walk->node;
    if (!qc_node_is_any(node, QUANTIZE " " DEQUANTIZE " QLinearConv") || qc_node_int(node, "block_size", 0))
        return true;
    for (int i = 1; i < MIN(node->n_inputs, 8); i++) {
        const QcTensor *operand = i == 3 ? NULL : qc_graph_constant(walk->graph, node->inputs[i]);
        if (operand && operand->shape.rank > 1)
            return qc_fail(error, "'%s' has shape %s, and a scale or zero point must be a scalar or a vector",
                           input_name(walk, i), qc_shape_text(operand->shape).text);
    }
    QcDtype asked = known(qc_node_int(node, "output_dtype", 0)), zero_point = input_dtype(walk, 2);
    if (qc_node_is(node, "QuantizeLinear") && asked && zero_point && asked != zero_point)
        return qc_fail(error, "its output_dtype is %s and its zero point %s, and they must agree",
                       qc_format(asked)->name, qc_format(zero_point)->name);
    return true;
}

/* Of an output '?'. */
static QcDtype chosen_dtype(const Walk *walk) {
    const QcNode *node = walk->node;
    if (qc_node_is_any(node, QUANTIZE))
        return qc_node_input(node, 2) != QC_NONE      ? input_dtype(walk, 2)
               : qc_node_int(node, "output_dtype", 0) ? known(qc_node_int(node, "output_dtype", 0))
                                                      : QC_U8;
    if (qc_node_is(node, "DequantizeLinear"))
        return qc_node_int(node, "output_dtype", 0) ? known(qc_node_int(node, "output_dtype", 0))
                                                    : input_dtype(walk, 1);
    if (qc_node_is(node, "com.microsoft.QGemm"))
        return qc_node_input(node, 8) != QC_NONE ? input_dtype(walk, 8) : QC_F32;
    if (qc_node_is(node, "ConstantOfShape") && node->n_attributes == 0)
        return QC_F32;
    /* In text, `value_float = 2` reads as an integer. */
    if (qc_node_attribute(node, "value_float") || qc_node_attribute(node, "value_floats"))
        return QC_F32;
    if (qc_node_is_any(node, "Constant ConstantOfShape") && node->n_attributes == 1 &&
        node->attributes->tensor)
        return node->attributes->tensor->dtype;
    return known(qc_node_int(node, "to", 0));
}

static QcDtype output_dtype(const Walk *walk, const QcSignature *signature, int index) {
    char letter = letter_at(signature->outputs, index);
    int source = first_with(walk, signature, letter);
    return letter == '?'       ? chosen_dtype(walk)
           : source == QC_NONE ? fixed_dtype(letter)
                               : input_dtype(walk, source);
}

/* Tools leave stale declarations behind. Runtimes overlook those of constants, and of an output's two
 * declarations they read the one in the list of outputs. */
static int declared_type(const Walk *walk, const char *name) {
    gpointer type = NULL;
    if (!qc_node_is(walk->node, "Constant") &&
        !g_hash_table_lookup_extended(walk->model->output_types, name, NULL, &type))
        type = g_hash_table_lookup(walk->model->inner_types, name);
    return GPOINTER_TO_INT(type);
}

/* Where nothing else tells a value's type, its declaration does. */
static bool settle_type(Walk *walk, int value, QcDtype dtype, GError **error) {
    const char *name = walk->graph->values[value]->name;
    int declared = declared_type(walk, name);
    walk->dtypes[value] = dtype ? dtype : known(declared);
    if (!dtype || !declared || declared == (int)dtype)
        return true;
    return qc_fail(error, "'%s' is %s, and the file declares it as %s", name, qc_format(dtype)->name,
                   known(declared) ? qc_format(known(declared))->name : qc_element_type_name(declared));
}

static bool check_node(Walk *walk, GError **error) {
    const QcNode *node = walk->node;
    const QcSignature *signature = NULL, *next = qc_signature_next(node, NULL);
    for (; next && next->since <= walk->opset; next = qc_signature_next(node, next))
        signature = next;
    if (next && !signature)
        return qc_fail(error, "the operator needs opset %d, and the model has opset %" PRId64, next->since,
                       walk->opset);
    if (signature && (!check_attributes(walk, error) || !check_inputs(walk, signature, error) ||
                      !check_quantizer(walk, error)))
        return false;
    for (int i = 0; i < node->n_outputs; i++)
        if (node->outputs[i] != QC_NONE &&
            !settle_type(walk, node->outputs[i], signature ? output_dtype(walk, signature, i) : QC_UNDEFINED,
                         error))
            return false;
    return true;
}

bool qc_graph_conforms(const QcGraph *graph, const GArray *opsets, const QcModel *model, GError **error) {
    g_autofree QcDtype *dtypes = g_new0(QcDtype, graph->n_values + 1);
    Walk walk = {graph, model, dtypes};
    for (int id = 0; id < graph->n_values; id++) {
        const QcValue *value = graph->values[id];
        dtypes[id] = value->constant ? value->constant->dtype : known(value->dtype);
    }
    for (int n = 0; n < graph->n_nodes; n++) {
        walk.node = graph->nodes[n];
        walk.opset = g_array_index(opsets, int64_t, n);
        /* A missing opset has a message of its own, when the graph is upgraded. */
        if (walk.opset > 0 && !check_node(&walk, error)) {
            g_prefix_error(error, "node '%s' (%s): ", walk.node->name, walk.node->op);
            return false;
        }
    }
    return true;
}
