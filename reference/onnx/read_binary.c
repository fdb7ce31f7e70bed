/* Reads ONNX's binary form, one node or tensor at a time. Attributes that a QcNode cannot hold, such as the
 * body of a Loop, are dropped: their operators are unsupported, and are reported as such later. */
#include "reference/onnx/wire.h"

typedef struct {
    QcModel *model;
    QcOrigin origin;
    QcBody *body; /* the main graph, or a branch */
    int depth;
} Reader;

static bool read_graph_field(const Reader *reader, QcField field, GError **error);

static bool read_fields(const Reader *reader, QcSpan span, bool (*read)(const Reader *, QcField, GError **),
                        GError **error) {
    for (QcField field; span.size > 0;)
        if (!qc_wire_next(&span, &field, error) || (field.payload.data && !read(reader, field, error)))
            return false;
    return true;
}

static bool read_branch(const Reader *reader, const Qcpb__Attribute *proto, QcNode *node, GError **error) {
    if (reader->depth == QC_MAX_NESTING)
        return qc_fail_as(error, QC_ERROR_LIMIT, "subgraphs nest past the limit of %d", QC_MAX_NESTING);
    Reader inner = {reader->model,
                    {reader->origin.path},
                    qc_model_add_branch(reader->model, node, proto->name, error),
                    reader->depth + 1};
    return inner.body && read_fields(&inner, (QcSpan){proto->g.data, proto->g.len}, read_graph_field, error);
}

/* Files from before IR version 2 leave the type out. */
static int attribute_type(const Qcpb__Attribute *proto) {
    if (proto->type)
        return proto->type;
    const bool present[] = {
        [ATTRIBUTE_FLOAT] = proto->has_f,     [ATTRIBUTE_INT] = proto->has_i,
        [ATTRIBUTE_STRING] = proto->has_s,    [ATTRIBUTE_TENSOR] = proto->has_t,
        [ATTRIBUTE_FLOATS] = proto->n_floats, [ATTRIBUTE_INTS] = proto->n_ints,
    };
    for (size_t type = 0; type < G_N_ELEMENTS(present); type++)
        if (present[type])
            return (int)type;
    return 0;
}

static bool read_attribute(const Reader *reader, const Qcpb__Attribute *proto, QcNode *node, GError **error) {
    const char *name = proto->name ? proto->name : "";
    int type = attribute_type(proto);
    if (proto->ref_attr_name && *proto->ref_attr_name) {
        qc_node_set_reference(node, name, proto->ref_attr_name);
    } else if (proto->has_g && (g_str_equal(name, QC_THEN) || g_str_equal(name, QC_ELSE))) {
        return read_branch(reader, proto, node, error);
    } else if (type == ATTRIBUTE_FLOAT) {
        qc_node_set_float(node, name, proto->f);
    } else if (type == ATTRIBUTE_INT) {
        qc_node_set_int(node, name, proto->i);
    } else if (type == ATTRIBUTE_STRING) {
        g_autofree char *text = g_strndup(proto->s.len ? (const char *)proto->s.data : "", proto->s.len);
        qc_node_set_string(node, name, text);
    } else if (type == ATTRIBUTE_FLOATS) {
        qc_node_set_tensor(node, name, QC_ATTR_FLOATS,
                           qc_tensor_of_bytes(QC_F32, QC_SHAPE((int64_t)proto->n_floats), proto->floats));
    } else if (type == ATTRIBUTE_INTS) {
        qc_node_set_ints(node, name, proto->ints, (int)proto->n_ints);
    } else if (type == ATTRIBUTE_TENSOR) {
        QcSpan span = {proto->t.data, proto->t.len};
        QcTensor *tensor = qc_wire_read_tensor(span, (QcOrigin){reader->origin.path}, NULL, error);
        if (!tensor) {
            g_prefix_error(error, "attribute '%s': ", name);
            return false;
        }
        qc_node_set_tensor(node, name, QC_ATTR_TENSOR, tensor);
    }
    return true;
}

static bool read_attributes(const Reader *reader, Qcpb__Attribute **protos, size_t count, QcNode *node,
                            GError **error) {
    if (count > QC_MAX_ATTRIBUTES)
        return qc_fail_as(error, QC_ERROR_LIMIT, "it is past the limit of %d attributes", QC_MAX_ATTRIBUTES);
    for (size_t i = 0; i < count; i++)
        if (!read_attribute(reader, protos[i], node, error))
            return false;
    return true;
}

static bool add_node(const Reader *reader, QcBody *body, const Qcpb__Node *proto, GError **error) {
    g_autofree char *op = qc_op_name(proto->domain, proto->op_type, proto->overload);
    QcNode *node = qc_body_add_node(body, op, proto->name, proto->input, proto->n_input, proto->output,
                                    proto->n_output, error);
    if (node && read_attributes(reader, proto->attribute, proto->n_attribute, node, error))
        return true;
    if (node)
        g_prefix_error(error, "node '%s' (%s): ", node->name, node->op);
    return false;
}

static bool read_node(const Reader *reader, QcSpan span, GError **error) {
    g_autoptr(Qcpb__Node) proto = qc_wire_unpack(&qcpb__node__descriptor, span, error);
    return proto && add_node(reader, reader->body, proto, error);
}

static bool read_initializer(const Reader *reader, QcSpan span, GError **error) {
    g_autofree char *name = NULL;
    QcTensor *tensor = qc_wire_read_tensor(span, reader->origin, &name, error);
    return tensor && qc_body_add_initializer(reader->body, name, tensor, error);
}

static bool read_input(const Reader *reader, QcSpan span, GError **error) {
    g_autoptr(Qcpb__ValueInfo) proto = qc_wire_unpack(&qcpb__value_info__descriptor, span, error);
    if (!proto)
        return false;
    const Qcpb__TensorType *declared = proto->type ? proto->type->tensor_type : NULL;
    const Qcpb__Shape *shape = declared ? declared->shape : NULL;
    if (shape && shape->n_dim > QC_MAX_RANK)
        return qc_fail_as(error, QC_ERROR_LIMIT, "input '%s' has %zu axes; the limit is %d",
                          proto->name ? proto->name : "", shape->n_dim, QC_MAX_RANK);
    QcValue type = {.dtype = declared ? (QcDtype)declared->elem_type : QC_UNDEFINED,
                    .shape.rank = shape ? (int)shape->n_dim : QC_UNKNOWN};
    for (int axis = 0; shape && axis < type.shape.rank; axis++) {
        const Qcpb__Dimension *dim = shape->dim[axis];
        type.shape.dims[axis] = dim->has_dim_value && dim->dim_value >= 0 ? dim->dim_value : QC_UNKNOWN;
        if (!dim->has_dim_value && dim->dim_param && *dim->dim_param)
            type.dim_names[axis] = dim->dim_param;
    }
    return qc_body_add_input(reader->body, proto->name, &type, error);
}

static void declare(const Reader *reader, GHashTable *types, const Qcpb__ValueInfo *proto) {
    if (reader->depth == 0 && proto && proto->type && proto->type->tensor_type)
        qc_declare_type(types, proto->name, proto->type->tensor_type->elem_type);
}

static bool read_output(const Reader *reader, QcSpan span, GError **error) {
    g_autoptr(Qcpb__ValueInfo) proto = qc_wire_unpack(&qcpb__value_info__descriptor, span, error);
    declare(reader, reader->model->output_types, proto);
    return proto && qc_body_add_output(reader->body, proto->name, error);
}

static bool read_graph_field(const Reader *reader, QcField field, GError **error) {
    switch (field.number) {
    case GRAPH_NODE:
        return read_node(reader, field.payload, error);
    case GRAPH_INITIALIZER:
        return read_initializer(reader, field.payload, error);
    case GRAPH_INPUT:
        return read_input(reader, field.payload, error);
    case GRAPH_OUTPUT:
        return read_output(reader, field.payload, error);
    case GRAPH_VALUE_INFO: {
        g_autoptr(Qcpb__ValueInfo) proto = qc_wire_unpack(&qcpb__value_info__descriptor, field.payload, NULL);
        declare(reader, reader->model->inner_types, proto);
        return true;
    }
    case GRAPH_SPARSE_INITIALIZER:
        return qc_unsupported(error,
                              "sparse initializers are not supported; export the model with dense ones");
    case GRAPH_NAME: {
        g_autofree char *name = g_strndup((const char *)field.payload.data, field.payload.size);
        qc_body_set_name(reader->body, name);
        return true;
    }
    default:
        return true;
    }
}

static bool read_function(const Reader *reader, QcSpan span, GError **error) {
    if (reader->model->functions->len >= QC_MAX_NODES)
        return qc_fail_as(error, QC_ERROR_LIMIT, "the model is past the limit of %d functions", QC_MAX_NODES);
    g_autoptr(Qcpb__Function) proto = qc_wire_unpack(&qcpb__function__descriptor, span, error);
    if (!proto)
        return false;
    QcBody *body = qc_body_new();
    g_ptr_array_add(reader->model->functions, body);
    g_autofree char *op = qc_op_name(proto->domain, proto->name, proto->overload);
    qc_body_set_name(body, op);
    for (size_t i = 0; i < proto->n_opset_import; i++)
        qc_body_import(body, proto->opset_import[i]->domain, proto->opset_import[i]->version);
    bool sound =
        read_attributes(reader, proto->attribute_proto, proto->n_attribute_proto, body->defaults, error);
    for (size_t i = 0; sound && i < proto->n_input; i++)
        sound = qc_body_add_input(body, proto->input[i], NULL, error);
    for (size_t i = 0; sound && i < proto->n_output; i++)
        sound = qc_body_add_output(body, proto->output[i], error);
    for (size_t i = 0; sound && i < proto->n_node; i++)
        sound = add_node(reader, body, proto->node[i], error);
    if (!sound)
        g_prefix_error(error, "function '%s': ", op);
    return sound;
}

static bool read_opset(const Reader *reader, QcSpan span, GError **error) {
    g_autoptr(Qcpb__Opset) proto = qc_wire_unpack(&qcpb__opset__descriptor, span, error);
    if (proto)
        qc_body_import(reader->body, proto->domain, proto->version);
    return proto != NULL;
}

static bool read_model_field(const Reader *reader, QcField field, GError **error) {
    switch (field.number) {
    case MODEL_PRODUCER:
        g_free(reader->body->graph->producer);
        reader->body->graph->producer = g_strndup((const char *)field.payload.data, field.payload.size);
        return true;
    case MODEL_GRAPH:
        return read_fields(reader, field.payload, read_graph_field, error);
    case MODEL_OPSET:
        return read_opset(reader, field.payload, error);
    case MODEL_FUNCTION:
        return read_function(reader, field.payload, error);
    default:
        return true;
    }
}

QcModel *qc_model_read_binary(const void *bytes, size_t size, QcOrigin origin, GError **error) {
    g_autoptr(QcModel) model = qc_model_new();
    if (!read_fields(&(Reader){model, origin, model->main}, (QcSpan){bytes, size}, read_model_field, error))
        return NULL;
    if (model->main->graph->n_values > 0)
        return g_steal_pointer(&model);
    qc_fail(error,
            "the file holds no ONNX graph; if it is a tensor or another format, give the model instead");
    return NULL;
}
