/* Text with separated values, as spreadsheets and people write it. */
#pragma once

#include "reference/tensor/error.h"

typedef struct {
    int line;
    int count;          /* up to the last cell that is not empty */
    const char **cells; /* unquoted and trimmed */
} QcRow;

typedef struct {
    GArray *rows; /* of QcRow; empty rows and comments are left out */
    const char **cells;
    GStringChunk *text;
} QcCsv;

/* The separator is a tab, a semicolon, a comma, a bar or spaces: whichever most rows have. */
QcCsv *qc_csv_read(const char *path, GError **error);
void qc_csv_free(QcCsv *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcCsv, qc_csv_free)

static inline const char *qc_row_cell(const QcRow *row, int column) {
    return column < row->count ? row->cells[column] : "";
}
