/* The outer layers of the binary form, which are walked in place so that weights can stay in the file. The
 * messages inside them are protobuf-c's to unpack (schema.proto). */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "reference/onnx/model.h"
#include "schema.pb-c.h"

G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN); /* as raw_data is */

enum { MODEL_IR_VERSION = 1, MODEL_PRODUCER = 2, MODEL_GRAPH = 7, MODEL_OPSET = 8, MODEL_FUNCTION = 25 };
enum {
    GRAPH_NODE = 1,
    GRAPH_NAME = 2,
    GRAPH_INITIALIZER = 5,
    GRAPH_INPUT = 11,
    GRAPH_OUTPUT = 12,
    GRAPH_VALUE_INFO = 13,
    GRAPH_SPARSE_INITIALIZER = 15
};
enum { TENSOR_RAW_DATA = 9, DATA_IS_EXTERNAL = 1 };
enum {
    ATTRIBUTE_FLOAT = 1,
    ATTRIBUTE_INT,
    ATTRIBUTE_STRING,
    ATTRIBUTE_TENSOR,
    ATTRIBUTE_FLOATS = 6,
    ATTRIBUTE_INTS
};

typedef struct {
    const uint8_t *data;
    size_t size;
} QcSpan;

typedef struct {
    uint64_t number;
    QcSpan payload; /* its data is NULL unless the field is length-delimited */
} QcField;

/* Takes the next field off a span that is not empty. */
bool qc_wire_next(QcSpan *span, QcField *field, GError **error);
void *qc_wire_unpack(const ProtobufCMessageDescriptor *descriptor, QcSpan span, GError **error);
void qc_wire_free(void *message);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Qcpb__Opset, qc_wire_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Qcpb__Tensor, qc_wire_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Qcpb__Node, qc_wire_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Qcpb__ValueInfo, qc_wire_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Qcpb__Function, qc_wire_free)

/* A TensorProto. `name` may be NULL. */
QcTensor *qc_wire_read_tensor(QcSpan span, QcOrigin origin, char **name, GError **error);
