/* Holds a run against an earlier one. Nodes are judged by their shadow run, where a flipped tie stays local;
 * in the cumulative run ties spread, so that one only gets a loose bound at the outputs. */
#include "harness/verdict/baseline.h"

#include <math.h>

#include "harness/verdict.h"
#include "reports/store/text.h"

const QcCause QC_REGRESSION = {
    "regression",
    "any",
    QC_QUALITY,
    "a node is worse than in the baseline",
    "The finding is at the first node that lost its fusion or its quantization, or whose own (shadow) SQNR "
    "fell by more than 1 dB. Another thread count, oneDNN version or way of breaking ties moves it far less.",
    "`qcheck diff BASELINE RUN` shows what changed around it; if that was meant, make this run the baseline",
};

static const double NODE_DROP_DB = 1, END_TO_END_DROP_DB = 2;
static const double FLOAT_ROUNDING_DB = 90; /* above this, a figure only tells how a kernel orders its sums */

typedef struct {
    const char *what;   /* NULL if nothing got worse */
    double before, now; /* in dB; NAN if it is no figure that got worse */
} Loss;

typedef struct {
    const QcResult *baseline;
    QcResult *result;
    GHashTable *old_rows, *new_rows;
    GHashTable *old_groups; /* the baseline's fused rows, by each of their source nodes */
    bool same_data;
} Comparison;

static void clear_comparison(Comparison *comparison) {
    g_hash_table_unref(comparison->old_rows);
    g_hash_table_unref(comparison->new_rows);
    g_hash_table_unref(comparison->old_groups);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Comparison, clear_comparison)

static Loss fall(const char *what, double before, double now, double allowed_db) {
    bool fell = !isnan(before) && fmin(before, FLOAT_ROUNDING_DB) - now > allowed_db;
    return (Loss){fell ? what : NULL, before, now};
}

/* The error energy of a small tensor swings when a few ties fall the other way. */
static Loss own_fall(const QcErrorStats *before, const QcErrorStats *now) {
    return fall("node's own SQNR", qc_error_stats_sqnr_db(before), qc_error_stats_sqnr_db(now),
                NODE_DROP_DB + 10 * log10(1 + 2 / sqrt(fmax(now->count, 1))));
}

static Loss end_to_end_fall(const char *what, const QcErrorStats *before, const QcErrorStats *now) {
    return fall(what, qc_error_stats_sqnr_db(before), qc_error_stats_sqnr_db(now),
                END_TO_END_DROP_DB + qc_noise_scatter_db(now->count));
}

static Loss loss_of(const Comparison *comparison, const QcNodeResult *old, const QcNodeResult *row) {
    guint had = g_strv_length(old->nodes), has = g_strv_length(row->nodes);
    if (old->fused && (!row->fused || has < had))
        return (Loss){"the node lost its fusion", NAN, NAN};
    if (old->quantized && !row->quantized)
        return (Loss){"the node was quantized in the baseline, and now runs in float", NAN, NAN};
    if (has > had)
        return (Loss){0}; /* it fuses more than it did, so its figures are another group's */
    Loss loss = comparison->same_data ? own_fall(&old->shadow, &row->shadow) : (Loss){0};
    if (!loss.what)
        loss = fall("SQNR of its weights", old->weight_sqnr_db, row->weight_sqnr_db, NODE_DROP_DB);
    return loss.what || !comparison->same_data
               ? loss
               : end_to_end_fall("recorded SQNR", &old->recorded, &row->recorded);
}

static QcFinding *report(const Comparison *comparison, const char *tensor, Loss loss) {
    QcFinding *finding = isnan(loss.before)
                             ? qc_report_general(comparison->result, &QC_REGRESSION, "%s", loss.what)
                             : qc_report_general(comparison->result, &QC_REGRESSION,
                                                 "the %s fell from %.1f dB in the baseline to %.1f dB",
                                                 loss.what, loss.before, loss.now);
    finding->tensor = g_strdup(tensor);
    if (!isnan(loss.before)) {
        qc_finding_figure(finding, "baseline_db", loss.before);
        qc_finding_figure(finding, "now_db", loss.now);
    }
    const QcNodeResult *old = qc_result_lookup(comparison->old_rows, tensor);
    const QcNodeResult *row = qc_result_lookup(comparison->new_rows, tensor);
    if (!old || !row)
        return finding;
    const QcNodeResult *whole = g_strv_length(old->nodes) > g_strv_length(row->nodes) ? old : row;
    g_strfreev(finding->nodes);
    finding->nodes = g_strdupv(whole->nodes);
    finding->ops = g_strdup(whole->op);
    if (old->op && row->op && !g_str_equal(old->op, row->op))
        qc_finding_detail(finding, "the baseline ran %s, and this run %s", old->op, row->op);
    if (old->qconfig && row->qconfig && !g_str_equal(old->qconfig, row->qconfig))
        qc_finding_detail(finding, "its qconfig was %s, and is %s", old->qconfig, row->qconfig);
    return finding;
}

/* A stored name has its bytes that are not UTF-8 spelt out. */
static const void *lookup_stored(GHashTable *table, const char *name) {
    g_autofree char *stored = qc_text_valid(name);
    return g_hash_table_lookup(table, stored);
}

static const QcNodeResult *earlier_row(const Comparison *comparison, const QcNodeResult *row) {
    const QcNodeResult *old = qc_result_lookup(comparison->old_rows, row->tensor);
    return old || !row->nodes[0] ? old : lookup_stored(comparison->old_groups, row->nodes[0]);
}

/* A group that fell apart is told once, under the tensor that it had. Gives whether that settled it. */
static bool compare_nodes(const Comparison *comparison) {
    const GPtrArray *rows = comparison->result->nodes;
    g_autoptr(GHashTable) worse = g_hash_table_new(NULL, NULL);
    QcFinding *first = NULL;
    bool compared = false;
    for (guint i = 0; i < rows->len; i++) {
        const QcNodeResult *row = rows->pdata[i], *old = earlier_row(comparison, row);
        Loss loss = old ? loss_of(comparison, old, row) : (Loss){0};
        compared |= old && !row->is_input;
        if (loss.what && g_hash_table_add(worse, (void *)old) && !first)
            first =
                report(comparison,
                       qc_result_lookup(comparison->new_rows, old->tensor) ? old->tensor : row->tensor, loss);
    }
    guint later = first ? g_hash_table_size(worse) - 1 : 0;
    if (later > 0)
        qc_finding_detail(first, "%u later node%s worse too", later, later == 1 ? " is" : "s are");
    if (!compared && !first)
        qc_finding_help(
            qc_report_general(comparison->result, &QC_REGRESSION,
                              "the baseline has none of this run's nodes, so nothing could be compared"),
            "pass an earlier run of the same suite as --baseline");
    return first || !compared;
}

/* Many small losses can add up at an output with no node standing out. */
static void compare_outputs(const Comparison *comparison) {
    const GPtrArray *before = comparison->baseline->outputs, *now = comparison->result->outputs;
    g_autoptr(GHashTable) old_outputs = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < before->len; i++)
        g_hash_table_insert(old_outputs, ((QcOutputResult *)before->pdata[i])->tensor, before->pdata[i]);
    for (guint i = 0; i < now->len; i++) {
        const QcOutputResult *output = now->pdata[i], *old = lookup_stored(old_outputs, output->tensor);
        Loss loss = old ? end_to_end_fall("output's SQNR", &old->error, &output->error) : (Loss){0};
        if (loss.what) {
            report(comparison, output->tensor, loss);
            return;
        }
    }
}

static bool differ_in(const json_t *a, const json_t *b, const char *key) {
    const json_t *first = json_object_get(a, key), *second = json_object_get(b, key);
    return first != second && !json_equal(first, second);
}

const char *qc_changed_data(const json_t *before, const json_t *now) {
    static const char *const PARTS[][2] = {{"preprocess_checksum", "preprocessing"},
                                           {"inputs_checksum", "inputs"},
                                           {"calibration_checksum", "calibration data"}};
    bool known = json_object_get(before, "inputs_checksum") && json_object_get(now, "inputs_checksum");
    for (size_t i = 0; known && i < G_N_ELEMENTS(PARTS); i++)
        if (differ_in(before, now, PARTS[i][0]))
            return PARTS[i][1];
    return NULL;
}

/* A baseline without checksums tells only its seeds and how many samples it had. */
static const char *other_data(const QcResult *baseline, const QcResult *result) {
    const json_t *before = json_object_get(baseline->environment, "seeds"),
                 *now = json_object_get(result->environment, "seeds");
    const char *changed = qc_changed_data(baseline->environment, result->environment);
    if (!changed && (baseline->samples != result->samples || differ_in(before, now, "inputs")))
        return "inputs";
    return !changed && differ_in(before, now, "calibration") ? "calibration data" : changed;
}

static void add_notes(const QcResult *baseline, QcResult *result) {
    if (differ_in(baseline->environment, result->environment, "model_sha256"))
        g_ptr_array_add(result->notes, g_strdup("the baseline ran another model file"));
    if (differ_in(json_object_get(baseline->environment, "seeds"),
                  json_object_get(result->environment, "seeds"), "weights"))
        g_ptr_array_add(result->notes, g_strdup("the baseline ran weights of another seed"));
}

#define OF_THE_BASELINE "the baseline " /* how each reason that concerns it begins */

/* Or a loss would be red for one night, and the baseline of the next. */
static bool is_unaccepted(const QcResult *baseline) {
    return qc_result_has_error(baseline) ||
           (baseline->verdict_reason && g_str_has_prefix(baseline->verdict_reason, OF_THE_BASELINE));
}

char *qc_baseline_apply(const QcResult *baseline, QcResult *result) {
    const char *changed = other_data(baseline, result);
    g_auto(Comparison) comparison = {baseline,
                                     result,
                                     qc_result_index(baseline),
                                     qc_result_index(result),
                                     g_hash_table_new(g_str_hash, g_str_equal),
                                     !changed};
    for (guint i = 0; i < baseline->nodes->len; i++) {
        QcNodeResult *old = baseline->nodes->pdata[i];
        for (char **name = old->nodes; old->fused && *name; name++)
            g_hash_table_insert(comparison.old_groups, *name, old);
    }
    add_notes(baseline, result);
    if (!compare_nodes(&comparison) && !changed)
        compare_outputs(&comparison);
    if (changed)
        return g_strdup_printf(OF_THE_BASELINE "had other %s, so its figures cannot be compared; undo that "
                                               "change, or take it with --accept",
                               changed);
    return g_strdup(is_unaccepted(baseline) ? OF_THE_BASELINE
                        "did not pass, so it could hide a loss; give the "
                        "last run that passed, or take this one with --accept"
                                            : NULL);
}

/* It must be nowhere worse. Were every green night the next baseline, a loss of half a dB a night would never
 * go red. */
bool qc_baseline_is_outgrown(const QcResult *baseline, const QcResult *result) {
    const double GAIN_DB = 1, TIES_DB = 0.1;
    g_autoptr(GHashTable) old_rows = qc_result_index(baseline);
    double most = 0, least = 0;
    for (guint i = 0; i < result->nodes->len; i++) {
        const QcNodeResult *row = result->nodes->pdata[i], *old = qc_result_lookup(old_rows, row->tensor);
        if (!old)
            return true; /* it passed, so it fuses more, or the model has changed */
        double gain = qc_error_stats_sqnr_db(&row->shadow) - qc_error_stats_sqnr_db(&old->shadow);
        most = fmax(most, gain);
        least = fmin(least, gain);
    }
    bool gains_checksums = !qc_result_environment(baseline, "inputs_checksum");
    return baseline->nodes->len != result->nodes->len ||
           (least > -TIES_DB && (most > GAIN_DB || gains_checksums));
}
