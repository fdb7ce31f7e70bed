/* .safetensors: a length, a JSON table of arrays, and their little-endian bytes. */
#include <jansson.h>

#include "harness/data/archive.h"

enum { MOST_HEADER_BYTES = 16 << 20 };

static const struct {
    const char *name;
    QcDtype dtype;
} DTYPES[] = {{"F16", QC_F16}, {"BF16", QC_F32}, {"F32", QC_F32},  {"F64", QC_F64}, {"I8", QC_I8},
              {"I16", QC_I16}, {"I32", QC_I32},  {"I64", QC_I64},  {"U8", QC_U8},   {"U16", QC_U16},
              {"U32", QC_U32}, {"U64", QC_U64},  {"BOOL", QC_BOOL}};

static bool parse_shape(const json_t *dims, QcShape *shape) {
    if (!json_is_array(dims) || json_array_size(dims) > QC_MAX_RANK)
        return false;
    for (; shape->rank < (int)json_array_size(dims); shape->rank++) {
        if (!json_is_integer(json_array_get(dims, shape->rank)))
            return false;
        shape->dims[shape->rank] = json_integer_value(json_array_get(dims, shape->rank));
    }
    return true;
}

static bool list_array(QcArchive *archive, const char *name, json_t *entry, uint64_t start, GError **error) {
    const char *type = "";
    json_t *dims = NULL;
    json_int_t begin = 0, end = 0;
    QcShape shape = {0};
    if (json_unpack(entry, "{ss so s[II]}", "dtype", &type, "shape", &dims, "data_offsets", &begin, &end) !=
            0 ||
        !parse_shape(dims, &shape) || begin < 0 || end < begin)
        return qc_fail(error, "the entry for '%s' is malformed, or has more than %d axes", name, QC_MAX_RANK);
    size_t row = 0;
    while (row < G_N_ELEMENTS(DTYPES) && !g_str_equal(DTYPES[row].name, type))
        row++;
    if (row == G_N_ELEMENTS(DTYPES)) {
        qc_archive_skip(archive, name, type);
        return true;
    }
    QcArray *array = qc_archive_add(archive, name, DTYPES[row].dtype, shape, error);
    if (!array)
        return false;
    array->bfloat16 = g_str_equal(type, "BF16");
    array->swapped = G_BYTE_ORDER == G_BIG_ENDIAN;
    array->offset = start + (uint64_t)begin;
    if ((uint64_t)(end - begin) != qc_array_stored_bytes(array))
        return qc_fail(error, "the offsets of '%s' do not match its shape; write the file again", name);
    if ((uint64_t)end > qc_stream_size(archive->stream) - start)
        return qc_fail(error, "the file is cut short before the end of '%s'; write or fetch it again", name);
    return true;
}

/* An array takes one object and two lists. Counting them is far cheaper than building them. */
static bool has_too_many_arrays(const char *json, size_t length) {
    size_t containers = 0;
    bool quoted = false;
    for (size_t i = 0; i < length; i++) {
        containers += !quoted && (json[i] == '{' || json[i] == '[');
        quoted ^= json[i] == '"';
        i += json[i] == '\\';
    }
    return containers / 3 > QC_MAX_ARRAYS;
}

bool qc_safetensors_open(QcArchive *archive, GError **error) {
    uint64_t length = 0;
    if (!qc_stream_read(archive->stream, 0, sizeof length, &length, error))
        return false;
    length = GUINT64_FROM_LE(length);
    if (length > MOST_HEADER_BYTES)
        return qc_fail_as(error, QC_ERROR_LIMIT, "its table of arrays is past the limit of 16 MiB");
    g_autofree char *text = g_malloc(length + 1);
    if (!qc_stream_read(archive->stream, sizeof length, length, text, error))
        return false;
    if (has_too_many_arrays(text, length))
        return qc_fail_as(error, QC_ERROR_LIMIT, "its arrays are past the limit of %d", QC_MAX_ARRAYS);
    json_error_t problem;
    json_auto_t *table = json_loadb(text, length, JSON_REJECT_DUPLICATES, &problem);
    if (!table)
        return qc_fail(error, "its table of arrays is damaged (%s); write or fetch it again", problem.text);
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach(table, name, entry) {
        if (!g_str_equal(name, "__metadata__") &&
            !list_array(archive, name, entry, sizeof length + length, error))
            return false;
    }
    return true;
}
