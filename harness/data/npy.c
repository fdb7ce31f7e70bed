/* numpy's .npy, and .npz, which is a zip file of them. */
#include <inttypes.h>
#include <string.h>
#include <zip.h>

#include "harness/data/archive.h"
#include "harness/data/dumps.h"
#include "harness/data/files.h"

enum { MOST_HEADER_BYTES = 1 << 20, FREE_EXPANSION_BYTES = 512 << 20, MOST_EXPANSION = 200 };

static const struct {
    const char *code;
    QcDtype dtype;
} DTYPES[] = {{"f2", QC_F16}, {"f4", QC_F32}, {"f8", QC_F64}, {"i1", QC_I8},
              {"i2", QC_I16}, {"i4", QC_I32}, {"i8", QC_I64}, {"u1", QC_U8},
              {"u2", QC_U16}, {"u4", QC_U32}, {"u8", QC_U64}, {"b1", QC_BOOL}};

/* What follows the key in the header, which is a Python dictionary; "" if it is absent. */
static const char *field(const char *header, const char *key) {
    const char *place = strstr(header, key);
    return place ? place + strlen(key) + strspn(place + strlen(key), "'\" ") : "";
}

static const char *after_colon(const char *text) {
    return *text == ':' ? text + 1 + strspn(text + 1, " ") : "";
}

static bool parse_shape(const char *text, QcShape *shape, GError **error) {
    if (*text++ != '(')
        return qc_fail(error, "the .npy header has no shape; write the file again");
    for (text += strspn(text, " "); *text != ')'; text += strspn(text, "L, ")) {
        char *end = NULL;
        if (!g_ascii_isdigit(*text))
            return qc_fail(error, "the .npy header has a malformed shape; write the file again");
        if (shape->rank == QC_MAX_RANK)
            return qc_fail_as(error, QC_ERROR_LIMIT, "an array's axes are past the limit of %d", QC_MAX_RANK);
        shape->dims[shape->rank++] = g_ascii_strtoll(text, &end, 10);
        text = end;
    }
    return true;
}

/* `text` reads like '<f4', quotes included. */
static QcDtype parse_dtype(const char *text, bool *swapped) {
    if (strnlen(text, 5) < 5 || text[0] != text[4] || !strchr("<>|=", text[1]))
        return QC_UNDEFINED;
    *swapped = text[1] == (G_BYTE_ORDER == G_LITTLE_ENDIAN ? '>' : '<');
    for (size_t i = 0; i < G_N_ELEMENTS(DTYPES); i++)
        if (strncmp(text + 2, DTYPES[i].code, 2) == 0)
            return DTYPES[i].dtype;
    return QC_UNDEFINED;
}

static const char *unreadable_kind(const char *code) {
    if (g_str_has_prefix(code, "|O"))
        return "pickled Python objects; save plain arrays with numpy.savez";
    if (*code && g_str_has_prefix(code + 1, "V"))
        return "raw bytes, as numpy saves bfloat16; save it as float32, or with safetensors";
    return "strings, records or complex numbers";
}

static char *read_header(QcStream *stream, uint64_t *end, GError **error) {
    uint8_t start[12];
    if (!qc_stream_read(stream, 0, sizeof start, start, error))
        return NULL;
    size_t first = start[6] == 1 ? 10 : 12, length = 0;
    for (size_t i = first; i-- > 8;)
        length = length << 8 | start[i];
    if (memcmp(start, "\x93NUMPY", 6) != 0 || start[6] < 1 || start[6] > 3 || length > MOST_HEADER_BYTES) {
        qc_fail(error, "this is no .npy header of version 1 to 3; write the file again");
        return NULL;
    }
    g_autofree char *header = g_malloc0(length + 1);
    *end = first + length;
    return qc_stream_read(stream, first, length, header, error) ? g_steal_pointer(&header) : NULL;
}

/* *added stays NULL for an array that holds no plain numbers. */
static bool list_array(QcArchive *archive, const char *name, QcStream *stream, QcArray **added,
                       GError **error) {
    uint64_t offset = 0;
    QcShape shape = {0};
    bool swapped = false;
    g_autofree char *header = read_header(stream, &offset, error);
    if (!header)
        return false;
    const char *descr = after_colon(field(header, "descr")),
               *order = after_colon(field(header, "fortran_order"));
    if (!*descr || !(g_str_has_prefix(order, "True") || g_str_has_prefix(order, "False")))
        return qc_fail(error, "the .npy header is malformed; write the file again");
    QcDtype dtype = parse_dtype(descr, &swapped);
    if (dtype == QC_UNDEFINED) {
        qc_archive_skip(archive, name, unreadable_kind(descr + 1));
        return true;
    }
    QcArray *array = parse_shape(after_colon(field(header, "shape")), &shape, error)
                         ? qc_archive_add(archive, name, dtype, shape, error)
                         : NULL;
    if (!array)
        return false;
    array->swapped = swapped;
    array->fortran = order[0] == 'T';
    array->offset = offset;
    *added = array;
    uint64_t held = qc_stream_size(stream) - offset, needed = qc_array_stored_bytes(array);
    if (held != needed)
        return qc_fail(
            error, "%s: %s %s takes %" PRIu64 " bytes, and there are %" PRIu64 "; write or fetch it again",
            held < needed ? "the file is cut short" : "more follows the array, as after a second numpy.save",
            qc_format(dtype)->name, qc_shape_text(shape).text, needed, held);
    return true;
}

bool qc_npy_open(QcArchive *archive, GError **error) {
    QcArray *array = NULL;
    return list_array(archive, "", archive->stream, &array, error);
}

QcArray *qc_npy_add_file(QcArchive *archive, const char *name, const char *file, GError **error) {
    g_autoptr(QcStream) stream = qc_stream_of_file(file, error);
    QcArray *array = NULL;
    if (!stream)
        return NULL;
    bool listed = list_array(archive, name, stream, &array, error);
    if (array)
        array->file = g_strdup(file);
    if (listed && (array || qc_fail(error, "it holds %s",
                                    (const char *)g_hash_table_lookup(archive->skip_reasons, name))))
        return array;
    g_prefix_error(error, "%s: ", file);
    return NULL;
}

bool qc_npy_folder_open(QcArchive *archive, GError **error) {
    g_autoptr(GPtrArray) files = qc_folder_files(archive->path, error);
    for (guint i = 0; files && i < files->len; i++) {
        char *name = files->pdata[i];
        g_autofree char *file = g_build_filename(archive->path, name, NULL);
        if (qc_file_has_ending(name, QC_RAW_ENDINGS))
            return qc_fail(error, "only a model tells the type and shape of %s; save it as .npy", name);
        if (!qc_file_has_ending(name, ".npy"))
            continue;
        *strrchr(name, '.') = '\0';
        if (!qc_npy_add_file(archive, name, file, error))
            return false;
    }
    return files != NULL;
}

static void close_zip(QcArchive *archive) {
    for (guint i = 0; i < archive->arrays->len; i++)
        g_clear_pointer(&((QcArray *)archive->arrays->pdata[i])->stream, qc_stream_free);
    zip_discard(archive->zip);
}

static bool list_member(QcArchive *archive, const zip_stat_t *member, GError **error) {
    if (g_str_has_suffix(member->name, "data.pkl"))
        return qc_fail(error, "this is a PyTorch .pt file, which only Python can read; save the tensors with "
                              "safetensors.torch.save_file or numpy.savez");
    if (g_str_has_prefix(member->name, "__MACOSX/") || g_str_has_suffix(member->name, "/"))
        return true;
    if (!g_str_has_suffix(member->name, ".npy")) {
        qc_archive_skip(archive, member->name, "not an .npy member; unpack a zip file of images");
        return true;
    }
    g_autofree char *name = g_strndup(member->name, strlen(member->name) - strlen(".npy"));
    g_autoptr(QcStream) stream =
        qc_stream_of_member(archive->zip, member->index, member->size, member->comp_method != ZIP_CM_STORE);
    QcArray *array = NULL;
    if (!list_array(archive, name, stream, &array, error)) {
        g_prefix_error(error, "%s: ", name);
        return false;
    }
    qc_stream_rest(stream);
    if (array)
        array->stream = g_steal_pointer(&stream);
    return true;
}

/* From the directory alone, before anything is unpacked. A stream never gives more than its stated size. */
static bool check_directory(QcArchive *archive, uint64_t count, GError **error) {
    uint64_t room = MAX((uint64_t)FREE_EXPANSION_BYTES, qc_stream_size(archive->stream) * MOST_EXPANSION);
    if (count > QC_MAX_ARRAYS)
        return qc_fail_as(error, QC_ERROR_LIMIT, "its members are past the limit of %d", QC_MAX_ARRAYS);
    for (uint64_t index = 0; index < count; index++) {
        zip_stat_t member;
        if (zip_stat_index(archive->zip, index, 0, &member) != 0 || !member.name)
            return qc_fail(error, "the zip file is damaged; write or fetch it again");
        if (member.size > room)
            return qc_fail_as(
                error, QC_ERROR_LIMIT,
                "it unpacks to more than 512 MiB and %d times its size, which is past the limit; "
                "save it without compression",
                MOST_EXPANSION);
        room -= member.size;
    }
    return true;
}

bool qc_npz_open(QcArchive *archive, GError **error) {
    archive->zip = zip_open(archive->path, ZIP_RDONLY, NULL);
    if (!archive->zip)
        return qc_fail(error, "the zip file is cut short or damaged; write or fetch it again");
    archive->close = close_zip;
    uint64_t count = (uint64_t)zip_get_num_entries(archive->zip, 0);
    bool listed = check_directory(archive, count, error);
    for (uint64_t index = 0; listed && index < count; index++) {
        zip_stat_t member;
        zip_stat_index(archive->zip, index, 0, &member);
        listed = list_member(archive, &member, error);
    }
    return listed;
}
