/* Builds a model by the names in its file, within the limits, for both readers. */
#include "reference/onnx/model.h"

#include <string.h>

static const char *const ELEMENT_TYPES[] = {
    "undefined", "float",      "uint8",      "int8",         "uint16",         "int16",      "int32",
    "int64",     "string",     "bool",       "float16",      "double",         "uint32",     "uint64",
    "complex64", "complex128", "bfloat16",   "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz",
    "uint4",     "int4",       "float4e2m1", "float8e8m0",   "uint2",          "int2",
};

const char *qc_element_type_name(int type) {
    return (size_t)type < G_N_ELEMENTS(ELEMENT_TYPES) ? ELEMENT_TYPES[type] : "unknown";
}

int qc_element_type_named(const char *name, size_t length) {
    for (size_t type = 0; type < G_N_ELEMENTS(ELEMENT_TYPES); type++)
        if (strlen(ELEMENT_TYPES[type]) == length && memcmp(ELEMENT_TYPES[type], name, length) == 0)
            return (int)type;
    return QC_NONE;
}

bool qc_element_type_check(int type, GError **error) {
    return qc_format((QcDtype)type)->bits > 0 ||
           qc_unsupported(error,
                          "its element type is %s, which is not supported; export the model with real "
                          "numbers, integers or bool",
                          qc_element_type_name(type));
}

QcBody *qc_body_new(void) {
    QcBody *body = g_new(QcBody, 1);
    *body = (QcBody){qc_graph_new("graph"), 0, g_new0(QcNode, 1)};
    return body;
}

void qc_body_free(QcBody *body) {
    if (!body)
        return;
    qc_graph_free(body->graph);
    qc_node_free(body->defaults);
    g_free(body);
}

QcModel *qc_model_new(void) {
    QcModel *model = g_new(QcModel, 1);
    *model = (QcModel){qc_body_new(), g_ptr_array_new_with_free_func((GDestroyNotify)qc_body_free),
                       g_ptr_array_new_with_free_func((GDestroyNotify)qc_body_free),
                       g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                       g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    return model;
}

void qc_model_free(QcModel *model) {
    if (!model)
        return;
    qc_body_free(model->main);
    g_ptr_array_unref(model->functions);
    g_ptr_array_unref(model->branches);
    g_hash_table_unref(model->output_types);
    g_hash_table_unref(model->inner_types);
    g_free(model);
}

QcBody *qc_model_add_branch(QcModel *model, QcNode *node, const char *name, GError **error) {
    if (model->branches->len >= QC_MAX_NODES) {
        qc_fail_as(error, QC_ERROR_LIMIT, "the model is past the limit of %d subgraphs", QC_MAX_NODES);
        return NULL;
    }
    QcBody *body = qc_body_new();
    qc_node_set_int(node, name, model->branches->len);
    g_ptr_array_add(model->branches, body);
    return body;
}

static bool is_empty(const char *text) {
    return !text || !*text;
}

static bool is_default_domain(const char *domain) {
    return is_empty(domain) || strcmp(domain, "ai.onnx") == 0;
}

char *qc_op_name(const char *domain, const char *op, const char *overload) {
    bool plain = is_default_domain(domain);
    return g_strconcat(plain ? "" : domain, plain ? "" : ".", op ? op : "", is_empty(overload) ? NULL : ":",
                       overload, NULL);
}

void qc_body_set_name(QcBody *body, const char *name) {
    if (is_empty(name))
        return;
    g_free(body->graph->name);
    body->graph->name = g_strdup(name);
}

void qc_body_import(QcBody *body, const char *domain, int64_t version) {
    if (is_default_domain(domain))
        body->opset = version;
}

static int body_value(QcBody *body, const char *name, GError **error) {
    if (is_empty(name)) {
        qc_fail(error, "an input, output or initializer has no name");
        return QC_NONE;
    }
    int value = qc_graph_find_value(body->graph, name);
    if (value != QC_NONE)
        return value;
    if (body->graph->n_values < QC_MAX_VALUES)
        return qc_graph_add_value(body->graph, name);
    qc_fail_as(error, QC_ERROR_LIMIT, "the graph is past the limit of %d tensors", QC_MAX_VALUES);
    return QC_NONE;
}

static bool check_word(const char *word, const char *of, GError **error) {
    return strlen(word) <= QC_MAX_WORD ||
           qc_fail_as(error, QC_ERROR_LIMIT, "the name of %s is past the limit of %d bytes", of, QC_MAX_WORD);
}

static bool find_operands(QcBody *body, char *const *names, size_t count, int *values, GError **error) {
    for (size_t i = 0; i < count; i++) {
        values[i] = is_empty(names[i]) ? QC_NONE : body_value(body, names[i], error);
        if (values[i] == QC_NONE && !is_empty(names[i]))
            return false;
    }
    return true;
}

QcNode *qc_body_add_node(QcBody *body, const char *op, const char *name, char *const *inputs, size_t n_inputs,
                         char *const *outputs, size_t n_outputs, GError **error) {
    if (body->graph->n_nodes >= QC_MAX_NODES || n_inputs + n_outputs > QC_MAX_VALUES) {
        qc_fail_as(error, QC_ERROR_LIMIT, "the graph is past the limit of %d nodes or %d tensors",
                   QC_MAX_NODES, QC_MAX_VALUES);
        return NULL;
    }
    if (is_empty(op)) {
        qc_fail(error, "node %d has no operator", body->graph->n_nodes + 1);
        return NULL;
    }
    g_autofree int *values = g_new(int, n_inputs + n_outputs + 1);
    if (!check_word(op, "an operator", error) || !find_operands(body, inputs, n_inputs, values, error) ||
        !find_operands(body, outputs, n_outputs, values + n_inputs, error))
        return NULL;
    return qc_graph_add_node(body->graph, op, name, values, (int)n_inputs, values + n_inputs, (int)n_outputs);
}

bool qc_body_add_initializer(QcBody *body, const char *name, QcTensor *tensor, GError **error) {
    g_autoptr(QcTensor) owned = tensor;
    int value = body_value(body, name, error);
    if (value == QC_NONE)
        return false;
    if (body->graph->values[value]->constant)
        return qc_fail(error, "there are two initializers named '%s'; give each its own name", name);
    qc_value_hold(body->graph->values[value], g_steal_pointer(&owned));
    return true;
}

bool qc_body_add_input(QcBody *body, const char *name, const QcValue *type, GError **error) {
    int id = body_value(body, name, error);
    if (id == QC_NONE)
        return false;
    for (int axis = 0; type && axis < type->shape.rank; axis++)
        if (type->dim_names[axis] && !check_word(type->dim_names[axis], "an axis", error))
            return false;
    if (type && !body->graph->values[id]->constant)
        qc_graph_set_type(body->graph, id, type);
    qc_graph_mark_input(body->graph, id);
    return true;
}

bool qc_body_add_output(QcBody *body, const char *name, GError **error) {
    int value = body_value(body, name, error);
    if (value != QC_NONE)
        qc_graph_mark_output(body->graph, value);
    return value != QC_NONE;
}

void qc_declare_type(GHashTable *types, const char *name, int element_type) {
    if (!is_empty(name))
        g_hash_table_insert(types, g_strdup(name), GINT_TO_POINTER(element_type));
}

void qc_node_set_reference(QcNode *node, const char *name, const char *referred) {
    g_autofree char *marked = g_strdup_printf("%c%s", QC_REFERENCE_MARK, name);
    qc_node_set_string(node, marked, referred);
}

size_t qc_claimed_count(QcDtype dtype, QcShape shape) {
    double count = shape.rank >= 0 && shape.rank <= QC_MAX_RANK;
    for (int axis = 0; axis < MIN(shape.rank, QC_MAX_RANK); axis++)
        count *= (double)MAX(shape.dims[axis], 0);
    return count * (double)MAX(qc_dtype_size(dtype), 1) <= (double)QC_MAX_TENSOR_BYTES ? (size_t)count : 0;
}

QcTensor *qc_tensor_as_in_text(const QcTensor *tensor) {
    int bits = qc_format(tensor->dtype)->bits;
    if (bits >= 32 || (bits >= 8 && !qc_dtype_is_float(tensor->dtype)))
        return qc_tensor_ref(tensor);
    int64_t units = (int64_t)(qc_tensor_bytes(tensor) / qc_dtype_bytes(tensor->dtype, 1));
    return qc_tensor_reinterpret(tensor, bits == 16 ? QC_U16 : QC_U8, QC_SHAPE(units));
}
