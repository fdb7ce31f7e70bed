#include "harness/data/csv.h"

#include <csv.h>
#include <string.h>

#include "harness/data/files.h"

enum { MOST_BYTES = 32 << 20, MOST_CELLS = 4000000, SAMPLED_ROWS = 200 };

typedef struct {
    QcCsv *table; /* without one, the text is only counted */
    char separator;
    QcRow row;              /* being read; its line is 0 between rows */
    int cells;              /* in that row, empty ones too */
    int total, rows, split; /* cells, rows, and rows that have the separator */
} Reader;

void qc_csv_free(QcCsv *table) {
    g_array_unref(table->rows);
    g_free(table->cells);
    g_string_chunk_free(table->text);
    g_free(table);
}

static bool is_blank(gunichar letter) {
    return letter < 0x80 ? g_ascii_isspace(letter)
                         : g_unichar_isspace(letter) || letter == 0x200b || letter == 0xfeff;
}

static void add_cell(void *cell, size_t size, void *data) {
    Reader *reader = data;
    if (++reader->total > MOST_CELLS || (!cell && reader->separator == ' '))
        return;
    const char *first = cell ? cell : "", *end = first + size;
    while (first < end && is_blank(g_utf8_get_char(first)))
        first = g_utf8_next_char(first);
    while (end > first && is_blank(g_utf8_get_char(g_utf8_prev_char(end))))
        end = g_utf8_prev_char(end);
    reader->cells++;
    reader->row.count = first < end ? reader->cells : reader->row.count;
    if (reader->table)
        reader->row.cells[reader->cells - 1] =
            g_string_chunk_insert_len(reader->table->text, first, end - first);
}

static void end_row(G_GNUC_UNUSED int ending, void *data) {
    Reader *reader = data;
    QcRow row = reader->row;
    if (reader->table && row.count > 0)
        g_array_append_val(reader->table->rows, row);
    reader->rows += row.count > 0;
    /* A tab at the end of a line is only a blank. */
    reader->split += row.count > 0 && (reader->separator == '\t' ? row.count : reader->cells) > 1;
    reader->row = (QcRow){.cells = reader->table ? row.cells + row.count : NULL};
    reader->cells = 0;
}

/* libcsv gets a line at a time, because it neither counts lines nor knows comments. */
static Reader parse(const char *text, char separator, int most_rows, QcCsv *table) {
    Reader reader = {table, separator, {.cells = table ? table->cells : NULL}};
    struct csv_parser parser;
    csv_init(&parser, CSV_REPALL_NL | CSV_EMPTY_IS_NULL);
    csv_set_delim(&parser, (unsigned char)separator);
    csv_set_realloc_func(&parser, g_realloc);
    for (int line = 1; *text && reader.rows < most_rows && reader.total <= MOST_CELLS; line++) {
        size_t length = strcspn(text, "\r\n");
        if (reader.row.line || (length && strncmp(text, "# ", 2) != 0)) {
            reader.row.line = reader.row.line ? reader.row.line : line;
            csv_parse(&parser, text, length, add_cell, end_row, &reader);
            csv_parse(&parser, "\n", 1, add_cell, end_row, &reader);
        }
        text += length + (strncmp(text + length, "\r\n", 2) == 0 ? 2 : text[length] != '\0');
    }
    csv_free(&parser);
    return reader;
}

/* Earlier candidates win, since a file with semicolons or tabs may well hold commas and spaces too. */
static char find_separator(const char *text) {
    char otherwise = ' ';
    for (const char *candidate = "\t;,|"; *candidate; candidate++) {
        Reader sample = parse(text, *candidate, SAMPLED_ROWS, NULL);
        if (2 * sample.split > sample.rows && !sample.row.line)
            return *candidate;
        if (2 * sample.split > sample.rows) /* but it leaves a quote open */
            otherwise = *candidate;
    }
    return otherwise;
}

QcCsv *qc_csv_read(const char *path, GError **error) {
    g_autofree char *text = qc_file_text(path, MOST_BYTES, error);
    if (!text)
        return NULL;
    Reader counted = parse(text, find_separator(text), MOST_CELLS + 1, NULL);
    QcCsv *table = NULL;
    if (counted.total > MOST_CELLS) {
        qc_fail_as(error, QC_ERROR_LIMIT, "%s: its cells are past the limit of %d", path, MOST_CELLS);
    } else if (counted.row.line) {
        qc_fail(error, "%s:%d: a quote is never closed", path, counted.row.line);
    } else {
        table = g_new(QcCsv, 1);
        *table = (QcCsv){g_array_new(FALSE, FALSE, sizeof(QcRow)), g_new(const char *, counted.total),
                         g_string_chunk_new(4096)};
        parse(text, counted.separator, MOST_CELLS + 1, table);
    }
    return table;
}
