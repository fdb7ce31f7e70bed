/* The verdict and the findings do not depend on the order of samples or nodes, on names, or on threads. Each
 * seed is a random model with a random fault. QCHECK_SEEDS sets how many are tried. */
#include <omp.h>

#include "harness/run.h"
#include "harness/subject/inject.h"
#include "tests/support/sweep.h"
#include "tests/support/twins.h"

static int seeds(void) {
    const char *asked = g_getenv("QCHECK_SEEDS");
    return asked ? (int)g_ascii_strtoll(asked, NULL, 10) : 30;
}

static void list_places(const QcFinding *finding, GPtrArray *lines) {
    const json_t *tensors = json_object_get(finding->evidence, "tensors");
    for (size_t i = 0; i < MAX(json_array_size(tensors), 1); i++) {
        const char *tensor = tensors ? json_string_value(json_array_get(tensors, i)) : finding->tensor;
        g_ptr_array_add(lines, g_strdup_printf("%s[%s@%s]", qc_severity_name(finding->severity),
                                               finding->cause, tensor ? tensor : ""));
    }
}

/* The seed, the verdict and every finding's severity, cause and places. Lent. */
static const char *outcome(const QcJob *job, int seed) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcResult) result = qc_job_run(job, NULL, &error);
    assert_no_error(error);
    g_autoptr(GPtrArray) lines = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < result->findings->len; i++)
        list_places(result->findings->pdata[i], lines);
    g_ptr_array_sort(lines, test_by_text);
    g_ptr_array_insert(lines, 0, g_strdup_printf("seed %d: %s", seed, qc_verdict_name(result->verdict)));
    g_ptr_array_add(lines, NULL);
    g_autofree char *text = g_strjoinv(" ", (char **)lines->pdata);
    return g_intern_string(text);
}

static QcSuite *open_suite(int seed) {
    g_autofree char *name = g_strdup_printf("%d", seed);
    test_write_random_suite(test_path(name), seed);
    QcSuite *suite = qc_suite_open(test_path(name), NULL);
    assert_non_null(suite);
    return suite;
}

static QcJob *open_job(const QcSuite *suite) {
    g_autoptr(GError) error = NULL;
    QcJob *job = qc_job_open(suite, true, &error);
    assert_no_error(error);
    return job;
}

/* Gives the pipeline of the first fault that fits, from a random one on; every fourth seed has none. A file
 * cannot hold a kernel's fault. */
static QcPipeline *plant(QcSuite *suite, const QcJob *job, int seed, QcMoment latest) {
    QcRandom random = qc_random_new(seed, "fault");
    int kinds = 0;
    while (QC_FAULTS[kinds].name)
        kinds++;
    for (int kind = (int)qc_random_int(&random, 0, kinds - 1);; kind = kind + 1 < kinds ? kind + 1 : 0) {
        if (QC_FAULTS[kind].moment > latest)
            continue;
        g_free(suite->inject);
        suite->inject = seed % 4 ? g_strdup(QC_FAULTS[kind].name) : NULL;
        g_autoptr(GError) error = NULL;
        QcPipeline *pipeline = qc_pipeline_new(job, QC_STAGE_LOWERED, NULL, &error);
        if (pipeline)
            return pipeline;
        assert_int_equal(error->code, QC_ERROR_UNSUPPORTED);
    }
}

static void shuffle_samples(QcJob *job, QcRandom *random) {
    int64_t count = qc_dataset_count(job->inputs);
    g_autofree int64_t *order = g_new0(int64_t, count);
    for (int64_t i = 0; i < count; i++) {
        int64_t place = qc_random_int(random, 0, i);
        order[i] = order[place];
        order[place] = i;
    }
    QcBatch batch = {0};
    assert_true(qc_dataset_gather(job->inputs, order, count, &batch, NULL));
    assert_int_equal(batch.samples, count);
    qc_dataset_free(job->inputs);
    job->inputs = qc_dataset_of_tensors(batch.inputs, job->model, NULL);
    qc_frame_free(batch.inputs);
}

/* The datasets borrow their graph, so it is reordered in place. */
static void shuffle_nodes(QcGraph *graph, QcRandom *random) {
    g_autoptr(QcGraph) other = test_shuffled(graph, random);
    for (int n = 0; n < graph->n_nodes; n++) {
        QcNode *node = other->nodes[n];
        other->nodes[n] = graph->nodes[n];
        graph->nodes[n] = node;
    }
    for (int value = 0; value < graph->n_values; value++)
        graph->values[value]->producer = other->values[value]->producer;
}

static void its_own_pipeline_gets_one_verdict(G_GNUC_UNUSED void **state) {
    int failing = 0;
    for (int seed = 1; seed <= seeds(); seed++) {
        QcRandom random = qc_random_new(seed, "order");
        g_autoptr(QcSuite) suite = open_suite(seed);
        g_autoptr(QcJob) job = open_job(suite);
        qc_pipeline_free(plant(suite, job, seed, QC_AFTER_LOWERING));
        omp_set_num_threads(1);
        const char *first = outcome(job, seed);
        failing += strstr(first, ": fail") != NULL;
        omp_set_num_threads(3);
        assert_string_equal(outcome(job, seed), first);
        omp_set_num_threads(1);
        shuffle_samples(job, &random);
        assert_string_equal(outcome(job, seed), first);
    }
    assert_in_range(failing, seeds() / 3, seeds() - 1);
}

static void a_file_gets_one_verdict(G_GNUC_UNUSED void **state) {
    int failing = 0;
    for (int seed = 1; seed <= seeds(); seed++) {
        QcRandom random = qc_random_new(seed, "order");
        g_autoptr(QcSuite) suite = open_suite(seed);
        g_autoptr(QcJob) job = open_job(suite);
        g_autoptr(QcPipeline) pipeline = plant(suite, job, seed, QC_AFTER_CONVERTING);
        job->candidate = test_as_file(pipeline->quantized);
        g_clear_pointer(&suite->inject, g_free);
        omp_set_num_threads(1);
        const char *first = outcome(job, seed);
        failing += strstr(first, ": fail") != NULL;
        omp_set_num_threads(3);
        shuffle_samples(job, &random);
        assert_string_equal(outcome(job, seed), first);
        omp_set_num_threads(1);
        shuffle_nodes(job->model, &random);
        shuffle_nodes(job->candidate, &random);
        assert_string_equal(outcome(job, seed), first);
        test_erase_names(job->candidate);
        assert_string_equal(outcome(job, seed), first);
    }
    assert_in_range(failing, seeds() / 3, seeds() - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(its_own_pipeline_gets_one_verdict),
        cmocka_unit_test(a_file_gets_one_verdict),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
