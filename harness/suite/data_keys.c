/* The keys that name a file or a seed: `inputs`, `calibration` and `weights`. */
#include <string.h>

#include "harness/data/dataset.h"
#include "harness/suite/keys.h"

enum { DEFAULT_SAMPLES = 8, SHA256_DIGITS = 64 };

static bool is_url(const char *text) {
    return g_str_has_prefix(text, "https://") || g_str_has_prefix(text, "http://");
}

bool qc_read_path(const QcSetting *setting, const char *folder, char **path, GError **error) {
    const char *text = NULL;
    if (!qc_setting_text(setting, &text, error))
        return false;
    if (text && is_url(text))
        return qc_setting_fail(
            setting, error,
            "only weights can be fetched, and they need their checksum: {url: ..., sha256: ...}");
    g_free(*path);
    if (text && g_str_has_prefix(text, "~/"))
        *path = g_build_filename(g_get_home_dir(), text + 2, NULL);
    else if (text && folder && !g_path_is_absolute(text))
        *path = g_build_filename(folder, text, NULL);
    else
        *path = g_strdup(text);
    return true;
}

json_t *qc_path_json(const char *path) {
    /* ".." after a symbolic link is not the lexical parent, so the system resolves the folder. */
    g_autofree char *folder = g_path_get_dirname(path), *name = g_path_get_basename(path);
    g_autofree char *resolved =
        strstr(path, "..") && !g_str_has_suffix(path, "/") ? realpath(folder, NULL) : NULL;
    g_autofree char *absolute = g_canonicalize_filename(resolved ? name : path, resolved);
    g_autofree char *valid = g_utf8_make_valid(absolute, -1);
    return json_string(valid);
}

static GHashTable *new_table(void) {
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

static bool read_dims(const QcSetting *map, QcDataSpec *spec, GError **error) {
    if (!map || !qc_setting_map(map, NULL, error))
        return !map;
    spec->dims = new_table();
    for (int i = 0; i < qc_setting_count(map); i++) {
        int64_t size = 0;
        if (!qc_setting_int(qc_setting_at(map, i), 1, INT32_MAX, &size, error))
            return false;
        g_hash_table_insert(spec->dims, g_strdup(qc_setting_at(map, i)->key), g_memdup2(&size, sizeof size));
    }
    return true;
}

static bool read_ranges(const QcSetting *map, QcDataSpec *spec, GError **error) {
    if (!map || !qc_setting_map(map, NULL, error))
        return !map;
    spec->ranges = new_table();
    for (int i = 0; i < qc_setting_count(map); i++) {
        const QcSetting *item = qc_setting_at(map, i);
        g_autoptr(GArray) ends = g_array_new(FALSE, FALSE, sizeof(double));
        if (!qc_setting_numbers(item, ends, error))
            return false;
        if (ends->len != 2 || g_array_index(ends, double, 0) > g_array_index(ends, double, 1))
            return qc_setting_fail(item, error, "expected [lowest, highest], such as [0, 999]");
        g_hash_table_insert(spec->ranges, g_strdup(item->key), g_memdup2(ends->data, 2 * sizeof(double)));
    }
    return true;
}

static bool read_seed(const QcSetting *map, uint64_t *seed, GError **error) {
    int64_t value = 0;
    if (!qc_setting_get(map, "seed"))
        return qc_setting_fail(map, error, "give a path, or a seed, as in {seed: 1}");
    if (!qc_setting_int(qc_setting_get(map, "seed"), 0, INT64_MAX, &value, error))
        return false;
    *seed = (uint64_t)value;
    return true;
}

bool qc_read_data(const QcSetting *setting, const char *folder, QcDataSpec *spec, GError **error) {
    if (setting->kind != QC_SETTING_MAP)
        return qc_read_path(setting, folder, &spec->path, error);
    spec->samples = DEFAULT_SAMPLES;
    return qc_setting_map(setting, QC_NAMES("seed", "samples", "dims", "range"), error) &&
           read_seed(setting, &spec->seed, error) &&
           qc_setting_int(qc_setting_get(setting, "samples"), 1, QC_MAX_SAMPLES, &spec->samples, error) &&
           read_dims(qc_setting_get(setting, "dims"), spec, error) &&
           read_ranges(qc_setting_get(setting, "range"), spec, error);
}

static json_t *size_json(const void *size) {
    return json_integer(*(const int64_t *)size);
}

static json_t *range_json(const void *range) {
    return json_pack("[ff]", ((const double *)range)[0], ((const double *)range)[1]);
}

static json_t *table_json(GHashTable *table, json_t *(*value_json)(const void *)) {
    if (!table)
        return NULL;
    json_t *json = json_object();
    g_autoptr(GList) names = g_list_sort(g_hash_table_get_keys(table), (GCompareFunc)strcmp);
    for (const GList *name = names; name; name = name->next)
        json_object_set_new(json, name->data, value_json(g_hash_table_lookup(table, name->data)));
    return json;
}

json_t *qc_data_json(const QcDataSpec *spec) {
    if (spec->path)
        return qc_path_json(spec->path);
    return json_pack("{sI sI so* so*}", "seed", (json_int_t)spec->seed, "samples", (json_int_t)spec->samples,
                     "dims", table_json(spec->dims, size_json), "range",
                     table_json(spec->ranges, range_json));
}

static bool read_download(const QcSetting *setting, QcWeightsSpec *spec, GError **error) {
    const QcSetting *url = qc_setting_get(setting, "url"), *sha256 = qc_setting_get(setting, "sha256");
    const char *address = "", *digits = "";
    if (!url || !sha256 || qc_setting_get(setting, "seed"))
        return qc_setting_fail(setting, error, "give either `seed`, or both `url` and `sha256`");
    if (!qc_setting_text(url, &address, error) || !qc_setting_text(sha256, &digits, error))
        return false;
    if (!is_url(address))
        return qc_setting_fail(url, error,
                               "expected an https:// or http:// address; a file needs no mapping");
    if (strlen(digits) != SHA256_DIGITS || strspn(digits, "0123456789abcdefABCDEF") != SHA256_DIGITS)
        return qc_setting_fail(sha256, error, "expected 64 hexadecimal digits, as sha256sum prints them");
    spec->url = g_strdup(address);
    spec->sha256 = g_ascii_strdown(digits, -1);
    return true;
}

bool qc_read_weights(const QcSetting *setting, const char *folder, QcWeightsSpec *spec, GError **error) {
    if (!setting || setting->kind != QC_SETTING_MAP)
        return qc_read_path(setting, folder, &spec->path, error);
    if (!qc_setting_map(setting, QC_NAMES("seed", "url", "sha256"), error))
        return false;
    if (qc_setting_get(setting, "url") || qc_setting_get(setting, "sha256"))
        return read_download(setting, spec, error);
    spec->seeded = true;
    return read_seed(setting, &spec->seed, error);
}

json_t *qc_weights_json(const QcWeightsSpec *spec) {
    if (spec->seeded)
        return json_pack("{sI}", "seed", (json_int_t)spec->seed);
    if (spec->url)
        return json_pack("{ss ss}", "url", spec->url, "sha256", spec->sha256);
    return spec->path ? qc_path_json(spec->path) : NULL;
}
