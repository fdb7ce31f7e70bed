/* Labels from text: a class a line, or a table with a column of them and perhaps one of file names.
 * Titles and a header may stand above. Where two columns could be the labels, the header must say which. */
#include <math.h>
#include <string.h>

#include "harness/data/csv.h"
#include "harness/data/files.h"
#include "harness/data/labels.h"

enum { MOST_COLUMNS = 256, MOST_PATH_BYTES = 4096, AMBIGUOUS = -1 };

typedef struct {
    QcDataset *dataset;
    const char *path;
    const QcRow *rows;
    int count, width;
    int first;          /* row of data */
    int label, file;    /* columns; the second may be QC_NONE */
    GHashTable *images; /* 1 + each image's number, by each way to name it; or AMBIGUOUS */
    QcClasses *classes; /* may be NULL */
    bool by_name;       /* the labels are their names */
} Sheet;

#define NO_NAMES "labels are numbers from 0 up; for names, list the classes in a file, and pass --classes"

/* "3", or as numpy and spreadsheets write it, "3.0", "3,0" or "3.000e+00". Else -1. */
static int64_t parse_class(const char *cell) {
    char text[48], *end = NULL;
    if (!g_ascii_isdigit(cell[cell[0] == '+']) || g_strlcpy(text, cell, sizeof text) >= sizeof text ||
        strpbrk(text, "xX"))
        return -1;
    const char *point = strchr(g_strdelimit(text, ",", '.'), '.');
    if (point && strlen(point) == 4 && text[0] != '0' && !strpbrk(point, "eE"))
        return -1; /* "1.000" may be a thousand */
    double value = g_ascii_strtod(text, &end);
    return !*end && value <= INT32_MAX && value == floor(value) ? (int64_t)value : -1;
}

static bool is_number(const char *cell) {
    return strpbrk(cell, "0123456789") && cell[strspn(cell, "0123456789+-.,eE")] == '\0';
}

static char *normal_name(const char *name) {
    char *normal =
        g_utf8_validate(name, -1, NULL) ? g_utf8_normalize(name, -1, G_NORMALIZE_NFC) : g_strdup(name);
    return g_strdelimit(normal, "\\", '/');
}

static void add_image_name(GHashTable *images, char *name, int number) {
    int known = GPOINTER_TO_INT(g_hash_table_lookup(images, name));
    g_hash_table_insert(images, name, GINT_TO_POINTER(known && known != number ? AMBIGUOUS : number));
}

static GHashTable *index_images(const GPtrArray *files) {
    GHashTable *images = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; files && i < files->len; i++) {
        g_autofree char *path = normal_name(files->pdata[i]), *name = g_path_get_basename(path);
        add_image_name(images, g_strndup(name, strrchr(name, '.') - name), (int)i + 1);
        add_image_name(images, g_strdup(name), (int)i + 1);
    }
    for (guint i = 0; files && i < files->len; i++)
        g_hash_table_insert(images, normal_name(files->pdata[i]), GINT_TO_POINTER(i + 1));
    return images;
}

/* A cell may hold more of the path than lies within the folder. */
static int find_image(const Sheet *sheet, const char *cell) {
    if (g_hash_table_size(sheet->images) == 0 || strnlen(cell, MOST_PATH_BYTES) == MOST_PATH_BYTES)
        return 0;
    g_autofree char *path = normal_name(cell);
    for (const char *rest = path; rest; rest = strchr(rest, '/') ? strchr(rest, '/') + 1 : NULL) {
        int number = GPOINTER_TO_INT(g_hash_table_lookup(sheet->images, rest));
        if (number)
            return number;
    }
    return 0;
}

static bool names_a_file(const Sheet *sheet, const char *cell) {
    return qc_file_has_ending(cell, QC_IMAGE_ENDINGS) || (!is_number(cell) && find_image(sheet, cell));
}

static bool is_header(const QcRow *row) {
    bool named = false;
    for (int column = 0; column < row->count; column++) {
        if (is_number(row->cells[column]) || qc_file_has_ending(row->cells[column], QC_IMAGE_ENDINGS))
            return false;
        named |= qc_is_label_name(row->cells[column]);
    }
    return named;
}

/* In a list of names, a space or a comma is no separator. */
static int64_t class_named(const Sheet *sheet, const QcRow *row, int column) {
    for (int comma = 0; sheet->classes && comma < 2 && column + 1 < row->count; comma++) {
        g_autoptr(GString) rest = g_string_new(row->cells[column]);
        for (int next = column + 1; next < row->count; next++)
            g_string_append_printf(rest, comma ? ", %s" : " %s", row->cells[next]);
        if (qc_classes_find(sheet->classes, rest->str) >= 0)
            return qc_classes_find(sheet->classes, rest->str);
    }
    return sheet->classes ? qc_classes_find(sheet->classes, qc_row_cell(row, column)) : -1;
}

static bool is_data(const Sheet *sheet, const QcRow *row) {
    for (int column = 0; column < MIN(row->count, sheet->width); column++)
        if (class_named(sheet, row, column) >= 0)
            return true;
    for (int column = 0; column < MIN(row->count, sheet->width); column++)
        if (is_number(row->cells[column]) || qc_file_has_ending(row->cells[column], QC_IMAGE_ENDINGS))
            return row->count >= sheet->width || column == 0;
    return false;
}

/* The usual number of cells in a row. */
static int find_width(const Sheet *sheet) {
    int rows[MOST_COLUMNS + 1] = {0}, width = 1;
    for (int i = 0; i < sheet->count; i++)
        rows[MIN(sheet->rows[i].count, MOST_COLUMNS)]++;
    for (int count = 1; count <= MOST_COLUMNS; count++)
        width = rows[count] >= rows[width] && rows[count] ? count : width;
    return width;
}

/* Finds the first row of data, and gives the header above it, or NULL. */
static const QcRow *find_start(Sheet *sheet) {
    enum { MOST_TITLE_ROWS = 10 };
    const QcRow *header = NULL;
    for (int i = 0; i < MIN(sheet->count, MOST_TITLE_ROWS) && !header; i++)
        if (is_header(&sheet->rows[i]) && sheet->rows[i].count >= sheet->width &&
            !(i > 0 && is_number(sheet->rows[i - 1].cells[0]))) {
            header = &sheet->rows[i];
            sheet->first = i + 1;
        }
    /* pandas gives its index no title, and a lone column the title 0. */
    if (!header && sheet->count > 1 && sheet->rows[0].count == sheet->width && sheet->width > 1 &&
        !*sheet->rows[0].cells[0] && *sheet->rows[1].cells[0])
        header = &sheet->rows[sheet->first++];
    while (sheet->first < sheet->count && !is_data(sheet, &sheet->rows[sheet->first]) &&
           (!header || is_header(&sheet->rows[sheet->first])))
        sheet->first++;
    bool has_titles = sheet->first > 0 && sheet->rows[sheet->first - 1].count == sheet->width;
    return header || !has_titles ? header : &sheet->rows[sheet->first - 1];
}

typedef enum { NUMBERS, FILES, CLASS_NAMES } Content;

static bool mostly(const Sheet *sheet, int column, Content content) {
    int hits = 0;
    for (const QcRow *row = sheet->rows + sheet->first; row < sheet->rows + sheet->count; row++)
        hits += content == CLASS_NAMES ? class_named(sheet, row, column) >= 0
                : content == FILES     ? names_a_file(sheet, qc_row_cell(row, column))
                                       : is_number(qc_row_cell(row, column));
    return 2 * hits >= sheet->count - sheet->first;
}

static bool counts_up(const Sheet *sheet, int column) {
    int64_t start = parse_class(qc_row_cell(&sheet->rows[sheet->first], column));
    for (int i = sheet->first; i < sheet->count; i++)
        if (parse_class(qc_row_cell(&sheet->rows[i], column)) != start + i - sheet->first)
            return false;
    return sheet->count - sheet->first > 1;
}

/* They need not count up, as a table may have been shuffled or filtered since. */
static bool holds_row_numbers(const Sheet *sheet, const QcRow *header, int column) {
    const char *title = header ? qc_row_cell(header, column) : NULL;
    if (sheet->width == 1 || (title && qc_is_label_name(title)))
        return false;
    if (title && g_regex_match_simple(
                     "^(|unnamed: \\d+|level_0|(row|image|img|sample|file)[ _]?(id|no|number|index)?)$",
                     title, G_REGEX_CASELESS, 0))
        return true;
    bool may_count =
        title && g_regex_match_simple("^(index|idx|id|no\\.?|nr|n|#)$", title, G_REGEX_CASELESS, 0);
    return column == 0 ? may_count || counts_up(sheet, column) : may_count && counts_up(sheet, column);
}

/* The columns that could be the labels by one sign. */
typedef struct {
    int count, last;
} Columns;

static void consider(Columns *columns, int column, bool fits) {
    *columns = fits ? (Columns){columns->count + 1, column} : *columns;
}

static bool find_columns(Sheet *sheet, GError **error) {
    sheet->width = find_width(sheet);
    const QcRow *header = find_start(sheet);
    if (sheet->first == sheet->count)
        return qc_fail(error, "%s: it holds no class indices; " NO_NAMES, sheet->path);
    Columns titled_numbers = {0}, titled = {0}, names = {0}, numbers = {0}, counters = {0};
    sheet->file = QC_NONE;
    for (int column = 0; column < sheet->width; column++) {
        bool has_title = header && qc_is_label_name(qc_row_cell(header, column)),
             has_numbers = mostly(sheet, column, NUMBERS),
             counts_rows = has_numbers && holds_row_numbers(sheet, header, column);
        if (sheet->file == QC_NONE && mostly(sheet, column, FILES))
            sheet->file = column;
        consider(&titled_numbers, column, has_title && has_numbers);
        consider(&titled, column, has_title);
        consider(&names, column, !has_numbers && names.count == 0 && mostly(sheet, column, CLASS_NAMES));
        consider(&numbers, column, has_numbers && !counts_rows);
        consider(&counters, column, counts_rows);
    }
    Columns best = titled_numbers.count ? titled_numbers
                   : titled.count       ? (Columns){1, titled.last}
                   : names.count        ? names
                                        : numbers;
    int line = sheet->rows[sheet->first].line;
    if (best.count > 1)
        return qc_fail(error,
                       "%s:%d: several columns could be the labels; add a header that calls just one 'label'",
                       sheet->path, line);
    if (best.count == 0)
        return qc_fail(error, "%s:%d: no column holds class indices%s; " NO_NAMES, sheet->path, line,
                       counters.count ? ", only row numbers" : "");
    sheet->label = best.last;
    sheet->by_name = !mostly(sheet, best.last, NUMBERS);
    return true;
}

static bool class_in_row(const Sheet *sheet, const QcRow *row, int64_t *value, GError **error) {
    const char *cell = qc_row_cell(row, sheet->label);
    if (sheet->by_name && (*value = class_named(sheet, row, sheet->label)) < 0)
        return qc_fail(error, "%s:%d: '%.80s' is %s", sheet->path, row->line, cell,
                       sheet->classes
                           ? "the name of no class, or of two; spell it as the list of classes does"
                           : "no class index; " NO_NAMES);
    if (sheet->by_name)
        return true;
    *value = parse_class(cell);
    return *value >= 0 ||
           qc_fail(error, "%s:%d: expected a class index, a plain whole number from 0 up, not '%.80s'",
                   sheet->path, row->line, cell);
}

static QcTensor *labels_by_order(const Sheet *sheet, GError **error) {
    g_autoptr(QcTensor) labels = qc_tensor_empty(QC_I64, QC_SHAPE(sheet->count - sheet->first));
    for (size_t i = 0; i < labels->count; i++)
        if (!class_in_row(sheet, &sheet->rows[sheet->first + i], (int64_t *)labels->data + i, error))
            return NULL;
    QcTensor *result = qc_labels_in_range(sheet->dataset, labels, error);
    if (!result)
        g_prefix_error(error, "%s: ", sheet->path);
    return result;
}

static bool place_label(const Sheet *sheet, const QcRow *row, int64_t *labels, GError **error) {
    const char *name = qc_row_cell(row, sheet->file);
    int image = find_image(sheet, name);
    int64_t value = 0;
    if (image == AMBIGUOUS)
        return qc_fail(error, "%s:%d: several images are called '%s'; give its path within the folder",
                       sheet->path, row->line, name);
    if (image == 0 || !class_in_row(sheet, row, &value, error))
        return image == 0;
    if (labels[image - 1] >= 0 && labels[image - 1] != value)
        return qc_fail(error, "%s:%d: '%s' has another label further up; keep one", sheet->path, row->line,
                       name);
    labels[image - 1] = value;
    return true;
}

static QcTensor *labels_by_name(const Sheet *sheet, GError **error) {
    const QcDataset *dataset = sheet->dataset;
    g_autoptr(QcTensor) all = qc_tensor_empty(QC_I64, QC_SHAPE(dataset->total));
    int64_t *labels = all->data;
    memset(labels, 0xff, qc_tensor_bytes(all));
    for (int i = sheet->first; i < sheet->count; i++)
        if (!place_label(sheet, &sheet->rows[i], labels, error))
            return NULL;
    for (int64_t i = dataset->first; i < dataset->first + dataset->count; i++)
        if (labels[i] < 0) {
            qc_fail(error, "%s: no row names the image '%s'; add one, spelt the same, or remove the image",
                    sheet->path, (const char *)dataset->files->pdata[i]);
            return NULL;
        }
    return qc_labels_in_range(dataset, all, error);
}

/* Bare numbers name images too, as 17 does 17.png, if the first column names every image, or in
 * every row names one. */
static bool numbers_name_images(const Sheet *sheet) {
    if (!sheet->dataset->files || sheet->label == 0)
        return false;
    int64_t hits = 0;
    for (int i = sheet->first; i < sheet->count; i++)
        hits += find_image(sheet, sheet->rows[i].cells[0]) != 0;
    return hits >= sheet->dataset->total || hits == sheet->count - sheet->first;
}

QcTensor *qc_labels_of_text(QcDataset *dataset, const char *path, QcClasses *classes, GError **error) {
    g_autoptr(QcCsv) table = qc_csv_read(path, error);
    if (!table)
        return NULL;
    g_autoptr(GHashTable) images = index_images(dataset->files);
    Sheet sheet = {
        dataset,           path, (const QcRow *)table->rows->data, (int)table->rows->len, .images = images,
        .classes = classes};
    if (!find_columns(&sheet, error))
        return NULL;
    if (sheet.file == QC_NONE && numbers_name_images(&sheet))
        sheet.file = 0;
    if (sheet.file != QC_NONE && dataset->files)
        return labels_by_name(&sheet, error);
    if (sheet.file != QC_NONE || dataset->files)
        qc_dataset_note(dataset, "%s: its rows are matched to the samples by order%s", path,
                        dataset->files ? ", the files sorted by name" : "");
    return labels_by_order(&sheet, error);
}
