/* Replays a step with a suspected kernel mistake. */
#include <math.h>
#include <string.h>

#include "harness/ladder/causes/quirks.h"
#include "quantized/kernels/saturation.h"
#include "reference/kernels/base/eval.h"
#include "reference/ops/convolution.h"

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
    "the kernel truncates instead of rounding to the nearest step",
    "Truncation has four times the error energy of rounding, and its bias adds up from layer to layer. How "
    "exact ties are broken is not reported.",
    "round to nearest when requantizing: add half before shifting, or use lrintf rather than a cast",
};

bool qc_quirk_is_legal(const QcStep *step, QcQuirk quirk) {
    return quirk >= QC_QUIRK_ROUND_DOWN && qc_graph_has(step->body, QC_OP_RESAMPLE);
}

QcObservation *qc_quirk_report(QcCheck *check, QcNodeCheck *node, const QcStep *step, QcQuirk quirk) {
    static const struct {
        const QcCause *cause;
        const char *message;
    } REPORTS[QC_QUIRK_COUNT] = {
        [QC_QUIRK_SATURATE_FLATTENED] = {&QC_ACCUMULATOR_SATURATION,
                                         "the kernel's 16-bit sums of products saturated"},
        [QC_QUIRK_SATURATE_BY_CHANNEL] = {&QC_ACCUMULATOR_SATURATION,
                                          "the kernel's 16-bit sums of products saturated"},
        [QC_QUIRK_PAD_WITH_ZERO] = {&QC_PADDING_VALUE, "the kernel pads with 0 instead of the zero point"},
        [QC_QUIRK_WRAP] = {&QC_WRAPAROUND, "outputs past the range wrap around"},
        [QC_QUIRK_ROUND_DOWN] = {&QC_ROUNDING_MODE, "the kernel rounds down instead of to the nearest step"},
        [QC_QUIRK_ROUND_UP] = {&QC_ROUNDING_MODE, "the kernel rounds up instead of to the nearest step"},
        [QC_QUIRK_ROUND_TO_ZERO] = {&QC_ROUNDING_MODE,
                                    "the kernel rounds toward zero instead of to the nearest step"},
    };
    QcObservation *seen = qc_report(check, node, REPORTS[quirk].cause, "%s", REPORTS[quirk].message);
    seen->kind = check->job->recording && qc_quirk_is_legal(step, quirk) ? QC_REMARK : QC_MISTAKE;
    return seen;
}

QcTensor *qc_unrounded(const QcGraph *body, const QcFrame *values, int value) {
    const QcNode *writer = qc_graph_producer(body, value);
    bool fixed = qc_written_qparams(body, value).dtype != QC_UNDEFINED;
    return qc_tensor_cast(values->at[fixed ? writer->inputs[0] : value], QC_F64);
}

/* Each of these acts before or after one node, and says whether it changed anything. */

static bool add_saturation(const QcGraph *body, const QcNode *node, const QcFrame *inputs, QcFrame *values,
                           QcPairOrder order) {
    QcLayer layer;
    if (!qc_is_weighted(body, node) || !qc_layer_of(body, &layer))
        return false;
    g_autoptr(QcSaturation) saturation = qc_saturation_new(&layer);
    QcTensor *sum = saturation ? qc_saturation_error(saturation, inputs->at[layer.input], order) : NULL;
    const double *exact = values->at[node->outputs[0]]->data;
    for (size_t i = 0; sum && i < sum->count; i++)
        ((double *)sum->data)[i] += exact[i];
    if (sum)
        qc_frame_take(values, node->outputs[0], sum);
    return sum != NULL;
}

/* A rounding quirk is ordinary rounding of a shifted value. */
static bool shift_before_rounding(const QcGraph *body, const QcNode *node, QcFrame *values, QcQuirk quirk) {
    QcQparams qparams;
    if (!qc_node_is(node, "QuantizeLinear") || !qc_qparams_of_node(body, node, &qparams))
        return false;
    g_autoptr(QcTensor) real = qc_tensor_cast(values->at[node->inputs[0]], QC_F64);
    QcTensor *shifted = qc_tensor_copy(real);
    double half = qparams.scale * (0.5 - 1e-9), bottom = qc_qparams_low(qparams) - qparams.scale / 2;
    double span = qc_qparams_high(qparams) - qc_qparams_low(qparams) + qparams.scale;
    for (double *value = shifted->data; value < (double *)shifted->data + shifted->count; value++) {
        if (quirk == QC_QUIRK_WRAP)
            *value -= span * floor((*value - bottom) / span);
        else
            *value +=
                quirk == QC_QUIRK_ROUND_UP || (quirk == QC_QUIRK_ROUND_TO_ZERO && *value < 0) ? half : -half;
    }
    qc_frame_take(values, node->inputs[0], shifted);
    return true;
}

static bool read_pads(const QcNode *node, const QcFrame *values, int64_t *pads) {
    QcShape input = values->at[node->inputs[0]]->shape;
    int count = 0, spatial = input.rank - 2;
    const int64_t *given = qc_node_ints(node, "pads", &count);
    QcConvolution geometry;
    bool resolved = qc_node_has(node, QC_OP_CONVOLUTION) &&
                    qc_convolution_of(node, input, values->at[node->inputs[1]]->shape, &geometry, NULL),
         any = false;
    for (int axis = 0; (resolved || count == 2 * spatial) && axis < spatial; axis++) {
        pads[2 + axis] = resolved ? geometry.pad_before[3 - spatial + axis] : given[axis];
        pads[input.rank + 2 + axis] =
            resolved ? geometry.pad_after[3 - spatial + axis] : given[spatial + axis];
        any |= pads[2 + axis] > 0 || pads[input.rank + 2 + axis] > 0;
    }
    return any;
}

/* Runs the node itself, on an input that was padded by hand. */
static bool pad_with_integer_zero(const QcGraph *body, const QcNode *node, QcFrame *values) {
    QcQparams qparams;
    int64_t pads[2 * QC_MAX_RANK] = {0};
    if (!qc_node_has(node, QC_OP_CONVOLUTION | QC_OP_POOL | QC_OP_PAD) ||
        qc_node_has(node, QC_OP_TRANSPOSED) ||
        !qc_qparams_of_node(body, qc_graph_producer(body, node->inputs[0]), &qparams) ||
        qparams.zero_point == 0 || (!qc_node_has(node, QC_OP_PAD) && !read_pads(node, values, pads)))
        return false;
    g_autoptr(QcGraph) graph = qc_graph_copy_values(body);
    int filler =
        qc_graph_add_constant(graph, "filler", qc_tensor_scalar(QC_F64, -qparams.zero_point * qparams.scale));
    QcShape shape = QC_SHAPE(2L * values->at[node->inputs[0]]->shape.rank);
    int widths = qc_graph_add_constant(graph, "widths", qc_tensor_of_bytes(QC_I64, shape, pads));
    int padded = qc_graph_apply(graph, "Pad", "padded", QC_IDS(node->inputs[0], widths, filler))->outputs[0];
    QcNode *copy = qc_graph_copy_node(graph, node);
    copy->inputs[0] = padded;
    qc_node_remove_attribute(copy, "pads");
    qc_node_remove_attribute(copy, "auto_pad");
    if (qc_node_has(node, QC_OP_PAD))
        qc_node_set_input(copy, 2, filler);
    g_autoptr(QcFrame) frame = qc_frame_new(graph->n_values);
    for (int value = 0; value < graph->n_values; value++)
        frame->at[value] =
            qc_tensor_ref(value < values->count ? values->at[value] : graph->values[value]->constant);
    if (!qc_node_eval(graph->nodes[0], frame, QC_IN_DOUBLE, NULL) ||
        !qc_node_eval(copy, frame, QC_IN_DOUBLE, NULL))
        return false;
    qc_frame_take(values, node->outputs[0], qc_tensor_ref(frame->at[node->outputs[0]]));
    return true;
}

QcFrame *qc_quirk_replay(const QcStep *step, const QcFrame *inputs, QcQuirk quirk) {
    const QcGraph *body = step->body;
    g_autoptr(QcFrame) values = qc_graph_bind(body, inputs->at);
    bool touched = quirk == QC_QUIRK_NONE;
    for (int n = 0; n < body->n_nodes; n++) {
        const QcNode *node = body->nodes[n];
        if (quirk >= QC_QUIRK_WRAP)
            touched |= shift_before_rounding(body, node, values, quirk);
        if (quirk == QC_QUIRK_PAD_WITH_ZERO && pad_with_integer_zero(body, node, values))
            touched = true;
        else if (!qc_node_eval(node, values, QC_IN_DOUBLE, NULL))
            return NULL;
        if (quirk == QC_QUIRK_SATURATE_FLATTENED || quirk == QC_QUIRK_SATURATE_BY_CHANNEL)
            touched |= add_saturation(body, node, inputs, values,
                                      quirk == QC_QUIRK_SATURATE_FLATTENED ? QC_PAIRS_FLATTENED
                                                                           : QC_PAIRS_BY_CHANNEL);
    }
    return touched ? g_steal_pointer(&values) : NULL;
}
