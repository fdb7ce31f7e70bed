/* Observers against qparams that PyTorch 2.13 and NumPy gave for the same seeded batches. */
#include <float.h>
#include <math.h>
#include <omp.h>

#include "quantized/config/observer.h"
#include "reference/tensor/random.h"
#include "tests/support/testing.h"

static QcScheme scheme_of(QcObserverKind kind, QcDtype dtype, int bits, bool symmetric) {
    return (QcScheme){kind, dtype, bits, symmetric, false, 99.9, 0.01};
}

/* Four long-tailed batches, of which the second and the third widen the range. */
static QcQparams observe_batches(QcScheme scheme) {
    g_autoptr(QcObserver) observer = qc_observer_new(&scheme);
    QcRandom random = qc_random_new(7, "batches");
    for (int batch = 0; batch < 4; batch++) {
        g_autoptr(QcTensor) tensor = qc_random_tensor(&random, QC_SHAPE(40000), 0.3, 1 + 0.25 * (batch % 3));
        float *x = tensor->data;
        for (size_t i = 0; i < tensor->count; i++)
            x[i] = x[i] * x[i] * x[i];
        qc_observer_see(observer, tensor);
    }
    assert_false(qc_observer_saw_mask(observer));
    return qc_observer_qparams(observer);
}

static void qparams_agree_with_pytorch_on_any_number_of_threads(G_GNUC_UNUSED void **state) {
    static const struct {
        QcDtype dtype;
        int bits;
        bool symmetric;
        float scales[3]; /* by observer */
        int zero_points[3];
    } CASES[] = {
        {QC_U8, 8, false, {0.872943282F, 0.282884479F, 0.832450271F}, {93, 94, 97}},
        {QC_U8, 7, false, {1.75276017F, 0.567996383F, 1.67145526F}, {46, 47, 48}},
        {QC_I8, 8, true, {1.11128891F, 0.356810182F, 1.03030288F}, {0, 0, 0}},
        {QC_I8, 7, false, {1.75276017F, 0.567996383F, 1.67145526F}, {-18, -17, -16}},
    };
    int threads = omp_get_max_threads();
    for (int i = 0; i < (int)G_N_ELEMENTS(CASES); i++)
        for (QcObserverKind kind = 0; kind <= QC_OBSERVER_HISTOGRAM; kind++) {
            omp_set_num_threads(1 + i);
            QcQparams found =
                observe_batches(scheme_of(kind, CASES[i].dtype, CASES[i].bits, CASES[i].symmetric));
            assert_int_equal(found.dtype, CASES[i].dtype);
            assert_near(found.scale, CASES[i].scales[kind], kind == QC_OBSERVER_HISTOGRAM ? 1e-6 : 0);
            assert_int_equal(found.zero_point, CASES[i].zero_points[kind]);
        }
    omp_set_num_threads(threads);
}

/* PyTorch's observers give these, with quant_min and quant_max for 7 bits. */
static void symmetric_zero_points_agree_with_pytorch(G_GNUC_UNUSED void **state) {
    assert_int_equal(observe_batches(scheme_of(QC_OBSERVER_MINMAX, QC_U8, 8, true)).zero_point, 128);
    assert_int_equal(observe_batches(scheme_of(QC_OBSERVER_MINMAX, QC_U8, 7, true)).zero_point, 63);
    assert_int_equal(observe_batches(scheme_of(QC_OBSERVER_MINMAX, QC_I8, 7, true)).zero_point, 0);
}

static void percentile_clips_both_tails(G_GNUC_UNUSED void **state) {
    double low = -40.57995, high = 68.33436, bin = (141.68933 + 80.91121) / 2048;
    QcQparams found = observe_batches(scheme_of(QC_OBSERVER_PERCENTILE, QC_U8, 8, false));
    assert_near(found.scale * 255, high - low, 3 * bin);
    assert_near(found.zero_point, 255 * -low / (high - low), 1);
    QcScheme everything = scheme_of(QC_OBSERVER_PERCENTILE, QC_U8, 8, false);
    everything.percentile = 100;
    assert_near(observe_batches(everything).scale, 0.872943282F, 0);
}

static QcQparams observe_values(QcScheme scheme, const double *values, int count, bool *saw_mask) {
    g_autoptr(QcObserver) observer = qc_observer_new(&scheme);
    g_autoptr(QcTensor) all = qc_tensor_from(QC_F32, QC_SHAPE(count), values);
    g_autoptr(QcTensor) first = qc_tensor_rows(all, 0, MIN(count, 1));
    qc_observer_see(observer, first);
    qc_observer_see(observer, all);
    *saw_mask = qc_observer_saw_mask(observer);
    return qc_observer_qparams(observer);
}

static void degenerate_input_gives_a_usable_scale(G_GNUC_UNUSED void **state) {
    static const double PAIRS[][2] = {
        {0, 0},       {5, 5},     {-5, -5},       {1e-44, 3e-44},       {-FLT_MAX, FLT_MAX},
        {1e38, 1e38}, {NAN, NAN}, {1, 1.0000001}, {-INFINITY, INFINITY}};
    for (QcObserverKind kind = 0; kind < QC_OBSERVER_COUNT; kind++)
        for (size_t i = 0; i < 2 * G_N_ELEMENTS(PAIRS); i++) {
            bool mask;
            QcQparams found = observe_values(scheme_of(kind, QC_I8, 7, i % 2), PAIRS[i / 2], 2, &mask);
            assert_true(found.scale >= FLT_EPSILON && found.scale <= FLT_MAX);
            assert_true(found.zero_point >= -64 && found.zero_point <= 63);
            assert_int_equal(mask, fabs(PAIRS[i / 2][0]) > 1e30);
        }
}

static void an_observer_that_saw_nothing_has_default_qparams(G_GNUC_UNUSED void **state) {
    for (QcObserverKind kind = 0; kind < QC_OBSERVER_COUNT; kind++) {
        bool mask;
        QcQparams found = observe_values(scheme_of(kind, QC_U8, 8, false), (double[]){0}, 0, &mask);
        assert_true(qc_qparams_equal(found, (QcQparams){QC_U8, 1, 0}));
    }
}

static void values_that_are_not_finite_are_left_out(G_GNUC_UNUSED void **state) {
    enum { COUNT = 101 };
    double clean[COUNT], dirty[2 * COUNT];
    for (int i = 0; i < COUNT; i++) {
        clean[i] = dirty[2 * i] = sin(i + 1) * 3 + 1;
        dirty[2 * i + 1] = i % 2 ? NAN : i % 4 ? INFINITY : -INFINITY;
    }
    for (QcObserverKind kind = 0; kind < QC_OBSERVER_COUNT; kind++) {
        bool mask;
        QcQparams expected = observe_values(scheme_of(kind, QC_U8, 8, false), clean, COUNT, &mask);
        QcQparams found = observe_values(scheme_of(kind, QC_U8, 8, false), dirty, 2 * COUNT, &mask);
        assert_true(qc_qparams_equal(found, expected));
        assert_true(mask);
    }
}

static void per_channel_qparams_agree_with_pytorch(G_GNUC_UNUSED void **state) {
    static const double SCALES[2][3] = {{0.0136799607F, 0.00954304449F, 0.0126985637F},
                                        {0.0149640525F, 0.0148125263F, 0.0170919374F}};
    static const double ZERO_POINTS[2][3] = {{11, 70, -45}, {0, 0, 0}};
    QcRandom random = qc_random_new(7, "weight");
    g_autoptr(QcTensor) weight = qc_random_tensor(&random, QC_SHAPE(2, 3, 4), 0.1, 1);
    for (int symmetric = 0; symmetric < 2; symmetric++) {
        QcScheme scheme = {QC_OBSERVER_MINMAX, QC_I8, 8, symmetric, .per_channel = true};
        g_autoptr(QcTensor) scale = NULL;
        g_autoptr(QcTensor) zero_point = NULL;
        qc_weight_qparams(&scheme, weight, 1, &scale, &zero_point);
        assert_int_equal(scale->count, 3);
        for (int i = 0; i < 3; i++) {
            assert_near(qc_tensor_get(scale, i), SCALES[symmetric][i], 0);
            assert_near(qc_tensor_get(zero_point, i), ZERO_POINTS[symmetric][i], 0);
        }
    }
}

static void weights_round_to_half_a_step_within_their_bits(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(3, "weight");
    g_autoptr(QcTensor) weight = qc_random_tensor(&random, QC_SHAPE(30, 31, 40), 0.1, 1);
    for (int i = 0; i < 32; i++) {
        int axis = i % 4, bits = 7 + i / 4 % 2;
        QcScheme scheme = {QC_OBSERVER_MINMAX, i / 8 % 2 ? QC_I8 : QC_U8, bits, i >= 16, axis < 3};
        g_autoptr(QcTensor) scale = NULL;
        g_autoptr(QcTensor) zero_point = NULL;
        qc_weight_qparams(&scheme, weight, axis % 3, &scale, &zero_point);
        assert_int_equal(scale->shape.rank, scheme.per_channel);
        g_autoptr(QcTensor) levels = qc_weight_quantize(&scheme, weight, axis % 3, scale, zero_point);
        QcParameter parameter = {levels, scale, zero_point, scheme.per_channel ? axis : QC_NONE};
        g_autoptr(QcTensor) real = qc_parameter_real(&parameter, QC_F64);
        double lowest = scheme.dtype == QC_I8 ? -(1 << (bits - 1)) : 0, worst = 0;
        for (size_t at = 0; at < weight->count; at++) {
            double level = qc_tensor_get(levels, at),
                   step = qc_tensor_get(scale, qc_parameter_slice(&parameter, at));
            assert_true(level >= lowest && level < lowest + (1 << bits));
            worst = fmax(worst, fabs(qc_tensor_get(real, at) - qc_tensor_get(weight, at)) / step);
        }
        assert_near(worst, 0.5, 1e-3);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(qparams_agree_with_pytorch_on_any_number_of_threads),
        cmocka_unit_test(percentile_clips_both_tails),
        cmocka_unit_test(degenerate_input_gives_a_usable_scale),
        cmocka_unit_test(an_observer_that_saw_nothing_has_default_qparams),
        cmocka_unit_test(values_that_are_not_finite_are_left_out),
        cmocka_unit_test(per_channel_qparams_agree_with_pytorch),
        cmocka_unit_test(weights_round_to_half_a_step_within_their_bits),
        cmocka_unit_test(symmetric_zero_points_agree_with_pytorch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
