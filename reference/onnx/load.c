/* From a file or a buffer to a verified graph, and a word on what a file is when it is no model. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "reference/onnx.h"
#include "reference/onnx/wire.h"
#include <fcntl.h>
#include <unistd.h>

#define EXPORT_FROM_PYTORCH "export the model with torch.onnx.export"
#define CONVERT "convert the model to ONNX"
#define MAGIC(offset, bytes) offset, sizeof(bytes) - 1, bytes

static const struct {
    size_t offset, length;
    const char *bytes, *what, *remedy;
} OTHER_FORMATS[] = {
    {MAGIC(0, "version https://git-lfs"), "a Git LFS pointer", "run `git lfs pull` to fetch the real file"},
    {MAGIC(0, "PK\3\4"), "a zip archive, such as a PyTorch .pt or an .npz",
     "unpack it, or " EXPORT_FROM_PYTORCH},
    {MAGIC(0, "\x80\2"), "a Python pickle, such as a PyTorch checkpoint", EXPORT_FROM_PYTORCH},
    {MAGIC(0, "\x80\3"), "a Python pickle, such as a PyTorch checkpoint", EXPORT_FROM_PYTORCH},
    {MAGIC(0, "\x80\4"), "a Python pickle, such as a PyTorch checkpoint", EXPORT_FROM_PYTORCH},
    {MAGIC(0, "\x80\5"), "a Python pickle, such as a PyTorch checkpoint", EXPORT_FROM_PYTORCH},
    {MAGIC(4, "\0\0\0\0{"), "a safetensors file, with weights and no graph",
     "give it as a suite's `weights`"},
    {MAGIC(0, "\x93NUMPY"), "a NumPy array", "give it as the inputs"},
    {MAGIC(0, "\x89HDF"), "an HDF5 file", "if it is a Keras model, " CONVERT},
    {MAGIC(4, "TFL3"), "a TensorFlow Lite model", CONVERT},
    {MAGIC(4, "ORTM"), "in ONNX Runtime's .ort format", "give the .onnx file that it was made from"},
    {MAGIC(0, "GGUF"), "a GGUF file", CONVERT},
    {MAGIC(0, "\x1f\x8b"), "compressed with gzip", "unpack it first"},
    {MAGIC(0, "<!DOCTYPE"), "a web page", "download the raw file"},
    {MAGIC(0, "<!doctype"), "a web page", "download the raw file"},
    {MAGIC(0, "<html"), "a web page", "download the raw file"},
    {MAGIC(0, "{"), "JSON", "give the .onnx file"},
    {MAGIC(0, "ir_version:"), "in protobuf's text format",
     "save the model with onnx.save as .onnx or .onnxtxt"},
    {MAGIC(0, "\xff\xfe"), "UTF-16 text", "save it as UTF-8"},
};

static bool refuse_other_formats(QcSpan span, GError **error) {
    if (span.size == 0)
        return qc_fail(error, "the file is empty; copy or export the model again");
    for (size_t i = 0; i < G_N_ELEMENTS(OTHER_FORMATS); i++)
        if (span.size >= OTHER_FORMATS[i].offset + OTHER_FORMATS[i].length &&
            memcmp(span.data + OTHER_FORMATS[i].offset, OTHER_FORMATS[i].bytes, OTHER_FORMATS[i].length) == 0)
            return qc_fail(error, "the file is %s, not an ONNX model; %s", OTHER_FORMATS[i].what,
                           OTHER_FORMATS[i].remedy);
    return true;
}

/* The binary form has a field number or a short length among its first bytes. */
static bool is_text(QcSpan span) {
    for (size_t i = 0; i < MIN(span.size, (size_t)16); i++)
        if (span.data[i] < ' ' && !g_ascii_isspace(span.data[i]))
            return false;
    return true;
}

static QcGraph *flatten(const QcModel *model, QcConditions switches, GArray *opsets, GError **error) {
    g_autoptr(QcGraph) flat = model ? qc_model_inline(model, switches, opsets, error) : NULL;
    if (!flat || !qc_graph_sort(flat, opsets, error) || !qc_graph_verify(flat, error))
        return NULL;
    qc_graph_name_nodes_uniquely(flat);
    return g_steal_pointer(&flat);
}

/* Takes the model, which may be NULL. */
static QcGraph *link_model(QcModel *model, QcConditions switches, bool strict, GError **error) {
    g_autoptr(GArray) opsets = g_array_new(FALSE, FALSE, sizeof(int64_t));
    g_autoptr(QcGraph) flat = flatten(model, switches, opsets, error);
    bool sound = flat && (!strict || qc_graph_conforms(flat, opsets, model, error));
    QcGraph *graph = sound ? qc_graph_upgrade(flat, opsets, error) : NULL;
    if (graph)
        graph->producer = g_steal_pointer(&model->main->graph->producer);
    qc_model_free(model);
    return graph;
}

QcGraph *qc_onnx_parse_text(const char *text, GError **error) {
    return link_model(qc_model_read_text(text, NULL, error), (QcConditions){0}, false, error);
}

QcGraph *qc_onnx_parse_binary(const void *bytes, size_t size, const char *path, GError **error) {
    if (!refuse_other_formats((QcSpan){bytes, size}, error))
        return NULL;
    return link_model(qc_model_read_binary(bytes, size, (QcOrigin){path}, error), (QcConditions){0}, false,
                      error);
}

static void close_origin(QcOrigin *origin) {
    if (origin->file >= 0)
        close(origin->file);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcOrigin, close_origin)

static GMappedFile *map_file(QcOrigin *origin, QcSpan *span, GError **error) {
    struct stat status;
    bool exists = stat(origin->path, &status) == 0;
    if (exists && !S_ISREG(status.st_mode)) {
        qc_fail_as(error, QC_ERROR_IO, "this is %s; give the path of a file",
                   S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
        return NULL;
    }
    origin->file = exists ? open(origin->path, O_RDONLY | O_CLOEXEC) : -1;
    GMappedFile *file = origin->file >= 0 ? g_mapped_file_new_from_fd(origin->file, FALSE, NULL) : NULL;
    if (file)
        *span = (QcSpan){(const uint8_t *)g_mapped_file_get_contents(file), g_mapped_file_get_length(file)};
    else
        qc_fail_as(error, QC_ERROR_IO, "cannot read the file: %s", g_strerror(errno));
    origin->start = span->data;
    return file;
}

static QcModel *read_file(const char *path, GError **error) {
    QcSpan span = {0};
    g_auto(QcOrigin) origin = {path, .file = -1};
    g_autoptr(GMappedFile) file = map_file(&origin, &span, error);
    if (!file || !refuse_other_formats(span, error))
        return NULL;
    if (!is_text(span))
        return qc_model_read_binary(span.data, span.size, origin, error);
    if (memchr(span.data, 0, span.size)) {
        qc_fail(error, "the file is neither ONNX's binary form nor text; copy or export the model again");
        return NULL;
    }
    g_autofree char *text = g_strndup((const char *)span.data, span.size);
    g_clear_pointer(&file, g_mapped_file_unref);
    return qc_model_read_text(text, path, error);
}

static QcGraph *load(const char *path, QcConditions switches, bool strict, bool *invalid, GError **error) {
    GError *problem = NULL;
    QcModel *model = read_file(path, &problem);
    bool parsed = model != NULL;
    QcGraph *graph = link_model(model, switches, strict, &problem);
    *invalid = parsed && !graph && problem->code == QC_ERROR_INVALID;
    if (!graph)
        g_propagate_prefixed_error(error, problem, "%s: ", path);
    return graph;
}

QcGraph *qc_onnx_load_suspect(const char *path, QcConditions switches, bool *invalid, GError **error) {
    return load(path, switches, true, invalid, error);
}

QcGraph *qc_onnx_load_switched(const char *path, QcConditions switches, GError **error) {
    bool invalid;
    return load(path, switches, false, &invalid, error);
}

QcGraph *qc_onnx_load(const char *path, GError **error) {
    return qc_onnx_load_switched(path, (QcConditions){0}, error);
}

QcGraph *qc_onnx_load_stated(const char *path, QcConditions switches, int64_t *opset, GError **error) {
    g_autoptr(GArray) opsets = g_array_new(FALSE, FALSE, sizeof(int64_t));
    g_autoptr(QcModel) model = read_file(path, error);
    QcGraph *graph = flatten(model, switches, opsets, error);
    if (!graph) {
        g_prefix_error(error, "%s: ", path);
        return NULL;
    }
    *opset = model->main->opset;
    for (guint n = 0; *opset == 0 && n < opsets->len; n++) /* it may only call functions */
        *opset = g_array_index(opsets, int64_t, n);
    return graph;
}

static GArray *opsets_of(QcStated model) {
    GArray *opsets = g_array_new(FALSE, FALSE, sizeof(int64_t));
    for (int n = 0; n < model.graph->n_nodes; n++)
        g_array_append_val(opsets, model.opset);
    return opsets;
}

QcGraph *qc_stated_meaning(QcStated model, GError **error) {
    g_autoptr(GArray) opsets = opsets_of(model);
    g_autoptr(QcGraph) copy = qc_graph_copy(model.graph);
    return qc_graph_upgrade(copy, opsets, error);
}

bool qc_stated_conforms(QcStated model, GError **error) {
    g_autoptr(GArray) opsets = opsets_of(model);
    g_autoptr(QcModel) undeclared = qc_model_new();
    return qc_graph_conforms(model.graph, opsets, undeclared, error);
}

QcTensor *qc_onnx_load_tensor(const char *path, char **name, GError **error) {
    QcSpan span = {0};
    g_auto(QcOrigin) origin = {path, .file = -1};
    g_autoptr(GMappedFile) file = map_file(&origin, &span, error);
    QcTensor *tensor = file ? qc_wire_read_tensor(span, origin, name, error) : NULL;
    if (!tensor)
        g_prefix_error(error, "%s: ", path);
    return tensor;
}
