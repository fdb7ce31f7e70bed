/* qcheck tune with a candidate. The file that it writes is run on the plain kernels, with samples of its
 * own. */
#include <math.h>

#include "reference/onnx.h"
#include "reference/passes.h"
#include "tests/support/chain.h"
#include "tests/support/graphs.h"

#define REPAIRED "tuned/quantized.onnx"

static json_t *load(const char *name) {
    json_t *json = json_load_file(test_path(name), 0, NULL);
    assert_non_null(json);
    return json;
}

static const char *with_fate(const char *fate) {
    g_autoptr(json_t) tuned = load("tuned/tune.json");
    return test_culprits(json_object_get(tuned, "quantizers"), "now", fate);
}

static const char *excluded(void) {
    g_autoptr(json_t) names = load("tuned/nodes_to_exclude.json");
    g_autoptr(GString) text = g_string_new(NULL);
    for (size_t i = 0; i < json_array_size(names); i++)
        g_string_append_printf(text, "%s%s", i ? " " : "", json_string_value(json_array_get(names, i)));
    return g_intern_string(text->str);
}

static QcGraph *open_graph(const char *name) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcGraph) loaded = qc_onnx_load(test_path(name), &error);
    QcGraph *graph = loaded ? qc_graph_fold(loaded, &error) : NULL;
    assert_no_error(error);
    return graph;
}

/* Takes the input. */
static QcTensor *output_of(const char *name, QcTensor *input) {
    g_autoptr(QcGraph) graph = open_graph(name);
    g_autoptr(QcFrame) inputs = qc_frame_new(1);
    inputs->at[0] = input;
    return test_output(graph, inputs);
}

static QcTensor *waves(QcDtype dtype, QcShape shape, double middle, double size) {
    QcTensor *tensor = qc_tensor_empty(dtype, shape);
    for (size_t i = 0; i < tensor->count; i++)
        qc_tensor_set(tensor, i, middle + size * rint(30 * sin((double)(i * i))));
    return tensor;
}

static double sqnr_db(const QcTensor *expected, const QcTensor *actual, double scale, double zero) {
    double signal = 0, noise = 0;
    assert_true(qc_shape_equal(expected->shape, actual->shape));
    for (size_t i = 0; i < expected->count; i++) {
        signal += pow(qc_tensor_get(expected, i), 2);
        noise += pow(qc_tensor_get(expected, i) - scale * (qc_tensor_get(actual, i) - zero), 2);
    }
    return 10 * log10(signal / noise);
}

static double chain_db(const char *name) {
    g_autoptr(QcTensor) expected = output_of("chain.onnxtxt", waves(QC_F32, QC_SHAPE(256, 4), 0, 0.05));
    g_autoptr(QcTensor) actual = output_of(name, waves(QC_F32, QC_SHAPE(256, 4), 0, 0.05));
    return sqnr_db(expected, actual, 1, 0);
}

static void it_undoes_the_culprits_and_no_more(G_GNUC_UNUSED void **state) {
    for (TestChainForm form = TEST_QDQ; form <= TEST_QOPERATOR; form++) {
        test_write_chain((TestChain){form, "bc"});
        assert_qcheck(0, "MET  the target holds, with 40.0% of multiply-adds in int8",
                      "tune " TEST_CHAIN " --min-gain 10 --min-int8 30 --out tuned");
        assert_string_equal(with_fate("float"), "quantizer:b quantizer:c");
        assert_string_equal(excluded(), "to_b to_c to_d");
        assert_true(chain_db(REPAIRED) > chain_db("candidate.onnxtxt") + 10);
        g_autoptr(QcGraph) repaired = open_graph(REPAIRED);
        assert_int_equal(test_count(repaired, "QuantizeLinear"), 5);
        assert_qcheck(0, "PASS", "run " TEST_CHAIN " --candidate " REPAIRED " --out run");
    }
}

static void a_relu_that_the_range_stood_for_comes_back_once(G_GNUC_UNUSED void **state) {
    test_write_chain((TestChain){TEST_QOPERATOR, "r"});
    assert_qcheck(0, "MET", "tune " TEST_CHAIN " --min-sqnr 20 --out tuned");
    assert_string_equal(excluded(), "to_a to_r to_b to_s");
    assert_true(chain_db(REPAIRED) > 19);
    g_autoptr(QcGraph) repaired = open_graph(REPAIRED);
    assert_int_equal(test_count(repaired, "Clip"), 1);
}

/* ONNX Runtime would quantize them again otherwise. */
static void float_weights_do_not_stay_between_quantizers(G_GNUC_UNUSED void **state) {
    test_write_chain((TestChain){.coarse_weights = "d"});
    assert_qcheck(0, "MET", "tune " TEST_CHAIN " --min-sqnr 20 --out tuned");
    assert_string_equal(with_fate("float"), "quantizer:d weights:d");
    assert_true(chain_db(REPAIRED) > 19);
}

static void a_dynamic_candidate_stays_dynamic(G_GNUC_UNUSED void **state) {
    test_write_chain((TestChain){TEST_DYNAMIC, .coarse_weights = "d"});
    assert_qcheck(0, "MET", "tune " TEST_CHAIN " --min-gain 10 --out tuned");
    assert_string_equal(with_fate("float"), "weights:d");
    assert_string_equal(excluded(), "to_d");
    assert_true(chain_db(REPAIRED) > chain_db("candidate.onnxtxt") + 10);
    g_autoptr(QcGraph) repaired = open_graph(REPAIRED);
    assert_int_equal(test_count(repaired, "DynamicQuantizeLinear"), 5);
}

static void assert_same_ends(const char *candidate) {
    g_autoptr(QcGraph) theirs = open_graph(candidate);
    g_autoptr(QcGraph) ours = open_graph(REPAIRED);
    const QcValue *ends[][2] = {{theirs->values[theirs->inputs[0]], ours->values[ours->inputs[0]]},
                                {theirs->values[theirs->outputs[0]], ours->values[ours->outputs[0]]}};
    for (size_t i = 0; i < G_N_ELEMENTS(ends); i++) {
        assert_string_equal(ends[i][0]->name, ends[i][1]->name);
        assert_int_equal(ends[i][0]->dtype, ends[i][1]->dtype);
        assert_true(qc_shape_equal(ends[i][0]->shape, ends[i][1]->shape));
        assert_string_equal(ends[i][0]->dim_names[0], ends[i][1]->dim_names[0]);
    }
}

static void integer_ends_are_kept(G_GNUC_UNUSED void **state) {
    test_write_chain((TestChain){TEST_QOPERATOR, "b", .integer_ends = true});
    assert_qcheck(0, "MET", "tune " TEST_CHAIN " --min-sqnr 20 --out tuned");
    assert_same_ends("candidate.onnxtxt");
    g_autoptr(QcTensor) expected = output_of("chain.onnxtxt", waves(QC_F32, QC_SHAPE(256, 4), 0, 0.05));
    g_autoptr(QcTensor) actual = output_of(REPAIRED, waves(QC_U8, QC_SHAPE(256, 4), 120, 1));
    assert_true(sqnr_db(expected, actual, 0.05, 120) > 19);

    test_write_chain((TestChain){TEST_QOPERATOR, "xy", .integer_ends = true});
    assert_qcheck(1, "2 had to stay", "tune " TEST_CHAIN " --min-gain 6 --min-int8 0 --out tuned");
    assert_string_equal(with_fate("must stay"), "quantizer:x quantizer:y");
}

static void channels_last_ends_are_kept(G_GNUC_UNUSED void **state) {
    test_write("first.onnxtxt",
               "m (float[N,2,3,5] x) => (float[N,2,3,5] y) <float[2,2,1,1] w = {1, 0.5, -1, 0.25}>"
               "{ t = Conv(x, w) y = Conv(t, w) }");
#define LAST(between)                                                                                        \
    "m (float[N,3,5,2] x) => (float[N,3,5,2] y)"                                                             \
    "<float[2,2,1,1] w = {1, 0.5, -1, 0.25}, float s = {2}, uint8 z = {9}>"                                  \
    "{ i = Transpose <perm = [0,3,1,2]> (x) t = Conv(i, w) " between                                         \
    "  o = Conv(d, w) y = Transpose <perm = [0,2,3,1]> (o) }"
    test_write("exact.onnxtxt", LAST("d = Identity(t)"));
    test_write("last.onnxtxt", LAST("q = QuantizeLinear(t, s, z) d = DequantizeLinear(q, s, z)"));
    assert_qcheck(0, "convert the float.onnx",
                  "tune first.onnxtxt --candidate last.onnxtxt --inputs '{seed: 1, samples: 8}' --min-gain 9 "
                  "--out tuned");
    assert_true(g_file_test(test_path("tuned/float.onnx"), G_FILE_TEST_EXISTS));
    assert_same_ends("last.onnxtxt");
    g_autoptr(QcTensor) expected = output_of("exact.onnxtxt", waves(QC_F32, QC_SHAPE(2, 3, 5, 2), 0, 0.05));
    g_autoptr(QcTensor) actual = output_of(REPAIRED, waves(QC_F32, QC_SHAPE(2, 3, 5, 2), 0, 0.05));
    assert_tensors_near(actual, expected, 1e-6);
}

/* ONNX Runtime would add that quantizer itself, and then refuse the file. */
static void moved_int8_values_get_a_quantizer(G_GNUC_UNUSED void **state) {
    test_write("model.onnxtxt",
               "m (float[N,2,3] x) => (float[N,3,2] y) { t = Transpose <perm = [0,2,1]> (x) y = Tanh(t) }");
    test_write("other.onnxtxt", "m (float[N,2,3] x) => (float[N,3,2] y) <float s = {0.04}, int8 z = {-5}>"
                                "{ q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)"
                                "  t = Transpose <perm = [0,2,1]> (d) y = Tanh(t) }");
    assert_qcheck(0, "undid 0",
                  "tune model.onnxtxt --candidate other.onnxtxt --inputs '{seed: 1, samples: 8}' --min-sqnr "
                  "9 --out tuned");
    g_autoptr(QcGraph) repaired = open_graph(REPAIRED);
    assert_string_equal(test_groups(repaired),
                        "QuantizeLinear DequantizeLinear Transpose QuantizeLinear DequantizeLinear Tanh");
    g_autoptr(QcTensor) expected = output_of("other.onnxtxt", waves(QC_F32, QC_SHAPE(9, 2, 3), 0, 0.053));
    g_autoptr(QcTensor) actual = output_of(REPAIRED, waves(QC_F32, QC_SHAPE(9, 2, 3), 0, 0.053));
    assert_tensors_near(actual, expected, 1e-6);
}

static void a_cast_is_undone_and_the_rest_stays_float16(G_GNUC_UNUSED void **state) {
    test_write_offset();
    assert_qcheck(0, "100.0% of multiply-adds in float16", "tune " TEST_OFFSET " --min-sqnr 40 --out tuned");
    assert_string_equal(with_fate("float"), "cast:x weights:t");
    assert_string_equal(excluded(), "to_f to_t");
    g_autoptr(QcTensor) expected = output_of("offset.onnxtxt", waves(QC_F32, QC_SHAPE(64, 2), 1000, 0.01));
    g_autoptr(QcTensor) actual = output_of(REPAIRED, waves(QC_F32, QC_SHAPE(64, 2), 1000, 0.01));
    assert_true(sqnr_db(expected, actual, 1, 0) > 40);
    g_autoptr(QcGraph) repaired = open_graph(REPAIRED);
    assert_int_equal(repaired->values[qc_graph_find_value(repaired, "u")]->dtype, QC_F16);
}

static void a_ruined_part_of_an_output_is_repaired(G_GNUC_UNUSED void **state) {
#define DETECTOR(end)                                                                                        \
    "m (float[N,4] x) => (float[N,8] y) <float size = {50}, float s = {2}, uint8 z = {128}>"                 \
    "{ boxes = Mul(x, size) scores = Sigmoid(x) " end "}"
    test_write("detector.onnxtxt", DETECTOR("y = Concat <axis = 1> (boxes, scores)"));
    test_write("joined.onnxtxt", DETECTOR("c = Concat <axis = 1> (boxes, scores) q = QuantizeLinear(c, s, z) "
                                          "y = DequantizeLinear(q, s, z)"));
    assert_qcheck(0, "its part scores",
                  "tune detector.onnxtxt --candidate joined.onnxtxt --inputs '{seed: 1, samples: 16}' "
                  "--min-sqnr 20 --min-int8 0 --out tuned");
    assert_string_equal(with_fate("float"), "quantizer:y");
}

static void top1_is_a_target(G_GNUC_UNUSED void **state) {
    test_write_chain((TestChain){.coarse = "b"});
    g_autoptr(QcTensor) samples = waves(QC_F32, QC_SHAPE(256, 4), 0, 0.05);
    g_autoptr(QcTensor) scores = output_of("chain.onnxtxt", qc_tensor_ref(samples));
    g_autoptr(GString) labels = g_string_new(NULL);
    for (size_t row = 0; row < scores->count; row += 4) {
        size_t best = 0;
        for (size_t i = 1; i < 4; i++)
            best = qc_tensor_get(scores, row + i) > qc_tensor_get(scores, row + best) ? i : best;
        g_string_append_printf(labels, "%zu\n", best);
    }
    test_write("labels.txt", labels->str);
    assert_true(qc_onnx_save_tensor(samples, "x", test_path("x.pb"), NULL));
    assert_qcheck(0, "top-1 drop",
                  "tune " TEST_CHAIN " --inputs x.pb --labels labels.txt --max-top1-drop 10 --out tuned");
    assert_string_equal(with_fate("float"), "quantizer:b");
}

static void min_int8_limits_what_is_undone(G_GNUC_UNUSED void **state) {
    test_write_chain((TestChain){.coarse = "bc"});
    assert_qcheck(1, "OUT OF REACH", "tune " TEST_CHAIN " --min-gain 10 --out tuned");
    g_autoptr(json_t) tuned = load("tuned/tune.json");
    assert_true(json_is_false(json_object_get(tuned, "met")));
    assert_true(json_number_value(json_object_get(tuned, "int8_multiply_adds_percent")) >= 50);
}

static void a_target_that_holds_changes_nothing(G_GNUC_UNUSED void **state) {
    test_write_chain((TestChain){0});
    assert_qcheck(0, "MET", "tune " TEST_CHAIN " --candidate null --min-sqnr 10 --out tuned");
    assert_qcheck(0, "undid 0 of the 12", "tune " TEST_CHAIN " --min-sqnr 10 --out tuned");
    assert_string_equal(excluded(), "");
    assert_near(chain_db(REPAIRED), chain_db("candidate.onnxtxt"), 1e-6);
    assert_false(g_file_test(test_path("tuned/qconfig.yaml"), G_FILE_TEST_EXISTS));
}

static void bugs_and_bad_requests_are_refused(G_GNUC_UNUSED void **state) {
#define PAIR "tune model.onnxtxt --candidate other.onnxtxt --inputs '{seed: 1, samples: 8}' --out refused "
#define ROUNDED                                                                                              \
    "<float s = {0.5}, uint8 z = {99}> { q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) "
    test_write("model.onnxtxt", "m (float[N,4] x) => (float[N,4] y) { y = Sigmoid(x) }");
    test_write("other.onnxtxt", "m (float[N,4] x) => (float[N,4] y) " ROUNDED "y = Tanh(d) }");
    assert_qcheck(1, "REFUSED", PAIR "--min-gain 3");
    assert_qcheck(2, "no quantizer, cast or rounded weight", PAIR "--candidate model.onnxtxt --min-gain 3");
    assert_qcheck(2, "needs labels", PAIR "--max-top1-drop 3");
    test_write("model.onnxtxt", "m (float[N,4] x) => (int64[N,1] y) { y = ArgMax <axis = 1> (x) }");
    test_write("other.onnxtxt", "m (float[N,4] x) => (int64[N,1] y) " ROUNDED "y = ArgMax <axis = 1> (d) }");
    assert_qcheck(2, "no SQNR to tune for", PAIR "--min-gain 3");
#define BRANCHES(x)                                                                                          \
    "y = If (on) <then_branch = a () => (float[N,4] t) { t = Tanh(" x                                        \
    ") }, else_branch = b () => (float[N,4] e) { e = Sigmoid(" x ") }> }"
    test_write("model.onnxtxt", "m (float[N,4] x, bool[1] on) => (float[N,4] y) { " BRANCHES("x"));
    test_write("other.onnxtxt", "m (float[N,4] x, bool[1] on) => (float[N,4] y) " ROUNDED BRANCHES("d"));
    assert_qcheck(2, "would lose one branch", PAIR "--min-gain 3");
    assert_false(g_file_test(test_path("refused"), G_FILE_TEST_EXISTS));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_undoes_the_culprits_and_no_more),
        cmocka_unit_test(a_relu_that_the_range_stood_for_comes_back_once),
        cmocka_unit_test(float_weights_do_not_stay_between_quantizers),
        cmocka_unit_test(a_dynamic_candidate_stays_dynamic),
        cmocka_unit_test(integer_ends_are_kept),
        cmocka_unit_test(channels_last_ends_are_kept),
        cmocka_unit_test(moved_int8_values_get_a_quantizer),
        cmocka_unit_test(a_cast_is_undone_and_the_rest_stays_float16),
        cmocka_unit_test(a_ruined_part_of_an_output_is_repaired),
        cmocka_unit_test(top1_is_a_target),
        cmocka_unit_test(min_int8_limits_what_is_undone),
        cmocka_unit_test(a_target_that_holds_changes_nothing),
        cmocka_unit_test(bugs_and_bad_requests_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
