#include "harness/data/classes.h"

#include <string.h>

#include "harness/data/files.h"

enum { MOST_BYTES = 32 << 20 };

static char *key_of(const char *name) {
    g_autofree char *valid = g_utf8_make_valid(name, -1), *folded = g_utf8_casefold(valid, -1);
    return g_strstrip(g_strdelimit(g_utf8_normalize(folded, -1, G_NORMALIZE_NFKC), "_\"", ' '));
}

QcClasses *qc_classes_new(void) {
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

void qc_classes_add(QcClasses *classes, const char *name, int64_t index) {
    char *key = key_of(name);
    int known = GPOINTER_TO_INT(g_hash_table_lookup(classes, key));
    g_hash_table_insert(classes, key, GINT_TO_POINTER(known && known != index + 1 ? -1 : index + 1));
}

int64_t qc_classes_find(QcClasses *classes, const char *name) {
    g_autofree char *key = key_of(name);
    return classes && *key ? MAX(GPOINTER_TO_INT(g_hash_table_lookup(classes, key)) - 1, -1) : -1;
}

QcClasses *qc_classes_read(const char *path, GError **error) {
    g_autofree char *text = qc_file_text(path, MOST_BYTES, error);
    if (!text)
        return NULL;
    g_auto(GStrv) lines = g_strsplit_set(text, "\r\n", -1);
    QcClasses *classes = qc_classes_new();
    int64_t index = 0;
    for (GStrv line = lines; *line; line++) {
        if (!*g_strstrip(*line))
            continue;
        qc_classes_add(classes, *line, index);
        /* ImageNet's list has "n01440764 tench, Tinca tinca", and its folders the first word. */
        if (g_regex_match_simple("^n\\d{8} ", *line, 0, 0))
            qc_classes_add(classes, g_strdelimit(*line, " ", '\0'), index);
        index++;
    }
    return classes;
}
