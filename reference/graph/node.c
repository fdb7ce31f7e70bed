/* A node's operands, attributes and provenance. */
#include <string.h>

#include "reference/graph/graph.h"

static void clear_attribute(QcAttribute *attribute) {
    g_free(attribute->name);
    g_free(attribute->text);
    qc_tensor_unref(attribute->tensor);
}

void qc_node_free(QcNode *node) {
    for (int i = 0; i < node->n_attributes; i++)
        clear_attribute(&node->attributes[i]);
    g_free(node->attributes);
    g_free(node->inputs);
    g_free(node->outputs);
    g_strfreev(node->sources);
    g_free(node->name);
    g_free(node);
}

bool qc_node_is(const QcNode *node, const char *op) {
    return node && strcmp(node->op, op) == 0;
}

bool qc_node_is_any(const QcNode *node, const char *ops) {
    size_t length = node ? strlen(node->op) : 0;
    if (length == 0)
        return false;
    for (const char *at = strstr(ops, node->op); at; at = strstr(at + 1, node->op))
        if ((at == ops || at[-1] == ' ') && (at[length] == ' ' || at[length] == '\0'))
            return true;
    return false;
}

int qc_node_input(const QcNode *node, int index) {
    return index < node->n_inputs ? node->inputs[index] : QC_NONE;
}

void qc_node_set_input(QcNode *node, int index, int value) {
    if (index >= node->n_inputs)
        node->inputs = g_renew(int, node->inputs, index + 1);
    while (node->n_inputs <= index)
        node->inputs[node->n_inputs++] = QC_NONE;
    node->inputs[index] = value;
}

const QcAttribute *qc_node_attribute(const QcNode *node, const char *name) {
    for (int i = 0; i < node->n_attributes; i++)
        if (strcmp(node->attributes[i].name, name) == 0)
            return &node->attributes[i];
    return NULL;
}

static const QcAttribute *attribute_of_kind(const QcNode *node, const char *name, QcAttrKind kind) {
    const QcAttribute *attribute = qc_node_attribute(node, name);
    return attribute && attribute->kind == kind ? attribute : NULL;
}

int64_t qc_node_int(const QcNode *node, const char *name, int64_t fallback) {
    const QcAttribute *attribute = attribute_of_kind(node, name, QC_ATTR_INT);
    return attribute ? qc_tensor_get_int(attribute->tensor, 0) : fallback;
}

double qc_node_float(const QcNode *node, const char *name, double fallback) {
    const QcAttribute *attribute = attribute_of_kind(node, name, QC_ATTR_FLOAT);
    /* Rounded like a stored value, so that writing a default out changes nothing. */
    return attribute ? qc_tensor_get(attribute->tensor, 0) : (float)fallback;
}

const char *qc_node_string(const QcNode *node, const char *name, const char *fallback) {
    const QcAttribute *attribute = attribute_of_kind(node, name, QC_ATTR_STRING);
    return attribute ? attribute->text : fallback;
}

const int64_t *qc_node_ints(const QcNode *node, const char *name, int *count) {
    const QcAttribute *attribute = attribute_of_kind(node, name, QC_ATTR_INTS);
    *count = attribute ? (int)attribute->tensor->count : 0;
    return attribute ? attribute->tensor->data : NULL;
}

static void put_attribute(QcNode *node, QcAttribute attribute) {
    QcAttribute *slot = (QcAttribute *)qc_node_attribute(node, attribute.name);
    if (slot) {
        clear_attribute(slot);
    } else {
        node->attributes = g_renew(QcAttribute, node->attributes, node->n_attributes + 1);
        slot = &node->attributes[node->n_attributes++];
    }
    *slot = attribute;
}

void qc_node_set_tensor(QcNode *node, const char *name, QcAttrKind kind, QcTensor *tensor) {
    put_attribute(node, (QcAttribute){g_strdup(name), kind, NULL, tensor});
}

void qc_node_set_int(QcNode *node, const char *name, int64_t value) {
    qc_node_set_tensor(node, name, QC_ATTR_INT, qc_tensor_of_bytes(QC_I64, QC_SCALAR, &value));
}

void qc_node_set_float(QcNode *node, const char *name, double value) {
    qc_node_set_tensor(node, name, QC_ATTR_FLOAT, qc_tensor_scalar(QC_F32, value));
}

void qc_node_set_string(QcNode *node, const char *name, const char *value) {
    put_attribute(node, (QcAttribute){g_strdup(name), QC_ATTR_STRING, g_strdup(value), NULL});
}

void qc_node_set_ints(QcNode *node, const char *name, const int64_t *values, int count) {
    qc_node_set_tensor(node, name, QC_ATTR_INTS, qc_tensor_of_bytes(QC_I64, QC_SHAPE(count), values));
}

void qc_node_copy_attribute(QcNode *node, const QcAttribute *attribute) {
    put_attribute(node, (QcAttribute){g_strdup(attribute->name), attribute->kind, g_strdup(attribute->text),
                                      qc_tensor_ref(attribute->tensor)});
}

void qc_node_copy_attributes(QcNode *node, const QcNode *from) {
    for (int i = 0; i < from->n_attributes; i++)
        qc_node_copy_attribute(node, &from->attributes[i]);
}

void qc_node_remove_attribute(QcNode *node, const char *name) {
    QcAttribute *slot = (QcAttribute *)qc_node_attribute(node, name);
    if (!slot)
        return;
    clear_attribute(slot);
    node->n_attributes--;
    memmove(slot, slot + 1, (node->attributes + node->n_attributes - slot) * sizeof *slot);
}

bool qc_attribute_equal(const QcAttribute *a, const QcAttribute *b) {
    if (!a || !b || a->kind != b->kind)
        return a == b;
    return a->text ? strcmp(a->text, b->text) == 0 : qc_tensor_equal(a->tensor, b->tensor);
}

bool qc_nodes_are_set_alike(const QcNode *a, const QcNode *b) {
    bool same = a->op == b->op && a->n_attributes == b->n_attributes;
    for (int i = 0; same && i < a->n_attributes; i++)
        same = qc_attribute_equal(&a->attributes[i], qc_node_attribute(b, a->attributes[i].name));
    return same;
}

bool qc_nodes_do_the_same(const QcNode *a, const QcNode *b) {
    return a->n_inputs == b->n_inputs && a->n_outputs == b->n_outputs && qc_nodes_are_set_alike(a, b);
}

void qc_node_add_sources(QcNode *node, const QcNode *absorbed) {
    guint count = g_strv_length(node->sources);
    node->sources = g_renew(char *, node->sources, count + g_strv_length(absorbed->sources) + 1);
    for (char **name = absorbed->sources; *name; name++)
        node->sources[count++] = g_strdup(*name);
    node->sources[count] = NULL;
}
