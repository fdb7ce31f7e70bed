#include "harness/data/dumps.h"

#include <string.h>

#include "harness/data/dataset.h"
#include "harness/data/files.h"
#include "harness/data/labels.h"

static const char AMBIGUOUS[] = "";

bool qc_is_dump(const char *path) {
    if (!g_file_test(path, G_FILE_TEST_IS_DIR))
        return qc_file_has_ending(path, QC_RAW_ENDINGS) && !qc_archive_is_known(path);
    g_autoptr(GPtrArray) files = qc_folder_files(path, NULL);
    bool found = false;
    for (guint i = 0; files && i < files->len; i++) {
        if (qc_file_has_ending(files->pdata[i], ".pb " QC_IMAGE_ENDINGS))
            return false;
        found |= qc_file_has_ending(files->pdata[i], QC_DUMP_ENDINGS);
    }
    return found;
}

/* Tools make a file's name of "/block.0/Conv:0" by writing "_" for what is neither letter nor digit. */
static char *plain(const char *name) {
    GString *text = g_string_new(NULL);
    for (const char *letter = name; *letter; letter++)
        if (!g_ascii_ispunct(*letter) && *letter != ' ')
            g_string_append_c(text, *letter);
        else if (text->len && text->str[text->len - 1] != '_')
            g_string_append_c(text, '_');
    if (text->len && text->str[text->len - 1] == '_')
        g_string_truncate(text, text->len - 1);
    return g_string_free(text, FALSE);
}

static GHashTable *index_names(const GPtrArray *names) {
    GHashTable *index = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < names->len; i++) {
        char *key = plain(names->pdata[i]);
        const char *known = g_hash_table_lookup(index, key);
        g_hash_table_insert(
            index, key, known && !g_str_equal(known, names->pdata[i]) ? (void *)AMBIGUOUS : names->pdata[i]);
    }
    for (guint i = 0; i < names->len; i++)
        g_hash_table_insert(index, g_strdup(names->pdata[i]), names->pdata[i]);
    return index;
}

static const char *look_up(GHashTable *index, const char *start, size_t length) {
    g_autofree char *written = g_strndup(start, length), *decoded = g_uri_unescape_string(written, NULL);
    g_autofree char *key = plain(decoded ? decoded : written);
    const char *name = g_hash_table_lookup(index, decoded ? decoded : written);
    name = name ? name : g_hash_table_lookup(index, key);
    return name == AMBIGUOUS ? NULL : name;
}

/* The longest name wins. Within a file's own name, what is left must hold a number. */
static const char *find_tensor(GHashTable *index, const char *stem, char **sample) {
    size_t length = strlen(stem);
    const char *name = look_up(index, stem, length);
    *sample = name ? g_strdup("") : NULL;
    for (size_t rest = 1; !name && rest + 1 < length; rest++) {
        for (int at_end = 0; !name && at_end < 2; at_end++) {
            size_t cut = at_end ? rest : length - rest - 1;
            g_autofree char *left = g_strndup(at_end ? stem : stem + cut + 1, rest);
            if (stem[cut] == '/' || (strchr("_-.", stem[cut]) && strpbrk(left, "0123456789")))
                name = look_up(index, at_end ? stem + cut + 1 : stem, length - rest - 1);
            *sample = name ? g_steal_pointer(&left) : NULL;
        }
    }
    return name;
}

static void free_dumped(void *pointer) {
    QcDumped *dumped = pointer;
    g_free(dumped->tensor);
    g_ptr_array_unref(dumped->files);
    g_ptr_array_unref(dumped->samples);
    g_free(dumped);
}

static void add_file(GPtrArray *dump, GHashTable *by_tensor, const char *tensor, char *file,
                     const char *sample) {
    QcDumped *dumped = g_hash_table_lookup(by_tensor, tensor);
    if (!dumped) {
        dumped = g_new(QcDumped, 1);
        *dumped = (QcDumped){g_strdup(tensor), g_ptr_array_new_with_free_func(g_free),
                             g_ptr_array_new_with_free_func(g_free)};
        g_ptr_array_add(dump, dumped);
        g_hash_table_insert(by_tensor, dumped->tensor, dumped);
    }
    g_ptr_array_add(dumped->files, file);
    g_ptr_array_add(dumped->samples, g_strdup(sample));
}

static int in_natural_order(const void *a, const void *b) {
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

/* Qualcomm's tools end the name in "_native" where the values keep the model's own type. */
static char *stem_of(const char *file) {
    char *stem = g_strndup(file, strrchr(file, '.') - file);
    if (g_str_has_suffix(stem, "_native"))
        *strrchr(stem, '_') = '\0';
    return stem;
}

GPtrArray *qc_dump_list(const char *path, const GPtrArray *names, const char *sole, GError **error) {
    bool is_folder = g_file_test(path, G_FILE_TEST_IS_DIR);
    g_autoptr(GPtrArray) files =
        is_folder ? qc_folder_files(path, error) : g_ptr_array_new_with_free_func(g_free);
    if (!files)
        return NULL;
    if (!is_folder)
        g_ptr_array_add(files, g_path_get_basename(path));
    g_ptr_array_sort(files, in_natural_order);
    g_autoptr(GHashTable) index = index_names(names), by_tensor = g_hash_table_new(g_str_hash, g_str_equal);
    GPtrArray *dump = g_ptr_array_new_with_free_func(free_dumped);
    for (int known = 1; known >= 0; known--) {
        sole = dump->len ? NULL : sole;
        for (guint i = 0; i < files->len; i++) {
            if (!qc_file_has_ending(files->pdata[i], QC_DUMP_ENDINGS))
                continue;
            g_autofree char *stem = stem_of(files->pdata[i]), *sample = NULL;
            const char *tensor = find_tensor(index, stem, &sample);
            if ((tensor != NULL) == known)
                add_file(dump, by_tensor,
                         tensor                            ? tensor
                         : sole && !qc_is_label_name(stem) ? sole
                                                           : stem,
                         is_folder ? g_build_filename(path, files->pdata[i], NULL) : g_strdup(path),
                         tensor ? sample : stem);
        }
    }
    return dump;
}

const QcDumped *qc_dump_find(const GPtrArray *dump, const char *tensor) {
    for (guint i = 0; i < dump->len; i++)
        if (g_str_equal(((const QcDumped *)dump->pdata[i])->tensor, tensor))
            return dump->pdata[i];
    return NULL;
}
