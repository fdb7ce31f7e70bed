/* The statistics, against a naive loop in long double. */
#include <math.h>
#include <omp.h>
#include <string.h>

#include "reference/tensor/random.h"
#include "reports/stats/statistics.h"
#include "tests/support/testing.h"

static const QcQparams BYTES = {QC_U8, 0.02, 110};

static void check_against_loop(QcShape shape, int axis) {
    QcRandom random = qc_random_new(1, "values");
    QcErrorStats stats = {0};
    size_t channels = axis < 0 ? 1 : shape.dims[axis], run = qc_shape_product(shape, axis + 1, shape.rank);
    g_autofree double *channel_noise = g_new0(double, channels);
    g_autofree double *channel_error = g_new0(double, channels);
    long double signal = 0, noise = 0, squares = 0, product = 0;
    double worst = 0;
    size_t worst_index = 0, worst_batch = 0;
    for (size_t batch = 0; batch < 2; batch++) {
        g_autoptr(QcTensor) real = qc_random_tensor(&random, shape, 0.3, 1);
        g_autoptr(QcTensor) integers = qc_quantize(real, BYTES);
        long double before = noise;
        for (size_t i = 0; i < real->count; i++) {
            double a = qc_tensor_get(real, i), b = (qc_tensor_get(integers, i) - 110) * 0.02;
            signal += a * a;
            noise += (b - a) * (b - a);
            squares += b * b;
            product += a * b;
            channel_noise[i / run % channels] += (b - a) * (b - a);
            channel_error[i / run % channels] += b - a;
            if (fabs(b - a) > worst) {
                worst = fabs(b - a);
                worst_index = i;
                worst_batch = batch;
            }
        }
        assert_near(qc_error_stats_add(&stats, real, integers, BYTES, axis), noise - before, 1e-9);
    }
    assert_near(qc_error_stats_sqnr_db(&stats), 10 * log10l(signal / noise), 1e-10);
    assert_near(qc_error_stats_cosine(&stats), product / sqrtl(signal * squares), 1e-12);
    assert_near(stats.max_abs_error, worst, 0);
    assert_int_equal(stats.worst_index, worst_index);
    assert_int_equal(stats.worst_batch, worst_batch);
    assert_int_equal(stats.channels, axis < 0 ? 0 : channels);
    for (int64_t c = 0; c < stats.channels; c++) {
        assert_near(stats.channel_noise[c], channel_noise[c], 1e-9);
        assert_near(stats.channel_error_sum[c], channel_error[c], 1e-9);
        assert_near(stats.channel_count[c], stats.count / channels, 0);
    }
    qc_error_stats_clear(&stats);
}

static void every_layout_matches_a_plain_loop(G_GNUC_UNUSED void **state) {
    check_against_loop(QC_SHAPE(2, 5, 7, 7), 1);
    check_against_loop(QC_SHAPE(3, 7, 61, 67), 1);
    check_against_loop(QC_SHAPE(9, 131, 97), 2);
    check_against_loop(QC_SHAPE(3, 2500), 1);
    check_against_loop(QC_SHAPE(70001), QC_NONE);
    check_against_loop(QC_SCALAR, QC_NONE);
}

static void threads_change_no_bit(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(2, "values");
    g_autoptr(QcTensor) real = qc_random_tensor(&random, QC_SHAPE(2, 9, 101, 103), 0, 1);
    g_autoptr(QcTensor) integers = qc_quantize(real, BYTES);
    QcErrorStats errors[2] = {{0}};
    QcRangeStats ranges[2] = {{0}};
    for (int i = 0; i < 2; i++) {
        omp_set_num_threads(1 + 2 * i);
        qc_error_stats_add(&errors[i], real, integers, BYTES, 1);
        qc_range_stats_add(&ranges[i], real, BYTES);
    }
    assert_true(errors[0].noise == errors[1].noise && errors[0].signal == errors[1].signal);
    assert_memory_equal(errors[0].channel_signal, errors[1].channel_signal,
                        sizeof(double[9 * QC_CHANNEL_SUMS]));
    assert_memory_equal(&ranges[0], &ranges[1], sizeof ranges[0]);
    qc_error_stats_clear(&errors[0]);
    qc_error_stats_clear(&errors[1]);
}

static void shared_infinities_are_left_out_and_others_counted(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) a =
        qc_tensor_from(QC_F32, QC_SHAPE(2, 3), (double[]){3, -INFINITY, NAN, 4, 1, INFINITY});
    g_autoptr(QcTensor) b =
        qc_tensor_from(QC_F32, QC_SHAPE(2, 3), (double[]){3, -INFINITY, NAN, 4.5, NAN, -INFINITY});
    for (int axis = QC_NONE; axis < 2; axis++) {
        QcErrorStats stats = {0};
        qc_error_stats_add(&stats, a, b, QC_UNQUANTIZED, axis);
        assert_near(stats.count, 2, 0);
        assert_near(stats.non_finite, 2, 0);
        assert_near(qc_error_stats_sqnr_db(&stats), 20, 1e-12);
        assert_int_equal(stats.worst_index, 3);
        assert_true(axis == QC_NONE || stats.channel_count[0] == (axis == 0 ? 1 : 2));
        qc_error_stats_clear(&stats);
    }
}

static void sqnr_is_capped_or_undefined(G_GNUC_UNUSED void **state) {
    assert_near(qc_sqnr_db(1, 0), 200, 0);
    assert_near(qc_sqnr_db(0, 1), -200, 0);
    assert_near(qc_sqnr_db(0, 0), NAN, 0);
    QcErrorStats stats = {0};
    g_autoptr(QcTensor) empty = qc_tensor_zeros(QC_F32, QC_SHAPE(2, 3, 0));
    qc_error_stats_add(&stats, empty, empty, QC_UNQUANTIZED, 1);
    assert_near(qc_error_stats_max_abs(&stats), NAN, 0);
    assert_int_equal(qc_error_stats_worst_channel(&stats, NULL), QC_NONE);
    qc_error_stats_clear(&stats);
}

static void a_constant_output_scores_nothing_without_its_mean(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) a = qc_tensor_from(QC_F32, QC_SHAPE(2, 3), (double[]){99, 9, 0, 101, 11, 0});
    g_autoptr(QcTensor) b = qc_tensor_from(QC_F32, QC_SHAPE(2, 3), (double[]){100, 10, 0, 100, 10, 0});
    QcErrorStats stats = {0};
    qc_error_stats_add(&stats, a, b, QC_UNQUANTIZED, 1);
    assert_true(qc_error_stats_sqnr_db(&stats) > 35);
    assert_near(qc_error_stats_mean_removed_sqnr_db(&stats), 0, 1e-9);
    double db = 0;
    assert_int_equal(qc_error_stats_worst_channel(&stats, &db), 1);
    assert_near(db, 10 * log10(101), 1e-9);

    g_autoptr(QcTensor) wider = qc_tensor_zeros(QC_F32, QC_SHAPE(1, 4));
    qc_error_stats_add(&stats, wider, wider, QC_UNQUANTIZED, 1);
    qc_error_stats_add(&stats, a, b, QC_UNQUANTIZED, 1);
    assert_int_equal(stats.channels, 0);
    qc_error_stats_clear(&stats);
}

static void clipping_starts_half_a_step_outside(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) values =
        qc_tensor_from(QC_F32, QC_SHAPE(7), (double[]){-5.25, -7, 122.75, 125.5, 1, NAN, -INFINITY});
    QcRangeStats stats = {0};
    qc_range_stats_add(&stats, values, (QcQparams){QC_U8, 0.5, 10});
    assert_true(stats.count == 5 && stats.nans == 1 && stats.infinities == 1);
    assert_true(stats.min == -7 && stats.max == 125.5);
    assert_near(stats.clipped, 2, 0);
    assert_near(stats.clip_noise, 4 + 9, 0);
}

static void the_histogram_widens_and_keeps_its_counts(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(3, "values");
    QcRangeStats stats = {0};
    const double means[] = {0, 40, -300};
    for (int i = 0; i < 3; i++) {
        g_autoptr(QcTensor) values = qc_random_tensor(&random, QC_SHAPE(10000 * (i + 1)), means[i], 1);
        qc_range_stats_add(&stats, values, QC_UNQUANTIZED);
    }
    double width = (stats.histogram_high - stats.histogram_low) / QC_HISTOGRAM_BINS;
    for (int i = 0; i < 3; i++) {
        double near = 0;
        for (int bin = 0; bin < QC_HISTOGRAM_BINS; bin++)
            near +=
                fabs(stats.histogram_low + (bin + 0.5) * width - means[i]) < 15 ? stats.histogram[bin] : 0;
        assert_near(near, 10000 * (i + 1), 1e-6);
    }
    assert_near(stats.clipped, 0, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layout_matches_a_plain_loop),
        cmocka_unit_test(threads_change_no_bit),
        cmocka_unit_test(shared_infinities_are_left_out_and_others_counted),
        cmocka_unit_test(sqnr_is_capped_or_undefined),
        cmocka_unit_test(a_constant_output_scores_nothing_without_its_mean),
        cmocka_unit_test(clipping_starts_half_a_step_outside),
        cmocka_unit_test(the_histogram_widens_and_keeps_its_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
