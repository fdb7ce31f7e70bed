/* What every page has: its style, its script, and a policy that lets it fetch nothing and run nothing
 * else. */
#pragma once

#include "reports/store/result.h"

GString *qc_html_begin(const char *title);
char *qc_html_end(GString *page);

/* A table that sorts by a click on a title. Titles are as for qc_table_new. */
void qc_html_begin_table(GString *page, const char *id, const char *titles);
void qc_html_end_table(GString *page);
void qc_html_figure_cell(GString *page, double value, const char *shown); /* sorts by the value */
