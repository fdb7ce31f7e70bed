#include "harness/suite/rules_text.h"

#include <string.h>

enum { LONGEST_PLAIN_KEY = 1000 }; /* YAML wants a longer one marked with "?" */

char *qc_yaml_quote(const char *text) {
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    GString *quoted = g_string_new("\"");
    for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
        gunichar letter = g_utf8_get_char(at);
        if (letter == '"' || letter == '\\')
            g_string_append_printf(quoted, "\\%c", (char)letter);
        else if (g_unichar_isgraph(letter) && !g_unichar_isspace(letter))
            g_string_append_unichar(quoted, letter);
        else
            g_string_append_printf(quoted, letter == ' ' ? "%c" : "\\U%08X", letter);
    }
    return g_string_free(g_string_append_c(quoted, '"'), FALSE);
}

/* A spelled-out qconfig gets an anchor, and later rules refer to it. */
static void append_qconfig(GString *text, const QcQconfig *qconfig, GPtrArray *spelled) {
    g_autofree char *line = qc_qconfig_text(qconfig);
    guint index = 0;
    if (line[0] != '{') {
        g_string_append_printf(text, "%s\n", line);
    } else if (g_ptr_array_find_with_equal_func(spelled, line, g_str_equal, &index)) {
        g_string_append_printf(text, "*q%u\n", index + 1);
    } else {
        g_string_append_printf(text, "&q%u %s\n", spelled->len + 1, line);
        g_ptr_array_add(spelled, g_steal_pointer(&line));
    }
}

static void append_kind(GString *text, const GPtrArray *rules, QcRuleKind kind, const char *indent,
                        GPtrArray *spelled) {
    g_autoptr(GHashTable) last = g_hash_table_new(g_str_hash, g_str_equal); /* a key may stand only once */
    for (guint i = 0; i < rules->len; i++)
        if (((const QcRule *)rules->pdata[i])->kind == kind)
            g_hash_table_insert(last, ((const QcRule *)rules->pdata[i])->pattern, rules->pdata[i]);
    if (g_hash_table_size(last) > 0)
        g_string_append_printf(text, "%s%s:\n", indent, QC_RULE_KEYS[kind]);
    for (guint i = 0; i < rules->len; i++) {
        const QcRule *rule = rules->pdata[i];
        if (rule->kind != kind || g_hash_table_lookup(last, rule->pattern) != rule)
            continue;
        g_autofree char *pattern = qc_yaml_quote(rule->pattern);
        if (kind == QC_RULE_FLOAT_FROM) {
            g_string_append_printf(text, "%s  - %s\n", indent, pattern);
            continue;
        }
        if (strlen(pattern) > LONGEST_PLAIN_KEY)
            g_string_append_printf(text, "%s  ? %s\n%s  : ", indent, pattern, indent);
        else
            g_string_append_printf(text, "%s  %s: ", indent, pattern);
        append_qconfig(text, rule->qconfig, spelled);
    }
}

char *qc_rules_text(const GPtrArray *rules, const char *indent) {
    g_autoptr(GPtrArray) spelled = g_ptr_array_new_with_free_func(g_free);
    const QcQconfig *global = NULL;
    for (guint i = 0; i < rules->len; i++)
        if (((const QcRule *)rules->pdata[i])->kind == QC_RULE_GLOBAL)
            global = ((const QcRule *)rules->pdata[i])->qconfig;
    GString *text = g_string_new(indent);
    append_qconfig(g_string_append(text, "global: "), global, spelled);
    for (QcRuleKind kind = QC_RULE_OP_TYPE; kind <= QC_RULE_FLOAT_FROM; kind++)
        append_kind(text, rules, kind, indent, spelled);
    return g_string_free(text, FALSE);
}
