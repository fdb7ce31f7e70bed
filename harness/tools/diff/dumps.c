/* Compares two files of named tensors, a few rows at a time, in the first file's order. */
#include <math.h>

#include "harness/data.h"
#include "harness/tools/diff/parts.h"
#include "reports/render/table.h"
#include "reports/store/hdf5_file.h"
#include "reports/store/text.h"

enum { PIECE_ELEMENTS = 1 << 20, LISTED = 20 };

typedef struct {
    QcDiff *diff;
    QcArchive *a, *b;
    QcTable *later; /* the differences after the first */
    int equal, different, rounded, retyped;
} Comparison;

static void report(Comparison *comparison, const char *name, double sqnr_db, const char *reason) {
    name = *name ? name : "(the array)";
    if (comparison->different++ == 0) {
        qc_diff_say(comparison->diff, "1;31", "first difference:", "%s", name);
        qc_diff_say(comparison->diff, "1;34", "   =", "%s", reason);
        if (!isnan(sqnr_db))
            qc_diff_say(comparison->diff, "1;34", "   =", "B has %s against A", qc_figure_db(sqnr_db).text);
    } else if (comparison->different <= LISTED + 1) {
        qc_table_add(comparison->later, NULL, name, qc_figure_db(sqnr_db).text, reason, NULL);
    }
}

static QcTensor *read_piece(QcArchive *archive, int array, int64_t first, int64_t count, GError **error) {
    QcShape shape = qc_archive_info(archive, array)->shape;
    return shape.rank == 0 || count == shape.dims[0]
               ? qc_archive_read(archive, array, error)
               : qc_archive_read_rows(archive, array, first, count, error);
}

static bool measure(Comparison *comparison, int in_a, int in_b, const char *name, QcGap *gap,
                    GError **error) {
    QcDiff *diff = comparison->diff;
    QcShape shape = qc_archive_info(comparison->a, in_a)->shape;
    int64_t rows = shape.rank ? shape.dims[0] : 1, first = 0;
    size_t row = qc_shape_product(shape, 1, shape.rank);
    int64_t at_once = row ? MAX((int64_t)(PIECE_ELEMENTS / row), 1) : rows;
    do {
        int64_t count = MIN(at_once, rows - first);
        g_autoptr(QcTensor) a = read_piece(comparison->a, in_a, first, count, error);
        g_autoptr(QcTensor) b = a ? read_piece(comparison->b, in_b, first, count, error) : NULL;
        if (!b)
            return false;
        qc_gap_add(gap, a, b, diff->options->exact ? 0 : qc_gap_rounding(a->dtype, b->dtype), 0);
        g_autoptr(QcTensor) difference = diff->dump ? qc_gap_subtract(a, b) : NULL;
        if (difference && !qc_dump_append(diff->dump, *name ? name : "difference", difference, error))
            return false;
        first += count;
    } while (first < rows);
    return true;
}

static bool compare(Comparison *comparison, int in_a, int in_b, GError **error) {
    const QcArrayInfo *a = qc_archive_info(comparison->a, in_a), *b = qc_archive_info(comparison->b, in_b);
    g_autofree char *name = qc_hdf5_decode(*a->name ? a->name : b->name);
    if (!qc_shape_equal(a->shape, b->shape)) {
        g_autofree char *reason = g_strdup_printf("its shape is %s in A and %s in B",
                                                  qc_shape_text(a->shape).text, qc_shape_text(b->shape).text);
        report(comparison, name, NAN, reason);
        return true;
    }
    QcGap gap = {0};
    if (!measure(comparison, in_a, in_b, name, &gap, error))
        return false;
    comparison->retyped += a->dtype != b->dtype;
    comparison->equal += gap.unequal == 0;
    comparison->rounded += gap.unequal > 0 && gap.beyond == 0;
    if (gap.beyond > 0) {
        g_autofree char *reason = qc_gap_describe(&gap, a->shape);
        report(comparison, name, gap.non_finite > 0 ? NAN : qc_sqnr_db(gap.signal, gap.noise), reason);
    }
    return true;
}

/* HDF5 spells "/a/b" as "%2Fa%2Fb" or as the path "a/b". An .npy file's array has no name, and goes with the
 * other file's only array. */
static char *loose_name(const QcArchive *archive, int array, const QcArchive *other) {
    g_autofree char *name = qc_hdf5_decode(qc_archive_info(archive, array)->name);
    bool single = qc_archive_count(archive) == 1 && qc_archive_count(other) == 1;
    return g_strdup(single && !*qc_archive_info(other, 0)->name ? "" : name + (*name == '/'));
}

/* B's arrays that A lacks under their very name, by loose name. */
static GHashTable *index_loosely(const Comparison *comparison) {
    GHashTable *index = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (int in_b = 0; in_b < qc_archive_count(comparison->b); in_b++)
        if (qc_archive_find(comparison->a, qc_archive_info(comparison->b, in_b)->name) == QC_NONE)
            g_hash_table_insert(index, loose_name(comparison->b, in_b, comparison->a),
                                GINT_TO_POINTER(in_b + 1));
    return index;
}

static void report_missing(Comparison *comparison, const QcArrayInfo *array, const char *reason) {
    g_autofree char *name = qc_hdf5_decode(array->name);
    report(comparison, name, NAN, reason);
}

/* What could not be read is not known to be the same. */
static void report_skipped(Comparison *comparison, const QcArchive *archive, const char *reason) {
    const GPtrArray *skipped = qc_archive_skipped(archive);
    for (guint i = 0; i < skipped->len; i++)
        report(comparison, skipped->pdata[i], NAN, reason);
}

static bool compare_all(Comparison *comparison, GError **error) {
    g_autoptr(GHashTable) loose = index_loosely(comparison);
    g_autofree bool *paired = g_new0(bool, qc_archive_count(comparison->b) + 1);
    for (int in_a = 0; in_a < qc_archive_count(comparison->a); in_a++) {
        const QcArrayInfo *array = qc_archive_info(comparison->a, in_a);
        g_autofree char *name = loose_name(comparison->a, in_a, comparison->b);
        int in_b = qc_archive_find(comparison->b, array->name);
        if (in_b == QC_NONE)
            in_b = GPOINTER_TO_INT(g_hash_table_lookup(loose, name)) - 1;
        if (in_b == QC_NONE || paired[in_b])
            report_missing(comparison, array, "it is missing from B");
        else if (compare(comparison, in_a, in_b, error))
            paired[in_b] = true;
        else
            return false;
    }
    for (int in_b = 0; in_b < qc_archive_count(comparison->b); in_b++)
        if (!paired[in_b])
            report_missing(comparison, qc_archive_info(comparison->b, in_b), "it is missing from A");
    report_skipped(comparison, comparison->a, "it cannot be read from A, so it was not compared");
    report_skipped(comparison, comparison->b, "it cannot be read from B, so it was not compared");
    return true;
}

static void conclude(const Comparison *comparison) {
    QcDiff *diff = comparison->diff;
    int tensors = comparison->different + comparison->rounded + comparison->equal;
    diff->differ = comparison->different > 0;
    g_string_append(diff->out, comparison->different > 1 ? "\n" : "");
    qc_table_append_to(comparison->later, diff->out, diff->colour);
    if (comparison->different > LISTED + 1)
        g_string_append_printf(diff->out, "and %d more\n", comparison->different - LISTED - 1);
    g_string_append(diff->out, diff->differ ? "\n" : "");
    if (comparison->retyped)
        qc_diff_say(diff, "1;36", "note:", "%d tensor%s changed dtype; the values were compared",
                    comparison->retyped, qc_plural(comparison->retyped));
    qc_diff_say(diff, diff->differ ? "1;31" : "1;32", diff->differ ? "DIFFERENT" : "SAME",
                "%d tensor%s: %d different, %d within float rounding, %d equal", tensors, qc_plural(tensors),
                comparison->different, comparison->rounded, comparison->equal);
}

bool qc_diff_dumps(QcDiff *diff, GError **error) {
    g_autoptr(QcArchive) a = qc_archive_open(diff->options->a, error);
    g_autoptr(QcArchive) b = a ? qc_archive_open(diff->options->b, error) : NULL;
    g_autoptr(QcTable) later = qc_table_new("also different|>SQNR|");
    Comparison comparison = {diff, a, b, later};
    if (!b || !compare_all(&comparison, error))
        return false;
    conclude(&comparison);
    return true;
}
