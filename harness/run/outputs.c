#include "harness/run/outputs.h"

#include <inttypes.h>
#include <math.h>

#include "harness/verdict/expect.h"
#include "reference/passes/caches.h"
#include "reference/tensor/simd.h"

typedef struct {
    double signal, noise;
} Energies;

struct QcOutputs {
    const QcJob *job;
    QcResult *result;
    QcFrame *first_samples;
    GPtrArray *positions; /* by output: an array of Energies */
    bool varied;
    int64_t compared;
    int classifier; /* the output that top-1 is taken from */
    int64_t classified, float_right, quantized_right, agreed;
};

QcOutputs *qc_outputs_new(const QcJob *job, const QcGraph *graph, QcResult *result) {
    QcOutputs *outputs = g_new(QcOutputs, 1);
    *outputs =
        (QcOutputs){job, result, qc_frame_new(graph->n_outputs),
                    g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref), .classifier = QC_NONE};
    g_autoptr(GArray) caches = qc_graph_caches(graph);
    for (int i = 0; i < graph->n_outputs; i++) {
        qc_result_add_output(result, graph->values[graph->outputs[i]]->name)->is_cache =
            qc_cache_at_output(caches, i) != NULL;
        g_ptr_array_add(outputs->positions, g_array_new(FALSE, TRUE, sizeof(Energies)));
    }
    return outputs;
}

void qc_outputs_free(QcOutputs *outputs) {
    if (!outputs)
        return;
    qc_frame_free(outputs->first_samples);
    g_ptr_array_unref(outputs->positions);
    g_free(outputs);
}

QcTensor *qc_batch_trim(const QcBatch *batch, const QcTensor *tensor) {
    bool padded =
        batch->rows > batch->samples && tensor->shape.rank > 0 && tensor->shape.dims[0] == batch->rows;
    return padded ? qc_tensor_rows(tensor, 0, batch->samples) : qc_tensor_ref(tensor);
}

static bool is_uniform(const QcTensor *tensor) {
    return tensor->count == 1 ? qc_tensor_get(tensor, 0) == 0 : qc_tensor_is_flat(tensor);
}

/* Rows of one batch may differ by rounding even when the samples make no difference. */
static void note_variation(QcOutputs *outputs, int index, const QcTensor *sample) {
    const QcTensor *first = outputs->first_samples->at[index];
    if (!first) {
        outputs->first_samples->at[index] = qc_tensor_copy(sample);
        return;
    }
    outputs->compared++;
    outputs->varied |= !qc_shape_equal(first->shape, sample->shape);
    double rounding = outputs->varied ? 0 : 8 * qc_format(QC_F32)->epsilon * qc_tensor_max_abs(first);
    for (size_t i = 0; !outputs->varied && i < sample->count; i++)
        outputs->varied =
            fabs(qc_tensor_get(sample, i) - qc_tensor_get(first, i)) > rounding; /* padding is NaN */
}

bool qc_outputs_are_constant(const QcOutputs *outputs) {
    for (int i = 0; outputs->compared == 0 && i < outputs->first_samples->count; i++)
        if (!outputs->first_samples->at[i] || !is_uniform(outputs->first_samples->at[i]))
            return false;
    return !outputs->varied;
}

int64_t qc_top_class(const QcTensor *scores) {
    size_t best = 0;
    for (size_t i = 1; i < scores->count; i++)
        if (qc_tensor_get(scores, i) > qc_tensor_get(scores, best) || isnan(qc_tensor_get(scores, best)))
            best = i;
    return (int64_t)best;
}

static bool classify(QcOutputs *outputs, const QcTensor *expected, const QcTensor *actual, int64_t sample,
                     GError **error) {
    const QcTensor *labels = outputs->job->labels;
    QcResult *result = outputs->result;
    int64_t float_class = qc_top_class(expected), quantized_class = qc_top_class(actual);
    double percent = 100.0 / (double)++outputs->classified;
    outputs->agreed += float_class == quantized_class;
    result->agreement = (double)outputs->agreed * percent;
    if (!labels)
        return true;
    int64_t label = qc_tensor_get_int(labels, sample);
    if (label < 0 || (size_t)label >= expected->count)
        return qc_fail(error,
                       "the label of sample %" PRId64 " is %" PRId64
                       ", and the model has classes 0 to %zu; labels count from 0",
                       sample, label, expected->count - 1);
    outputs->float_right += float_class == label;
    outputs->quantized_right += quantized_class == label;
    result->float_top1 = (double)outputs->float_right * percent;
    result->quantized_top1 = (double)outputs->quantized_right * percent;
    return true;
}

bool qc_holds_class_scores(const QcTensor *sample) {
    return sample->shape.rank >= 2 && sample->count > 1 &&
           (sample->count == (size_t)sample->shape.dims[1] ||
            sample->count == (size_t)sample->shape.dims[sample->shape.rank - 1]);
}

static bool add_sample(QcOutputs *outputs, int index, const QcTensor *expected, const QcTensor *actual,
                       int64_t sample, GError **error) {
    const QcJob *job = outputs->job;
    QcOutputResult *output = outputs->result->outputs->pdata[index];
    QcErrorStats stats = {0};
    qc_error_stats_add(&stats, expected, actual, QC_UNQUANTIZED, QC_NONE);
    double sqnr = qc_error_stats_sqnr_db(&stats);
    qc_error_stats_clear(&stats);
    if (!isnan(sqnr) && !(sqnr >= output->worst_sample_sqnr_db)) {
        output->worst_sample = sample;
        output->worst_sample_sqnr_db = sqnr;
    }
    note_variation(outputs, index, expected);
    if (outputs->classifier == QC_NONE && (job->labels || job->suite->expect.min_agreement->len) &&
        qc_holds_class_scores(expected) &&
        qc_expectations_allow_classifier(&job->suite->expect, output->tensor))
        outputs->classifier = index;
    return index != outputs->classifier || classify(outputs, expected, actual, sample, error);
}

bool qc_outputs_add(QcOutputs *outputs, int index, const QcTensor *ours, const QcTensor *theirs,
                    int channel_axis, const QcBatch *batch, int64_t first, GError **error) {
    QcOutputResult *output = outputs->result->outputs->pdata[index];
    if (!qc_shape_equal(ours->shape, theirs->shape)) {
        outputs->varied = true; /* the ladder reports the node that changed the shape */
        return true;
    }

    qc_error_stats_add(&output->error, ours, theirs, QC_UNQUANTIZED, channel_axis);
    if (ours->shape.rank == 0 || ours->shape.dims[0] != batch->samples) {
        note_variation(outputs, index, ours);
        return true;
    }
    for (int64_t row = 0; row < batch->samples; row++) {
        g_autoptr(QcTensor) our_sample = qc_tensor_rows(ours, row, 1);
        g_autoptr(QcTensor) their_sample = qc_tensor_rows(theirs, row, 1);
        if (!add_sample(outputs, index, our_sample, their_sample, first + row, error))
            return false;
    }
    return true;
}

QC_VECTORIZED static void add_energies(Energies *sum, const QcTensor *expected, const QcTensor *actual,
                                       size_t first, size_t count) {
    double signal = 0, noise = 0, ours[QC_CHUNK], theirs[QC_CHUNK];
    qc_tensor_read(expected, first, count, ours);
    qc_tensor_read(actual, first, count, theirs);
#pragma omp simd reduction(+ : signal, noise)
    for (size_t i = 0; i < count; i++) {
        double error = ours[i] - theirs[i];
        signal += fabs(error) < INFINITY ? ours[i] * ours[i] : 0;
        noise += fabs(error) < INFINITY ? error * error : 0;
    }
    sum->signal += signal;
    sum->noise += noise;
}

void qc_outputs_add_positions(QcOutputs *outputs, int index, const QcTensor *ours, const QcTensor *theirs,
                              const QcPadding *padding, int64_t earlier) {
    QcOutputResult *output = outputs->result->outputs->pdata[index];
    GArray *sums = outputs->positions->pdata[index];
    if (output->is_cache || !qc_shape_equal(ours->shape, theirs->shape))
        return;
    size_t width = qc_shape_product(ours->shape, 2, ours->shape.rank);
    size_t count = (size_t)(ours->shape.dims[0] * padding->length);
    g_autofree Energies *each = g_new0(Energies, count + 1);
#pragma omp parallel for if (ours->count > QC_PARALLEL_ELEMENTS)
    for (size_t i = 0; i < count; i++)
        for (size_t first = 0; first < width; first += QC_CHUNK)
            add_energies(&each[i], ours, theirs, i * width + first, MIN((size_t)QC_CHUNK, width - first));
    if (!output->position_db)
        output->position_db = g_array_new(FALSE, FALSE, sizeof(double));
    for (int64_t row = 0; row < ours->shape.dims[0]; row++) {
        guint place = (guint)(padding->real ? qc_padding_earlier_tokens(padding, row) : earlier);
        for (int64_t position = 0; position < padding->length; position++) {
            if (!qc_padding_is_real(padding, row, position))
                continue;
            g_array_set_size(sums, MAX(sums->len, place + 1));
            Energies *sum = &g_array_index(sums, Energies, place++);
            sum->signal += each[row * padding->length + position].signal;
            sum->noise += each[row * padding->length + position].noise;
        }
    }
    g_array_set_size(output->position_db, sums->len);
    for (guint i = 0; i < sums->len; i++)
        g_array_index(output->position_db, double, i) =
            qc_sqnr_db(g_array_index(sums, Energies, i).signal, g_array_index(sums, Energies, i).noise);
}
