#include "reference/onnx/scanner.h"

#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

void qc_scan_adopt(QcScanner *scanner, const char *place, GError *error) {
    if (!error)
        return;
    if (scanner->error) {
        g_error_free(error);
        return;
    }
    size_t line = 1, column = 1;
    for (const char *at = scanner->text; at < place; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + ((*at & 0xc0) != 0x80);
    }
    g_propagate_prefixed_error(&scanner->error, error, "line %zu, column %zu: ", line, column);
    scanner->at = scanner->end;
}

void qc_scan_fail(QcScanner *scanner, QcErrorCode code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    GError *error = g_error_new_valist(QC_ERROR, code, format, arguments);
    va_end(arguments);
    qc_scan_peek(scanner);
    qc_scan_adopt(scanner, scanner->at, error);
}

void qc_scan_expected(QcScanner *scanner, const char *what) {
    if (!qc_scan_peek(scanner)) {
        qc_scan_fail(scanner, QC_ERROR_INVALID, "expected %s, but the text ends", what);
        return;
    }
    g_autofree char *token = g_strndup(scanner->at, CLAMP(strcspn(scanner->at, " \t\r\n,()<>{}[]"), 1, 24));
    g_autofree char *shown = g_strescape(token, "\"");
    qc_scan_fail(scanner, QC_ERROR_INVALID, "expected %s, but found '%s'", what, shown);
}

char qc_scan_peek(QcScanner *scanner) {
    while (g_ascii_isspace(*scanner->at) || *scanner->at == '#')
        scanner->at += *scanner->at == '#' ? strcspn(scanner->at, "\n") : 1;
    return *scanner->at;
}

bool qc_scan_accept(QcScanner *scanner, char token) {
    bool found = qc_scan_peek(scanner) == token;
    scanner->at += found;
    return found;
}

void qc_scan_expect(QcScanner *scanner, char token) {
    if (!qc_scan_accept(scanner, token))
        qc_scan_expected(scanner, (char[]){'\'', token, '\'', 0});
}

bool qc_scan_list(QcScanner *scanner, char open, char close) {
    qc_scan_expect(scanner, open);
    return !scanner->error && !qc_scan_accept(scanner, close);
}

bool qc_scan_next(QcScanner *scanner, char close) {
    if (qc_scan_accept(scanner, ','))
        return !qc_scan_accept(scanner, close);
    if (!qc_scan_accept(scanner, close)) {
        char what[16];
        g_snprintf(what, sizeof what, "',' or '%c'", close);
        qc_scan_expected(scanner, what);
    }
    return false;
}

size_t qc_scan_word_length(QcScanner *scanner) {
    if (g_ascii_isdigit(qc_scan_peek(scanner)))
        return 0;
    size_t length = 0;
    while (g_ascii_isalnum(scanner->at[length]) || scanner->at[length] == '_')
        length++;
    return length;
}

bool qc_scan_accept_word(QcScanner *scanner, const char *word) {
    size_t length = qc_scan_word_length(scanner);
    bool found = length == strlen(word) && memcmp(scanner->at, word, length) == 0;
    scanner->at += found ? length : 0;
    return found;
}

bool qc_scan_at_name(QcScanner *scanner) {
    return qc_scan_peek(scanner) == '"' || qc_scan_word_length(scanner) > 0;
}

static char *scan_quoted(QcScanner *scanner) {
    GString *text = g_string_new(NULL);
    const char *at = scanner->at + 1;
    for (; *at && *at != '"'; at++) {
        at += at[0] == '\\' && at[1];
        g_string_append_c(text, *at);
    }
    if (*at)
        scanner->at = at + 1;
    else
        qc_scan_fail(scanner, QC_ERROR_INVALID, "this string has no closing quote");
    return g_string_free(text, FALSE);
}

char *qc_scan_name(QcScanner *scanner) {
    if (qc_scan_peek(scanner) == '"')
        return scan_quoted(scanner);
    size_t length = qc_scan_word_length(scanner);
    if (length == 0)
        qc_scan_expected(scanner, "a name (in double quotes, unless it is an identifier)");
    char *name = g_strndup(scanner->at, length);
    scanner->at += length;
    return name;
}

static const char *after_sign(QcScanner *scanner) {
    bool negative = qc_scan_peek(scanner) == '-';
    return scanner->at + negative;
}

bool qc_scan_at_number(QcScanner *scanner) {
    const char *at = after_sign(scanner);
    static const char *const WORDS[] = {"inf", "infinity", "nan"};
    for (size_t i = 0; i < G_N_ELEMENTS(WORDS) && !g_ascii_isdigit(*at); i++) {
        size_t length = strlen(WORDS[i]);
        if (g_ascii_strncasecmp(at, WORDS[i], length) == 0 && !g_ascii_isalnum(at[length]) &&
            at[length] != '_')
            return true;
    }
    return g_ascii_isdigit(*at);
}

bool qc_scan_at_integer(QcScanner *scanner) {
    const char *at = after_sign(scanner);
    size_t digits = strspn(at, "0123456789");
    return digits > 0 && at[digits] != '.' && g_ascii_tolower(at[digits]) != 'e';
}

int64_t qc_scan_integer(QcScanner *scanner, int64_t low, int64_t high) {
    if (!qc_scan_at_integer(scanner)) {
        qc_scan_expected(scanner, "an integer");
        return 0;
    }
    char *end = NULL;
    errno = 0;
    int64_t value = g_ascii_strtoll(scanner->at, &end, 10);
    if (errno == ERANGE || value < low || value > high) {
        qc_scan_fail(scanner, QC_ERROR_INVALID, "this integer is not between %" PRId64 " and %" PRId64, low,
                     high);
        return 0;
    }
    scanner->at = end;
    return value;
}

uint64_t qc_scan_unsigned(QcScanner *scanner) {
    char *end = NULL;
    bool plain = qc_scan_at_integer(scanner) && *scanner->at != '-';
    errno = 0;
    uint64_t value = plain ? g_ascii_strtoull(scanner->at, &end, 10) : 0;
    if (plain && errno != ERANGE)
        scanner->at = end;
    else
        qc_scan_expected(scanner, "an unsigned 64-bit integer");
    return value;
}

static gpointer new_c_locale(G_GNUC_UNUSED gpointer unused) {
    return newlocale(LC_ALL_MASK, "C", NULL);
}

double qc_scan_real(QcScanner *scanner, QcDtype dtype) {
    static GOnce once = G_ONCE_INIT;
    locale_t locale = g_once(&once, new_c_locale, NULL);
    if (!qc_scan_at_number(scanner)) {
        qc_scan_expected(scanner, "a number");
        return 0;
    }
    char *end = NULL;
    errno = 0;
    double value =
        dtype == QC_F32 ? strtof_l(scanner->at, &end, locale) : strtod_l(scanner->at, &end, locale);
    if (errno == ERANGE && isinf(value))
        qc_scan_fail(scanner, QC_ERROR_INVALID, "this number is too large for %s", qc_format(dtype)->name);
    else
        scanner->at = end;
    return value;
}
