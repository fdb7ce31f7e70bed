#include "reference/onnx/wire.h"

#include <string.h>

static bool fail_damaged(GError **error) {
    return qc_fail(error, "the file is damaged, cut short or not in ONNX's format; copy or export it again");
}

static bool take_varint(QcSpan *span, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && span->size > 0; shift += 7) {
        uint8_t byte = *span->data++;
        span->size--;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

bool qc_wire_next(QcSpan *span, QcField *field, GError **error) {
    uint64_t tag = 0, length = 0, ignored = 0;
    bool sound = take_varint(span, &tag) && tag >> 3 > 0;
    switch (tag & 7) {
    case PROTOBUF_C_WIRE_TYPE_VARINT:
        sound = sound && take_varint(span, &ignored);
        break;
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED:
        sound = sound && take_varint(span, &length);
        break;
    case PROTOBUF_C_WIRE_TYPE_64BIT:
        length = 8;
        break;
    case PROTOBUF_C_WIRE_TYPE_32BIT:
        length = 4;
        break;
    default:
        sound = false;
    }
    if (!sound || length > span->size)
        return fail_damaged(error);
    *field =
        (QcField){tag >> 3, {(tag & 7) == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED ? span->data : NULL, length}};
    *span = (QcSpan){span->data + length, span->size - length};
    return true;
}

void *qc_wire_unpack(const ProtobufCMessageDescriptor *descriptor, QcSpan span, GError **error) {
    void *message =
        span.size <= INT32_MAX ? protobuf_c_message_unpack(descriptor, NULL, span.size, span.data) : NULL;
    if (!message)
        fail_damaged(error);
    return message;
}

void qc_wire_free(void *message) {
    protobuf_c_message_free_unpacked(message, NULL);
}

/* Unpacks all but raw_data, which stays where it is. */
static Qcpb__Tensor *unpack_description(QcSpan span, QcSpan *raw, GError **error) {
    QcSpan before = span, after = {0};
    for (QcSpan rest = span; rest.size > 0;) {
        size_t offset = span.size - rest.size;
        QcField field;
        if (!qc_wire_next(&rest, &field, error))
            return NULL;
        if (field.number == TENSOR_RAW_DATA && field.payload.data) {
            *raw = field.payload;
            before.size = offset;
            after = rest;
        }
    }
    if (after.size == 0)
        return qc_wire_unpack(&qcpb__tensor__descriptor, before, error);
    g_autofree uint8_t *joined = g_malloc(before.size + after.size);
    memcpy(joined, before.data, before.size);
    memcpy(joined + before.size, after.data, after.size);
    return qc_wire_unpack(&qcpb__tensor__descriptor, (QcSpan){joined, before.size + after.size}, error);
}

typedef struct {
    const void *data;
    size_t count, width;
} Elements;

static Elements typed_elements(const Qcpb__Tensor *proto) {
    switch (proto->data_type) {
    case QC_F32:
        return (Elements){proto->float_data, proto->n_float_data, sizeof(float)};
    case QC_F64:
        return (Elements){proto->double_data, proto->n_double_data, sizeof(double)};
    case QC_I64:
        return (Elements){proto->int64_data, proto->n_int64_data, sizeof(int64_t)};
    case QC_U32:
    case QC_U64:
        return (Elements){proto->uint64_data, proto->n_uint64_data, sizeof(uint64_t)};
    default:
        return (Elements){proto->int32_data, proto->n_int32_data, sizeof(int32_t)};
    }
}

/* A narrow element, or a byte of packed ones, is the low bytes of its wider field. */
static void copy_typed(QcTensor *tensor, Elements elements) {
    size_t width = qc_dtype_bytes(tensor->dtype, 1);
    for (size_t i = 0; i < elements.count; i++)
        memcpy((char *)tensor->data + i * width, (const char *)elements.data + i * elements.width, width);
}

static QcTensor *tensor_of(const Qcpb__Tensor *proto, QcSpan raw, QcOrigin origin, GError **error) {
    if (!qc_element_type_check(proto->data_type, error))
        return NULL;
    QcDtype dtype = (QcDtype)proto->data_type;
    QcShape shape = {(int)MIN(proto->n_dims, (size_t)INT32_MAX)};
    for (int axis = 0; axis < MIN(shape.rank, QC_MAX_RANK); axis++)
        shape.dims[axis] = proto->dims[axis];
    if (proto->data_location == DATA_IS_EXTERNAL) {
        QcExternal external = {0};
        for (size_t i = 0; i < proto->n_external_data; i++)
            qc_external_set(&external, proto->external_data[i]->key, proto->external_data[i]->value);
        return qc_external_read(external, origin.path, dtype, shape, error);
    }
    bool in_bytes = raw.size || qc_dtype_is_packed(dtype);
    size_t claimed =
        in_bytes ? qc_dtype_bytes(dtype, qc_claimed_count(dtype, shape)) : qc_claimed_count(dtype, shape);
    size_t held = raw.size ? raw.size : typed_elements(proto).count;
    if (raw.size && origin.start && claimed == held)
        return qc_tensor_of_file(origin.file, origin.path, raw.data - origin.start, dtype, shape, error);
    /* The claim is tested before memory is spent on it, but a shape past the limits has an error of its
     * own. */
    g_autoptr(QcTensor) tensor = NULL;
    if (claimed <= held && !(tensor = qc_tensor_new(dtype, shape, error)))
        return NULL;
    if (claimed != held) {
        qc_fail(error, "it has %zu %s, and its shape %s needs %zu", held, in_bytes ? "bytes" : "values",
                qc_shape_text(shape).text, claimed);
        return NULL;
    }
    if (raw.size)
        memcpy(tensor->data, raw.data, raw.size);
    else
        copy_typed(tensor, typed_elements(proto));
    return g_steal_pointer(&tensor);
}

QcTensor *qc_wire_read_tensor(QcSpan span, QcOrigin origin, char **name, GError **error) {
    QcSpan raw = {0};
    g_autoptr(Qcpb__Tensor) proto = unpack_description(span, &raw, error);
    if (!proto)
        return NULL;
    QcTensor *tensor = tensor_of(proto, raw, origin, error);
    if (!tensor && proto->name && *proto->name)
        g_prefix_error(error, "tensor '%s': ", proto->name);
    for (size_t i = 0; tensor && tensor->dtype == QC_BOOL && i < tensor->count; i++)
        ((uint8_t *)tensor->data)[i] = ((uint8_t *)tensor->data)[i] != 0;
    if (tensor && name)
        *name = g_strdup(proto->name ? proto->name : "");
    return tensor;
}
