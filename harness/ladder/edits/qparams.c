/* Edits of how integers are read and written. */
#include "harness/ladder/bounds/probe.h"
#include "harness/ladder/edits/edit.h"

/* Names the integers of a quantizer or dequantizer. A bias's have edits of their own, and give NULL. */
static const char *name_integers(QcSpot *spot) {
    const QcTensor *stored = qc_graph_constant(spot->body, spot->original->inputs[0]);
    if (spot->node->n_inputs < 2 || (stored && stored->dtype == QC_I32))
        return NULL;
    spot->story->cause = stored ? &QC_WEIGHT_QPARAMS : &QC_QPARAMS_MISMATCH;
    return stored                                    ? "reads the weights"
           : qc_node_has(spot->node, QC_OP_QUANTIZE) ? "writes the output"
                                                     : "reads the input";
}

/* The operand as levels of the format with the other sign: the same bits, or the nearest level. */
static bool change_sign(QcSpot *spot, int index, const QcFormat *format, bool clamps) {
    if (!qc_spot_operand(spot, index))
        return true;
    double count = qc_format_levels(format), low = format->min < 0 ? 0 : -count / 2;
    g_autoptr(QcTensor) real = qc_tensor_cast(qc_spot_operand(spot, index), QC_F64);
    QcTensor *levels = qc_tensor_copy(real);
    for (double *level = levels->data; level < (double *)levels->data + levels->count; level++)
        *level = clamps ? CLAMP(*level, low, low + count - 1)
                        : *level - count * floor((*level + 0.5 - low) / count);
    return qc_spot_reads(spot, index, levels);
}

static bool misread_sign(QcSpot *spot) {
    enum { BITS, BITS_AND_ZERO_POINT, CLAMPED };
    const char *what = name_integers(spot);
    const QcFormat *format = qc_format(spot->body->values[spot->original->inputs[0]]->dtype);
    return what && format->bits > 0 && format->epsilon == 0 &&
           change_sign(spot, 0, format, spot->variant == CLAMPED) &&
           (spot->variant != BITS_AND_ZERO_POINT || change_sign(spot, 2, format, false)) &&
           qc_spot_says(spot, "the runtime %s as %s, though the type is %s%s", what,
                        format->min < 0 ? "unsigned" : "signed", format->name,
                        spot->variant == CLAMPED ? ", and clamps what does not fit" : "");
}

static bool ignore_zero_point(QcSpot *spot) {
    const char *what = name_integers(spot);
    const QcTensor *zero = qc_spot_operand(spot, 2);
    return what && zero && qc_tensor_max_abs(zero) > 0 &&
           qc_spot_reads(spot, 2, qc_tensor_zeros(zero->dtype, zero->shape)) &&
           qc_spot_says(spot, "the runtime %s with a zero point of 0", what);
}

/* Per tensor, where the file has them per channel. */
static bool use_first_channel(QcSpot *spot) {
    const char *what = name_integers(spot);
    const QcTensor *given = qc_spot_operand(spot, 1 + spot->variant);
    if (!what || !given || given->count < 2)
        return false;
    QcTensor *first = qc_tensor_copy(given);
    for (size_t c = 1; c < first->count; c++)
        qc_tensor_set(first, c, qc_tensor_get(given, 0));
    return qc_spot_reads(spot, 1 + spot->variant, first) &&
           qc_spot_says(spot, "the runtime %s with the first channel's %s in every channel", what,
                        spot->variant ? "zero point" : "scale");
}

/* As a Concat or a pool does that copies integers. */
static bool skip_requantizing(QcSpot *spot) {
    QcQparams written = qc_written_qparams(spot->body, spot->body->outputs[0]), read;
    return written.dtype != QC_UNDEFINED && !qc_graph_has(spot->body, QC_OP_LAYER) &&
           qc_qparams_of_node(spot->body, spot->original, &read) && read.dtype == written.dtype &&
           qc_spot_reads(spot, 1, qc_real(written.scale)) &&
           qc_spot_reads(spot, 2, qc_tensor_scalar(written.dtype, written.zero_point)) &&
           qc_spot_says(spot, "the runtime reads the input with the output's scale and zero point");
}

static bool fit_scale(QcSpot *spot) {
    const char *what = name_integers(spot);
    double factor = 1 + qc_spot_number(spot);
    if (qc_graph_has(spot->body, QC_OP_LAYER))
        spot->story->doubt = "a wrong scale on the weights (weight-qparams)";
    return what && qc_spot_scales(spot, 1, qc_real(factor)) &&
           qc_spot_says(spot, "the runtime %s with %.5g times the scale", what, factor);
}

/* It is whole once the fit is over. */
static bool fit_zero_point(QcSpot *spot) {
    enum { MANY_LEVELS = 16 };
    const char *what = name_integers(spot);
    double offset = MANY_LEVELS * qc_spot_number(spot);
    offset = spot->edit->smooth ? offset : rint(offset);
    if (!what)
        return false;
    bool writes = qc_node_has(spot->node, QC_OP_QUANTIZE);
    g_autoptr(QcTensor) input = qc_tensor_cast(qc_spot_operand(spot, 0), QC_F64);
    double shift = writes ? offset * qc_tensor_get(qc_spot_operand(spot, 1), 0) : -offset;
    return qc_spot_reads(spot, 0, qc_spot_compute(spot, "Add", input, qc_real(shift), NULL)) &&
           qc_spot_says(spot, "the runtime %s with a zero point that is off by %.0f", what, offset);
}

const QcEditKind QC_QPARAM_EDITS[] = {
    {&QC_QPARAMS_MISMATCH, misread_sign, 3, QC_OP_DEQUANTIZE},
    {&QC_QPARAMS_MISMATCH, ignore_zero_point, 1, QC_OP_QDQ},
    {&QC_QPARAMS_MISMATCH, use_first_channel, 2, QC_OP_DEQUANTIZE},
    {&QC_QPARAMS_MISMATCH, skip_requantizing, 1, QC_OP_DEQUANTIZE},
    {NULL},
};

const QcEditKind QC_FITTED_QPARAM_EDITS[] = {
    {&QC_QPARAMS_MISMATCH, fit_zero_point, 1, QC_OP_QDQ},
    {&QC_QPARAMS_MISMATCH, fit_scale, 1, QC_OP_QDQ},
    {NULL},
};
