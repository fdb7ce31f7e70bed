/* What a runtime may and may not give for a deep quantized model. The runtimes here are the plain kernels, on
 * a copy of the model with something changed. */
#include <math.h>

#include "harness/trial/envelope.h"
#include "reference/graph/qparams.h"
#include "reference/kernels/base/eval.h"
#include "reference/tensor/random.h"
#include "tests/support/testing.h"

enum { LAYERS = 12, WIDTH = 48, SAMPLES = 16, SEEDS = 18 };

typedef struct {
    double stretch;    /* of every scale: a hair breaks ties the other way, and much makes other roundings */
    double bias_share; /* that the middle layer keeps */
    bool truncates;
} Build;

static int quantized(QcGraph *graph, int value, Build build) {
    QcQparams qparams = {QC_U8, 0.04 * build.stretch, 121};
    /* A stretched range must not clamp elsewhere, which would be more than rounding. */
    int low = qc_graph_add_constant(graph, "low", qc_tensor_scalar(QC_F32, -4.8)),
        high = qc_graph_add_constant(graph, "high", qc_tensor_scalar(QC_F32, 5.2));
    value = qc_graph_apply(graph, "Clip", "inside", QC_IDS(value, low, high))->outputs[0];
    if (build.truncates) {
        int half = qc_graph_add_constant(graph, "half", qc_tensor_scalar(QC_F32, qparams.scale / 2));
        value = qc_graph_apply(graph, "Sub", "lower", QC_IDS(value, half))->outputs[0];
    }
    int integers = qc_graph_add_value(graph, "q"), real = qc_graph_add_value(graph, "dq");
    qc_qparams_add_node(graph, "QuantizeLinear", qparams, value, integers);
    return qc_qparams_add_node(graph, "DequantizeLinear", qparams, integers, real)->outputs[0];
}

static int add_weight(QcGraph *graph, QcRandom *random) {
    g_autoptr(QcTensor) real = qc_random_tensor(random, QC_SHAPE(WIDTH, WIDTH), 0, 1.2 / sqrt(WIDTH));
    QcQparams qparams = {QC_I8, 0.005, 0};
    int integers = qc_graph_add_constant(graph, "w", qc_quantize(real, qparams));
    return qc_qparams_add_node(graph, "DequantizeLinear", qparams, integers,
                               qc_graph_add_value(graph, "weight"))
        ->outputs[0];
}

static QcGraph *network(uint64_t seed, Build build) {
    QcRandom random = qc_random_new(seed, "weights");
    QcGraph *graph = qc_graph_new("deep");
    int value = qc_graph_add_input(graph, "x", QC_F32, QC_SHAPE(SAMPLES, WIDTH));
    for (int layer = 0; layer < LAYERS; layer++) {
        double share = layer == LAYERS / 2 ? build.bias_share : 1;
        int input = quantized(graph, value, build), weight = add_weight(graph, &random),
            bias =
                qc_graph_add_constant(graph, "b", qc_random_tensor(&random, QC_SHAPE(WIDTH), 0, 0.3 * share));
        value = qc_graph_apply(graph, "Gemm", "sum", QC_IDS(input, weight, bias))->outputs[0];
        value = qc_graph_apply(graph, "LeakyRelu", "y", QC_IDS(value))->outputs[0];
    }
    qc_graph_mark_output(graph, value);
    return graph;
}

static QcOutcomeKind judge(const QcGraph *file, const QcGraph *run, const QcFrame *inputs,
                           const char *precision) {
    g_autoptr(QcOracle) oracle = qc_oracle_new((QcStated){file, QC_OPSET}, precision, NULL);
    g_autoptr(QcFrame) values = qc_graph_eval(run, inputs->at, QC_AS_DECLARED, NULL);
    g_autoptr(QcFrame) actual = qc_frame_new(1);
    g_auto(QcOutcome) outcome = {0};
    QcEnvelope *envelope = qc_envelope_new(oracle, inputs, NULL);
    actual->at[0] = qc_tensor_ref(values->at[run->outputs[0]]);
    assert_false(qc_tensor_equal(actual->at[0], qc_envelope_exact(envelope)->at[0]));
    assert_true(qc_envelope_judge(envelope, actual, &outcome, NULL));
    assert_false(outcome.blind);
    qc_envelope_free(envelope);
    return outcome.kind;
}

static QcFrame *samples(uint64_t seed) {
    QcRandom random = qc_random_new(seed, "x");
    QcFrame *inputs = qc_frame_new(1);
    inputs->at[0] = qc_random_tensor(&random, QC_SHAPE(SAMPLES, WIDTH), 0, 1);
    return inputs;
}

static void other_roundings_pass_and_faults_do_not(G_GNUC_UNUSED void **state) {
    static const struct {
        Build build;
        QcOutcomeKind kind;
    } CASES[] = {
        {{1.0001, 1}, QC_RIGHT},
        {{1.03, 1}, QC_RIGHT},
        {{1, 0.3}, QC_WRONG_VALUES},
        {{1, 1, true}, QC_WRONG_VALUES},
    };
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        g_autoptr(QcGraph) file = network(seed, (Build){1, 1});
        g_autoptr(QcFrame) inputs = samples(seed);
        for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
            g_autoptr(QcGraph) run = network(seed, CASES[i].build);
            assert_int_equal(judge(file, run, inputs, NULL), CASES[i].kind);
        }
    }
}

static QcOutcomeKind judge_texts(const char *file, const char *run, const char *precision) {
    static const char HEAD[] =
        "<ir_version: 10, opset_import: [\"\" : 21]> m (float[16,48] x) => (float[16,48] y) "
        "<float one = {1}, float zero = {0}, float low = {-3e38}, float hair = {1.0000002}> {";
    g_autofree char *ours = g_strconcat(HEAD, file, "}", NULL), *theirs = g_strconcat(HEAD, run, "}", NULL);
    g_autoptr(QcGraph) graph = qc_onnx_parse_text(ours, NULL);
    g_autoptr(QcGraph) other = qc_onnx_parse_text(theirs, NULL);
    g_autoptr(QcFrame) inputs = samples(1);
    return judge(graph, other, inputs, precision);
}

static void floats_are_held_to_their_format(G_GNUC_UNUSED void **state) {
    static const char HALVED[] = "h = Cast<to = 10>(x) f = Cast<to = 1>(h) y = Tanh(f)";
    assert_int_equal(judge_texts("y = Tanh(x)", "s = Mul(x, hair) y = Tanh(s)", NULL), QC_RIGHT);
    assert_int_equal(judge_texts("y = Tanh(x)", HALVED, NULL), QC_WRONG_VALUES);
    assert_int_equal(judge_texts("y = Tanh(x)", HALVED, "float16"), QC_RIGHT);
    assert_int_equal(judge_texts("y = Gelu(x)", "y = Gelu<approximate = \"tanh\">(x)", NULL),
                     QC_WRONG_VALUES);
}

/* Noise on the mask's ones would swamp the scores, and so excuse anything. */
static void a_mask_or_a_pole_excuses_no_other_element(G_GNUC_UNUSED void **state) {
#define MASKED "g = Greater(x, zero) m = Cast<to = 1>(g) n = Sub(one, m) b = Mul(n, low) s = Add(x, b) "
    assert_int_equal(judge_texts(MASKED "y = Softmax(s)", MASKED "y = Softmax<axis = 0>(s)", NULL),
                     QC_WRONG_VALUES);
#define POLE "s = Mul(x, x) f = Mul(s, s) r = Reciprocal(f) "
    assert_int_equal(judge_texts(POLE "y = Identity(r)", POLE "y = Add(r, one)", NULL), QC_WRONG_VALUES);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(other_roundings_pass_and_faults_do_not),
        cmocka_unit_test(floats_are_held_to_their_format),
        cmocka_unit_test(a_mask_or_a_pole_excuses_no_other_element),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
