#include "harness/data/csv.h"

#include <string.h>

#include "harness/data/files.h"

enum { MOST_BYTES = 32 << 20, MOST_CELLS = 4000000, SNIFFED_LINES = 200 };

void qc_csv_free(QcCsv *table) {
    if (!table)
        return;
    for (guint i = 0; i < table->rows->len; i++)
        g_free(g_array_index(table->rows, QcRow, i).cells);
    g_array_unref(table->rows);
    g_string_chunk_free(table->text);
    g_free(table);
}

/* Earlier candidates win, since a file with semicolons or tabs may well hold commas and spaces too. */
static char find_separator(const char *text) {
    static const char CANDIDATES[] = "\t;,|";
    int lines = 0, having[sizeof CANDIDATES] = {0};
    for (; *text && lines < SNIFFED_LINES; text += *text == '\n') {
        bool seen[sizeof CANDIDATES] = {0}, quoted = false, counts = *text != '\n' && *text != '#';
        for (; *text && *text != '\n'; text++) {
            quoted ^= *text == '"';
            bool trailing_tab = text[0] == '\t' && text[1] == '\n';
            if (!quoted && !trailing_tab && strchr(CANDIDATES, *text))
                seen[strchr(CANDIDATES, *text) - CANDIDATES] = true;
        }
        lines += counts;
        for (size_t i = 0; counts && i < sizeof CANDIDATES; i++)
            having[i] += seen[i];
    }
    for (size_t i = 0; CANDIDATES[i]; i++)
        if (2 * having[i] > lines)
            return CANDIDATES[i];
    return ' ';
}

static bool is_blank(gunichar letter) {
    return g_unichar_isspace(letter) || letter == 0x200b || letter == 0xfeff;
}

static const char *keep_trimmed(QcCsv *table, const GString *cell) {
    const char *first = cell->str, *end = cell->str + cell->len;
    while (first < end && is_blank(g_utf8_get_char(first)))
        first = g_utf8_next_char(first);
    while (end > first && is_blank(g_utf8_get_char(g_utf8_prev_char(end))))
        end = g_utf8_prev_char(end);
    return g_string_chunk_insert_len(table->text, first, end - first);
}

/* Leaves *text at the separator or the line's end. False if a quote is never closed. */
static bool read_cell(const char **text, char separator, GString *cell, int *line) {
    const char *at = *text + strspn(*text, " ");
    g_string_truncate(cell, 0);
    if (*at == '"') {
        for (at++; *at && (*at != '"' || at[1] == '"'); at++) {
            at += *at == '"';
            *line += *at == '\n';
            g_string_append_c(cell, *at);
        }
        if (!*at++)
            return false;
    }
    for (; *at && *at != '\n' && *at != separator; at++)
        g_string_append_c(cell, *at);
    *text = at;
    return true;
}

/* Without a table it only checks the text, which is several times faster. */
static bool read_rows(QcCsv *table, const char *text, const char *path, GError **error) {
    char separator = find_separator(text);
    g_autoptr(GString) cell = g_string_new(NULL);
    g_autoptr(GPtrArray) cells = g_ptr_array_new();
    int total = 0;
    for (int line = 1; *text; line++, text += *text == '\n') {
        QcRow row = {line};
        g_ptr_array_set_size(cells, 0);
        if (text[0] == '#' && text[1] == ' ')
            text += strcspn(text, "\n");
        for (; *text && *text != '\n'; text += *text == separator) {
            if (!read_cell(&text, separator, cell, &line))
                return qc_fail(error, "%s:%d: a quote is never closed", path, row.line);
            if (++total > MOST_CELLS)
                return qc_fail_as(error, QC_ERROR_LIMIT, "%s: its cells are past the limit of %d", path,
                                  MOST_CELLS);
            if (!table)
                continue;
            const char *kept = keep_trimmed(table, cell);
            g_ptr_array_add(cells, (char *)kept);
            row.count = *kept ? (int)cells->len : row.count;
        }
        row.cells = g_memdup2(cells->pdata, row.count * sizeof *row.cells);
        if (table && row.count > 0)
            g_array_append_val(table->rows, row);
    }
    return true;
}

QcCsv *qc_csv_read(const char *path, GError **error) {
    g_autofree char *text = qc_file_text(path, MOST_BYTES, error);
    if (!text || !read_rows(NULL, text, path, error))
        return NULL;
    g_autoptr(QcCsv) table = g_new(QcCsv, 1);
    *table = (QcCsv){g_array_new(FALSE, FALSE, sizeof(QcRow)), g_string_chunk_new(4096)};
    return read_rows(table, text, path, error) ? g_steal_pointer(&table) : NULL;
}
