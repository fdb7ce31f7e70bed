/* What a large job does differently: fewer rows replayed, a log within its budget, and early refusals. */
#include <sys/stat.h>

#include "harness/run.h"
#include "harness/run/room.h"
#include "tests/support/command.h"
#include "tests/support/twins.h"

static QcResult *run_as_heavy(const char *name, const char *inject) {
    g_autofree char *path = g_build_filename(QCHECK_SOURCE_DIR, "suites", name, NULL);
    g_autoptr(QcSuite) suite = qc_suite_open(path, NULL);
    assert_true(qc_suite_override(
        suite, "inputs", "{seed: 2, samples: 2, dims: {S: 80, T: 80}, range: {ids: [0, 95], mask: [1, 1]}}",
        NULL));
    assert_true(qc_suite_override(suite, "decode", NULL, NULL));
    if (inject)
        assert_true(qc_suite_override(suite, "candidate", NULL, NULL) &&
                    qc_suite_override(suite, "inject", inject, NULL));
    g_autoptr(GError) error = NULL;
    g_autoptr(QcJob) job = qc_job_open(suite, true, &error);
    assert_no_error(error);
    job->workload.is_heavy = true;
    QcResult *result = qc_job_run(job, NULL, &error);
    assert_no_error(error);
    return result;
}

static void some_rows_give_the_same_verdicts(G_GNUC_UNUSED void **state) {
    g_autoptr(QcResult) healthy = run_as_heavy("decoder", NULL),
                        twin = run_as_heavy("decoder-injected", NULL),
                        scaled = run_as_heavy("decoder", "scale-weights");
    assert_string_equal(test_errors(healthy), "");
    assert_int_equal(qc_result_tally(healthy).checked, qc_result_tally(healthy).nodes);
    assert_contains(test_notes(healthy), " rows");
    assert_contains(test_errors(twin), "attribute-changed@layers.1.attention");
    assert_contains(test_errors(scaled), "weight-");
}

#define ROUNDED(tensor, scale)                                                                               \
    tensor "_q = QuantizeLinear(" tensor ", " scale ", z) " tensor "_r = DequantizeLinear(" tensor           \
           "_q, " scale ", z)"

static json_t *blame_in_batches_of(int batch, uint64_t order) {
    static const char GRAPH[] = "g (float[N,16] x, float[16,16] u, float[16,16] v, float[16,16] w) => (y) "
                                "<float fine = {0.25}, float coarse = {1.5}, int8 z = {3}> {"
                                "a = MatMul(x, u) %s b = Tanh(a_r) c = MatMul(b, v) d = Sin(c) e = Add(d, b) "
                                "%s f = Tanh(e_r) y = MatMul(f, w) }";
    g_autoptr(QcGraph) model = test_seeded_graph(GRAPH, "a_r = Identity(a)", "e_r = Identity(e)"),
                       candidate = test_seeded_graph(GRAPH, ROUNDED("a", "fine"), ROUNDED("e", "coarse"));
    g_autoptr(QcJob) job = test_twins_job(model, candidate, order);
    QcSuite suite = *job->suite;
    suite.batch = batch;
    job->suite = &suite;
    job->workload.is_heavy = true;
    g_autoptr(QcResult) result = qc_job_run(job, NULL, NULL);
    for (guint i = 0; i < result->findings->len; i++) {
        const QcFinding *finding = result->findings->pdata[i];
        if (json_object_get(finding->evidence, "blame"))
            return json_incref(finding->evidence);
    }
    fail_msg("nothing was blamed");
    return NULL;
}

static double first_alone_db(const json_t *evidence) {
    return json_real_value(
        json_object_get(json_array_get(json_object_get(evidence, "blame"), 0), "alone_db"));
}

/* One sample at a time, trials start from tensors of the measured runs; otherwise from the inputs. */
static void trials_give_the_same_from_wherever_they_start(G_GNUC_UNUSED void **state) {
    json_t *whole = blame_in_batches_of(2, 0);
    double gain = json_real_value(json_object_get(whole, "gain_db"));
    assert_true(gain > 3);
    for (uint64_t order = 0; order < 3; order++) {
        json_t *started = blame_in_batches_of(1, order);
        assert_near(json_real_value(json_object_get(started, "gain_db")), gain, 0.01);
        assert_near(first_alone_db(started), first_alone_db(whole), 0.01);
        json_decref(started);
    }
    json_decref(whole);
}

static void write_chain(const char *file, double last_shift) {
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "m (float[N,1,1000,1000] t0) => (y) <float c = {%g}> {", last_shift);
    for (int i = 0; i < 22; i++)
        g_string_append_printf(text, " t%d = %s (t%d)", i + 1, i % 2 ? "Neg" : "Abs", i);
    test_write(file, g_string_append(text, " late = Add (t22, c) y = Abs (late) }")->str);
}

static void the_log_keeps_the_outputs_and_the_findings_first(G_GNUC_UNUSED void **state) {
    write_chain("model.onnxtxt", 1);
    write_chain("candidate.onnxtxt", 1.5);
    assert_qcheck(
        1, "to stay within 256 MiB",
        "run model.onnxtxt --candidate candidate.onnxtxt --inputs '{seed: 1, samples: 2}' --out run");
    struct stat log;
    assert_int_equal(stat(test_path("run/activations.h5"), &log), 0);
    assert_in_range(log.st_size, 1, 256 << 20);
    assert_qcheck(0, "worst elements", "show run late");
    assert_qcheck(0, "", "show run y --out y");
    assert_qcheck(0, "", "diff y y");
    assert_qcheck(0, "--keep", "show run t9");
    assert_qcheck(2, "--keep", "show run t9 --out t9");
}

static void a_job_that_cannot_fit_is_told_what_it_needs(G_GNUC_UNUSED void **state) {
    g_autoptr(GError) memory = NULL, disk = NULL;
    QcJob job = {.workload = {.largest = 1e9}};
    assert_false(qc_require_memory(&job, 1 << 20, &memory));
    assert_contains(memory->message, "needs at least 11.2");
    assert_false(qc_require_disk(test_path("."), 1e18, &disk));
    assert_contains(disk->message, "--keep N");
    assert_true(qc_require_disk(test_path("."), 1, NULL));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(some_rows_give_the_same_verdicts),
        cmocka_unit_test(trials_give_the_same_from_wherever_they_start),
        cmocka_unit_test(the_log_keeps_the_outputs_and_the_findings_first),
        cmocka_unit_test(a_job_that_cannot_fit_is_told_what_it_needs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
