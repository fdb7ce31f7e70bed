#include "reports/render/table.h"

#include <string.h>

#include "reports/render/wording.h"
#include "reports/store/text.h"

enum { MAX_COLUMNS = 16, CELL_WIDTH = 44, LAST_CELL_WIDTH = 100 };

struct QcTable {
    int columns, widths[MAX_COLUMNS];
    bool right[MAX_COLUMNS], used[MAX_COLUMNS];
    GPtrArray *cells;   /* row by row, the titles first */
    GPtrArray *styles;  /* by row */
    GHashTable *wholes; /* what each shortened cell stands for */
};

static void add_cell(QcTable *table, int column, const char *text) {
    char *cell = qc_text_shorten(text, column + 1 < table->columns ? CELL_WIDTH : LAST_CELL_WIDTH);
    g_autofree char *whole = qc_text_printable(text);
    const char *taken = g_hash_table_lookup(table->wholes, cell);
    if (taken && !g_str_equal(taken, whole)) { /* two names must not look like one */
        g_free(cell);
        cell = g_steal_pointer(&whole);
    } else if (!taken && !g_str_equal(cell, whole)) {
        g_hash_table_insert(table->wholes, cell, g_steal_pointer(&whole));
    }
    table->widths[column] = MAX(table->widths[column], qc_text_columns(cell));
    g_ptr_array_add(table->cells, cell);
}

QcTable *qc_table_new(const char *titles) {
    g_auto(GStrv) split = g_strsplit(titles, "|", MAX_COLUMNS);
    QcTable *table = g_new0(QcTable, 1);
    table->columns = (int)g_strv_length(split);
    table->cells = g_ptr_array_new_with_free_func(g_free);
    table->styles = g_ptr_array_new();
    table->wholes = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    g_ptr_array_add(table->styles, "1");
    for (int column = 0; column < table->columns; column++) {
        table->right[column] = split[column][0] == '>';
        add_cell(table, column, split[column] + table->right[column]);
    }
    return table;
}

void qc_table_add(QcTable *table, const char *style, ...) {
    va_list cells;
    va_start(cells, style);
    for (int column = 0; column < table->columns; column++) {
        const char *text = va_arg(cells, const char *);
        table->used[column] |= text && *text && strcmp(text, "-") != 0;
        add_cell(table, column, text);
    }
    va_end(cells);
    g_ptr_array_add(table->styles, (char *)style);
}

void qc_table_append_to(const QcTable *table, GString *out, bool colour) {
    for (guint row = 0; table->styles->len > 1 && row < table->styles->len; row++) {
        g_autoptr(GString) line = g_string_new(NULL);
        for (int column = 0; column < table->columns; column++) {
            const char *cell = table->cells->pdata[row * table->columns + column];
            int padding = table->widths[column] - qc_text_columns(cell);
            int before = table->right[column] ? padding : 0;
            if (table->used[column])
                g_string_append_printf(line, "%*s%s%*s  ", before, "", cell, padding - before, "");
        }
        qc_append_styled(out, colour, table->styles->pdata[row], g_strchomp(line->str));
        g_string_append_c(out, '\n');
    }
}

void qc_table_free(QcTable *table) {
    if (!table)
        return;
    g_ptr_array_unref(table->cells);
    g_ptr_array_unref(table->styles);
    g_hash_table_unref(table->wholes);
    g_free(table);
}
