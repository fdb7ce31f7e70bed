/* The array files. */
#include "tests/support/data_files.h"

#include <hdf5.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zip.h>

QcTensor *test_counting(QcShape shape) {
    QcTensor *tensor = qc_tensor_empty(QC_F32, shape);
    for (size_t i = 0; i < tensor->count; i++)
        qc_tensor_set(tensor, i, (double)i);
    return tensor;
}

const char *test_write_bytes(const char *name, const void *bytes, size_t size) {
    const char *path = test_path(name);
    unlink(path);
    assert_true(g_file_set_contents_full(path, bytes, (gssize)size, G_FILE_SET_CONTENTS_NONE, 0666, NULL));
    return path;
}

const char *test_cut(const char *path, long size) {
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    assert_int_equal(truncate(path, size < 0 ? status.st_size + size : size), 0);
    return path;
}

static GString *npy_header(const char *descr, bool fortran, const char *shape) {
    g_autofree char *text = g_strdup_printf("{'descr': '%s', 'fortran_order': %s, 'shape': (%s), }\n", descr,
                                            fortran ? "True" : "False", shape);
    GString *file = g_string_new_len("\x93NUMPY\1\0", 8);
    g_string_append_len(file, (char[]){(char)strlen(text), 0}, 2);
    return g_string_append(file, text);
}

const char *test_write_npy_header(const char *name, const char *descr, const char *shape, size_t size) {
    g_autoptr(GString) file = npy_header(descr, false, shape);
    return test_cut(test_write_bytes(name, file->str, file->len), (long)(file->len + size));
}

/* The row-major index of the element that Fortran order stores at `place`. */
static size_t row_major_index(QcShape shape, size_t place) {
    size_t index = 0;
    for (int axis = 0; axis < shape.rank; place /= shape.dims[axis++])
        index = index * shape.dims[axis] + place % shape.dims[axis];
    return index;
}

const char *test_write_npy(const char *name, TestArray array) {
    g_autoptr(QcTensor) tensor =
        qc_tensor_cast(array.tensor, array.dtype ? array.dtype : array.tensor->dtype);
    size_t size = qc_dtype_size(tensor->dtype);
    g_autofree char *descr =
        g_strdup_printf("%c%c%zu", array.big_endian ? '>' : '<', qc_format(tensor->dtype)->name[0], size);
    g_autoptr(GString) shape = g_string_new(NULL);
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        g_string_append_printf(shape, "%" PRId64 ", ", tensor->shape.dims[axis]);
    g_autoptr(GString) file = npy_header(descr, array.fortran, shape->str);
    bool swap = array.big_endian != (G_BYTE_ORDER == G_BIG_ENDIAN);
    for (size_t place = 0; place < tensor->count; place++) {
        const char *element = (const char *)tensor->data +
                              size * (array.fortran ? row_major_index(tensor->shape, place) : place);
        for (size_t i = 0; i < size; i++)
            g_string_append_c(file, element[swap ? size - 1 - i : i]);
    }
    return test_write_bytes(name, file->str, file->len);
}

void test_zip_add(const char *zip, const char *member, const char *file, bool compressed) {
    zip_t *archive = zip_open(zip, ZIP_CREATE, NULL);
    zip_int64_t index = zip_file_add(archive, member, zip_source_file(archive, file, 0, -1), 0);
    assert_int_equal(zip_set_file_compression(archive, index, compressed ? ZIP_CM_DEFLATE : ZIP_CM_STORE, 1),
                     0);
    assert_int_equal(zip_close(archive), 0);
}

const char *test_write_npz(const char *name, const TestArray *arrays, bool compressed) {
    const char *path = test_path(name);
    unlink(path);
    for (; arrays->name; arrays++) {
        g_autofree char *member = g_strconcat(arrays->name, ".npy", NULL);
        test_zip_add(path, member, test_write_npy("member.npy", *arrays), compressed);
    }
    return path;
}

const char *test_write_safetensors(const char *name, const char *table, const void *bytes, size_t size) {
    uint64_t length = GUINT64_TO_LE(strlen(table));
    g_autoptr(GString) file = g_string_new_len((const char *)&length, sizeof length);
    g_string_append_len(g_string_append(file, table), bytes, (gssize)size);
    return test_write_bytes(name, file->str, file->len);
}

static void add_dataset(hid_t file, const TestArray *array) {
    QcShape shape = array->tensor->shape;
    hsize_t dims[QC_MAX_RANK], chunk[QC_MAX_RANK];
    for (int axis = 0; axis < shape.rank; axis++) {
        dims[axis] = shape.dims[axis];
        chunk[axis] = MIN(dims[axis], 2);
    }
    hid_t space = H5Screate_simple(shape.rank, dims, NULL);
    hid_t links = H5Pcreate(H5P_LINK_CREATE), creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_create_intermediate_group(links, 1);
    H5Pset_chunk(creation, shape.rank, chunk);
    H5Pset_deflate(creation, 1);
    hid_t dataset = H5Dcreate2(file, array->name, array->big_endian ? H5T_IEEE_F64BE : H5T_IEEE_F32LE, space,
                               links, creation, H5P_DEFAULT);
    assert_true(H5Dwrite(dataset, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, array->tensor->data) >= 0);
    H5Dclose(dataset);
    H5Pclose(creation);
    H5Pclose(links);
    H5Sclose(space);
}

const char *test_write_hdf5(const char *name, const TestArray *arrays) {
    hid_t file = H5Fcreate(test_path(name), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    for (; arrays->name; arrays++)
        add_dataset(file, arrays);
    assert_true(H5Fclose(file) >= 0);
    return test_path(name);
}
