#include "tests/support/sweep.h"

#include <math.h>
#include <stdio.h>

#include "harness/run.h"
#include "harness/subject/inject.h"
#include "harness/verdict/causes.h"
#include "quantized/kernels.h"
#include "tests/support/saturates.h"

enum { RUINED_DB = 10 };

static double output_db(const QcResult *result) {
    double worst = QC_MAX_SQNR_DB;
    for (guint i = 0; i < result->outputs->len; i++)
        worst =
            fmin(worst, qc_error_stats_sqnr_db(&((const QcOutputResult *)result->outputs->pdata[i])->error));
    return worst;
}

static bool changed_nothing(const QcResult *healthy, const QcResult *result) {
    bool same = result->nodes->len == healthy->nodes->len &&
                result->findings->len == healthy->findings->len && output_db(result) == output_db(healthy);
    for (guint i = 0; same && i < result->nodes->len; i++) {
        const QcNodeResult *before = healthy->nodes->pdata[i], *after = result->nodes->pdata[i];
        same = before->shadow.noise == after->shadow.noise &&
               before->cumulative.noise == after->cumulative.noise;
    }
    return same;
}

static int count_errors(const QcResult *result) {
    int errors = 0;
    for (guint i = 0; i < result->findings->len; i++)
        errors += ((const QcFinding *)result->findings->pdata[i])->severity == QC_SEVERITY_ERROR;
    return errors;
}

static void print_findings(const QcResult *result) {
    for (guint i = 0; i < MIN(result->findings->len, 3); i++) {
        const QcFinding *finding = result->findings->pdata[i];
        printf(" %s%s@%s", (const char *[]){"", "warning:", "note:"}[finding->severity], finding->cause,
               finding->tensor ? finding->tensor : "");
    }
    puts(result->findings->len ? "" : " nothing");
    (void)fflush(stdout);
}

static void score(TestSweep *sweep, const TestPlant *plant, const QcResult *healthy) {
    const QcResult *result = plant->result;

    if (changed_nothing(healthy, result)) {
        sweep->unchanged++;
        return;
    }
    const QcFinding *first = result->findings->len ? result->findings->pdata[0] : &(QcFinding){0};
    bool passed = result->verdict != QC_VERDICT_FAIL;
    bool may_pass = qc_cause_find(plant->cause)->kind >= QC_CHOICE && output_db(result) >= RUINED_DB;
    bool right_node = (!passed || may_pass) && g_strcmp0(first->tensor, plant->tensor) == 0;
    bool right_cause = right_node && g_strcmp0(first->cause, plant->cause) == 0;
    sweep->planted++;
    sweep->passed += passed;
    sweep->quiet += output_db(result) > output_db(healthy) - 3;
    sweep->right_node += right_node;
    sweep->right_cause += right_cause;
    sweep->extra_errors += count_errors(result) > 1;
    if (sweep->verbose && (!right_cause || count_errors(result) > 1)) {
        printf("%s --inject %s should give %s, and gave", plant->suite_path, plant->inject, plant->cause);
        print_findings(result);
    }
    if (sweep->visit)
        sweep->visit(plant, sweep->data);
}

static void set_expectations_aside(QcExpectations *expect) {
    GArray *lists[] = {expect->fused, expect->max_abs_error, expect->min_sqnr_db, expect->min_agreement,
                       expect->max_top1_drop};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        g_array_set_size(lists[i], 0);
    g_clear_pointer(&expect->findings, g_array_unref);
}

void test_sweep_faults(TestSweep *sweep, const char *path, QcSuite *suite) {
    g_autoptr(GError) error = NULL;
    set_expectations_aside(&suite->expect);
    g_autoptr(QcJob) job = qc_job_open(suite, true, &error);
    g_autoptr(QcResult) healthy = job ? qc_job_run(job, NULL, &error) : NULL;
    g_assert_no_error(error);
    g_assert(healthy && count_errors(healthy) == 0);
    for (const QcFaultKind *kind = QC_FAULTS; kind->name; kind++) {
        int stride = MAX(sweep->stride, 1), offset = (int)(kind - QC_FAULTS) % stride;
        for (guint n = offset;
             (!sweep->only || g_str_equal(sweep->only, kind->name)) && n < healthy->nodes->len; n += stride) {
            const char *tensor = ((const QcNodeResult *)healthy->nodes->pdata[n])->tensor;
            g_free(suite->inject);
            suite->inject = g_strconcat(kind->name, "@", tensor, NULL);
            g_autoptr(QcResult) result = qc_job_run(job, NULL, &error);
            if (result)
                score(sweep, &(TestPlant){path, suite->inject, kind->cause, tensor, result}, healthy);
            else if (error->code != QC_ERROR_UNSUPPORTED)
                g_error("%s --inject %s: %s", path, suite->inject, error->message);
            g_clear_error(&error);
        }
    }
}

void test_sweep_quick_slice(TestSweep *sweep) {
    static const struct {
        const char *path;
        int stride;
    } SLICE[] = {
        {QCHECK_SOURCE_DIR "/suites/mlp", 1},
        {QCHECK_SOURCE_DIR "/suites/mobilenet", 19},
        {QCHECK_SOURCE_DIR "/suites/unet", 11},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(SLICE); i++) {
        g_autoptr(QcSuite) suite = qc_suite_open(SLICE[i].path, NULL);
        g_assert(suite);
        sweep->stride = SLICE[i].stride;
        test_sweep_faults(sweep, SLICE[i].path, suite);
    }
}

static bool may_saturate(const QcSuite *suite) {
    const QcRule *global = suite->rules->pdata[0];
    return g_str_equal(suite->backend, "onednn") && test_onednn_saturates() && global->qconfig &&
           global->qconfig->weight.bits == 8;
}

static int count_errors_of(const QcResult *result, const QcCause *cause) {
    int errors = 0;
    for (guint i = 0; i < result->findings->len; i++) {
        const QcFinding *finding = result->findings->pdata[i];
        errors += finding->severity == QC_SEVERITY_ERROR && qc_finding_is(finding, cause);
    }
    return errors;
}

static bool is_healthy(TestHealth *health, const QcSuite *suite, const QcResult *result) {
    int saturated = may_saturate(suite) ? count_errors_of(result, &QC_ACCUMULATOR_SATURATION) : 0;
    /* Calibration can miss a heavy tail. Such an error is right if the end-to-end run's outputs are
     * ruined. */
    int ruined = 0;
    for (const QcCause *const *cause = QC_CAUSES; output_db(result) < RUINED_DB && *cause; cause++)
        ruined +=
            (*cause)->kind == QC_CHOICE || *cause == &QC_OUTPUT_RUINED ? count_errors_of(result, *cause) : 0;
    health->nodes += (int)result->nodes->len;
    health->saturated += saturated > 0;
    health->ruined += ruined > 0;
    health->inconclusive += result->verdict == QC_VERDICT_INCONCLUSIVE;
    return count_errors(result) == saturated + ruined;
}

void test_sweep_healthy(TestHealth *health, const char *folder, int first_seed, int count) {
    for (int seed = first_seed; seed < first_seed + count; seed++) {
        g_autofree char *path = g_strdup_printf("%s/%d", folder, seed);
        g_autoptr(GError) error = NULL;
        test_write_random_suite(path, seed);
        g_autoptr(QcSuite) suite = qc_suite_open(path, &error);
        g_autoptr(QcJob) job = suite ? qc_job_open(suite, true, &error) : NULL;
        g_autoptr(QcResult) result = job ? qc_job_run(job, NULL, &error) : NULL;
        health->graphs++;
        if (result && is_healthy(health, suite, result))
            continue;
        health->failed++;
        printf("qcheck run %s gave", path);
        if (result)
            print_findings(result);
        else
            printf(" %s\n", error->message);
    }
}
