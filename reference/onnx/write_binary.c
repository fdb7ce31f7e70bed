/* Packs a model into ONNX's binary form. Messages borrow from the graph, and from a pool that is emptied
 * once they are packed. */
#include <string.h>

#include "reference/onnx/wire.h"

/* External tensors start on a page, so that runtimes can map them. Small ones stay in the model, where shape
 * inference needs them. */
enum { PAGE = 4096, SMALLEST_EXTERNAL = 1024 };

static void *pooled(GPtrArray *pool, void *memory) {
    g_ptr_array_add(pool, memory);
    return memory;
}

static void *pooled_pointers(GPtrArray *pool, size_t count) {
    return pooled(pool, g_new0(void *, count + 1));
}

static void *new_message(GPtrArray *pool, const ProtobufCMessageDescriptor *descriptor) {
    void *message = pooled(pool, g_malloc(descriptor->sizeof_message));
    protobuf_c_message_init(descriptor, message);
    return message;
}

static void put_varint(GString *bytes, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        g_string_append_c(bytes, (char)(value | 0x80));
    g_string_append_c(bytes, (char)value);
}

static void put_header(GString *bytes, int field, size_t length) {
    put_varint(bytes, (uint64_t)field << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
    put_varint(bytes, length);
}

static void put_bytes(GString *bytes, int field, const void *data, size_t length) {
    put_header(bytes, field, length);
    g_string_append_len(bytes, data, (gssize)length);
}

static void put_fields(GString *bytes, const ProtobufCMessage *message) {
    size_t start = bytes->len;
    g_string_set_size(bytes, start + protobuf_c_message_get_packed_size(message));
    protobuf_c_message_pack(message, (uint8_t *)bytes->str + start);
}

static void put_message(GString *bytes, int field, const ProtobufCMessage *message) {
    put_header(bytes, field, protobuf_c_message_get_packed_size(message));
    put_fields(bytes, message);
}

static Qcpb__Tensor tensor_message(const QcTensor *tensor, const char *name) {
    Qcpb__Tensor proto = QCPB__TENSOR__INIT;
    proto.n_dims = (size_t)tensor->shape.rank;
    proto.dims = (int64_t *)tensor->shape.dims;
    proto.has_data_type = true;
    proto.data_type = (int32_t)tensor->dtype;
    proto.name = (char *)name;
    return proto;
}

static void put_external(GString *bytes, const QcValue *value, const QcDataFile *external) {
    Qcpb__Tensor proto = tensor_message(value->constant, value->name);
    for (long at = ftell(external->file); at > 0 && at % PAGE != 0; at++)
        (void)putc(0, external->file);
    g_autofree char *offset = g_strdup_printf("%ld", ftell(external->file)),
                    *length = g_strdup_printf("%zu", qc_tensor_bytes(value->constant));
    (void)fwrite(value->constant->data, 1, qc_tensor_bytes(value->constant), external->file);
    char *pairs[][2] = {{"location", (char *)external->name}, {"offset", offset}, {"length", length}};
    Qcpb__Entry entries[G_N_ELEMENTS(pairs)], *list[G_N_ELEMENTS(pairs)];
    for (size_t i = 0; i < G_N_ELEMENTS(pairs); i++) {
        qcpb__entry__init(list[i] = &entries[i]);
        entries[i].key = pairs[i][0];
        entries[i].value = pairs[i][1];
    }
    proto.external_data = list;
    proto.n_external_data = G_N_ELEMENTS(pairs);
    proto.has_data_location = true;
    proto.data_location = DATA_IS_EXTERNAL;
    put_message(bytes, GRAPH_INITIALIZER, &proto.base);
}

GString *qc_tensor_pack(const QcTensor *tensor, const char *name) {
    Qcpb__Tensor proto = tensor_message(tensor, name);
    GString *bytes = g_string_new(NULL);
    put_fields(bytes, &proto.base);
    put_bytes(bytes, TENSOR_RAW_DATA, tensor->data, qc_tensor_bytes(tensor));
    return bytes;
}

static Qcpb__Attribute *attribute_message(GPtrArray *pool, const QcAttribute *attribute) {
    static const int32_t TYPES[] = {
        [QC_ATTR_INT] = ATTRIBUTE_INT,       [QC_ATTR_FLOAT] = ATTRIBUTE_FLOAT,
        [QC_ATTR_STRING] = ATTRIBUTE_STRING, [QC_ATTR_TENSOR] = ATTRIBUTE_TENSOR,
        [QC_ATTR_INTS] = ATTRIBUTE_INTS,     [QC_ATTR_FLOATS] = ATTRIBUTE_FLOATS,
    };
    Qcpb__Attribute *proto = new_message(pool, &qcpb__attribute__descriptor);
    const QcTensor *tensor = attribute->tensor;
    proto->name = attribute->name;
    proto->has_type = true;
    proto->type = TYPES[attribute->kind];
    switch (attribute->kind) {
    case QC_ATTR_INT:
        proto->has_i = true;
        proto->i = qc_tensor_get_int(tensor, 0);
        break;
    case QC_ATTR_FLOAT:
        proto->has_f = true;
        proto->f = (float)qc_tensor_get(tensor, 0);
        break;
    case QC_ATTR_STRING:
        proto->has_s = true;
        proto->s = (ProtobufCBinaryData){strlen(attribute->text), (uint8_t *)attribute->text};
        break;
    case QC_ATTR_INTS:
        proto->n_ints = tensor->count;
        proto->ints = tensor->data;
        break;
    case QC_ATTR_FLOATS:
        proto->n_floats = tensor->count;
        proto->floats = tensor->data;
        break;
    case QC_ATTR_TENSOR: {
        GString *packed = qc_tensor_pack(tensor, NULL);
        proto->has_t = true;
        proto->t.len = packed->len;
        proto->t.data = pooled(pool, g_string_free(packed, FALSE));
        break;
    }
    }
    return proto;
}

static char **operand_names(GPtrArray *pool, const QcGraph *graph, const int *values, int count,
                            size_t *n_names) {
    char **names = pooled_pointers(pool, (size_t)count);
    for (int i = 0; i < count; i++)
        names[i] = values[i] == QC_NONE ? "" : graph->values[values[i]]->name;
    *n_names = (size_t)count;
    return names;
}

static Qcpb__Node *node_message(GPtrArray *pool, const QcGraph *graph, const QcNode *node) {
    Qcpb__Node *proto = new_message(pool, &qcpb__node__descriptor);
    proto->input = operand_names(pool, graph, node->inputs, node->n_inputs, &proto->n_input);
    proto->output = operand_names(pool, graph, node->outputs, node->n_outputs, &proto->n_output);
    proto->name = node->name;
    proto->op_type = (char *)qc_op_type(node->op);
    proto->domain = strchr(node->op, '.') ? pooled(pool, qc_op_domain(node->op)) : NULL;
    proto->doc_string = (char *)node->group_op;
    proto->attribute = pooled_pointers(pool, (size_t)node->n_attributes);
    for (int i = 0; i < node->n_attributes; i++)
        proto->attribute[proto->n_attribute++] = attribute_message(pool, &node->attributes[i]);
    return proto;
}

static Qcpb__Shape *shape_message(GPtrArray *pool, const QcValue *value) {
    Qcpb__Shape *shape = new_message(pool, &qcpb__shape__descriptor);
    shape->dim = pooled_pointers(pool, QC_MAX_RANK);
    for (int axis = 0; axis < value->shape.rank; axis++) {
        Qcpb__Dimension *dim = shape->dim[shape->n_dim++] = new_message(pool, &qcpb__dimension__descriptor);
        dim->has_dim_value = value->shape.dims[axis] != QC_UNKNOWN;
        dim->dim_value = value->shape.dims[axis];
        dim->dim_param = dim->has_dim_value ? NULL : (char *)value->dim_names[axis];
    }
    return shape;
}

static void put_declaration(GString *bytes, int field, const QcValue *value) {
    g_autoptr(GPtrArray) pool = g_ptr_array_new_with_free_func(g_free);
    Qcpb__TensorType tensor_type = QCPB__TENSOR_TYPE__INIT;
    tensor_type.has_elem_type = true;
    tensor_type.elem_type = (int32_t)value->dtype;
    tensor_type.shape = value->shape.rank == QC_UNKNOWN ? NULL : shape_message(pool, value);
    Qcpb__Type type = QCPB__TYPE__INIT;
    type.tensor_type = &tensor_type;
    Qcpb__ValueInfo proto = QCPB__VALUE_INFO__INIT;
    proto.name = value->name;
    proto.type = value->dtype == QC_UNDEFINED ? NULL : &type;
    put_message(bytes, field, &proto.base);
}

static GString *pack_graph(const QcGraph *graph, const QcDataFile *external) {
    GString *bytes = g_string_new(NULL);
    for (int n = 0; n < graph->n_nodes; n++) {
        g_autoptr(GPtrArray) pool = g_ptr_array_new_with_free_func(g_free);
        put_message(bytes, GRAPH_NODE, &node_message(pool, graph, graph->nodes[n])->base);
    }
    put_bytes(bytes, GRAPH_NAME, graph->name, strlen(graph->name));
    for (int id = 0; id < graph->n_values; id++) {
        const QcTensor *constant = graph->values[id]->constant;
        if (constant && external && qc_tensor_bytes(constant) >= SMALLEST_EXTERNAL) {
            put_external(bytes, graph->values[id], external);
        } else if (constant) {
            g_autoptr(GString) tensor = qc_tensor_pack(constant, graph->values[id]->name);
            put_bytes(bytes, GRAPH_INITIALIZER, tensor->str, tensor->len);
        }
    }
    for (int i = 0; i < graph->n_inputs; i++)
        put_declaration(bytes, GRAPH_INPUT, graph->values[graph->inputs[i]]);
    for (int i = 0; i < graph->n_outputs; i++)
        put_declaration(bytes, GRAPH_OUTPUT, graph->values[graph->outputs[i]]);
    return bytes;
}

static void put_function(GString *bytes, const QcBody *function, Qcpb__Opset **opsets, size_t n_opsets) {
    g_autoptr(GPtrArray) pool = g_ptr_array_new_with_free_func(g_free);
    const QcGraph *graph = function->graph;
    Qcpb__Function proto = QCPB__FUNCTION__INIT;
    proto.name = (char *)qc_op_type(graph->name);
    proto.domain = pooled(pool, qc_op_domain(graph->name));
    proto.input = operand_names(pool, graph, graph->inputs, graph->n_inputs, &proto.n_input);
    proto.output = operand_names(pool, graph, graph->outputs, graph->n_outputs, &proto.n_output);
    proto.attribute = pooled_pointers(pool, (size_t)function->defaults->n_attributes);
    for (int i = 0; i < function->defaults->n_attributes; i++)
        proto.attribute[proto.n_attribute++] = function->defaults->attributes[i].name;
    proto.node = pooled_pointers(pool, (size_t)graph->n_nodes);
    for (int n = 0; n < graph->n_nodes; n++)
        proto.node[proto.n_node++] = node_message(pool, graph, graph->nodes[n]);
    proto.opset_import = opsets;
    proto.n_opset_import = n_opsets;
    put_message(bytes, MODEL_FUNCTION, &proto.base);
}

GString *qc_model_pack(const QcModel *model, const QcDataFile *external) {
    GString *bytes = pack_graph(model->main->graph, external);
    g_autoptr(GString) head = g_string_new(NULL);
    put_varint(head, MODEL_IR_VERSION << 3 | PROTOBUF_C_WIRE_TYPE_VARINT);
    put_varint(head, qc_model_ir_version(model));
    put_bytes(head, MODEL_PRODUCER, "qcheck", strlen("qcheck"));
    put_header(head, MODEL_GRAPH, bytes->len);
    g_string_prepend_len(bytes, head->str, (gssize)head->len);

    g_autoptr(GPtrArray) pool = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) domains = qc_model_domains(model);
    Qcpb__Opset **opsets = pooled_pointers(pool, domains->len + 1);
    for (guint i = 0; i <= domains->len; i++) {
        opsets[i] = new_message(pool, &qcpb__opset__descriptor);
        opsets[i]->domain = i ? domains->pdata[i - 1] : "";
        opsets[i]->has_version = true;
        opsets[i]->version = i ? 1 : model->main->opset ? model->main->opset : QC_OPSET;
        put_message(bytes, MODEL_OPSET, &opsets[i]->base);
    }
    for (guint i = 0; i < model->functions->len; i++)
        put_function(bytes, model->functions->pdata[i], opsets, domains->len + 1);
    return bytes;
}
