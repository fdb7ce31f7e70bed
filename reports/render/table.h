/* Aligned columns for a terminal. Cells are made printable and shortened here. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct QcTable QcTable;

/* Titles are separated by "|". One that starts with ">" is aligned right. A column in which no cell has a
 * value, that is, anything but "" or "-", is left out. */
QcTable *qc_table_new(const char *titles);
/* A row: one string per column, then NULL. `style` is an SGR style for the whole row, or NULL. */
void qc_table_add(QcTable *table, const char *style, ...) G_GNUC_NULL_TERMINATED;
void qc_table_append_to(const QcTable *table, GString *out, bool colour); /* nothing if it has no row */
void qc_table_free(QcTable *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcTable, qc_table_free)
