/* Runs a node as a runtime would that computes floats in a coarser format. */
#include "harness/ladder/causes/quirks.h"

const QcCause QC_REDUCED_PRECISION = {
    "reduced-precision",
    "kernel",
    QC_MISTAKE,
    "a float model was run in TF32, float16 or bfloat16",
    "OpenVINO takes bfloat16 where the CPU has it, and GPUs take TF32 or float16, without being asked. The "
    "recording is as far from exact arithmetic as that format would be, and an emulation of the format errs "
    "in the same places. Once the format is declared, its bounds hold instead of those of float32.",
    "ask the runtime for float32, as with INFERENCE_PRECISION_HINT=f32 in OpenVINO or use_tf32=0 in ONNX "
    "Runtime; or declare the format with --precision",
};

/* What is rounded. Each includes those before it. */
typedef enum { PRODUCTS, STEP_INPUTS, STEP_OUTPUTS, EVERYTHING } Reach;

static const struct {
    const char *format;
    Reach reach;
    bool truncates;
} EMULATIONS[] = {
    {"tf32", PRODUCTS},        {"tf32", PRODUCTS, true},   {"float16", STEP_INPUTS},
    {"float16", STEP_OUTPUTS}, {"float16", EVERYTHING},    {"bfloat16", PRODUCTS},
    {"bfloat16", STEP_INPUTS}, {"bfloat16", STEP_OUTPUTS}, {"bfloat16", EVERYTHING},
};

const QcFormat *qc_emulated_format(int variant) {
    return qc_format_named(EMULATIONS[variant / 2].format);
}

static QcTensor *rounded(const QcSpot *spot, const QcTensor *tensor) {
    if (!tensor || tensor->dtype != QC_F64)
        return qc_tensor_ref(tensor);
    const QcFormat *format = qc_emulated_format(spot->variant);
    QcTensor *result = qc_tensor_copy(tensor);
    for (double *value = result->data; value < (double *)result->data + result->count; value++)
        *value = qc_format_round(format, *value, EMULATIONS[spot->variant / 2].truncates);
    return result;
}

static bool rounds_operand(const QcSpot *spot, int index, Reach reach) {
    if (index > 0 && qc_node_has(spot->node, QC_OP_SETTINGS | QC_OP_QDQ))
        return false;
    bool enters =
        qc_ids_find(spot->body->inputs, spot->body->n_inputs, spot->original->inputs[index]) != QC_NONE;
    return reach == EVERYTHING || (reach >= STEP_INPUTS && enters) ||
           (index < 2 && qc_node_has(spot->node, QC_OP_LAYER | QC_OP_COSTLY));
}

/* Odd variants round the weights with a BatchNorm folded in, as most runtimes do. */
static bool emulate(QcSpot *spot) {
    Reach reach = EMULATIONS[spot->variant / 2].reach;
    bool folds = spot->variant % 2 && qc_node_has(spot->node, QC_OP_LAYER) &&
                 qc_graph_has(spot->body, QC_OP_FIXED_NORM) &&
                 qc_spot_scales(spot, 1, qc_spot_gain(spot, qc_spot_weight_axis(spot), 1));
    for (int i = 0; i < spot->node->n_inputs; i++)
        if (rounds_operand(spot, i, reach))
            qc_spot_reads(spot, i, rounded(spot, qc_spot_operand(spot, i)));
    if (folds)
        qc_spot_scales(spot, 1, qc_spot_gain(spot, qc_spot_weight_axis(spot), -1));
    bool leaves =
        qc_ids_find(spot->body->outputs, spot->body->n_outputs, spot->original->outputs[0]) != QC_NONE;
    if (qc_spot_run(spot) && (reach == EVERYTHING || (reach == STEP_OUTPUTS && leaves)))
        qc_spot_gives(spot, rounded(spot, qc_spot_run(spot)));
    return qc_spot_says(spot, "the runtime computes in %s", EMULATIONS[spot->variant / 2].format);
}

const QcEditKind QC_EMULATIONS = {&QC_REDUCED_PRECISION, emulate, 2 * G_N_ELEMENTS(EMULATIONS)};
