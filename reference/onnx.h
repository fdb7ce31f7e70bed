/* ONNX in and out, in the binary form and in ONNX's own text syntax. */
#pragma once

#include "reference/graph/graph.h"

/* Loading gives a verified graph at opset QC_OPSET that is not yet folded or inferred: nodes are sorted,
 * local functions inlined, Constant nodes and initializers made constants, and other opsets and ONNX
 * Runtime's own operators spelled in standard ones. Tensor names are kept, and node names made unique.
 * Errors name the file. */
QcGraph *qc_onnx_load(const char *path, GError **error); /* either form, told by content */
/* The same, with types and opsets checked too. *invalid tells that the model breaks the specification. */
QcGraph *qc_onnx_load_suspect(const char *path, bool *invalid, GError **error);
/* `path` is where the bytes would lie as a file, for the sake of external data; or NULL. */
QcGraph *qc_onnx_parse_binary(const void *bytes, size_t size, const char *path, GError **error);
QcGraph *qc_onnx_parse_text(const char *text, GError **error);
/* A TensorProto file. *name, if asked for, receives its name, which may be empty. */
QcTensor *qc_onnx_load_tensor(const char *path, char **name, GError **error);

typedef struct {
    bool groups_as_functions; /* each group becomes one call of a local function named after its group_op */
    bool elide_weights;       /* text only: large constants are declared as inputs, without their values */
} QcOnnxStyle;

char *qc_onnx_print(const QcGraph *graph, QcOnnxStyle style);
/* Text for a path that ends in .onnxtxt, else binary. The file appears whole or not at all. */
bool qc_onnx_save(const QcGraph *graph, const char *path, QcOnnxStyle style, GError **error);
bool qc_onnx_save_tensor(const QcTensor *tensor, const char *name, const char *path, GError **error);
