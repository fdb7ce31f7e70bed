#include "harness/data/suggest.h"

#include <glib.h>
#include <string.h>

enum { LONGEST = 96, MOST_CHOICES = 16 };

static char folded(char letter) {
    return letter == '-' || letter == ' ' ? '_' : g_ascii_tolower(letter);
}

/* Insertions, deletions, substitutions and swaps of neighbours. */
static int edit_distance(const char *a, int a_length, const char *b, int b_length) {
    int rows[3][LONGEST + 1] = {0};
    for (int j = 0; j <= b_length; j++)
        rows[0][j] = j;
    for (int i = 1; i <= a_length; i++) {
        int *row = rows[i % 3], *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        row[0] = i;
        for (int j = 1; j <= b_length; j++) {
            int changed = above[j - 1] + (folded(a[i - 1]) != folded(b[j - 1]));
            row[j] = MIN(changed, MIN(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && folded(a[i - 1]) == folded(b[j - 2]) &&
                folded(a[i - 2]) == folded(b[j - 1]))
                row[j] = MIN(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

const char *qc_suggest(const char *word, const char *const *names) {
    const char *best = NULL;
    int length = (int)strnlen(word, LONGEST + 1), allowed = MAX(1, length / 3), least = allowed + 1;
    for (; length <= LONGEST && *names; names++) {
        int other = (int)strnlen(*names, LONGEST + 1), shared = MIN(length, other);
        if (other > LONGEST)
            continue;
        int distance = edit_distance(word, length, *names, other);
        if (shared >= 4 && g_ascii_strncasecmp(word, *names, shared) == 0) /* "calib", "preprocessing" */
            distance = MIN(distance, allowed);
        if (distance < least && distance < MAX(length, other)) {
            least = distance;
            best = *names;
        }
    }
    return best;
}

char *qc_name_list(const char *const *names, int most) {
    int count = (int)g_strv_length((char **)names), shown = MIN(count, most);
    GString *text = g_string_new(count ? "" : "none");
    for (int i = 0; i < shown; i++)
        g_string_append_printf(text, "%s%s", i == 0 ? "" : i == count - 1 ? " and " : ", ", names[i]);
    if (shown < count)
        g_string_append_printf(text, " and %d more", count - shown);
    return g_string_free(text, FALSE);
}

char *qc_suggestion(const char *word, const char *const *names) {
    const char *nearest = qc_suggest(word, names);
    if (nearest)
        return g_strdup_printf("did you mean '%s'?", nearest);
    g_autofree char *list = qc_name_list(names, MOST_CHOICES);
    return g_strdup_printf("the choices are %s", list);
}
