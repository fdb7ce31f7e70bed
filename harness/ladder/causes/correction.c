/* A bias correction cancels each channel's mean error on the inputs that the tool fed the layer. So on those
 * inputs every channel is left with little, and one that keeps a mean error was moved by something else. */
#include <math.h>

#include "harness/ladder/causes/detectors.h"

typedef enum { REFERENCE_INPUTS, OWN_INPUTS, MEAN_INPUTS, FEEDS } Feed;

enum { FEWEST_CHANNELS = 8 }; /* fewer do not show what a correction usually leaves */

static void free_errors(void *errors) {
    for (Feed feed = 0; feed < FEEDS; feed++)
        qc_error_stats_clear((QcErrorStats *)errors + feed);
    g_free(errors);
}

static QcTensor *before_activation(const QcProbe *probe, const QcAffine *layer) {
    g_autoptr(QcFrame) values = qc_replay_values(probe, layer->graph);
    return values ? qc_tensor_ref(values->at[layer->output]) : NULL;
}

/* Each channel of each sample at its mean, as NNCF feeds a layer. With padding, that has another mean
 * output. */
static QcFrame *mean_inputs(const QcProbe *probe, const QcAffine *layer) {
    QcFrame *values = qc_frame_copy(probe->floats);
    int value = qc_graph_find_value(probe->check->pipeline->reference,
                                    layer->graph->values[layer->core->inputs[0]]->name);
    const QcTensor *input = value == QC_NONE ? NULL : values->at[value];
    if (!input || input->count == 0 || !qc_node_attribute(layer->core, "pads"))
        return values;
    QcTensor *flat = qc_tensor_empty(input->dtype, input->shape);
    size_t area = qc_shape_product(input->shape, 2, input->shape.rank);
    for (size_t first = 0; first < input->count; first += area) {
        double sum = 0;
        for (size_t i = first; i < first + area; i++)
            sum += qc_tensor_get(input, i);
        for (size_t i = first; i < first + area; i++)
            qc_tensor_set(flat, i, sum / (double)area);
    }
    qc_frame_take(values, value, flat);
    return values;
}

void qc_observe_correction(const QcForm *form, const QcFrame *own) {
    const QcComparison *comparison = form->comparison;
    GData **memos = &form->probe->node->memos;
    if (!g_datalist_get_data(memos, "correction"))
        g_datalist_set_data_full(memos, "correction", g_new0(QcErrorStats, FEEDS), free_errors);
    QcErrorStats *errors = g_datalist_get_data(memos, "correction");
    g_autoptr(QcTensor) expected = before_activation(form->probe, comparison->expected);
    g_autoptr(QcFrame) means = mean_inputs(form->probe, comparison->expected);
    const QcFrame *feeds[FEEDS] = {form->probe->floats, own, means};
    for (Feed feed = 0; expected && feed < FEEDS; feed++) {
        QcProbe fed = *form->probe;
        fed.floats = feeds[feed];
        g_autoptr(QcTensor) output = before_activation(&fed, comparison->actual);
        int axis = expected->shape.rank - 1 - (comparison->expected->weight.stored->shape.rank - 2);
        if (output && qc_shape_equal(output->shape, expected->shape) && axis >= 0 &&
            expected->shape.dims[axis] == comparison->expected->channels)
            qc_error_stats_add(&errors[feed], expected, output, QC_UNQUANTIZED, axis);
    }
}

typedef struct {
    int64_t channel;
    double left, others; /* its mean error, and the RMS of the other channels' */
} Stray;

static Stray stray_in(const QcErrorStats *errors) {
    Stray stray = {0};
    double squares = 0;
    for (int64_t c = 0; c < errors->channels; c++) {
        double left = errors->channel_error_sum[c] / errors->channel_count[c];
        squares += left * left;
        stray = fabs(left) > fabs(stray.left) ? (Stray){c, left} : stray;
    }
    stray.others = errors->channels < FEWEST_CHANNELS
                       ? INFINITY
                       : sqrt(fmax(squares - stray.left * stray.left, 0) / (double)(errors->channels - 1));
    return stray;
}

void qc_weigh_correction(QcNodeCheck *node, double usual_noise) {
    const QcErrorStats *errors = g_datalist_get_data(&node->memos, "correction");
    Stray best = {.others = INFINITY};
    for (Feed feed = 0; errors && feed < FEEDS; feed++) {
        Stray stray = stray_in(&errors[feed]);
        best = stray.others < best.others ? stray : best;
    }
    const QcComparison *comparison = isfinite(best.others) ? qc_subject_comparison(node) : NULL;
    if (!comparison || !comparison->actual)
        return;
    double move = comparison->actual->bias[best.channel] - comparison->expected->bias[best.channel],
           needed = move - best.left;
    /* The tool saw other samples, so the correction that a channel needed may be off by its own size. */
    if (best.left * best.left <= pow(2 * needed, 2) + usual_noise)
        return;
    node->moved->stray = fabs(best.left) / best.others;
    qc_detail(
        node->moved,
        "channel %d moved by %.3g where a correction needs %.2g; the others are within about %.2g of theirs",
        (int)best.channel, move, needed, best.others);
}
