/* Text from a model is untrusted. These make it inert for each place where it is shown. All accept NULL, as
 * the empty string. */
#pragma once

#include <glib.h>
#include <stdbool.h>

char *qc_text_valid(const char *text);     /* bytes that are not UTF-8 become \xNN */
char *qc_text_printable(const char *text); /* so do control characters, and those that reorder text */
char *qc_text_shell(const char *text);     /* one printable word that a shell reads back as `text` */
/* Printable, and within `columns` on a terminal; the middle gives way. */
char *qc_text_shorten(const char *text, int columns);
int qc_text_columns(const char *printable);

/* Appends to XML or HTML. The format knows %d and %s, and every %s is made printable and escaped. */
void qc_markup_append(GString *markup, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* By value, so that it can stand in a printf. A figure that is undefined gives "-". */
typedef struct {
    char text[40];
} QcFigure;
QcFigure qc_figure_fixed(double value, int decimals);
QcFigure qc_figure_db(double value);   /* "24.1 dB" */
QcFigure qc_figure_real(double value); /* four significant digits */

static inline const char *qc_plural(double count) {
    return count == 1 ? "" : "s";
}
