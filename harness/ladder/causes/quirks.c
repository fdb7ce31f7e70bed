/* Replays a step with a suspected kernel mistake. */
#include <math.h>

#include "harness/ladder/causes/quirks.h"
#include "quantized/kernels/saturation.h"
#include "reference/kernels/base/eval.h"

const QcCause QC_ACCUMULATOR_SATURATION = {
    "accumulator-saturation",
    "kernel",
    QC_MISTAKE,
    "pairs of uint8 by int8 products saturate at 16 bits",
    "On x86 without VNNI, int8 kernels add two products at a time into 16 bits (vpmaddubsw), which saturates "
    "when large activations meet large weights. The model is then right on one CPU and wrong on another. It "
    "is a warning when the data predicts it, on any host, and an error when it happened.",
    "use 7-bit weights, which cannot saturate: the `default` preset, or reduce_range=True in ONNX Runtime; "
    "or run on a CPU with VNNI",
};

const QcCause QC_PADDING_VALUE = {
    "padding-value",
    "kernel",
    QC_MISTAKE,
    "the kernel pads with the integer 0 instead of the zero point",
    "The real number 0 is the zero point. A border of integer zeros is a border of -zero_point * scale, so "
    "outputs at the edges are wrong. It stays hidden while the zero point is 0, as after a ReLU.",
    "fill the padding with the input's zero point",
};

const QcCause QC_WRAPAROUND = {
    "wraparound",
    "kernel",
    QC_MISTAKE,
    "values past the range wrap around instead of saturating",
    "The kernel narrows its result with a plain cast, so a value just past one end of the range lands at the "
    "other.",
    "clamp to the range of the output's dtype before narrowing",
};

const QcCause QC_ROUNDING_MODE = {
    "rounding-mode",
    "kernel",
    QC_MISTAKE,
    "a kernel or a tool truncates instead of rounding to the nearest step",
    "Truncation has four times the error energy of rounding, and its bias adds up from layer to layer. How "
    "exact ties are broken is not reported.",
    "round to nearest, in weights and when requantizing: add half before shifting, or use lrintf rather than "
    "a cast",
};

const QcStory QC_SATURATED = {&QC_ACCUMULATOR_SATURATION, "the kernel's 16-bit sums of products saturated"};

bool qc_quirk_is_legal(const QcStep *step, const QcCause *cause) {
    return cause == &QC_ROUNDING_MODE && qc_graph_has(step->body, QC_OP_RESAMPLE);
}

QcObservation *qc_quirk_report(QcCheck *check, QcNodeCheck *node, const QcStep *step, const QcStory *story) {
    QcObservation *seen = qc_report(check, node, story->cause, "%s", story->words);
    bool legal = check->job->recording && qc_quirk_is_legal(step, story->cause);
    seen->kind = legal || story->cause->kind == QC_REMARK ? QC_REMARK : QC_MISTAKE;
    if (!g_str_equal(story->cause->stage, qc_rung_names[QC_RUNG_KERNEL]))
        qc_help(seen, "the file is right here, and the runtime is not; `qcheck repro` cuts out a test case");
    qc_stage(seen, QC_RUNG_KERNEL);
    return seen;
}

QcTensor *qc_unrounded(const QcGraph *body, const QcFrame *values, int value) {
    const QcNode *writer = qc_graph_producer(body, value);
    bool fixed = qc_written_qparams(body, value).dtype != QC_UNDEFINED;
    return qc_tensor_cast(values->at[fixed ? writer->inputs[0] : value], QC_F64);
}

/* The layer alone, with the qparams that a dynamic quantizer gave its input this time as constants. */
static QcGraph *cut_out_layer(const QcSpot *spot) {
    QcGraph *graph = qc_graph_copy(spot->body);
    const QcNode *reader = qc_graph_producer(graph, spot->original->inputs[0]);
    for (int i = 1; qc_node_has(reader, QC_OP_DEQUANTIZE) && i < reader->n_inputs; i++)
        if (qc_ids_find(graph->inputs, graph->n_inputs, reader->inputs[i]) != QC_NONE)
            qc_graph_set_constant(graph, reader->inputs[i],
                                  qc_tensor_ref(spot->values->at[reader->inputs[i]]));
    graph->n_outputs = 1;
    graph->outputs[0] = spot->original->outputs[0];
    return graph;
}

static bool saturate_pairs(QcSpot *spot) {
    g_autoptr(QcGraph) graph = cut_out_layer(spot);
    QcLayer layer;
    g_autoptr(QcSaturation) saturation = qc_layer_of(graph, &layer) ? qc_saturation_new(&layer) : NULL;
    QcTensor *lost = saturation
                         ? qc_saturation_error(saturation, spot->values->at[graph->inputs[layer.input]],
                                               (QcPairOrder)spot->variant)
                         : NULL;
    *spot->story = QC_SATURATED;
    return lost && qc_spot_gives(spot, qc_spot_compute(spot, "Add", qc_spot_run(spot), lost, NULL));
}

static bool pad_with_integer_zero(QcSpot *spot) {
    QcQparams qparams;
    return qc_qparams_of_node(spot->body, qc_graph_producer(spot->body, spot->original->inputs[0]),
                              &qparams) &&
           qparams.zero_point != 0 &&
           qc_spot_pads_with(spot, "constant", -qparams.zero_point * qparams.scale) &&
           qc_spot_says(spot, "the kernel pads with 0 instead of the zero point");
}

typedef enum { DOWN, UP, TO_ZERO, WRAP } Narrowing;

/* Each is ordinary rounding of a shifted value, which stays in the frame as the unrounded one. */
static bool shift_before_rounding(QcSpot *spot, Narrowing how) {
    QcQparams qparams;
    if (!qc_qparams_of_node(spot->body, spot->original, &qparams))
        return false;
    g_autoptr(QcTensor) real = qc_tensor_cast(qc_spot_operand(spot, 0), QC_F64);
    QcTensor *shifted = qc_tensor_copy(real);
    double half = qparams.scale * (0.5 - 1e-9), bottom = qc_qparams_low(qparams) - qparams.scale / 2;
    double span = qc_qparams_high(qparams) - qc_qparams_low(qparams) + qparams.scale;
    for (double *value = shifted->data; value < (double *)shifted->data + shifted->count; value++) {
        if (how == WRAP)
            *value -= span * floor((*value - bottom) / span);
        else
            *value += how == UP || (how == TO_ZERO && *value < 0) ? half : -half;
    }
    qc_frame_take(spot->values, spot->original->inputs[0], qc_tensor_ref(shifted));
    return qc_spot_reads(spot, 0, shifted);
}

static bool wrap(QcSpot *spot) {
    return shift_before_rounding(spot, WRAP) && qc_spot_says(spot, "outputs past the range wrap around");
}

static bool round_one_way(QcSpot *spot) {
    return shift_before_rounding(spot, (Narrowing)spot->variant) &&
           qc_spot_says(spot, "the kernel rounds %s instead of to the nearest step",
                        (const char *[]){"down", "up", "toward zero"}[spot->variant]);
}

const QcEditKind QC_QUIRKS[] = {
    {&QC_ACCUMULATOR_SATURATION, saturate_pairs, QC_PAIRS_COUNT, QC_OP_LAYER},
    {&QC_PADDING_VALUE, pad_with_integer_zero, 1, QC_OP_CONVOLUTION | QC_OP_POOL | QC_OP_PAD},
    {&QC_WRAPAROUND, wrap, 1, QC_OP_QUANTIZE},
    {&QC_ROUNDING_MODE, round_one_way, TO_ZERO + 1, QC_OP_QUANTIZE},
    {NULL},
};

QcFrame *qc_quirk_replay(const QcStep *step, const QcFrame *inputs, const QcEdit *edit, QcStory *story) {
    g_autoptr(QcFrame) values = qc_graph_bind(step->body, inputs->at);
    return qc_edit_replay(step->body, values, edit, story) ? g_steal_pointer(&values) : NULL;
}

QcFrame *qc_exact_replay(const QcStep *step, const QcFrame *inputs) {
    return qc_quirk_replay(step, inputs, &(QcEdit){0}, NULL);
}
