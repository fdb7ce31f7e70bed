/* Typed reading of settings, with errors that give the place. */
#include "harness/suite/setting.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "harness/data/suggest.h"

void qc_setting_error(const QcSetting *setting, GError **error, const char *format, ...) {
    g_assert(setting);
    g_autoptr(GString) text = g_string_new(NULL);
    for (const QcSetting *step = setting; step; step = step->parent)
        if (step->key)
            g_string_prepend(g_string_prepend(text, text->len ? "." : ": "), step->key);
    va_list arguments;
    va_start(arguments, format);
    g_string_append_vprintf(text, format, arguments);
    va_end(arguments);
    if (setting->line > 0)
        qc_fail(error, "%s:%d: %s", setting->origin, setting->line, text->str);
    else
        qc_fail(error, "%s: %s", setting->origin, text->str);
}

static bool fail_expecting(const QcSetting *setting, const char *expected, GError **error) {
    if (setting->kind == QC_SETTING_TEXT)
        return qc_setting_fail(setting, error, "expected %s, not '%.200s'", expected, setting->text);
    return qc_setting_fail(setting, error, "expected %s, not %s", expected,
                           setting->kind == QC_SETTING_NULL   ? "nothing"
                           : setting->kind == QC_SETTING_LIST ? "a list"
                                                              : "a mapping");
}

const QcSetting *qc_setting_find(const QcSetting *map, const char *key) {
    for (int i = 0; i < qc_setting_count(map); i++)
        if (g_strcmp0(qc_setting_at(map, i)->key, key) == 0)
            return qc_setting_at(map, i);
    return NULL;
}

const QcSetting *qc_setting_get(const QcSetting *map, const char *key) {
    const QcSetting *setting = qc_setting_find(map, key);
    return setting && setting->kind != QC_SETTING_NULL ? setting : NULL;
}

bool qc_setting_map(const QcSetting *setting, const char *const *keys, GError **error) {
    if (setting && setting->kind != QC_SETTING_MAP)
        return fail_expecting(setting, "a mapping, as in {key: value}", error);
    for (int i = 0; keys && i < qc_setting_count(setting); i++) {
        const QcSetting *item = qc_setting_at(setting, i);
        if (g_strv_contains(keys, item->key))
            continue;
        g_autofree char *hint =
            strchr(item->key, ':') ? g_strdup("put a space after the colon") : qc_suggestion(item->key, keys);
        QcSetting place = *setting;
        place.line = item->line;
        return qc_setting_fail(&place, error, "unknown key '%.200s'; %s", item->key, hint);
    }
    return true;
}

bool qc_setting_text(const QcSetting *setting, const char **text, GError **error) {
    if (!setting)
        return true;
    if (setting->kind != QC_SETTING_TEXT || !*setting->text)
        return fail_expecting(setting, "a name", error);
    *text = setting->text;
    return true;
}

bool qc_setting_texts(const QcSetting *setting, GStrv *texts, GError **error) {
    if (!setting)
        return true;
    bool is_list = setting->kind == QC_SETTING_LIST;
    int count = is_list ? qc_setting_count(setting) : 1;
    g_auto(GStrv) result = g_new0(char *, count + 1);
    for (int i = 0; i < count; i++) {
        const char *text = NULL;
        if (!qc_setting_text(is_list ? qc_setting_at(setting, i) : setting, &text, error))
            return false;
        result[i] = g_strdup(text);
    }
    g_strfreev(*texts);
    *texts = g_steal_pointer(&result);
    return true;
}

bool qc_setting_choice(const QcSetting *setting, const char *const *names, int *index, GError **error) {
    const char *text = "";
    if (!setting || !qc_setting_text(setting, &text, error))
        return !setting;
    for (int i = 0; names[i]; i++)
        if (g_str_equal(names[i], text)) {
            *index = i;
            return true;
        }
    g_autofree char *hint = qc_suggestion(text, names);
    return qc_setting_fail(setting, error, "unknown value '%.200s'; %s", text, hint);
}

bool qc_setting_bool(const QcSetting *setting, bool *value, GError **error) {
    if (!setting)
        return true;
    g_autofree char *word = g_ascii_strdown(setting->text ? setting->text : "", -1);
    bool yes = g_strv_contains(QC_NAMES("true", "yes", "on"), word);
    if (!yes && !g_strv_contains(QC_NAMES("false", "no", "off"), word))
        return fail_expecting(setting, "true or false", error);
    *value = yes;
    return true;
}

bool qc_setting_int(const QcSetting *setting, int64_t low, int64_t high, int64_t *value, GError **error) {
    if (!setting)
        return true;
    gint64 parsed = 0;
    if (!setting->text || !g_ascii_string_to_signed(setting->text, 10, low, high, &parsed, NULL)) {
        g_autofree char *expected =
            high == INT64_MAX ? g_strdup_printf("a whole number from %" PRId64 " up", low)
                              : g_strdup_printf("a whole number from %" PRId64 " to %" PRId64, low, high);
        return fail_expecting(setting, expected, error);
    }
    *value = parsed;
    return true;
}

bool qc_setting_number(const QcSetting *setting, double *value, GError **error) {
    if (!setting)
        return true;
    char *end = NULL;
    double parsed = setting->text ? g_ascii_strtod(setting->text, &end) : NAN;
    if (!isfinite(parsed) || !end || end == setting->text || *end)
        return fail_expecting(setting, "a number, such as 2 or 0.5", error);
    *value = parsed;
    return true;
}

bool qc_setting_numbers(const QcSetting *setting, GArray *values, GError **error) {
    if (!setting)
        return true;
    bool is_list = setting->kind == QC_SETTING_LIST && qc_setting_count(setting) > 0;
    for (int i = 0; i < (is_list ? qc_setting_count(setting) : 1); i++) {
        double value = 0;
        if (!qc_setting_number(is_list ? qc_setting_at(setting, i) : setting, &value, error))
            return false;
        g_array_append_val(values, value);
    }
    return true;
}
