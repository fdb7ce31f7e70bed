/* The `expect` key. */
#include <string.h>

#include "harness/suite/keys.h"

static const struct {
    const char *key;
    size_t offset;
    double low, high;
} BOUNDS[] = {
    {"max_abs_error", offsetof(QcExpectations, max_abs_error), 0, G_MAXDOUBLE},
    {"min_sqnr_db", offsetof(QcExpectations, min_sqnr_db), -G_MAXDOUBLE, 200},
    {"min_agreement", offsetof(QcExpectations, min_agreement), 0, 100},
    {"max_top1_drop", offsetof(QcExpectations, max_top1_drop), -100, 100},
    {"max_kl_divergence", offsetof(QcExpectations, max_kl_divergence), 0, G_MAXDOUBLE},
    {"min_top1_agreement", offsetof(QcExpectations, min_top1_agreement), 0, 100},
    {"max_perplexity", offsetof(QcExpectations, max_perplexity), 1, G_MAXDOUBLE},
    {"min_pooled_cosine", offsetof(QcExpectations, min_pooled_cosine), -1, 1},
};

#define BOUNDS_OF(expect, i) G_STRUCT_MEMBER(GArray *, expect, BOUNDS[i].offset)

static void clear_bound(void *bound) {
    g_free(((QcBound *)bound)->output);
}

static void clear_count(void *count) {
    g_free(((QcFusedCount *)count)->op);
}

static void clear_finding(void *finding) {
    g_free(((QcExpectedFinding *)finding)->cause);
    g_free(((QcExpectedFinding *)finding)->at);
}

static GArray *new_array(size_t element_size, GDestroyNotify clear) {
    GArray *array = g_array_new(FALSE, FALSE, element_size);
    g_array_set_clear_func(array, clear);
    return array;
}

void qc_expectations_init(QcExpectations *expect) {
    *expect = (QcExpectations){.fused = new_array(sizeof(QcFusedCount), clear_count)};
    for (size_t i = 0; i < G_N_ELEMENTS(BOUNDS); i++)
        BOUNDS_OF(expect, i) = new_array(sizeof(QcBound), clear_bound);
}

void qc_expectations_clear(QcExpectations *expect) {
    g_clear_pointer(&expect->fused, g_array_unref);
    g_clear_pointer(&expect->findings, g_array_unref);
    for (size_t i = 0; i < G_N_ELEMENTS(BOUNDS); i++)
        g_clear_pointer(&BOUNDS_OF(expect, i), g_array_unref);
}

static bool read_bounds(const QcSetting *setting, size_t kind, GArray *bounds, GError **error) {
    bool by_output = setting && setting->kind == QC_SETTING_MAP;
    for (int i = 0; i < (by_output ? qc_setting_count(setting) : setting != NULL); i++) {
        const QcSetting *item = by_output ? qc_setting_at(setting, i) : setting;
        QcBound bound = {0};
        if (!qc_setting_number(item, &bound.value, error))
            return false;
        if (bound.value < BOUNDS[kind].low)
            return qc_setting_fail(item, error, "expected at least %g", BOUNDS[kind].low);
        if (bound.value > BOUNDS[kind].high)
            return qc_setting_fail(item, error, "expected at most %g", BOUNDS[kind].high);
        /* Taken as a percentage, a fraction would pass nearly every run. */
        if (g_str_has_suffix(BOUNDS[kind].key, "_agreement") && bound.value > 0 && bound.value <= 1)
            return qc_setting_fail(item, error, "this is a percentage; did you mean %g?", bound.value * 100);
        bound.output = by_output ? g_strdup(item->key) : NULL;
        g_array_append_val(bounds, bound);
    }
    return true;
}

static bool read_fused(const QcSetting *map, GArray *fused, GError **error) {
    if (!qc_setting_map(map, NULL, error))
        return false;
    for (int i = 0; i < qc_setting_count(map); i++) {
        int64_t count = 0;
        if (!qc_setting_int(qc_setting_at(map, i), 0, INT32_MAX, &count, error))
            return false;
        QcFusedCount expected = {g_strdup(qc_setting_at(map, i)->key), (int)count};
        g_array_append_val(fused, expected);
    }
    return true;
}

static bool read_findings(const QcSetting *setting, QcExpectations *expect, GError **error) {
    g_auto(GStrv) texts = NULL;
    if (!qc_setting_texts(setting, &texts, error))
        return false;
    if (texts)
        expect->findings = new_array(sizeof(QcExpectedFinding), clear_finding);
    for (int i = 0; texts && texts[i]; i++) {
        const char *at = strchr(texts[i], '@');
        if (at && (at == texts[i] || !at[1]))
            return qc_setting_fail(setting, error, "expected CAUSE or CAUSE@NAME, not '%s'", texts[i]);
        QcExpectedFinding finding = {g_strndup(texts[i], strcspn(texts[i], "@")),
                                     g_strdup(at ? at + 1 : NULL)};
        g_array_append_val(expect->findings, finding);
    }
    return true;
}

bool qc_read_expectations(const QcSetting *setting, QcExpectations *expect, GError **error) {
    if (!qc_setting_map(setting,
                        QC_NAMES("fused", "max_abs_error", "min_sqnr_db", "min_agreement", "max_top1_drop",
                                 "max_kl_divergence", "min_top1_agreement", "max_perplexity",
                                 "min_pooled_cosine", "findings"),
                        error))
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(BOUNDS); i++)
        if (!read_bounds(qc_setting_find(setting, BOUNDS[i].key), i, BOUNDS_OF(expect, i), error))
            return false;
    return read_fused(qc_setting_get(setting, "fused"), expect->fused, error) &&
           read_findings(qc_setting_find(setting, "findings"), expect, error);
}

bool qc_override_min_sqnr(QcExpectations *expect, const char *value, GError **error) {
    const char *equals = value ? strrchr(value, '=') : NULL, *number = equals ? equals + 1 : value;
    char *end = NULL;
    bool removes = !value || g_str_equal(value, "null");
    double db = removes ? 0 : g_ascii_strtod(number, &end);
    if (!removes && (end == number || *end || !(db >= -200 && db <= 200)))
        return qc_fail(error, "--min-sqnr %s: expected DB or OUTPUT=DB, with a number from -200 to 200",
                       value);
    g_array_set_size(expect->min_sqnr_db, 0);
    if (!removes)
        g_array_append_vals(expect->min_sqnr_db,
                            &(QcBound){equals ? g_strndup(value, equals - value) : NULL, db}, 1);
    return true;
}

static json_t *bounds_json(const GArray *bounds) {
    const QcBound *bound = (const QcBound *)bounds->data;
    if (!bound->output)
        return json_real(bound->value);
    json_t *json = json_object();
    for (guint i = 0; i < bounds->len; i++)
        json_object_set_new(json, bound[i].output, json_real(bound[i].value));
    return json;
}

json_t *qc_expectations_json(const QcExpectations *expect) {
    json_t *fused = expect->fused->len ? json_object() : NULL,
           *findings = expect->findings ? json_array() : NULL;
    for (guint i = 0; i < expect->fused->len; i++) {
        const QcFusedCount *count = &g_array_index(expect->fused, QcFusedCount, i);
        json_object_set_new(fused, count->op, json_integer(count->count));
    }
    for (guint i = 0; expect->findings && i < expect->findings->len; i++) {
        const QcExpectedFinding *finding = &g_array_index(expect->findings, QcExpectedFinding, i);
        g_autofree char *text = g_strjoin("@", finding->cause, finding->at, NULL);
        json_array_append_new(findings, json_string(text));
    }
    json_t *json = json_pack("{so* so*}", "fused", fused, "findings", findings);
    for (size_t i = 0; i < G_N_ELEMENTS(BOUNDS); i++)
        if (BOUNDS_OF(expect, i)->len)
            json_object_set_new(json, BOUNDS[i].key, bounds_json(BOUNDS_OF(expect, i)));
    return json;
}
