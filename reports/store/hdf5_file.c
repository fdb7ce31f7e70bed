#include "reports/store/hdf5_file.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

#include "reports/store/text.h"

void qc_hdf5_init(void) {
    H5dont_atexit();
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    struct sigaction action;
    if (sigaction(SIGXFSZ, NULL, &action) == 0 && action.sa_handler == SIG_DFL)
        signal(SIGXFSZ, SIG_IGN);
}

bool qc_hdf5_close(QcHandle *handle) {
    hid_t closing = *handle;
    *handle = H5I_INVALID_HID;
    return closing >= 0 && H5Idec_ref(closing) >= 0;
}

/* Files are replaced by renaming and never changed, so HDF5's locks would only get in the way. */
static hid_t file_access(void) {
    qc_hdf5_init();
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_file_locking(access, false, true);
    return access;
}

hid_t qc_hdf5_create(const char *path, const char *kind) {
    g_auto(QcHandle) access = file_access();
    H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18);
    /* A dump's tensors are listed as they were written, which is graph order. */
    g_auto(QcHandle) creation = H5Pcreate(H5P_FILE_CREATE);
    H5Pset_link_creation_order(creation, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED);
    hid_t file = H5Fcreate(path, H5F_ACC_TRUNC, creation, access);
    if (file >= 0 && !qc_hdf5_set_text(file, "kind", kind))
        qc_hdf5_close(&file);
    return file;
}

hid_t qc_hdf5_open_file(const char *path) {
    g_auto(QcHandle) access = file_access();
    return g_file_test(path, G_FILE_TEST_IS_REGULAR) ? H5Fopen(path, H5F_ACC_RDONLY, access)
                                                     : H5I_INVALID_HID;
}

bool qc_hdf5_is_kind(const char *path, const char *kind) {
    g_auto(QcHandle) file = qc_hdf5_open_file(path);
    g_autofree char *found = qc_hdf5_get_text(file, "kind");
    return g_strcmp0(found, kind) == 0;
}

bool qc_hdf5_write_failed(GError **error, const char *path) {
    bool told = errno == ENOSPC || errno == EFBIG || errno == EDQUOT || errno == EIO || errno == EACCES;
    return qc_fail_as(error, QC_ERROR_IO, "cannot write %s: %s; make room, or choose another --out", path,
                      told ? g_strerror(errno) : "HDF5 reports a failure");
}

char *qc_hdf5_encode(const char *tensor) {
    if (!*tensor || strcmp(tensor, ".") == 0)
        return g_strdup(*tensor ? "%2E" : "%");
    bool valid = g_utf8_validate(tensor, -1, NULL);
    GString *link = g_string_new(NULL);
    for (const unsigned char *at = (const unsigned char *)tensor; *at; at++) {
        if (*at == '%' || *at == '/' || (*at >= 0x80 && !valid))
            g_string_append_printf(link, "%%%02X", *at);
        else
            g_string_append_c(link, (char)*at);
    }
    return g_string_free(link, FALSE);
}

char *qc_hdf5_decode(const char *link) {
    char *tensor = strcmp(link, "%") == 0 ? g_strdup("") : g_uri_unescape_string(link, NULL);
    return tensor ? tensor : g_strdup(link);
}

hid_t qc_hdf5_group(hid_t parent, const char *link) {
    if (H5Lexists(parent, link, H5P_DEFAULT) > 0)
        return H5Gopen2(parent, link, H5P_DEFAULT);
    return H5Gcreate2(parent, link, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
}

static hid_t half_type(void) {
    hid_t type = H5Tcopy(H5T_NATIVE_FLOAT);
    H5Tset_fields(type, 15, 10, 5, 0, 10);
    H5Tset_size(type, 2);
    H5Tset_ebias(type, 15);
    return type;
}

static hid_t bool_type(void) {
    hid_t type = H5Tenum_create(H5T_NATIVE_INT8);
    H5Tenum_insert(type, "FALSE", &(int8_t){0});
    H5Tenum_insert(type, "TRUE", &(int8_t){1});
    return type;
}

hid_t qc_hdf5_type(QcDtype dtype) {
    if (dtype == QC_F16 || dtype == QC_BOOL)
        return dtype == QC_F16 ? half_type() : bool_type();
    const hid_t native[] = {
        [QC_F32] = H5T_NATIVE_FLOAT,  [QC_F64] = H5T_NATIVE_DOUBLE, [QC_U8] = H5T_NATIVE_UINT8,
        [QC_I8] = H5T_NATIVE_INT8,    [QC_U16] = H5T_NATIVE_UINT16, [QC_I16] = H5T_NATIVE_INT16,
        [QC_U32] = H5T_NATIVE_UINT32, [QC_I32] = H5T_NATIVE_INT32,  [QC_U64] = H5T_NATIVE_UINT64,
        [QC_I64] = H5T_NATIVE_INT64,
    };
    return H5Tcopy(native[dtype]);
}

hid_t qc_hdf5_text_type(void) {
    hid_t type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, H5T_VARIABLE);
    H5Tset_cset(type, H5T_CSET_UTF8);
    return type;
}

hid_t qc_hdf5_space(QcShape shape, const hsize_t *limits) {
    hsize_t dims[QC_MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++)
        dims[axis] = shape.dims[axis];
    return shape.rank ? H5Screate_simple(shape.rank, dims, limits) : H5Screate(H5S_SCALAR);
}

static bool set_attribute(hid_t object, const char *key, hid_t type, const void *value) {
    g_auto(QcHandle) space = H5Screate(H5S_SCALAR);
    g_auto(QcHandle) attribute = H5Acreate2(object, key, type, space, H5P_DEFAULT, H5P_DEFAULT);
    return H5Awrite(attribute, type, value) >= 0 && qc_hdf5_close(&attribute);
}

bool qc_hdf5_set_text(hid_t object, const char *key, const char *value) {
    g_auto(QcHandle) type = qc_hdf5_text_type();
    g_autofree char *valid = qc_text_valid(value);
    return set_attribute(object, key, type, &valid);
}

bool qc_hdf5_set_real(hid_t object, const char *key, double value) {
    return set_attribute(object, key, H5T_NATIVE_DOUBLE, &value);
}

bool qc_hdf5_set_integer(hid_t object, const char *key, int64_t value) {
    return set_attribute(object, key, H5T_NATIVE_INT64, &value);
}

static bool get_attribute(hid_t object, const char *key, hid_t type, void *value) {
    if (H5Aexists(object, key) <= 0)
        return false;
    g_auto(QcHandle) attribute = H5Aopen(object, key, H5P_DEFAULT);
    g_auto(QcHandle) space = H5Aget_space(attribute);
    return H5Sget_simple_extent_npoints(space) == 1 && H5Aread(attribute, type, value) >= 0;
}

char *qc_hdf5_get_text(hid_t object, const char *key) {
    g_auto(QcHandle) type = qc_hdf5_text_type();
    char *stored = NULL;
    char *text = get_attribute(object, key, type, &stored) ? g_strdup(stored) : NULL;
    H5free_memory(stored);
    return text;
}

double qc_hdf5_get_real(hid_t object, const char *key, double otherwise) {
    double value = 0;
    return get_attribute(object, key, H5T_NATIVE_DOUBLE, &value) ? value : otherwise;
}
