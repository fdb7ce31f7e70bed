#include "harness/verdict/expect.h"

#include <math.h>

#include "harness/verdict/causes.h"

const QcCause QC_EXPECTATION = {
    "expectation",
    "any",
    QC_QUALITY,
    "the suite's `expect` does not hold",
    "A bound, a count of fused groups or the list of findings in the suite's `expect` was not met. A figure "
    "that could not be measured meets no bound. When another error explains the miss, this is only a note.",
    "if the new figure is right, change the bound, in the suite's `expect` or the flag --min-sqnr",
};

/* Bounds on figures that only some outputs have. One that names no output holds for all of those. */
static const struct {
    const char *key;
    size_t bounds, figure;
} SEQUENCE_BOUNDS[] = {
    {"max_kl_divergence", offsetof(QcExpectations, max_kl_divergence),
     offsetof(QcOutputResult, kl_divergence)},
    {"min_top1_agreement", offsetof(QcExpectations, min_top1_agreement),
     offsetof(QcOutputResult, top1_agreement)},
    {"max_perplexity", offsetof(QcExpectations, max_perplexity), offsetof(QcOutputResult, perplexity)},
    {"min_pooled_cosine", offsetof(QcExpectations, min_pooled_cosine),
     offsetof(QcOutputResult, pooled_cosine)},
};

#define BOUNDS_OF(expect, k) G_STRUCT_MEMBER(GArray *, expect, SEQUENCE_BOUNDS[k].bounds)
#define FIGURE_OF(output, k) G_STRUCT_MEMBER(double, output, SEQUENCE_BOUNDS[k].figure)

static bool validate_outputs(const GArray *bounds, const char *key, const QcGraph *model, GError **error) {
    for (guint b = 0; b < bounds->len; b++) {
        const char *name = g_array_index(bounds, QcBound, b).output;
        bool known = !name;
        for (int i = 0; !known && i < model->n_outputs; i++)
            known = g_str_equal(name, model->values[model->outputs[i]]->name);
        if (!known)
            return qc_fail(error, "expect.%s: the model has no output '%s'; its first is '%s'", key, name,
                           model->values[model->outputs[0]]->name);
    }
    return true;
}

/* The first output that a top-1 bound names, other than `except`; or NULL. */
static const char *named_classifier(const QcExpectations *expect, const char *except) {
    const GArray *kinds[] = {expect->min_agreement, expect->max_top1_drop};
    for (size_t k = 0; k < G_N_ELEMENTS(kinds); k++) {
        for (guint b = 0; b < kinds[k]->len; b++) {
            const char *name = g_array_index(kinds[k], QcBound, b).output;
            if (name && g_strcmp0(name, except) != 0)
                return name;
        }
    }
    return NULL;
}

bool qc_expectations_allow_classifier(const QcExpectations *expect, const char *output) {
    return !named_classifier(expect, output);
}

bool qc_expectations_validate(const QcExpectations *expect, const QcGraph *model, GError **error) {
    for (guint i = 0; expect->findings && i < expect->findings->len; i++) {
        const char *cause = g_array_index(expect->findings, QcExpectedFinding, i).cause;
        if (!qc_cause_find(cause))
            return qc_fail(error, "expect.findings: there is no cause '%s'; `qcheck explain` lists them",
                           cause);
    }
    const char *first = named_classifier(expect, NULL), *second = named_classifier(expect, first);
    if (second)
        return qc_fail(
            error,
            "expect: top-1 is taken from one output, and both '%s' and '%s' are named for it; keep one",
            first, second);
    for (size_t k = 0; k < G_N_ELEMENTS(SEQUENCE_BOUNDS); k++)
        if (!validate_outputs(BOUNDS_OF(expect, k), SEQUENCE_BOUNDS[k].key, model, error))
            return false;
    return validate_outputs(expect->max_abs_error, "max_abs_error", model, error) &&
           validate_outputs(expect->min_sqnr_db, "min_sqnr_db", model, error) &&
           validate_outputs(expect->min_agreement, "min_agreement", model, error) &&
           validate_outputs(expect->max_top1_drop, "max_top1_drop", model, error);
}

static const QcBound *bound_on(const GArray *bounds, const char *output, bool unnamed_too) {
    for (guint b = 0; b < bounds->len; b++) {
        const QcBound *bound = &g_array_index(bounds, QcBound, b);
        if (bound->output ? g_str_equal(bound->output, output) : unnamed_too)
            return bound;
    }
    return NULL;
}

bool qc_expectations_bound(const QcExpectations *expect, const QcOutputResult *result, bool only,
                           double *floor_db) {
    const char *output = result->tensor;
    const QcBound *floor = bound_on(expect->min_sqnr_db, output, true);
    *floor_db = floor ? floor->value : NAN;
    for (size_t k = 0; k < G_N_ELEMENTS(SEQUENCE_BOUNDS); k++)
        if (!isnan(FIGURE_OF(result, k)) && bound_on(BOUNDS_OF(expect, k), output, true))
            return true;
    return floor || bound_on(expect->max_abs_error, output, true) ||
           bound_on(expect->min_agreement, output, only) || bound_on(expect->max_top1_drop, output, only);
}

static QcFinding *describe_miss(QcFinding *finding, const char *key, const char *tensor, double measured,
                                double bound) {
    g_free(finding->message);
    finding->message =
        isnan(measured)
            ? g_strdup_printf("the suite expects %s: %g, which this run could not measure", key, bound)
            : g_strdup_printf("the suite expects %s: %g, and the run gave %.4g", key, bound, measured);
    finding->tensor = g_strdup(tensor);
    qc_finding_figure(finding, "bound", bound);
    qc_finding_figure(finding, "measured", measured);
    return finding;
}

QcObservation *qc_observe_min_sqnr(const QcCheck *check, const QcOutputResult *output) {
    const QcBound *floor = bound_on(check->job->suite->expect.min_sqnr_db, output->tensor, true);
    double db = qc_error_stats_sqnr_db(&output->error);
    QcObservation *seen =
        floor && !(db >= floor->value) ? qc_report(check, NULL, &QC_EXPECTATION, "missed") : NULL;
    if (seen)
        describe_miss(seen->account, "min_sqnr_db", output->tensor, db, floor->value);
    return seen;
}

static void hold_to_bound(QcResult *result, const char *key, const char *tensor, double measured,
                          double bound) {
    /* Percentages of a count meet a round bound only up to rounding. */
    double slack = 1e-9 * fabs(bound);
    if (g_str_has_prefix(key, "min_") ? measured >= bound - slack : measured <= bound + slack)
        return;
    QcFinding *finding =
        describe_miss(qc_report_general(result, &QC_EXPECTATION, "missed"), key, tensor, measured, bound);
    if (isnan(measured) && !tensor &&
        g_strv_contains((const char *[]){"min_agreement", "max_top1_drop", NULL}, key))
        qc_finding_help(finding, "top-1 needs labels, and an output that holds one score per class");
}

void qc_expectations_hold_sqnr(const QcExpectations *expect, QcResult *result) {
    for (guint i = 0; i < result->outputs->len; i++) {
        const QcOutputResult *output = result->outputs->pdata[i];
        const QcBound *floor = bound_on(expect->min_sqnr_db, output->tensor, true);
        if (floor)
            hold_to_bound(result, "min_sqnr_db", output->tensor, qc_error_stats_sqnr_db(&output->error),
                          floor->value);
    }
}

static double largest_error(const QcErrorStats *stats) {
    return stats->count > 0 && stats->non_finite == 0 ? stats->max_abs_error : NAN;
}

static void hold_sequence_figures(const QcExpectations *expect, size_t k, QcResult *result) {
    const GArray *bounds = BOUNDS_OF(expect, k);
    bool held = bounds->len == 0;
    for (guint i = 0; i < result->outputs->len; i++) {
        const QcOutputResult *output = result->outputs->pdata[i];
        const QcBound *bound = bound_on(bounds, output->tensor, !isnan(FIGURE_OF(output, k)));
        if (bound)
            hold_to_bound(result, SEQUENCE_BOUNDS[k].key, output->tensor, FIGURE_OF(output, k), bound->value);
        held |= bound != NULL;
    }
    if (!held)
        hold_to_bound(result, SEQUENCE_BOUNDS[k].key, NULL, NAN, g_array_index(bounds, QcBound, 0).value);
}

static void hold_fusions(QcResult *result, const QcFusedCount *wanted) {
    int count = 0;
    for (guint i = 0; i < result->nodes->len; i++)
        count += g_str_equal(((const QcNodeResult *)result->nodes->pdata[i])->op, wanted->op);
    if (count != wanted->count)
        qc_finding_figure(qc_report_general(result, &QC_EXPECTATION,
                                            "the suite expects %d %s, and the run has %d", wanted->count,
                                            wanted->op, count),
                          "bound", wanted->count);
}

static bool mark_expected(QcResult *result, const QcExpectedFinding *wanted) {
    bool found = false;
    for (guint i = 0; i < result->findings->len; i++) {
        QcFinding *finding = result->findings->pdata[i];
        if (g_str_equal(finding->cause, wanted->cause) &&
            (!wanted->at || g_strcmp0(finding->tensor, wanted->at) == 0 ||
             g_strv_contains((const char *const *)finding->nodes, wanted->at)))
            found = finding->expected = true;
    }
    return found;
}

void qc_expectations_apply(const QcExpectations *expect, QcResult *result) {

    for (size_t k = 0; k < G_N_ELEMENTS(SEQUENCE_BOUNDS); k++)
        hold_sequence_figures(expect, k, result);
    for (guint i = 0; i < expect->fused->len; i++)
        hold_fusions(result, &g_array_index(expect->fused, QcFusedCount, i));
    for (guint i = 0; i < result->outputs->len; i++) {
        const QcOutputResult *output = result->outputs->pdata[i];
        const QcBound *bound = bound_on(expect->max_abs_error, output->tensor, true);
        if (bound)
            hold_to_bound(result, "max_abs_error", output->tensor, largest_error(&output->error),
                          bound->value);
    }
    for (guint i = 0; i < expect->min_agreement->len; i++)
        hold_to_bound(result, "min_agreement", NULL, result->agreement,
                      g_array_index(expect->min_agreement, QcBound, i).value);
    for (guint i = 0; i < expect->max_top1_drop->len; i++)
        hold_to_bound(result, "max_top1_drop", NULL, result->float_top1 - result->quantized_top1,
                      g_array_index(expect->max_top1_drop, QcBound, i).value);

    for (guint i = 0; expect->findings && i < expect->findings->len; i++) {
        const QcExpectedFinding *wanted = &g_array_index(expect->findings, QcExpectedFinding, i);
        if (!mark_expected(result, wanted))
            qc_report_general(result, &QC_EXPECTATION,
                              "the suite expects to find %s%s%s, and the run did not", wanted->cause,
                              wanted->at ? " at " : "", wanted->at ? wanted->at : "");
    }
}
