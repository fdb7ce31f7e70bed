/* Weights of a few bits, packed here by ONNX Runtime's rules for MatMulNBits, and what can go wrong with
 * them. */
#include <math.h>

#include "reference/onnx.h"
#include "tests/support/command.h"
#include "tests/support/twins.h"

enum { WIDTH = 96, BLOCK = 32, BLOCKS = WIDTH / BLOCK };

typedef enum { NO_FAULT, CODES_SWAPPED, TRANSPOSED, SCALES_LATE, ZEROS_IGNORED, SCALES_OF_PAIRS } Fault;

typedef struct {
    int bits;
    bool symmetric;
    Fault fault;
    int accuracy_level;
} Recipe;

typedef struct {
    QcTensor *codes, *scales, *zeros;
} Packed;

static QcGraph *model(void) {
    return test_seeded_graph(
        "g (float[N,5,96] x, float[96,96] w, float[96] b) => (y) { m = MatMul(x, w) y = Add(m, b) }");
}

static void put_code(QcTensor *bytes, int row, int index, int bits, double code) {
    size_t row_bytes = bytes->count / WIDTH;
    ((uint8_t *)bytes->data)[row * row_bytes + index * bits / 8] |= (int)code << index * bits % 8;
}

static void pack_block(const QcTensor *weight, Recipe recipe, int row, int block, Packed packed) {
    double values[BLOCK], low = 0, high = 0, top = (1 << recipe.bits) - 1, middle = (top + 1) / 2;
    for (int i = 0, k = block * BLOCK; i < BLOCK; i++, k++) {
        values[i] = qc_tensor_get(weight, recipe.fault == TRANSPOSED ? row * WIDTH + k : k * WIDTH + row);
        low = fmin(low, values[i]), high = fmax(high, values[i]);
    }
    double scale = (float)(recipe.symmetric ? (high > -low ? high : low) / -middle : (high - low) / top),
           zero = recipe.symmetric ? middle : rint(-low / scale);
    int swap = recipe.fault == CODES_SWAPPED ? 8 / recipe.bits - 1 : 0;
    for (int i = 0; i < BLOCK; i++)
        put_code(packed.codes, row, (block * BLOCK + i) ^ swap, recipe.bits,
                 CLAMP(rint(values[i] / scale) + zero, 0, top));
    put_code(packed.zeros, row, block, recipe.bits, zero);
    size_t at = row * BLOCKS + block;
    bool borrows = recipe.fault == SCALES_OF_PAIRS && block == 1;
    qc_tensor_set(packed.scales, (at + (recipe.fault == SCALES_LATE)) % packed.scales->count,
                  borrows ? qc_tensor_get(packed.scales, at - 1) : scale);
}

static void write_pair(Recipe recipe, const char *attributes) {
    g_autoptr(QcGraph) source = model();
    const QcTensor *weight = qc_graph_constant(source, qc_graph_find_value(source, "w"));
    Packed packed = {qc_tensor_zeros(QC_U8, QC_SHAPE(WIDTH, BLOCKS, BLOCK * recipe.bits / 8)),
                     qc_tensor_zeros(QC_F32, QC_SHAPE(WIDTH, BLOCKS)),
                     qc_tensor_zeros(QC_U8, QC_SHAPE(WIDTH, (BLOCKS * recipe.bits + 7) / 8))};
    for (int i = 0; i < WIDTH * BLOCKS; i++)
        pack_block(weight, recipe, i / BLOCKS, i % BLOCKS, packed);
    g_autoptr(QcGraph) graph = qc_graph_copy_values(source);
    int codes = qc_graph_add_constant(graph, "codes", packed.codes),
        scales = qc_graph_add_constant(graph, "scales", packed.scales),
        zeros = qc_graph_add_constant(graph, "zeros", packed.zeros);
    bool has_zeros = !recipe.symmetric && recipe.fault != ZEROS_IGNORED;
    QcNode *node = qc_graph_add_node(graph, "com.microsoft.MatMulNBits", "m",
                                     QC_IDS(graph->inputs[0], codes, scales, has_zeros ? zeros : QC_NONE,
                                            QC_NONE, qc_graph_find_value(graph, "b")),
                                     graph->outputs, 1);
    g_autofree char *text = g_strdup_printf("K %d N %d block_size %d bits %d accuracy_level %d%s", WIDTH,
                                            WIDTH, BLOCK, recipe.bits, recipe.accuracy_level, attributes);
    g_auto(GStrv) words = g_strsplit(text, " ", -1);
    for (char **word = words; *word; word += 2)
        qc_node_set_int(node, word[0], g_ascii_strtoll(word[1], NULL, 10));
    assert_true(qc_onnx_save(source, test_path("model.onnx"), (QcOnnxStyle){0}, NULL));
    assert_true(qc_onnx_save(graph, test_path("candidate.onnx"), (QcOnnxStyle){0}, NULL));
}

#define RUN                                                                                                  \
    "run model.onnx --candidate candidate.onnx --inputs '{seed: 1, samples: 8}' --min-sqnr 1 --out run"

static double figure(const char *key) {
    g_autoptr(json_t) result = test_result("run");
    return json_number_value(json_object_get(json_array_get(json_object_get(result, "nodes"), 0), key));
}

static void healthy_weights_pass_and_keep_six_decibels_a_bit(G_GNUC_UNUSED void **state) {
    for (int i = 0; i < 6; i++) {
        Recipe recipe = {2 << i / 2, i % 2};
        write_pair(recipe, "");
        assert_qcheck(0, "1 quantized; 0 errors, 0 warnings", RUN);
        /* 32 normal values span about 4.2 deviations, and their largest is about 2.3 from zero. */
        double step = recipe.symmetric ? 4.6 / (1 << recipe.bits) : 4.2 / ((1 << recipe.bits) - 1);
        assert_near(figure("weight_sqnr_db"), -10 * log10(step * step / 12), 1);
    }
}

static void accuracy_level_4_rounds_the_input_too(G_GNUC_UNUSED void **state) {
    write_pair((Recipe){8, true}, "");
    assert_qcheck(0, "PASS", RUN);
    double weights_alone = figure("shadow_sqnr_db");
    write_pair((Recipe){8, true, .accuracy_level = 4}, "");
    assert_qcheck(0, "0 errors, 0 warnings", RUN);
    assert_near(figure("shadow_sqnr_db"), weights_alone - 3, 0.6); /* as much noise again */
}

static void each_fault_is_named(G_GNUC_UNUSED void **state) {
    static const struct {
        Recipe recipe;
        const char *words;
    } CASES[] = {
        {{4, true, CODES_SWAPPED}, "error[weight-layout]: the codes within each byte are swapped"},
        {{2, false, CODES_SWAPPED}, "error[weight-layout]: the codes within each byte are swapped"},
        {{4, true, TRANSPOSED}, "error[weight-layout]"},
        {{4, false, TRANSPOSED, 4}, "error[weight-layout]"},
        {{4, true, SCALES_LATE}, "error[weight-qparams]: the weight's scales stand one block late"},
        {{8, false, SCALES_LATE}, "error[weight-qparams]: the weight's scales stand one block late"},
        {{4, false, ZEROS_IGNORED}, "error[weight-qparams]: the weight's zero points"},
        {{4, false, SCALES_OF_PAIRS},
         "error[weight-qparams]: the weight's scales are not those of its blocks"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        write_pair(CASES[i].recipe, "");
        assert_qcheck(1, CASES[i].words, RUN);
    }
}

static void sizes_that_do_not_fit_are_named(G_GNUC_UNUSED void **state) {
    static const char *const CASES[][2] = {
        {" block_size 64", "'codes' has 4608 elements, and its sizes, bits and block_size need 6144"},
        {" block_size 16", "'scales' has 288 elements"},
        {" block_size 4611686018427387904", "must be a power of two from 16"},
        {" block_size 0", "its block_size is 0"},
        {" K -1", "its K and N are -1 and 96"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        write_pair((Recipe){4, true}, CASES[i][0]);
        assert_qcheck(1, CASES[i][1], RUN);
    }
    test_write("short.onnxtxt",
               "g () => (y) <int4[5] w = {1, 2}, float s = {1}> { y = DequantizeLinear(w, s) }");
    assert_qcheck(2, "has 2 values, and its shape [5] needs 3", "graph short.onnxtxt");
}

#define LAYER "g (float[N,2] x) => (float[] y) "

static void small_floats_are_judged_by_their_own_steps(G_GNUC_UNUSED void **state) {
    test_write("model.onnxtxt",
               LAYER "<float[2,2] w = {0.52, -1.47, 0.013, 3.1}> { t = MatMul(x, w) y = Sin(t) }");
#define IN_FLOAT8                                                                                            \
    LAYER "<float8e4m3fn[2,2] q = {56, 196, 13, %d}, float s = {0.5}, float u = {0.04}, float8e4m3fn z = "   \
          "{0}> "                                                                                            \
          "{ w = DequantizeLinear(q, s) m = MatMul(x, w) h = QuantizeLinear(m, u, z) t = "                   \
          "DequantizeLinear(h, u, z) y = Sin(t) }"
    for (int far = 0; far < 2; far++) { /* 1, -3, 13/512 and 6 or 8 */
        g_autofree char *text = g_strdup_printf(IN_FLOAT8, far ? 80 : 76);
        test_write("candidate.onnxtxt", text);
        g_autoptr(TestRun) run = test_qcheck("run model.onnxtxt --candidate candidate.onnxtxt --inputs "
                                             "'{seed: 1, samples: 32}' --min-sqnr 1 --out run");
        assert_exit(run, far);
    }
    test_write("candidate.onnxtxt",
               LAYER "<bfloat16[2,2] w = {16133, 49084, 15445, 16454}> "
                     "{ h = Cast <to = 16> (x) t = MatMul(h, w) f = Cast <to = 1> (t) y = Sin(f) }");
    assert_qcheck(
        0, "0 errors, 0 warnings",
        "run model.onnxtxt --candidate candidate.onnxtxt --inputs '{seed: 1, samples: 32}' --out run");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(healthy_weights_pass_and_keep_six_decibels_a_bit),
        cmocka_unit_test(accuracy_level_4_rounds_the_input_too),
        cmocka_unit_test(each_fault_is_named),
        cmocka_unit_test(sizes_that_do_not_fit_are_named),
        cmocka_unit_test(small_floats_are_judged_by_their_own_steps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
