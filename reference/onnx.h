/* ONNX in and out, in the binary form and in ONNX's own text syntax. */
#pragma once

#include "reference/graph/graph.h"

/* Loading gives a verified graph at opset QC_OPSET that is not yet folded or inferred: nodes are sorted,
 * local functions inlined, Constant nodes and initializers made constants, and other opsets and ONNX
 * Runtime's own operators spelled in standard ones. Tensor names are kept, and node names made unique.
 * Errors name the file. */
QcGraph *qc_onnx_load(const char *path, GError **error); /* either form, told by content */

/* A boolean input that an If reads is a switch, as in a merged decoder. Only one branch is loaded, and the
 * input is marked as pinned to that value: false, unless `is_on` says otherwise. */
typedef struct {
    bool (*is_on)(const char *input, const void *data); /* may be NULL */
    const void *data;
} QcConditions;

QcGraph *qc_onnx_load_switched(const char *path, QcConditions switches, GError **error);
/* The same, with types and opsets checked too. *invalid tells that the model breaks the specification. */
QcGraph *qc_onnx_load_suspect(const char *path, QcConditions switches, bool *invalid, GError **error);
/* `path` is where the bytes would lie as a file, for the sake of external data; or NULL. */
QcGraph *qc_onnx_parse_binary(const void *bytes, size_t size, const char *path, GError **error);
QcGraph *qc_onnx_parse_text(const char *text, GError **error);
/* A TensorProto file. *name, if asked for, receives its name, which may be empty. */
QcTensor *qc_onnx_load_tensor(const char *path, char **name, GError **error);

/* A graph with its file's own operators, at the file's opset: what another runtime must be given to make the
 * same choices. A graph of our own is one, at QC_OPSET. */
typedef struct {
    const QcGraph *graph;
    int64_t opset;
} QcStated;

/* Sorted and with its functions inlined, but with no operator rewritten. */
QcGraph *qc_onnx_load_stated(const char *path, QcConditions switches, int64_t *opset, GError **error);
QcGraph *qc_stated_meaning(QcStated model, GError **error); /* as qc_onnx_load would give it */
bool qc_stated_conforms(QcStated model, GError **error);    /* to the types and attributes of its opset */
bool qc_stated_save(QcStated model, const char *path, GError **error); /* in the binary form */

typedef struct {
    bool groups_as_functions; /* each group becomes one call of a local function named after its group_op */
    bool elide_weights;       /* text only: large constants are declared as inputs, without their values */
    bool external_data;       /* binary only: large constants go to PATH.data, as they do anyway near 2 GiB */
} QcOnnxStyle;

#define QC_EXTERNAL_SUFFIX ".data"

char *qc_onnx_print(const QcGraph *graph, QcOnnxStyle style);
/* Text for a path that ends in .onnxtxt, else binary. The file appears whole or not at all. */
bool qc_onnx_save(const QcGraph *graph, const char *path, QcOnnxStyle style, GError **error);
bool qc_onnx_save_tensor(const QcTensor *tensor, const char *name, const char *path, GError **error);
