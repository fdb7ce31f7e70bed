#include "reports/store/text.h"

#include <math.h>
#include <string.h>

static bool is_printable(gunichar c) {
    GUnicodeType type = g_unichar_type(c);
    return type != G_UNICODE_CONTROL && type != G_UNICODE_FORMAT && type != G_UNICODE_LINE_SEPARATOR &&
           type != G_UNICODE_PARAGRAPH_SEPARATOR && c != 0xfffe && c != 0xffff;
}

static char *escape_bytes(const char *text, bool controls) {
    GString *escaped = g_string_new(NULL);
    for (const char *at = text ? text : ""; *at;) {
        gunichar c = g_utf8_get_char_validated(at, -1);
        bool valid = c <= 0x10ffff;
        const char *next = valid ? g_utf8_next_char(at) : at + 1;
        if (valid && (!controls || is_printable(c)))
            g_string_append_len(escaped, at, next - at);
        else if (c == '\n' || c == '\t')
            g_string_append(escaped, c == '\n' ? "\\n" : "\\t");
        else
            for (; at < next; at++)
                g_string_append_printf(escaped, "\\x%02x", (unsigned char)*at);
        at = next;
    }
    return g_string_free(escaped, FALSE);
}

char *qc_text_valid(const char *text) {
    return escape_bytes(text, false);
}

char *qc_text_printable(const char *text) {
    return escape_bytes(text, true);
}

char *qc_text_shell(const char *text) {
    text = text ? text : "";
    if (*text && !text[strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-+./:@%,")])
        return g_strdup(text);
    g_autofree char *printable = qc_text_printable(text);
    if (strcmp(printable, text) == 0)
        return g_shell_quote(text);
    g_autoptr(GString) quoted = g_string_new(text);
    g_string_replace(quoted, "\\", "\\\\", 0);
    g_string_replace(quoted, "'", "\\'", 0);
    g_autofree char *inside = qc_text_printable(quoted->str);
    return g_strconcat("$'", inside, "'", NULL);
}

static int columns_of(const char *character) {
    gunichar c = g_utf8_get_char(character);
    return c < 0x80 ? 1 : g_unichar_iszerowidth(c) ? 0 : g_unichar_iswide(c) ? 2 : 1;
}

int qc_text_columns(const char *printable) {
    int columns = 0;
    for (const char *at = printable; *at; at = g_utf8_next_char(at))
        columns += columns_of(at);
    return columns;
}

/* The first numbers between two places in a name, as "3.11...", since they tell its layer. */
static GString *numbers_between(const char *from, const char *to, size_t longest) {
    GString *numbers = g_string_new(NULL);
    for (size_t digits = 0; from < to; from += MAX(digits, 1)) {
        digits = MIN(strspn(from, "0123456789"), (size_t)(to - from));
        if (digits > 0 && numbers->len + digits + 3 > longest)
            break;
        if (digits > 0)
            g_string_append_printf(numbers, "%.*s.", (int)digits, from);
    }
    return g_string_append(numbers, numbers->len ? ".." : "");
}

/* Cuts so many bytes from the middle of the longest run of letters; NULL if that would leave it
 * unreadable. */
static char *without_middle_of_a_word(const char *name, size_t excess) {
    const char *word = name;
    size_t longest = 0;
    for (const char *at = name; *at; at++) {
        size_t length = strspn(at, G_CSET_A_2_Z G_CSET_a_2_z "_");
        word = length > longest ? at : word;
        longest = MAX(longest, length);
    }
    int head = (int)(word - name + (longest - excess) / 2);
    return longest >= excess + 8 ? g_strdup_printf("%.*s...%s", head, name, name + head + excess) : NULL;
}

/* In "/blocks/blocks.2/blocks.2.1/conv", the first two scopes say nothing that the third does not. */
static char *without_idle_scopes(const char *name, int columns) {
    for (const char *scope = name, *next = NULL; *scope == '/' && (next = strchr(scope + 1, '/'));
         scope = next) {
        size_t length = (size_t)(next - scope);
        if (strcspn(scope, G_CSET_DIGITS) < length &&
            !(strncmp(scope, next, length) == 0 && next[length] == '.'))
            break;
        if (qc_text_columns(next) + 3 <= columns)
            return g_strconcat("...", next, NULL);
    }
    return NULL;
}

char *qc_text_shorten(const char *text, int columns) {
    g_autofree char *whole = qc_text_printable(text);
    if (qc_text_columns(whole) <= columns)
        return g_steal_pointer(&whole);
    char *cut = without_idle_scopes(whole, columns);
    cut = cut ? cut : without_middle_of_a_word(whole, qc_text_columns(whole) - columns + 3);
    if (cut)
        return cut;
    /* Names of one model tend to differ towards their ends, so the end gets more room. */
    const char *head = whole, *tail = whole + strlen(whole);
    int left = columns - 3;
    for (; left - columns_of(head) >= (columns - 3) * 2 / 3; head = g_utf8_next_char(head))
        left -= columns_of(head);
    for (; left >= columns_of(g_utf8_prev_char(tail)); tail = g_utf8_prev_char(tail))
        left -= columns_of(g_utf8_prev_char(tail));
    for (;; left += columns_of(tail), tail = g_utf8_next_char(tail)) {
        g_autoptr(GString) numbers = numbers_between(head, tail, columns / 4);
        if ((int)numbers->len <= left || !*tail)
            return g_strdup_printf("%.*s...%s%s", (int)(head - whole), whole, numbers->str, tail);
    }
}

void qc_markup_append(GString *markup, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    for (const char *at = format; *at; at++) {
        if (*at != '%' || *++at == '%') {
            g_string_append_c(markup, *at);
        } else if (*at == 'd') {
            g_string_append_printf(markup, "%d", va_arg(arguments, int));
        } else {
            g_assert(*at == 's');
            g_autofree char *printable = qc_text_printable(va_arg(arguments, const char *));
            g_autofree char *escaped = g_markup_escape_text(printable, -1);
            g_string_append(markup, escaped);
        }
    }
    va_end(arguments);
}

static QcFigure format_figure(double value, char style, int digits) {
    QcFigure figure = {"-"};
    char format[16];
    g_snprintf(format, sizeof format, "%%.%d%c", digits, style);
    if (!isnan(value))
        g_ascii_formatd(figure.text, sizeof figure.text, format, value + 0.0);
    return figure;
}

QcFigure qc_figure_fixed(double value, int decimals) {
    return fabs(value) < 1e18 ? format_figure(value, 'f', decimals) : qc_figure_real(value);
}

QcFigure qc_figure_db(double value) {
    QcFigure figure = qc_figure_fixed(value, 1);
    if (!isnan(value))
        g_strlcat(figure.text, " dB", sizeof figure.text);
    return figure;
}

QcFigure qc_figure_real(double value) {
    return format_figure(value, 'g', 4);
}
