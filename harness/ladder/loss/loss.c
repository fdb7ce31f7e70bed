/* Itemises a node's own loss by replay. From the float node to the quantized one, one thing changes at a
 * time: the inputs are rounded, then clipped; the weights are rounded; inner quantizers act; the output is
 * clipped, then rounded. Each item is the energy of one such change. */
#include <math.h>

#include "harness/ladder/loss/loss.h"
#include "reference/kernels/base/layer.h"
#include "reference/tensor/simd.h"

/* Says whether any value lay outside the range. */
QC_VECTORIZED static bool round_floats(const float *real, float *rounded, size_t count, QcQparams qparams,
                                       bool clip) {
    float scale = (float)qparams.scale;
    float low = (float)(qc_qparams_integers(qparams).min - qparams.zero_point),
          high = (float)(qc_qparams_integers(qparams).max - qparams.zero_point);
    int outside = 0;
    for (size_t i = 0; i < count; i++) {
        float level = rintf(real[i] / scale), clipped = level < low ? low : level > high ? high : level;
        outside |= level != clipped;
        rounded[i] = (clip ? clipped : level) * scale;
    }
    return outside;
}

/* The reference's own kernels on rounded inputs; float32 is ample for the size of an error. */
static QcTensor *reference_on_rounded_inputs(const QcProbe *probe, bool clip, bool *clipped) {
    const QcPipeline *pipeline = probe->check->pipeline;
    const QcSegment *segment = probe->node->segment;
    bool changed = false;
    QcFrame *values = probe->check->scratch;
    for (int i = 0; i < segment->source->n_inputs; i++) {
        int value = qc_graph_find_value(pipeline->reference,
                                        segment->source->values[segment->source->inputs[i]]->name);
        qc_frame_take(values, value, qc_tensor_ref(probe->floats->at[value]));
    }
    for (guint i = 0; segment->reference_steps->len > 0 && i < segment->inputs->len; i++) {
        int input = g_array_index(segment->inputs, int, i), twin = probe->check->pairing->twin[input];
        QcQparams qparams = probe->check->pairing->views[input].qparams;
        const QcTensor *real = probe->floats->at[twin];
        if (qparams.dtype == QC_UNDEFINED || real->dtype != QC_F32 || !values->at[twin])
            continue;
        qc_frame_take(values, twin, qc_tensor_empty(QC_F32, real->shape));
        *clipped |= round_floats(real->data, values->at[twin]->data, real->count, qparams, clip);
        changed = true;
    }
    for (guint i = 0; changed && i < segment->reference_steps->len; i++)
        changed = qc_step_run(
            &pipeline->reference_plan->steps[g_array_index(segment->reference_steps, int, i)], values, NULL);
    QcTensor *output = changed ? qc_tensor_cast(values->at[segment->reference_value], QC_F64)
                               : qc_tensor_ref(probe->expected);
    for (guint s = 0; s < segment->reference_steps->len; s++) {
        const QcStep *step =
            &pipeline->reference_plan->steps[g_array_index(segment->reference_steps, int, s)];
        for (int i = 0; i < step->body->n_inputs; i++)
            qc_frame_take(values, step->inputs[i], NULL);
        for (int i = 0; i < step->body->n_outputs; i++)
            qc_frame_take(values, step->outputs[i], NULL);
    }
    return output;
}

/* The subject with its inputs quantized, and nothing after them. */
static QcTensor *without_inner_quantizers(const QcProbe *probe) {
    const QcSegment *segment = probe->node->segment;
    const QcGraph *graph =
        segment->floored && segment->reference_steps->len > 1 ? segment->floored : segment->bare;
    QcFrame *values = probe->check->scratch;
    const GArray *inputs = segment->inputs;
    for (guint i = 0; i < inputs->len; i++) {
        int input = g_array_index(inputs, int, i), twin = probe->check->pairing->twin[input];
        QcView view = probe->check->pairing->views[input];
        view.rank = 0;
        g_autoptr(QcTensor) fed = qc_view_feed(&view, probe->floats->at[twin]);
        qc_frame_take(values, twin,
                      view.qparams.dtype == QC_UNDEFINED ? qc_tensor_ref(fed)
                                                         : qc_dequantize(fed, view.qparams, QC_F64));
    }
    QcProbe rounded = *probe;
    rounded.floats = values;
    QcTensor *output = qc_replay(&rounded, graph, NULL);
    for (guint i = 0; i < inputs->len; i++)
        qc_frame_take(values, probe->check->pairing->twin[g_array_index(inputs, int, i)], NULL);
    return output;
}

/* The limits of the source's closing activation, which the subject may leave to its output range. */
static QcWindow activation_limits(const QcGraph *source) {
    const QcNode *last = qc_graph_producer(source, source->outputs[0]);
    QcActivation activation;
    return last && qc_activation_of(source, last, &activation) ? (QcWindow){activation.low, activation.high}
                                                               : (QcWindow){-INFINITY, INFINITY};
}

static QcTensor *through_quantizer(const QcTensor *real, QcQparams qparams) {
    if (qparams.dtype == QC_UNDEFINED)
        return qc_tensor_ref(real);
    g_autoptr(QcTensor) integers = qc_quantize(real, qparams);
    return qc_dequantize(integers, qparams, QC_F64);
}

/* Fused, the observer would have seen no negative values, and spent the same levels on the rest. */
static QcQparams qparams_if_fused(const QcProbe *probe, QcWindow limits) {
    QcQparams qparams = probe->node->segment->view.qparams;
    const QcAssignment *assignment = probe->check->pipeline->assignment;
    const QcQconfig *qconfig = assignment && probe->node->row->nodes[0]
                                   ? qc_assigned_qconfig(assignment, probe->node->row->nodes[0])
                                   : NULL;
    if (qparams.dtype == QC_UNDEFINED || limits.low != 0 || (qconfig && qconfig->activation.symmetric))
        return qparams;
    QcFormat integers = qc_qparams_integers(qparams);
    if (qconfig && qconfig->activation.bits < integers.bits)
        integers = qc_format_reduced(&integers);
    double lowest = integers.min, highest = integers.max;
    double top = fmin((highest - qparams.zero_point) * qparams.scale, limits.high);
    return top > 0 ? (QcQparams){qparams.dtype,
                                 top / (highest - lowest),
                                 (int32_t)lowest,
                                 {qparams.spare[0], qparams.spare[1]}}
                   : qparams;
}

static QcTensor *without_padding(const QcProbe *probe, const QcTensor *tensor) {
    return tensor ? qc_padding_fill(&probe->check->padding, probe->node->segment->reference_value, tensor, 0)
                  : NULL;
}

static double distance(const QcProbe *probe, const QcTensor *a, const QcTensor *b) {
    g_autoptr(QcTensor) first = without_padding(probe, a);
    g_autoptr(QcTensor) second = without_padding(probe, b);
    return qc_distance(first, second);
}

static void itemise_output(const QcProbe *probe, const QcTensor *unrounded, const QcTensor *actual) {
    QcLossSums *loss = &probe->node->loss;
    QcQparams qparams = probe->node->segment->view.qparams;
    bool quantized = qparams.dtype != QC_UNDEFINED;
    g_autoptr(QcTensor) inside = qc_clamp(unrounded, quantized ? qc_qparams_low(qparams) : -INFINITY,
                                          quantized ? qc_qparams_high(qparams) : INFINITY);
    g_autoptr(QcTensor) exact = through_quantizer(inside, qparams);
    g_autoptr(QcTensor) real =
        quantized ? qc_dequantize(actual, qparams, QC_F64) : qc_tensor_cast(actual, QC_F64);
    loss->clipping += distance(probe, inside, unrounded);
    loss->output += distance(probe, exact, inside);
    loss->kernel += distance(probe, real, exact);
    loss->total += distance(probe, real, probe->expected);
}

void qc_itemise_loss(const QcProbe *probe, const QcTensor *unrounded, const QcTensor *actual) {
    QcLossSums *loss = &probe->node->loss;
    QcWindow limits = activation_limits(probe->node->segment->source);
    bool clipped = false, has_inner = probe->node->inner->len > 0 || probe->node->segment->steps->len > 1;
    g_autoptr(QcTensor) limited = qc_clamp(unrounded, limits.low, limits.high);
    g_autoptr(QcTensor) unbroken = has_inner ? without_inner_quantizers(probe) : NULL;
    g_autoptr(QcTensor) weighted =
        unbroken ? qc_clamp(unbroken, limits.low, limits.high) : qc_tensor_ref(limited);
    itemise_output(probe, limited, actual);

    g_autoptr(QcTensor) rounded = reference_on_rounded_inputs(probe, false, &clipped);
    g_autoptr(QcTensor) fed =
        clipped ? reference_on_rounded_inputs(probe, true, &clipped) : qc_tensor_ref(rounded);
    g_autoptr(QcTensor) unpadded = without_padding(probe, probe->expected);
    loss->signal += qc_energy(unpadded);
    loss->input += distance(probe, rounded, probe->expected);
    loss->clipping += distance(probe, fed, rounded);
    loss->weight += distance(probe, weighted, fed);
    if (probe->node->inner->len > 0)
        loss->inner += distance(probe, limited, weighted);
    g_autoptr(QcTensor) fused =
        probe->node->inner->len > 0 ? through_quantizer(weighted, qparams_if_fused(probe, limits)) : NULL;
    loss->if_fused = fused ? loss->if_fused + distance(probe, fused, probe->expected) : loss->total;
}

void qc_publish_loss(QcNodeCheck *node) {
    const QcLossSums *loss = &node->loss;
    /* The float32 replay leaves dust where a source does not apply. */
    double dust = 1e-12 * loss->signal;
    const double sums[] = {loss->input,    loss->weight, loss->output,
                           loss->clipping, loss->inner,  loss->kernel};
    double db[G_N_ELEMENTS(sums)];
    for (size_t i = 0; i < G_N_ELEMENTS(sums); i++)
        db[i] = isfinite(sums[i]) ? qc_sqnr_db(loss->signal, sums[i] > dust ? sums[i] : 0) : NAN;
    /* The replay that rounds the weights takes in any fault of the node's form. */
    bool faulty = qc_rung_is_broken(node, QC_RUNG_FUSION) || qc_rung_is_broken(node, QC_RUNG_QUANTIZATION);
    node->row->loss = (QcLoss){db[0], faulty ? NAN : db[1], db[2], db[3], db[4], db[5], faulty ? db[1] : NAN};
}
