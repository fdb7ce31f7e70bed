/* Compares two runs row by row, and tells the first that diverges with what changed around it. */
#include <math.h>
#include <string.h>

#include "harness/tools/diff/parts.h"
#include "reports/render/table.h"
#include "reports/render/wording.h"
#include "reports/store/text.h"

enum { LISTED = 10 };

static const char WHOLE_RUN[] = "(the run as a whole)";

typedef struct {
    const char *tensor;
    const QcNodeResult *nodes[2]; /* either is NULL if that run lacks the row; both, for an input */
    GPtrArray *reasons;
} Row;

typedef struct {
    QcDiff *diff;
    QcDiffSide sides[2];
    GArray *rows;
} Comparison;

static void clear_row(void *row) {
    g_ptr_array_unref(((Row *)row)->reasons);
}

static void clear_comparison(Comparison *comparison) {
    for (QcDiffSide *side = comparison->sides; side < comparison->sides + 2; side++) {
        g_clear_pointer(&side->index, g_hash_table_unref);
        qc_log_free(side->log);
        qc_result_free(side->result);
    }
    g_array_unref(comparison->rows);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Comparison, clear_comparison)

/* A folder with a log that is damaged or another run's is an error; a lone result.json may lie anywhere. */
static bool open_side(QcDiffSide *side, const char *path, bool needs_log, GError **error) {
    side->result = qc_result_load(path, error);
    if (!side->result)
        return false;
    side->index = qc_result_index(side->result);
    g_autoptr(GError) problem = NULL;
    side->log = qc_log_open(path, side->result, &problem);
    bool optional =
        !g_file_test(path, G_FILE_TEST_IS_DIR) || g_error_matches(problem, G_FILE_ERROR, G_FILE_ERROR_NOENT);
    if (side->log || (optional && !needs_log))
        return true;
    g_propagate_prefixed_error(error, g_steal_pointer(&problem), "%s",
                               needs_log ? "--out needs both logs: " : "");
    return false;
}

static Row *add_row(Comparison *comparison, const char *tensor, const QcNodeResult *a,
                    const QcNodeResult *b) {
    Row row = {tensor, {a, b}, g_ptr_array_new_with_free_func(g_free)};
    g_array_append_val(comparison->rows, row);
    return &g_array_index(comparison->rows, Row, comparison->rows->len - 1);
}

static bool has_logs(const Comparison *comparison) {
    return comparison->sides[0].log && comparison->sides[1].log;
}

/* An input gets a row of its own only if it differs. */
static bool compare_inputs(Comparison *comparison, GError **error) {
    const GPtrArray *in_a = comparison->sides[0].result->inputs, *in_b = comparison->sides[1].result->inputs;
    for (guint i = 0; i < MIN(in_a->len, in_b->len); i++) {
        const QcInputResult *a = in_a->pdata[i], *b = in_b->pdata[i];
        g_autoptr(GPtrArray) reasons = g_ptr_array_new_with_free_func(g_free);
        qc_diff_range(reasons, &a->range, &b->range);
        if (has_logs(comparison) && !qc_diff_logged_input(reasons, comparison->sides, a->tensor, error))
            return false;
        if (reasons->len == 0)
            continue;
        Row *row = add_row(comparison, a->tensor, NULL, NULL);
        g_ptr_array_add(row->reasons, g_strdup("the two runs were fed other data"));
        g_ptr_array_extend_and_steal(row->reasons, g_steal_pointer(&reasons));
    }
    return true;
}

/* The source nodes of one run's rows that the other run has too. */
static GHashTable *shared_sources(const Comparison *comparison, int side) {
    GHashTable *sources = g_hash_table_new(g_str_hash, g_str_equal);
    const GPtrArray *nodes = comparison->sides[side].result->nodes;
    for (guint i = 0; i < nodes->len; i++) {
        const QcNodeResult *node = nodes->pdata[i];
        if (!qc_result_lookup(comparison->sides[!side].index, node->tensor))
            continue;
        for (GStrv source = node->nodes; *source; source++)
            if (**source)
                g_hash_table_add(sources, *source);
    }
    return sources;
}

/* A row that the other run fused into a later one is told there, as a change of fusion. */
static void add_lone_row(Comparison *comparison, const QcNodeResult *node, int side,
                         GHashTable *fused_elsewhere) {
    if (node->nodes[0] && g_hash_table_contains(fused_elsewhere, node->nodes[0]))
        return;
    Row *row = add_row(comparison, node->tensor, side ? NULL : node, side ? node : NULL);
    g_ptr_array_add(row->reasons, g_strdup_printf("it is missing from %s", side ? "A" : "B"));
}

/* In A's order, with each row that only B has placed before the row that follows it there. */
static void pair_rows(Comparison *comparison) {
    const GPtrArray *in_a = comparison->sides[0].result->nodes, *in_b = comparison->sides[1].result->nodes;
    g_autoptr(GHashTable) sources_a = shared_sources(comparison, 0);
    g_autoptr(GHashTable) sources_b = shared_sources(comparison, 1);
    guint next_b = 0;
    for (guint i = 0; i <= in_a->len; i++) {
        for (; next_b < in_b->len; next_b++) {
            const QcNodeResult *node = in_b->pdata[next_b];
            if (!qc_result_lookup(comparison->sides[0].index, node->tensor))
                add_lone_row(comparison, node, 1, sources_a);
            else if (i < in_a->len)
                break;
        }
        if (i == in_a->len)
            break;
        const QcNodeResult *a = in_a->pdata[i], *b = qc_result_lookup(comparison->sides[1].index, a->tensor);
        if (b)
            add_row(comparison, a->tensor, a, b);
        else
            add_lone_row(comparison, a, 0, sources_b);
        next_b += b != NULL;
    }
}

static char *key_of(const QcFinding *finding) {
    return g_strconcat(finding->cause, " ", finding->tensor, NULL);
}

/* Regressions are left out: they tell of a baseline, and not of the run. */
static bool is_fault(const QcFinding *finding) {
    return finding->severity == QC_SEVERITY_ERROR && strcmp(finding->cause, "regression") != 0;
}

static void add_lone_errors(Comparison *comparison, int side, GHashTable *reasons_by_tensor,
                            GPtrArray *placeless) {
    const GPtrArray *own = comparison->sides[side].result->findings,
                    *other = comparison->sides[!side].result->findings;
    g_autoptr(GHashTable) known = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < other->len; i++)
        if (is_fault(other->pdata[i]))
            g_hash_table_add(known, key_of(other->pdata[i]));
    for (guint i = 0; i < own->len; i++) {
        const QcFinding *finding = own->pdata[i];
        g_autofree char *key = key_of(finding);
        if (!is_fault(finding) || g_hash_table_contains(known, key))
            continue;
        GPtrArray *reasons = finding->tensor ? g_hash_table_lookup(reasons_by_tensor, finding->tensor) : NULL;
        g_ptr_array_insert(reasons ? reasons : placeless, reasons ? 0 : -1,
                           g_strdup_printf("only %s has error[%s]: %s", side ? "B" : "A", finding->cause,
                                           finding->message ? finding->message : ""));
    }
}

static int count_diverging(const Comparison *comparison) {
    int count = 0;
    for (guint i = 0; i < comparison->rows->len; i++)
        count += g_array_index(comparison->rows, Row, i).reasons->len > 0;
    return count;
}

static void compare_findings(Comparison *comparison) {
    g_autoptr(GHashTable) reasons = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = comparison->rows->len; i-- > 0;) {
        const Row *row = &g_array_index(comparison->rows, Row, i);
        g_hash_table_insert(reasons, (char *)row->tensor, row->reasons);
    }
    g_autoptr(GPtrArray) placeless = g_ptr_array_new_with_free_func(g_free);
    add_lone_errors(comparison, 1, reasons, placeless);
    add_lone_errors(comparison, 0, reasons, placeless);
    if (placeless->len)
        g_ptr_array_extend_and_steal(add_row(comparison, WHOLE_RUN, NULL, NULL)->reasons,
                                     g_steal_pointer(&placeless));
}

/* A fault moves every cumulative figure after it, so those count only where nothing before explains them. */
static void compare_end_to_end(Comparison *comparison) {
    for (guint i = 0; i < comparison->rows->len; i++) {
        Row *row = &g_array_index(comparison->rows, Row, i);
        if (row->nodes[0] && row->nodes[1]) {
            qc_diff_end_to_end(row->reasons, "cumulative", &row->nodes[0]->cumulative,
                               &row->nodes[1]->cumulative);
            qc_diff_end_to_end(row->reasons, "recorded", &row->nodes[0]->recorded, &row->nodes[1]->recorded);
        }
        if (row->reasons->len)
            return;
    }
}

/* For what no row shows: a fault in an output's own dequantization, or a verdict with no error behind it. */
static void compare_outcomes(Comparison *comparison) {
    const QcResult *a = comparison->sides[0].result, *b = comparison->sides[1].result;
    g_autoptr(GPtrArray) reasons = g_ptr_array_new_with_free_func(g_free);
    const char *place = WHOLE_RUN;
    for (guint i = 0; i < MIN(a->outputs->len, b->outputs->len) && reasons->len == 0; i++) {
        const QcOutputResult *in_a = a->outputs->pdata[i], *in_b = b->outputs->pdata[i];
        qc_diff_end_to_end(reasons, "quantized", &in_a->error, &in_b->error);
        place = reasons->len ? in_a->tensor : place;
    }
    if (a->outputs->len != b->outputs->len)
        g_ptr_array_add(reasons,
                        g_strdup_printf("outputs: %u in A, %u in B", a->outputs->len, b->outputs->len));
    if ((a->verdict == QC_VERDICT_INCONCLUSIVE) != (b->verdict == QC_VERDICT_INCONCLUSIVE))
        g_ptr_array_add(reasons, g_strdup("only one of the runs is inconclusive"));
    if (reasons->len)
        g_ptr_array_extend_and_steal(add_row(comparison, place, NULL, NULL)->reasons,
                                     g_steal_pointer(&reasons));
}

static bool compare_rows(Comparison *comparison, GError **error) {
    pair_rows(comparison);
    for (guint i = 0; i < comparison->rows->len; i++) {
        Row *row = &g_array_index(comparison->rows, Row, i);
        const QcNodeResult *a = row->nodes[0], *b = row->nodes[1];
        if (!a || !b)
            continue;
        qc_diff_setup(row->reasons, a, b);
        qc_diff_range(row->reasons, &a->range, &b->range);
        qc_diff_own_figures(row->reasons, a, b);
        if (has_logs(comparison) &&
            !qc_diff_logged(row->reasons, comparison->sides, a, b, comparison->diff->dump, error))
            return false;
    }
    compare_findings(comparison);
    compare_end_to_end(comparison);
    if (count_diverging(comparison) == 0)
        compare_outcomes(comparison);
    return true;
}

static void say_if_changed(QcDiff *diff, const char *what, const char *a, const char *b) {
    if (g_strcmp0(a, b) != 0)
        qc_diff_say(diff, "1;33", "changed:", "%s: %s -> %s", what, a ? a : "none", b ? b : "none");
}

static void say_first(const Comparison *comparison, const Row *row) {
    QcDiff *diff = comparison->diff;
    const QcNodeResult *a = row->nodes[0], *b = row->nodes[1], *either = b ? b : a;
    qc_diff_say(diff, "1;31", "first divergence:", "%s", row->tensor);
    if (either && either->nodes[0])
        qc_diff_say(diff, "1;34", "  -->", "%s (%s)", either->nodes[0], either->op ? either->op : "");
    for (guint i = 0; i < row->reasons->len; i++)
        qc_diff_say(diff, "1;34", "   =", "%s", (const char *)row->reasons->pdata[i]);
    if (either) {
        g_autofree char *command = qc_word_show_command(b ? diff->options->b : diff->options->a, row->tensor);
        qc_diff_say(diff, "1;34", "help:", "%s", command);
    }
    g_string_append_c(diff->out, '\n');
    if (a && b) {
        say_if_changed(diff, "its qconfig", a->qconfig, b->qconfig);
        say_if_changed(diff, "its kernel", a->kernel, b->kernel);
        say_if_changed(diff, "its input type", qc_format(a->input_dtype)->name,
                       qc_format(b->input_dtype)->name);
    }
}

/* Keys in `told` were told already, or always differ. */
static void say_changed_keys(QcDiff *diff, json_t *a, json_t *b, GHashTable *told) {
    json_t *sides[] = {a, b};
    for (int side = 0; side < 2; side++) {
        const char *key = NULL;
        json_t *value = NULL;
        json_object_foreach(sides[side], key, value) {
            g_autofree char *in_a = qc_word_json(json_object_get(a, key));
            g_autofree char *in_b = qc_word_json(json_object_get(b, key));
            if (g_hash_table_add(told, (char *)key))
                say_if_changed(diff, key, in_a, in_b);
        }
    }
}

static void say_surroundings(const Comparison *comparison) {
    const QcResult *a = comparison->sides[0].result, *b = comparison->sides[1].result;
    QcDiff *diff = comparison->diff;
    gsize before = diff->out->len;
    g_autoptr(GHashTable) told = g_hash_table_new(g_str_hash, g_str_equal);
    g_hash_table_add(told, "command");
    say_if_changed(diff, "verdict", qc_verdict_name(a->verdict), qc_verdict_name(b->verdict));
    say_changed_keys(diff, a->environment, b->environment, told);
    say_changed_keys(diff, a->settings, b->settings, told);
    if (diff->out->len == before)
        g_string_append(diff->out, "the suite, the libraries and the CPU are the same\n");
}

static void say_later(const Comparison *comparison, const Row *first, int diverging) {
    g_autoptr(QcTable) table = qc_table_new("also diverging|");
    const Row *end = (const Row *)comparison->rows->data + comparison->rows->len;
    int listed = 0;
    for (const Row *row = first + 1; row < end && listed < LISTED; row++) {
        listed += row->reasons->len > 0;
        if (row->reasons->len)
            qc_table_add(table, NULL, row->tensor, row->reasons->pdata[0], NULL);
    }
    g_string_append(comparison->diff->out, listed ? "\n" : "");
    qc_table_append_to(table, comparison->diff->out, comparison->diff->colour);
    if (diverging > listed + 1)
        g_string_append_printf(comparison->diff->out, "and %d more\n", diverging - listed - 1);
}

static void say_outputs(const Comparison *comparison) {
    const GPtrArray *in_a = comparison->sides[0].result->outputs,
                    *in_b = comparison->sides[1].result->outputs;
    g_autoptr(QcTable) table = qc_table_new("output|>SQNR in A|>in B");
    for (guint i = 0; i < MIN(in_a->len, in_b->len); i++) {
        const QcOutputResult *a = in_a->pdata[i], *b = in_b->pdata[i];
        if (strcmp(a->tensor, b->tensor) == 0)
            qc_table_add(table, NULL, a->tensor, qc_figure_db(qc_error_stats_sqnr_db(&a->error)).text,
                         qc_figure_db(qc_error_stats_sqnr_db(&b->error)).text, NULL);
    }
    g_string_append_c(comparison->diff->out, '\n');
    qc_table_append_to(table, comparison->diff->out, comparison->diff->colour);
}

static void say_unlogged(const Comparison *comparison) {
    const GPtrArray *nodes = comparison->sides[0].result->nodes;
    int unlogged = 0;
    for (guint i = 0; i < nodes->len; i++) {
        const char *tensor = ((const QcNodeResult *)nodes->pdata[i])->tensor;
        g_autoptr(GArray) a = qc_log_batches(comparison->sides[0].log, tensor, "float");
        g_autoptr(GArray) b = qc_log_batches(comparison->sides[1].log, tensor, "float");
        unlogged += (a->len == 0 || b->len == 0) && qc_result_lookup(comparison->sides[1].index, tensor);
    }
    if (unlogged > 0)
        qc_diff_say(
            comparison->diff, "1;36", "note:",
            "%d row%s compared by statistics alone, as a log leaves the elements out; --keep 1 logs them",
            unlogged, unlogged == 1 ? " was" : "s were");
}

static void say_all(const Comparison *comparison) {
    QcDiff *diff = comparison->diff;
    int diverging = count_diverging(comparison), rows = (int)comparison->rows->len;
    const Row *first = (const Row *)comparison->rows->data;
    while (diverging && first->reasons->len == 0)
        first++;
    diff->differ = diverging > 0;
    if (diverging)
        say_first(comparison, first);
    say_surroundings(comparison);
    if (diverging)
        say_later(comparison, first, diverging);
    say_outputs(comparison);
    g_string_append_c(diff->out, '\n');
    if (!has_logs(comparison))
        qc_diff_say(diff, "1;36", "note:", "%s has no log, so a small change in one channel can go unseen",
                    comparison->sides[0].log ? diff->options->b : diff->options->a);
    else
        say_unlogged(comparison);
    if (diverging)
        qc_diff_say(diff, "1;31", "DIFFERENT", "%d of %d rows, first at %s", diverging, rows, first->tensor);
    else
        qc_diff_say(diff, "1;32", "SAME", "%d row%s, up to float rounding and ties", rows, qc_plural(rows));
}

bool qc_diff_runs(QcDiff *diff, GError **error) {
    g_auto(Comparison) comparison = {diff, .rows = g_array_new(FALSE, FALSE, sizeof(Row))};
    g_array_set_clear_func(comparison.rows, clear_row);
    if (!open_side(&comparison.sides[0], diff->options->a, diff->dump != NULL, error) ||
        !open_side(&comparison.sides[1], diff->options->b, diff->dump != NULL, error) ||
        !compare_inputs(&comparison, error) || !compare_rows(&comparison, error))
        return false;
    say_all(&comparison);
    return true;
}
