/* The `qconfig` key: a preset, null, a spelled-out qconfig, or rules. */
#include "harness/suite/keys.h"

static bool read_observer(const QcSetting *setting, QcScheme *scheme, GError **error) {
    const QcSetting *percentile = qc_setting_get(setting, "percentile");
    const QcSetting *averaging = qc_setting_get(setting, "averaging_constant");
    int observer = (int)scheme->observer;
    if (!qc_setting_choice(qc_setting_get(setting, "observer"), QC_OBSERVER_NAMES, &observer, error) ||
        !qc_setting_number(percentile, &scheme->percentile, error) ||
        !qc_setting_number(averaging, &scheme->averaging_constant, error))
        return false;
    scheme->observer = (QcObserverKind)observer;
    if (percentile && observer != QC_OBSERVER_PERCENTILE)
        return qc_setting_fail(percentile, error, "this has no effect without `observer: percentile`");
    if (percentile && (scheme->percentile <= 50 || scheme->percentile > 100))
        return qc_setting_fail(percentile, error,
                               "expected a percentage above 50 and up to 100, such as 99.99");
    if (averaging && observer != QC_OBSERVER_MOVING_AVERAGE)
        return qc_setting_fail(averaging, error, "this has no effect without `observer: moving_average`");
    if (averaging && (scheme->averaging_constant <= 0 || scheme->averaging_constant > 1))
        return qc_setting_fail(averaging, error, "expected a number above 0 and up to 1");
    return true;
}

static bool read_scheme(const QcSetting *setting, QcScheme *scheme, GError **error) {
    int is_signed = scheme->dtype == QC_I8;
    int64_t bits = scheme->bits;
    if (!qc_setting_map(setting,
                        QC_NAMES("observer", "dtype", "bits", "symmetric", "per_channel", "percentile",
                                 "averaging_constant"),
                        error) ||
        !read_observer(setting, scheme, error) ||
        !qc_setting_choice(qc_setting_get(setting, "dtype"), QC_NAMES("uint8", "int8"), &is_signed, error) ||
        !qc_setting_int(qc_setting_get(setting, "bits"), 7, 8, &bits, error) ||
        !qc_setting_bool(qc_setting_get(setting, "symmetric"), &scheme->symmetric, error) ||
        !qc_setting_bool(qc_setting_get(setting, "per_channel"), &scheme->per_channel, error))
        return false;
    scheme->dtype = is_signed ? QC_I8 : QC_U8;
    scheme->bits = (int)bits;
    return true;
}

static bool read_spelled_out(const QcSetting *setting, QcQconfig *qconfig, GError **error) {
    const QcSetting *activation = qc_setting_get(setting, "activation");
    if (!qc_setting_map(setting, QC_NAMES("activation", "weight"), error) ||
        !read_scheme(qc_setting_find(setting, "activation"), &qconfig->activation, error) ||
        !read_scheme(qc_setting_find(setting, "weight"), &qconfig->weight, error))
        return false;
    if (qconfig->activation.per_channel)
        return qc_setting_fail(qc_setting_get(activation, "per_channel"), error,
                               "only weights can be quantized per channel");
    return true;
}

static bool add_rule(GPtrArray *rules, QcRuleKind kind, const char *pattern, const QcSetting *setting,
                     GError **error) {
    QcQconfig qconfig = qc_qconfig_defaults();
    bool is_float = setting && setting->kind == QC_SETTING_NULL;
    if (setting && setting->kind == QC_SETTING_TEXT) {
        int preset = 0;
        if (g_strv_contains(QC_NAMES("None", "none", "float"), setting->text))
            return qc_setting_fail(setting, error, "unknown value '%s'; null leaves nodes float",
                                   setting->text);
        if (!qc_setting_choice(setting, QC_PRESET_NAMES, &preset, error))
            return false;
        qc_qconfig_preset(QC_PRESET_NAMES[preset], &qconfig);
    } else if (!is_float && !read_spelled_out(setting, &qconfig, error)) {
        return false;
    }
    qc_rules_add(rules, kind, pattern, is_float ? NULL : &qconfig);
    return true;
}

static bool add_rules_by_key(GPtrArray *rules, QcRuleKind kind, const QcSetting *parent, GError **error) {
    const QcSetting *map = qc_setting_get(parent, QC_RULE_KEYS[kind]);
    if (!qc_setting_map(map, NULL, error))
        return false;
    for (int i = 0; i < qc_setting_count(map); i++)
        if (!add_rule(rules, kind, qc_setting_at(map, i)->key, qc_setting_at(map, i), error))
            return false;
    return true;
}

bool qc_read_rules(const QcSetting *setting, GPtrArray *rules, GError **error) {
    if (!setting || setting->kind != QC_SETTING_MAP)
        return add_rule(rules, QC_RULE_GLOBAL, NULL, setting, error);
    if (!qc_setting_map(setting, QC_NAMES("global", "op_type", "name", "float_from", "activation", "weight"),
                        error))
        return false;
    int schemes = !!qc_setting_find(setting, "activation") + !!qc_setting_find(setting, "weight");
    if (schemes == qc_setting_count(setting))
        return add_rule(rules, QC_RULE_GLOBAL, NULL, setting, error);
    if (schemes > 0)
        return qc_setting_fail(setting, error,
                               "beside rules, `activation` and `weight` belong under `global`");

    g_auto(GStrv) tensors = NULL;
    if (!add_rule(rules, QC_RULE_GLOBAL, NULL, qc_setting_find(setting, "global"), error) ||
        !add_rules_by_key(rules, QC_RULE_OP_TYPE, setting, error) ||
        !add_rules_by_key(rules, QC_RULE_NAME, setting, error) ||
        !qc_setting_texts(qc_setting_get(setting, "float_from"), &tensors, error))
        return false;
    for (int i = 0; tensors && tensors[i]; i++)
        qc_rules_add(rules, QC_RULE_FLOAT_FROM, tensors[i], NULL);
    return true;
}

static json_t *scheme_json(const QcScheme *scheme) {
    json_t *json = json_pack("{ss ss si sb sb}", "observer", QC_OBSERVER_NAMES[scheme->observer], "dtype",
                             qc_format(scheme->dtype)->name, "bits", scheme->bits, "symmetric",
                             scheme->symmetric, "per_channel", scheme->per_channel);
    if (scheme->observer == QC_OBSERVER_PERCENTILE)
        json_object_set_new(json, "percentile", json_real(scheme->percentile));
    if (scheme->observer == QC_OBSERVER_MOVING_AVERAGE)
        json_object_set_new(json, "averaging_constant", json_real(scheme->averaging_constant));
    return json;
}

static json_t *qconfig_json(const QcQconfig *qconfig) {
    if (!qconfig)
        return json_null();
    g_autofree char *text = qc_qconfig_text(qconfig);
    if (g_strv_contains(QC_PRESET_NAMES, text))
        return json_string(text);
    return json_pack("{so so}", "activation", scheme_json(&qconfig->activation), "weight",
                     scheme_json(&qconfig->weight));
}

json_t *qc_rules_json(const GPtrArray *rules) {
    json_t *json = json_pack("{sn}", "global");
    for (guint i = 0; i < rules->len; i++) {
        const QcRule *rule = rules->pdata[i];
        const char *key = QC_RULE_KEYS[rule->kind];
        if (!json_object_get(json, key))
            json_object_set_new(json, key, rule->kind == QC_RULE_FLOAT_FROM ? json_array() : json_object());
        json_t *group = json_object_get(json, key);
        if (rule->kind == QC_RULE_GLOBAL) {
            json_object_set_new(json, key, qconfig_json(rule->qconfig));
        } else if (rule->kind == QC_RULE_FLOAT_FROM) {
            json_array_append_new(group, json_string(rule->pattern));
        } else {
            json_object_del(group, rule->pattern); /* the last match wins, so a repeat moves to the end */
            json_object_set_new(group, rule->pattern, qconfig_json(rule->qconfig));
        }
    }
    return json;
}
