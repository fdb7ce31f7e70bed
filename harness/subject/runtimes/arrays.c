#include "harness/subject/runtimes/arrays.h"

#include <stdio.h>
#include <sys/stat.h>

#include "harness/subject/runtimes/runtime.h"

json_t *qc_array_send(const QcTensor *tensor, const char *name, const char *path, GError **error) {
    (void)remove(path); /* GLib would leave the tail of a longer file */
    if (!g_file_set_contents_full(path, tensor->count ? tensor->data : "", (gssize)qc_tensor_bytes(tensor),
                                  G_FILE_SET_CONTENTS_NONE, 0600, error))
        return NULL;
    json_t *shape = json_array();
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        json_array_append_new(shape, json_integer(tensor->shape.dims[axis]));
    json_t *array = json_pack("{ss ss so ss}", "name", name, "dtype", qc_format(tensor->dtype)->name, "shape",
                              shape, "file", path);
    if (!array)
        qc_fail(error, "the name of an input, or of the temporary folder, is not UTF-8; rename it");
    return array;
}

static bool read_shape(const json_t *dims, QcShape *shape, double *count) {
    if (!json_is_array(dims) || json_array_size(dims) > QC_MAX_RANK)
        return false;
    for (*count = 1; shape->rank < (int)json_array_size(dims); shape->rank++) {
        const json_t *dim = json_array_get(dims, (size_t)shape->rank);
        if (!json_is_integer(dim) || json_integer_value(dim) < 0)
            return false;
        shape->dims[shape->rank] = json_integer_value(dim);
        *count *= json_number_value(dim);
    }
    return true;
}

QcTensor *qc_array_receive(const json_t *array, const char *name, const char *path, GError **error) {
    QcDtype dtype = qc_dtype_named(json_string_value(json_object_get(array, "dtype")));
    QcShape shape = {0};
    double count = 0;
    struct stat status;
    g_autofree char *bytes = NULL;
    size_t size = 0;
    if (dtype == QC_UNDEFINED || qc_dtype_common(dtype) != dtype ||
        !read_shape(json_object_get(array, "shape"), &shape, &count)) {
        g_set_error(error, QC_RUNTIME_ERROR, QC_RUNTIME_GARBLED, "its answer has no dtype and shape for '%s'",
                    name);
        return NULL;
    }
    bool fits = stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
                (double)status.st_size == count * (double)qc_dtype_size(dtype);
    g_autoptr(QcTensor) tensor = fits ? qc_tensor_new(dtype, shape, NULL) : NULL;
    if (tensor && g_file_get_contents(path, &bytes, &size, NULL) && size == qc_tensor_bytes(tensor))
        return qc_tensor_of_bytes(dtype, shape, bytes);
    g_set_error(error, QC_RUNTIME_ERROR, QC_RUNTIME_GARBLED, "its file for '%s' does not hold %s %s", name,
                qc_format(dtype)->name, qc_shape_text(shape).text);
    return NULL;
}
