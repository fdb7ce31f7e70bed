/* Small seeded transformers, fused and spelled out: their padding, their caches, and their own faults. */
#include <math.h>

#include "reference/onnx.h"
#include "reference/tensor/random.h"
#include "tests/support/command.h"

#define RUN "run model.onnxtxt --candidate candidate.onnxtxt --inputs data --out run "

/* Three projections of normalized embeddings; then `attention`, which gives `a`; then a last layer. */
static void write_model(const char *file, const char *ends, const char *attention, double epsilon,
                        int outputs) {
    const struct {
        const char *name;
        int rows, columns;
    } WEIGHTS[] = {{"table", 12, 8}, {"gain", 1, 8}, {"wq", 8, 8},
                   {"wk", 8, 8},     {"wv", 8, 8},   {"wo", 8, outputs}};
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(
        text,
        "m (int64[N,S] ids, %s <int64[1] one = {1}, int64 second = {1}, int64[2] inner = {1, 2}, "
        "int64[4] split = {0, 0, 2, 4}, int64[3] merge = {0, 0, 8}, float unit = {1}, float half = {0.5}, "
        "float lowest = {-3.4e38}, float far = {-10000}",
        ends);
    for (size_t w = 0; w < G_N_ELEMENTS(WEIGHTS); w++) {
        QcRandom random = qc_random_new(1, WEIGHTS[w].name);
        g_string_append_printf(text, ", float[%d,%d] %s = {", WEIGHTS[w].rows, WEIGHTS[w].columns,
                               WEIGHTS[w].name);
        for (int i = 0; i < WEIGHTS[w].rows * WEIGHTS[w].columns; i++)
            g_string_append_printf(text, "%s%.4f", i ? ", " : "", qc_random_normal(&random) / 2);
        g_string_append_c(text, '}');
    }
    for (int sine = 0; sine < 2; sine++) {
        g_string_append_printf(text, ", float[12,2] %s = {", sine ? "sin" : "cos");
        for (int place = 0; place < 12; place++)
            g_string_append_printf(text, "%s%.7f, %.7f", place ? ", " : "", sin(place + G_PI_2 * !sine),
                                   sin(0.3 * place + G_PI_2 * !sine));
        g_string_append_c(text, '}');
    }
    g_string_append_printf(
        text,
        "> { e = Gather (table, ids) x = SimplifiedLayerNormalization <epsilon = %g> (e, gain) "
        "q = MatMul (x, wq) k = MatMul (x, wk) v = MatMul (x, wv) %s y = MatMul (a, wo) }",
        epsilon, attention);
    test_write(file, text->str);
}

static void write_encoder(const char *file, const char *attention) {
    write_model(file, "int64[N,S] mask) => (y)", attention, 1e-6, 8);
}

#define HEADS(x, order) x "s = Reshape (" x ", split) " x "h = Transpose <perm = " order "> (" x "s) "
#define SPELLED(penalty)                                                                                     \
    HEADS("q", "[0,2,1,3]")                                                                                  \
    HEADS("k", "[0,2,3,1]")                                                                                  \
    HEADS("v", "[0,2,1,3]")                                                                                  \
    "u = Unsqueeze (mask, inner) f = Cast <to = 1> (u) g = Sub (unit, f) bias "                              \
    "= Mul (g, " penalty ") "                                                                                \
    "p = MatMul (qh, kh) s = Mul (p, half) t = Add (s, bias) w = Softmax (t) c "                             \
    "= MatMul (w, vh) "                                                                                      \
    "d = Transpose <perm = [0,2,1,3]> (c) a = Reshape (d, merge)"
#define FUSED(attributes, mask)                                                                              \
    "m = Cast <to = 6> (mask) a = com.microsoft.MultiHeadAttention <" attributes "> (q, k, v" mask ")"

/* `last` is how the place of each sample's last token follows from its length. */
static void write_decoder(const char *file, const char *attributes, const char *last, double epsilon) {
    g_autofree char *attention = g_strdup_printf("n = ReduceSum (mask, one) %s l = Cast <to = 6> (last) h = "
                                                 "Shape (mask) i = Gather (h, second) j = Cast <to = 6> (i) "
                                                 "a, keys, values = com.microsoft.GroupQueryAttention "
                                                 "<num_heads = 2, kv_num_heads = 2, do_rotary = 1%s> "
                                                 "(q, k, v, old_keys, old_values, l, j, cos, sin)",
                                                 last ? last : "last = Sub (n, one)", attributes);
    write_model(file,
                "int64[N,T] mask, float[N,2,P,4] old_keys, float[N,2,P,4] old_values) => (y, keys, values)",
                attention, epsilon, 12);
}

/* Two samples. The second has `length` tokens, and then `filler`. */
static void write_data(int length, double filler) {
    double ids[] = {3, 1, 4, 11, 5, 9, 2, 6, 8, 7, 10, 0}, mask[12];
    for (int i = 0; i < 12; i++) {
        mask[i] = i < 6 + length;
        ids[i] = i < 6 + length ? ids[i] : filler;
    }
    g_autoptr(QcTensor) tokens = qc_tensor_from(QC_I64, QC_SHAPE(2, 6), ids),
                        real = qc_tensor_from(QC_I64, QC_SHAPE(2, 6), mask);
    assert_true(qc_onnx_save_tensor(tokens, "ids", test_path("data/input_0.pb"), NULL));
    assert_true(qc_onnx_save_tensor(real, "mask", test_path("data/input_1.pb"), NULL));
}

/* The one error that a run gives. */
static void expect_changed(const char *flags, const char *words) {
    g_autoptr(TestRun) run = test_qcheck(RUN "%s", flags);
    assert_contains(run->out, words);
    assert_contains(run->out, "error[attribute-changed]");
    assert_contains(run->out, "; 1 error,");
}

static double output_figure(const char *key) {
    g_autoptr(json_t) result = test_result("run");
    const json_t *figure = json_object_get(json_array_get(json_object_get(result, "outputs"), 0), key);
    return json_is_number(figure) ? json_number_value(figure) : NAN;
}

static void a_fused_attention_is_held_against_a_spelled_one(G_GNUC_UNUSED void **state) {
    static const char *const FAULTS[][2] = {
        {FUSED("num_heads = 4", ", , m"), "has 4 heads, and the source's has 2"},
        {FUSED("num_heads = 2, scale = 0.25", ", , m"), "scale is 0.5 times the source's"},
        {FUSED("num_heads = 2, unidirectional = 1", ", , m"), "is causal, and the source's is not"},
        {FUSED("num_heads = 2", ""), "the padding mask is lost"},
    };
    write_data(4, 0);
    write_encoder("model.onnxtxt", SPELLED("lowest"));
    write_encoder("candidate.onnxtxt", FUSED("num_heads = 2", ", , m"));
    assert_qcheck(0, "0 errors, 0 warnings", RUN);
    write_encoder("candidate.onnxtxt", SPELLED("far"));
    assert_qcheck(0, "0 errors, 0 warnings", RUN);
    for (size_t i = 0; i < G_N_ELEMENTS(FAULTS); i++) {
        write_encoder("candidate.onnxtxt", FAULTS[i][0]);
        expect_changed("", FAULTS[i][1]);
    }
    write_encoder(
        "candidate.onnxtxt",
        "m = Cast <to = 6> (mask) a = com.microsoft.MultiHeadAttention <num_heads = 2> (k, q, v, , m)");
    assert_qcheck(1, "query, key and value are in another order", RUN);
}

static void a_decoder_s_attributes_are_named(G_GNUC_UNUSED void **state) {
    static const char *const FAULTS[][3] = {
        {"", ", rotary_interleaved = 1", "has interleaved rotary pairs"},
        {"", ", causal = 0", "the causal mask is lost"},
        {", local_window_size = 3", ", local_window_size = 4", "window spans 4 tokens, and the source's 3"},
        {", local_window_size = 64", ", local_window_size = 65",
         "window spans 65 tokens, and the source's 64"},
    };
    write_data(4, 0);
    for (size_t i = 0; i < G_N_ELEMENTS(FAULTS); i++) {
        write_decoder("model.onnxtxt", FAULTS[i][0], NULL, 1e-6);
        write_decoder("candidate.onnxtxt", FAULTS[i][1], NULL, 1e-6);
        expect_changed("", FAULTS[i][2]);
    }
    write_decoder("model.onnxtxt", "", NULL, 1e-6);
    write_decoder("candidate.onnxtxt", "", NULL, 1e-5);
    expect_changed("", "epsilon is 1e-05, and 1e-06 in the source");
}

/* The candidate takes each step for a first one, which the given tokens cannot show. */
static void decoding_shows_a_fault_of_the_cache(G_GNUC_UNUSED void **state) {
    write_data(4, 0);
    write_decoder("model.onnxtxt", "", NULL, 1e-6);
    write_decoder("candidate.onnxtxt", "", NULL, 1e-6);
    assert_qcheck(0, "2 samples, 1 at a time, 3 more tokens decoded", RUN "--decode 3");
    assert_qcheck(0, "cache, the worst of 2", RUN "--decode 3 --batch 2");
    write_decoder("candidate.onnxtxt", "", "z = Shape <start = 1> (ids) o = Min (n, z) last = Sub (o, one)",
                  1e-6);
    assert_qcheck(0, "input cache of 2 tensors, as the model saw it: empty", RUN);
    assert_qcheck(1, "not faithful", RUN "--decode 3");
    write_encoder("model.onnxtxt", SPELLED("far"));
    write_encoder("candidate.onnxtxt", SPELLED("far"));
    assert_qcheck(2, "no input of the model is a key-value cache", RUN "--decode 1");
}

static void padding_counts_in_no_figure(G_GNUC_UNUSED void **state) {
    write_encoder("model.onnxtxt", SPELLED("lowest"));
    write_encoder("candidate.onnxtxt", SPELLED("lowest"));
    json_t *results[2];
    for (int i = 0; i < 2; i++) {
        write_data(3, 1 + 10 * i);
        assert_qcheck(0, "cosine of the mean over tokens 1.0000", RUN);
        results[i] = test_result("run");
    }
    assert_true(json_equal(json_object_get(results[0], "nodes"), json_object_get(results[1], "nodes")));
    json_decref(results[0]);
    json_decref(results[1]);
    assert_near(output_figure("count"), (6 + 3) * 8, 0);
    assert_qcheck(0, "0 warnings", RUN "--mask none");
    assert_near(output_figure("count"), (6 + 6) * 8, 0);
    assert_qcheck(2, "no input 'nothing'", RUN "--mask nothing");
    write_data(6, 0);
    assert_qcheck(0, "'mask' masks no position", RUN);
}

static void the_model_tells_whether_ones_mark_tokens_or_padding(G_GNUC_UNUSED void **state) {
    const char *inverted = "b = Cast <to = 9> (mask) n = Not (b) m = Cast <to = 6> (n) "
                           "a = com.microsoft.MultiHeadAttention <num_heads = 2> (q, k, v, , m)";
    write_data(2, 0);
    write_encoder("model.onnxtxt", inverted);
    write_encoder("candidate.onnxtxt", inverted);
    double padded[] = {0, 0, 0, 0, 0, 1, 0, 0, 1, 1, 1, 1};
    g_autoptr(QcTensor) mask = qc_tensor_from(QC_I64, QC_SHAPE(2, 6), padded);
    assert_true(qc_onnx_save_tensor(mask, "mask", test_path("data/input_1.pb"), NULL));
    assert_qcheck(0, "0 warnings", RUN);
    assert_near(output_figure("count"), (5 + 2) * 8, 0);
    /* Here the last queries see nothing but padding. */
    write_data(2, 0);
    write_decoder("model.onnxtxt", ", local_window_size = 2", NULL, 1e-6);
    write_decoder("candidate.onnxtxt", ", local_window_size = 2", NULL, 1e-6);
    assert_qcheck(0, "0 warnings", RUN "--batch 1");
    assert_near(output_figure("count"), (6 + 2) * 12, 0);
}

/* Outside of attention, what a node does to padding may reach the outputs. */
static void a_mean_that_loses_its_mask_fails(G_GNUC_UNUSED void **state) {
    write_data(5, 0);
    const char *head =
        "m (int64[N,S] ids, int64[N,S] mask) => (y) <float[12,1] table = {1,2,3,4,5,6,7,8,9,1,2,3}, "
        "int64[1] one = {1}, int64[1] two = {2}, float unit = {1}> { e = Gather (table, ids) u = Unsqueeze "
        "(mask, two) f = Cast <to = 1> (u) ";
    g_autofree char *model = g_strconcat(head, "h = Mul (e, f) y = ReduceSum (h, one) }", NULL);
    g_autofree char *candidate =
        g_strconcat(head, "o = Max (f, unit) h = Mul (e, o) y = ReduceSum (h, one) }", NULL);
    test_write("model.onnxtxt", model);
    test_write("candidate.onnxtxt", candidate);
    assert_qcheck(1, "not faithful", RUN "--mask mask");
}

/* Each token's scores are 2 for the token after it, and 0 for the other two. The candidate adds a quantizer
 * that leaves them 1.5. */
static void perplexity_follows_the_given_tokens(G_GNUC_UNUSED void **state) {
#define TOY                                                                                                  \
    "m (int64[N,S] ids) => (y) <float[3,4] table = {1,0,0,0, 0,1,0,0, 0,0,1,0}, float[4,3] head = {0,2,0, "  \
    "0,0,2, 2,0,0, 0,0,0}, "                                                                                 \
    "float s = {1.5}, uint8 z = {0}> { e = Gather (table, ids) "
    test_write("model.onnxtxt", TOY "y = MatMul (e, head) }");
    test_write("candidate.onnxtxt",
               TOY "t = MatMul (e, head) q = QuantizeLinear (t, s, z) y = DequantizeLinear (q, s, z) }");
    g_autoptr(QcTensor) ids = qc_tensor_from(QC_I64, QC_SHAPE(1, 4), (double[]){0, 1, 2, 2});
    assert_true(qc_onnx_save_tensor(ids, "ids", test_path("toy/input_0.pb"), NULL));
    const char *const BOUNDS[] = {"max_perplexity: 2.5", "max_perplexity: 2.3", "max_kl_divergence: 0.001",
                                  "min_top1_agreement: 100", "min_pooled_cosine: 0.5"};
    const int CODES[] = {0, 1, 1, 0, 1};
    for (size_t i = 0; i < G_N_ELEMENTS(BOUNDS); i++) {
        g_autofree char *suite = g_strdup_printf(
            "{model: model.onnxtxt, candidate: candidate.onnxtxt, inputs: toy, expect: {%s}}", BOUNDS[i]);
        test_write("toy.yaml", suite);
        g_autoptr(TestRun) run = test_qcheck("run toy.yaml --out run");
        assert_exit(run, CODES[i]);
    }
    assert_near(output_figure("float_perplexity"), (exp(2) + 2) / exp(2 * 2.0 / 3), 1e-6);
    assert_near(output_figure("perplexity"), (exp(1.5) + 2) / exp(1.5 * 2 / 3), 1e-6);
}

/* The fourth powers pass 65,504. A Tanh flattens them anyway, and a quotient is lost. */
static void an_overflow_is_named_where_it_starts(G_GNUC_UNUSED void **state) {
    static const char *const ENDS[] = {"r = Tanh (b)", "c = Sqrt (b) r = Div (a, c)"};
    for (int harmful = 0; harmful < 2; harmful++) {
        g_autofree char *model = g_strdup_printf(
            "m (float[N,64] x) => (y) { a = Mul (x, x) b = Mul (a, a) %s y = Add (r, x) }", ENDS[harmful]);
        g_autofree char *candidate = g_strdup_printf(
            "m (float[N,64] x) => (y) { h = Cast <to = 10> (x) a = Mul (h, h) b = Mul (a, a) %s "
            "s = Add (r, h) y = Cast <to = 1> (s) }",
            ENDS[harmful]);
        test_write("model.onnxtxt", model);
        test_write("candidate.onnxtxt", candidate);
        g_autoptr(TestRun) run = test_qcheck(RUN "--inputs '{seed: 1, range: {x: [1, 17]}}'");
        assert_exit(run, harmful);
        assert_contains(run->out, "overflow float16");
        assert_string_equal(test_findings("run", harmful ? "error" : "warning"), "non-finite@b");
    }
}

static void the_data_chooses_the_branch_of_a_merged_model(G_GNUC_UNUSED void **state) {
#define MERGED(then)                                                                                         \
    "m (float[N,2] x, bool[1] cached) => (y) { y = If (cached) <then_branch = a () => (y) { y = " then       \
    " (x) }, else_branch = b () => (y) { y = Cos (x) }> }"
    test_write("model.onnxtxt", MERGED("Sin"));
    test_write("candidate.onnxtxt", MERGED("Neg"));
    g_autoptr(QcTensor) x = qc_tensor_from(QC_F32, QC_SHAPE(2, 2), (double[]){1, 2, 3, 4}),
                        on = qc_tensor_from(QC_BOOL, QC_SHAPE(1), (double[]){1});
    assert_true(qc_onnx_save_tensor(x, "x", test_path("merged/input_0.pb"), NULL));
    assert_qcheck(0, "'cached' is false, and only that branch", RUN "--inputs merged");
    assert_true(qc_onnx_save_tensor(on, "cached", test_path("merged/input_1.pb"), NULL));
    assert_qcheck(1, "'cached' is true", RUN "--inputs merged");
}

/* As T5's position bias, when ONNX Runtime has quantized it. */
static void a_quantized_table_is_followed_through_a_transpose(G_GNUC_UNUSED void **state) {
#define BIASED "m (float[N,S] x) => (y) <int64 zero = {0}, int64 one = {1}, float s = {0.1}, uint8 z = {2}, "
#define PLACES                                                                                               \
    "> { h = Shape (x) n = Gather (h, one) r = Range (zero, n, one) g = Gather (table, r) t = Transpose "    \
    "(g) "
    test_write("model.onnxtxt", BIASED "float[3,1] table = {0.13, -0.16, 0.52}" PLACES "y = Add (x, t) }");
    test_write("candidate.onnxtxt", BIASED "uint8[3,1] table = {3, 0, 7}" PLACES
                                           "d = DequantizeLinear (t, s, z) y = Add (x, d) }");
    assert_qcheck(0, "0 errors", RUN "--inputs '{seed: 1, dims: {S: 3}}'");
    test_write("candidate.onnxtxt", BIASED "uint8[3,1] table = {3, 5, 7}" PLACES
                                           "d = DequantizeLinear (t, s, z) y = Add (x, d) }");
    assert_qcheck(1, "not faithful", RUN "--inputs '{seed: 1, dims: {S: 3}}'");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fused_attention_is_held_against_a_spelled_one),
        cmocka_unit_test(a_decoder_s_attributes_are_named),
        cmocka_unit_test(decoding_shows_a_fault_of_the_cache),
        cmocka_unit_test(padding_counts_in_no_figure),
        cmocka_unit_test(the_model_tells_whether_ones_mark_tokens_or_padding),
        cmocka_unit_test(a_mean_that_loses_its_mask_fails),
        cmocka_unit_test(perplexity_follows_the_given_tokens),
        cmocka_unit_test(an_overflow_is_named_where_it_starts),
        cmocka_unit_test(the_data_chooses_the_branch_of_a_merged_model),
        cmocka_unit_test(a_quantized_table_is_followed_through_a_transpose),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
