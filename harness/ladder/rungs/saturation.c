/* Saturation and wraparound may first strike at any sample. So every sample is checked where the weights can
 * saturate, and wherever an error is as large as a wrap makes it. */
#include "quantized/kernels/saturation.h"

#include <math.h>

#include "harness/ladder.h"
#include "harness/ladder/bounds/probe.h"
#include "harness/ladder/rungs/kernel.h"
#include "quantized/kernels.h"

typedef struct {
    QcLayer layer;
    QcSaturation *saturation; /* NULL where the weights cannot */
    QcKernel *exact;
} WatchedStep;

struct QcSaturationWatch {
    int count;
    WatchedStep *steps;
};

QcSaturationWatch *qc_saturation_watch_new(const QcPlan *plan) {
    QcSaturationWatch *watch = g_new(QcSaturationWatch, 1);
    *watch = (QcSaturationWatch){plan->n_steps, g_new0(WatchedStep, plan->n_steps + 1)};
    for (int s = 0; s < plan->n_steps; s++)
        if (plan->steps[s].body->n_outputs == 1 && qc_layer_of(plan->steps[s].body, &watch->steps[s].layer))
            watch->steps[s].saturation = qc_saturation_new(&watch->steps[s].layer);
    return watch;
}

void qc_saturation_watch_free(QcSaturationWatch *watch) {
    for (WatchedStep *step = watch->steps; step < watch->steps + watch->count; step++) {
        g_clear_pointer(&step->saturation, qc_saturation_free);
        if (step->exact)
            step->exact->free(step->exact);
    }
    g_free(watch->steps);
    g_free(watch);
}

static void predict(QcCheck *check, QcNodeCheck *node, const WatchedStep *watched, const QcTensor *input,
                    const QcTensor *output) {
    bool quantized = watched->layer.output_qparams.dtype != QC_UNDEFINED;
    for (QcPairOrder order = 0; order < QC_PAIRS_COUNT; order++) {
        g_autoptr(QcTensor) error = qc_saturation_error(watched->saturation, input, order);
        double step = quantized ? watched->layer.output_qparams.scale
                      : error   ? qc_tensor_max_abs(output) * 2 / qc_format_levels(qc_format(input->dtype))
                                : 0;
        size_t moved = 0;
        for (size_t i = 0; error && i < error->count; i++)
            moved += fabs(((const double *)error->data)[i]) >= step;
        if (moved == 0)
            continue;
        QcObservation *seen = qc_report(check, node, &QC_ACCUMULATOR_SATURATION,
                                        "on x86 without VNNI, this layer's 16-bit sums would saturate");
        seen->kind = QC_REMARK;
        g_autoptr(QcTensor) real = quantized ? qc_dequantize(output, watched->layer.output_qparams, QC_F64)
                                             : qc_tensor_cast(output, QC_F64);
        seen->account->impact = fmin(qc_energy(error) / (qc_energy(real) + G_MINDOUBLE), G_MAXFLOAT);
        double steps = rint(qc_tensor_max_abs(error) / step);
        bool watched_all = !check->job->recording && !check->job->suite->runtime;
        qc_detail(seen, "emulated on one batch, that moves %zu of %zu outputs, by up to %.0f step%s%s", moved,
                  error->count, steps, steps == 1 ? "" : "s",
                  watched_all ? "; it did not happen in this run" : "");
        qc_figure(seen, "elements", moved);
        qc_figure(seen, "steps", steps);
        return;
    }
}

static bool can_saturate_here(const WatchedStep *watched, const QcTensor *input) {
    g_autoptr(QcTensor) error = qc_saturation_error(watched->saturation, input, QC_PAIRS_BY_CHANNEL);
    return error != NULL;
}

/* Ties alone differ by one step. */
static bool differs_by_two_steps(const QcTensor *a, const QcTensor *b) {
    QcErrorStats gap = {0};
    if (!qc_dtype_is_float(a->dtype))
        qc_error_stats_add(&gap, a, b, QC_UNQUANTIZED, QC_NONE);
    bool differs = gap.max_abs_error > 1;
    qc_error_stats_clear(&gap);
    return differs;
}

bool qc_saturation_watch(QcCheck *check, int index, const QcFrame *values, bool end_to_end, bool suspect,
                         GError **error) {
    WatchedStep *watched = &check->saturation->steps[index];
    const QcStep *step = &check->pipeline->plan->steps[index];
    QcNodeCheck *node = (watched->saturation || suspect) && step->body->n_outputs == 1
                            ? qc_check_writer_of(check, step->outputs[0])
                            : NULL;
    if (!node || qc_rung_is_broken(node, QC_RUNG_KERNEL))
        return true;
    g_autoptr(QcFrame) inputs = qc_step_inputs(step, values);
    const QcTensor *input = watched->saturation ? inputs->at[watched->layer.input] : NULL,
                   *actual = values->at[step->outputs[0]];
    if (input && end_to_end && !qc_reported(node, &QC_ACCUMULATOR_SATURATION))
        predict(check, node, watched, input, actual);
    if (!suspect && check->pipeline->backend->make_kernel == qc_kernel_exact &&
        !(end_to_end && qc_reported(node, &QC_ACCUMULATOR_SATURATION)))
        return true;
    g_autoptr(QcTensor) exact = NULL;
    watched->exact = watched->exact ? watched->exact : qc_kernel_exact(step->body);
    if (!watched->exact->run(watched->exact, inputs->at, &exact, error))
        return false;
    if (qc_tensor_equal(exact, actual) ||
        (!differs_by_two_steps(exact, actual) && !(input && can_saturate_here(watched, input))))
        return true;
    g_autoptr(QcFrame) replayed = qc_exact_replay(step, inputs);
    if (replayed)
        qc_judge_kernel(check, node, &(QcKernelCase){step, inputs, 0, actual}, replayed);
    return true;
}
