/* The twins stay the same whatever the order of the samples and of either graph's nodes, and without
 * names. */
#include "harness/run.h"
#include "reference/tensor/random.h"
#include "tests/support/twins.h"

enum { GRAPHS = 12, SHUFFLES = 4, STEPS = 10 };

/* Branches that are alike, and even equal, leave ties for a pairing to break. */
static QcGraph *random_graph(uint64_t seed) {
    QcRandom random = qc_random_new(seed, "graph");
    g_autoptr(GString) nodes = g_string_new("t0 = Relu(x)");
    for (int step = 1; step <= STEPS; step++) {
        static const char *const UNARY[] = {"Relu", "Tanh",
                                            "MaxPool <kernel_shape = [3,3], pads = [1,1,1,1]>"};
        int from = (int)qc_random_int(&random, MAX(step - 3, 0), step - 1),
            kind = (int)qc_random_int(&random, 0, 5);
        if (kind < 3)
            g_string_append_printf(nodes, " a%d = %s(t%d) b%d = %s(t%d)", step, UNARY[kind], from, step,
                                   UNARY[kind], from);
        else
            g_string_append_printf(nodes, " a%d = Conv(t%d, w%d) b%d = Conv(t%d, w3)", step, from, kind - 2,
                                   step, from);
        g_string_append_printf(nodes, " c%d = Conv(a%d, w4) d%d = Add(c%d, b%d) t%d = Add(d%d, t%d)", step,
                               step, step, step, step, step, step, step - 1);
    }
    return test_seeded_graph("g (float[N,4,3,3] x, float[4,4,1,1] w1, float[4,4,1,1] w2, float[4,4,1,1] w3,"
                             "float[4,4,1,1] w4) => (t%d) { %s }",
                             STEPS, nodes->str);
}

/* By value of the model: the id of the candidate's in which its segment ends. */
static int *twins_of(const QcGraph *model, const QcGraph *candidate, uint64_t shuffle) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcJob) job = test_twins_job(model, candidate, shuffle);
    g_autoptr(QcPipeline) pipeline = qc_pipeline_new(job, QC_STAGE_LOWERED, NULL, &error);
    g_autoptr(QcPairing) pairing = pipeline ? qc_job_pair(job, pipeline, &error) : NULL;
    assert_no_error(error);
    int *twins = qc_ids_new(model->n_values);
    for (guint i = 0; pairing && i < pairing->segments->len; i++) {
        const QcSegment *segment = pairing->segments->pdata[i];
        twins[qc_graph_find_value(model, segment->tensor)] =
            qc_graph_find_value(candidate, pipeline->lowered->values[segment->subject_value]->name);
    }
    return twins;
}

static void assert_invariant(const QcGraph *model, const QcGraph *candidate, const int *expected) {
    for (uint64_t seed = 1; seed <= SHUFFLES; seed++) {
        QcRandom random = qc_random_new(seed, "nodes");
        g_autoptr(QcGraph) ours = test_shuffled(model, &random), theirs = test_shuffled(candidate, &random);
        test_erase_names(theirs);
        g_autofree int *twins = twins_of(ours, theirs, seed);
        assert_memory_equal(twins, expected, model->n_values * sizeof(int));
    }
}

static void a_copy_is_paired_with_itself(G_GNUC_UNUSED void **state) {
    for (uint64_t seed = 0; seed < GRAPHS; seed++) {
        g_autoptr(QcGraph) model = random_graph(seed);
        g_autofree int *themselves = qc_ids_new(model->n_values);
        for (int value = 0; value < model->n_values; value++)
            themselves[value] = qc_graph_producer(model, value) ? value : QC_NONE;
        assert_invariant(model, model, themselves);
    }
}

static void a_quantized_and_faulty_file_keeps_its_twins(G_GNUC_UNUSED void **state) {
    for (uint64_t seed = 0; seed < GRAPHS; seed++) {
        g_autoptr(QcGraph) model = random_graph(seed), spoilt = qc_graph_copy(model);
        if (seed % 2)
            test_scale_slices(spoilt, "w4", 0, 1.2);
        g_autoptr(QcGraph) candidate = test_quantized(spoilt);
        g_autofree int *twins = twins_of(model, candidate, 0);
        assert_invariant(model, candidate, twins);
    }
}

static void the_same_samples_are_drawn_from_any_order(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) model = random_graph(0);
    g_autoptr(QcFrame) first = NULL;
    for (uint64_t seed = 0; seed <= SHUFFLES; seed++) {
        g_autoptr(QcJob) job = test_twins_job(model, NULL, seed);
        g_autoptr(QcFrame) drawn = qc_dataset_draw(job->inputs, 4, NULL);
        first = first ? first : qc_frame_copy(drawn);
        assert_true(qc_tensor_equal(drawn->at[0], first->at[0]));
    }
    for (int64_t row = 0; row < 4; row++) {
        g_autoptr(QcTensor) sample = qc_tensor_rows(first->at[0], row, 1);
        assert_true(qc_tensor_max_abs(sample) > 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_is_paired_with_itself),
        cmocka_unit_test(a_quantized_and_faulty_file_keeps_its_twins),
        cmocka_unit_test(the_same_samples_are_drawn_from_any_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
