/* The tokens of ONNX's text syntax. The first error sticks: from then on the scanner is at the end of the
 * text and accepts nothing, so that a parser's loops end by themselves and it checks once, at its end. */
#pragma once

#include "reference/tensor/tensor.h"

typedef struct {
    const char *text, *at, *end;
    GError *error; /* begins with the line and column */
} QcScanner;

/* Both report at the next token, or at `place`. */
void qc_scan_fail(QcScanner *scanner, QcErrorCode code, const char *format, ...) G_GNUC_PRINTF(3, 4);
void qc_scan_adopt(QcScanner *scanner, const char *place, GError *error); /* takes it; NULL does nothing */
void qc_scan_expected(QcScanner *scanner, const char *what);

char qc_scan_peek(QcScanner *scanner); /* past space and comments; 0 at the end */
bool qc_scan_accept(QcScanner *scanner, char token);
void qc_scan_expect(QcScanner *scanner, char token);
/* For `for (bool more = qc_scan_list(s, '(', ')'); more; more = qc_scan_next(s, ')'))`. */
bool qc_scan_list(QcScanner *scanner, char open, char close);
bool qc_scan_next(QcScanner *scanner, char close);

size_t qc_scan_word_length(QcScanner *scanner); /* of the identifier that comes next, or 0 */
bool qc_scan_accept_word(QcScanner *scanner, const char *word);
bool qc_scan_at_name(QcScanner *scanner);
char *qc_scan_name(QcScanner *scanner); /* an identifier or a quoted string; never NULL */

bool qc_scan_at_number(QcScanner *scanner);
bool qc_scan_at_integer(QcScanner *scanner);
int64_t qc_scan_integer(QcScanner *scanner, int64_t low, int64_t high);
uint64_t qc_scan_unsigned(QcScanner *scanner);
double qc_scan_real(QcScanner *scanner, QcDtype dtype); /* rounded once, to float32 or float64 */
