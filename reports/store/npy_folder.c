#include "reports/store/npy_folder.h"

#include <errno.h>
#include <inttypes.h>

#include "reports/store/hdf5_file.h"

bool qc_npy_folder_create(const char *folder, GError **error) {
    g_autoptr(GDir) listing = g_mkdir_with_parents(folder, 0777) == 0 ? g_dir_open(folder, 0, NULL) : NULL;
    if (!listing)
        return qc_fail_as(error, QC_ERROR_IO, "cannot create the folder %s: %s; choose another --out", folder,
                          g_strerror(errno));
    return !g_dir_read_name(listing) ||
           qc_fail_as(error, QC_ERROR_IO, "%s is not empty; move it, or choose another --out", folder);
}

static GString *header_of(const QcTensor *tensor) {
    enum { START = 10, ALIGNMENT = 64 };
    char kind = qc_dtype_is_float(tensor->dtype)    ? 'f'
                : tensor->dtype == QC_BOOL          ? 'b'
                : qc_format(tensor->dtype)->min < 0 ? 'i'
                                                    : 'u';
    GString *header = g_string_new_len("\x93NUMPY\1\0\0\0", START);
    g_string_append_printf(header, "{'descr': '=%c%zu', 'fortran_order': False, 'shape': (", kind,
                           qc_dtype_size(tensor->dtype));
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        g_string_append_printf(header, "%" PRId64 ",", tensor->shape.dims[axis]);
    g_string_append(header, ")}");
    g_string_append_printf(header, "%*s", (int)(ALIGNMENT - header->len % ALIGNMENT), "\n");
    header->str[START - 2] = (char)(header->len - START);
    header->str[START - 1] = (char)((header->len - START) >> 8);
    return header;
}

bool qc_npy_folder_add(const char *folder, const char *name, int64_t batch, const QcTensor *given,
                       GError **error) {
    g_autoptr(QcTensor) tensor = qc_tensor_cast(given, qc_dtype_common(given->dtype));
    g_autoptr(GString) bytes = header_of(tensor);
    g_autofree char *encoded = qc_hdf5_encode(name), *parent = g_build_filename(folder, encoded, NULL),
                    *path = g_strdup_printf("%s/%" PRId64 ".npy", parent, batch);
    g_string_append_len(bytes, tensor->data, (gssize)qc_tensor_bytes(tensor));
    g_mkdir_with_parents(parent, 0777); /* a failure shows when the file is written */
    return g_file_set_contents_full(path, bytes->str, (gssize)bytes->len, G_FILE_SET_CONTENTS_NONE, 0666,
                                    error);
}
