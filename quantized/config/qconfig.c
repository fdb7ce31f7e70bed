#include "quantized/config/qconfig.h"

#include <string.h>

const char *const QC_OBSERVER_NAMES[QC_OBSERVER_COUNT + 1] = {"minmax", "moving_average", "histogram",
                                                              "percentile"};
const char *const QC_RULE_KEYS[] = {"global", "op_type", "name", "float_from"};
const char *const QC_PRESET_NAMES[] = {"default", "fbgemm", "x86", "onednn", "qnnpack", NULL};

QcQconfig qc_qconfig_defaults(void) {
    QcScheme activation = {QC_OBSERVER_MINMAX, QC_U8, 8, .percentile = 99.99, .averaging_constant = 0.01};
    QcScheme weight = activation;
    weight.dtype = QC_I8;
    weight.bits = 7; /* two products of 255 and 64 still fit 16 bits */
    weight.symmetric = weight.per_channel = true;
    return (QcQconfig){activation, weight};
}

bool qc_qconfig_preset(const char *name, QcQconfig *qconfig) {
    if (!g_strv_contains(QC_PRESET_NAMES, name))
        return false;
    *qconfig = qc_qconfig_defaults();
    if (g_str_equal(name, "default"))
        return true;
    qconfig->activation.observer = QC_OBSERVER_HISTOGRAM;
    qconfig->activation.bits = g_str_equal(name, "fbgemm") || g_str_equal(name, "x86") ? 7 : 8;
    qconfig->weight.bits = 8;
    qconfig->weight.per_channel = !g_str_equal(name, "qnnpack");
    return true;
}

/* Comparing, listing differences and printing all go through one spelling of the fields. */
static const char *const FIELDS[] = {
    "observer", "dtype", "bits", "symmetric", "per_channel", "percentile", "averaging_constant"};

typedef struct {
    char field[G_N_ELEMENTS(FIELDS)][G_ASCII_DTOSTR_BUF_SIZE]; /* empty where it does not apply */
} Spelling;

static Spelling spell(const QcScheme *scheme) {
    Spelling spelling = {0};
    const size_t size = sizeof spelling.field[0];
    g_strlcpy(spelling.field[0], QC_OBSERVER_NAMES[scheme->observer], size);
    g_strlcpy(spelling.field[1], qc_format(scheme->dtype)->name, size);
    g_snprintf(spelling.field[2], size, "%d", scheme->bits);
    g_strlcpy(spelling.field[3], scheme->symmetric ? "true" : "false", size);
    g_strlcpy(spelling.field[4], scheme->per_channel ? "true" : "false", size);
    if (scheme->observer == QC_OBSERVER_PERCENTILE)
        g_ascii_formatd(spelling.field[5], size, "%.15g", scheme->percentile);
    if (scheme->observer == QC_OBSERVER_MOVING_AVERAGE)
        g_ascii_formatd(spelling.field[6], size, "%.15g", scheme->averaging_constant);
    return spelling;
}

bool qc_scheme_equal(const QcScheme *a, const QcScheme *b) {
    Spelling first = spell(a), second = spell(b);
    return memcmp(&first, &second, sizeof first) == 0;
}

bool qc_qconfig_equal(const QcQconfig *a, const QcQconfig *b) {
    if (!a || !b || a == b)
        return a == b;
    return qc_scheme_equal(&a->activation, &b->activation) && qc_scheme_equal(&a->weight, &b->weight);
}

static void add_differences(GPtrArray *lines, const char *part, const QcScheme *a, const QcScheme *b) {
    Spelling first = spell(a), second = spell(b);
    for (size_t i = 0; i < G_N_ELEMENTS(FIELDS); i++)
        if (*first.field[i] && *second.field[i] && strcmp(first.field[i], second.field[i]) != 0)
            g_ptr_array_add(lines, g_strdup_printf("%s.%s: %s against %s", part, FIELDS[i], first.field[i],
                                                   second.field[i]));
}

GPtrArray *qc_qconfig_differences(const QcQconfig *a, const QcQconfig *b) {
    GPtrArray *lines = g_ptr_array_new_with_free_func(g_free);
    if (a && b) {
        add_differences(lines, "activation", &a->activation, &b->activation);
        add_differences(lines, "weight", &a->weight, &b->weight);
    } else if (a || b) {
        g_ptr_array_add(lines,
                        g_strdup(a ? "quantized against float (null)" : "float (null) against quantized"));
    }
    return lines;
}

static void append_scheme(GString *text, const char *opening, const QcScheme *scheme) {
    Spelling spelling = spell(scheme);
    g_string_append(text, opening);
    for (size_t i = 0; i < G_N_ELEMENTS(FIELDS); i++)
        if (*spelling.field[i])
            g_string_append_printf(text, "%s%s: %s", i ? ", " : "{", FIELDS[i], spelling.field[i]);
    g_string_append_c(text, '}');
}

char *qc_qconfig_text(const QcQconfig *qconfig) {
    if (!qconfig)
        return g_strdup("null");
    for (const char *const *name = QC_PRESET_NAMES; *name; name++) {
        QcQconfig preset;
        if (qc_qconfig_preset(*name, &preset) && qc_qconfig_equal(&preset, qconfig))
            return g_strdup(*name);
    }
    GString *text = g_string_new(NULL);
    append_scheme(text, "{activation: ", &qconfig->activation);
    append_scheme(text, ", weight: ", &qconfig->weight);
    return g_string_free(g_string_append_c(text, '}'), FALSE);
}

static void free_rule(void *pointer) {
    QcRule *rule = pointer;
    g_free(rule->pattern);
    g_free(rule->qconfig);
    g_free(rule);
}

GPtrArray *qc_rules_new(void) {
    return g_ptr_array_new_with_free_func(free_rule);
}

void qc_rules_add(GPtrArray *rules, QcRuleKind kind, const char *pattern, const QcQconfig *qconfig) {
    QcRule *rule = g_new(QcRule, 1);
    *rule = (QcRule){kind, g_strdup(pattern), g_memdup2(qconfig, sizeof *qconfig)};
    g_ptr_array_add(rules, rule);
}
