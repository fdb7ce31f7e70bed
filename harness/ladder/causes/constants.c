/* Names a wrong constant outside a layer, such as an unfused BatchNorm's, by the part that it plays. */
#include <math.h>

#include "harness/ladder/causes/detectors.h"

static bool is_added(const QcOddConstant *odd) {
    if (qc_node_has(odd->reader, QC_OP_FIXED_NORM))
        return odd->operand == 2 || odd->operand == 3;
    return qc_node_has(odd->reader, QC_OP_SHIFT) ||
           (odd->operand == 2 && qc_node_has(odd->reader, QC_OP_LAYER | QC_OP_NORM));
}

/* Whether the integers are the source's values under some other scale and zero point: a straight line. */
static bool integers_are_sound(const QcOddConstant *odd) {
    const QcTensor *levels = odd->actual.stored;
    double count = (double)levels->count, x = 0, y = 0, xx = 0, xy = 0;
    for (size_t i = 0; i < levels->count; i++) {
        double level = qc_tensor_get(levels, i), real = qc_tensor_get(odd->expected, i);
        x += level, y += real, xx += level * level, xy += level * real;
    }
    double slope = (count * xy - x * y) / (count * xx - x * x), offset = (y - slope * x) / count;
    for (size_t i = 0; i < levels->count; i++)
        if (!(fabs(offset + slope * qc_tensor_get(levels, i) - qc_tensor_get(odd->expected, i)) <=
              fabs(slope)))
            return false;
    return true;
}

static const QcCause *cause_of(const QcOddConstant *odd) {
    const QcTensor *scale = odd->actual.scale;
    for (size_t i = 0; scale && i < scale->count; i++)
        if (!(qc_tensor_get(scale, i) > 0 && isfinite(qc_tensor_get(scale, i))))
            return &QC_UNCALIBRATED;
    if (qc_node_has(odd->reader, QC_OP_ACTIVATION))
        return &QC_ACTIVATION_CHANGED;
    if (is_added(odd))
        return &QC_BIAS_MISMATCH;
    if (scale && integers_are_sound(odd))
        return &QC_WEIGHT_QPARAMS;
    if (qc_node_has(odd->reader, QC_OP_SCALE | QC_OP_ANY_NORM))
        return &QC_WEIGHT_FACTOR;
    return odd->expected->count <= QC_MAX_RANK ? &QC_ATTRIBUTE_CHANGED : &QC_UNEXPLAINED;
}

bool qc_explain_constant(const QcForm *form) {
    const QcOddConstant *odd = &form->comparison->odd;
    if (form->comparison->n_odd == 0)
        return false;
    QcObservation *seen =
        qc_report(form->probe->check, form->probe->node, cause_of(odd),
                  "operand %d of the %s is not the source's constant", odd->operand + 1, odd->reader->op);
    qc_detail(seen, "it differs by up to %.3g; %s allows %.2g", odd->difference,
              qc_parameter_is_rounded(&odd->actual) ? "rounding" : "float rounding", odd->allowed);
    if (odd->actual.scale && seen->cause == &QC_BIAS_MISMATCH && integers_are_sound(odd))
        qc_detail(seen, "the files cannot tell a wrong scale (bias-scale, weight-qparams) from a "
                        "wrong bias (bias-mismatch)");
    if (seen->cause == &QC_WEIGHT_QPARAMS)
        qc_detail(seen, "the files cannot tell a wrong scale (weight-qparams) from values that "
                        "were scaled (weight-factor)");
    if (seen->cause == &QC_BIAS_MISMATCH || seen->cause == &QC_WEIGHT_FACTOR)
        qc_help(seen, "carry this constant over as the source has it");
    g_autoptr(QcGraph) edited = qc_graph_copy(form->graph);
    edited->nodes[form->graph->values[odd->reader->outputs[0]]->producer]->inputs[odd->operand] =
        qc_graph_add_constant(edited, "restored",
                              qc_tensor_reshape(odd->expected, odd->actual.stored->shape));
    qc_confirm(seen, form, "restoring it", edited);
    seen->of_parameters = odd->expected->count > 1 && seen->cause != &QC_UNCALIBRATED;
    qc_figure(seen, "difference", odd->difference);
    qc_figure(seen, "allowed", odd->allowed);
    return true;
}
