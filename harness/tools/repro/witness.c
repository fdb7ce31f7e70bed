/* Looks for the samples that show the fault. They are read one at a time, since an inner tensor need not have
 * the samples along its first axis. */
#include <math.h>

#include "harness/ladder/recorded.h"
#include "harness/tools/repro/scene.h"
#include "harness/verdict.h"
#include "quantized/kernels.h"
#include "quantized/kernels/saturation.h"
#include "reports/render/terminal.h"

enum { KEPT = 3 };

typedef struct {
    const QcScene *scene;
    QcResult *scratch; /* takes what the replay of a recording reports */
    QcCheck *check;
    QcRecorded *recorded;
    int64_t number, next; /* of the batch, and of its first sample */
} Reader;

static void clear_reader(Reader *reader) {
    g_clear_pointer(&reader->recorded, qc_recorded_free);
    qc_check_free(reader->check);
    qc_result_free(reader->scratch);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Reader, clear_reader)

static bool open_reader(Reader *reader, const QcScene *scene, GError **error) {
    *reader = (Reader){scene, qc_result_new("repro")};
    reader->check = qc_check_new(scene->job, scene->pipeline, scene->pairing, reader->scratch, QC_POLICY);
    return !scene->recorded || (reader->recorded = qc_recorded_new(reader->check, error));
}

static QcTensor *as_real(const QcScene *scene, const QcSegment *segment, const QcTensor *tensor,
                         const QcView *view) {
    QcDtype dtype = scene->pipeline->reference->values[segment->reference_value]->dtype;
    g_autoptr(QcTensor) aligned = qc_view_align(view, tensor);
    return view->qparams.dtype == QC_UNDEFINED ? qc_tensor_cast(aligned, dtype)
                                               : qc_dequantize(aligned, view->qparams, dtype);
}

static bool take_recording(Reader *reader, const QcBatch *batch, QcFrame *given, GError **error) {
    g_autoptr(QcFrame) inputs = qc_subject_inputs(reader->check, given);
    if (!qc_recorded_check(reader->recorded, inputs, given, batch, reader->number, reader->next, error))
        return false;
    for (int s = 0; s < reader->check->n_nodes; s++) {
        const QcSegment *segment = reader->check->nodes[s].segment;
        QcQparams qparams;
        const QcTensor *tensor = qc_recorded_tensor(reader->recorded, &reader->check->nodes[s], &qparams);
        reader->scene->recorded[s] = tensor != NULL;
        if (tensor)
            qc_frame_take(given, segment->reference_value,
                          as_real(reader->scene, segment, tensor, &(QcView){.qparams = qparams}));
    }
    return true;
}

/* The next sample's tensors in the float run, or where there is a recording, in that. */
static QcFrame *read_next(Reader *reader, GError **error) {
    QcDataset *data = reader->scene->job->inputs;
    bool at_once = reader->recorded && qc_recorded_needs_one_batch(reader->recorded);
    QcBatch batch;
    if (!qc_dataset_read(data, reader->next, at_once ? qc_dataset_count(data) : 1, &batch, error))
        return NULL;
    g_autoptr(QcFrame) inputs = batch.inputs;
    g_autoptr(QcFrame) given = qc_plan_run(reader->scene->pipeline->reference_plan, inputs->at,
                                           (QcRunOptions){.keep_all = true}, error);
    if (!given || (reader->recorded && !take_recording(reader, &batch, given, error)))
        return NULL;
    reader->number++;
    reader->next += batch.samples;
    return g_steal_pointer(&given);
}

bool qc_find_recorded_segments(QcScene *scene, GError **error) {
    g_auto(Reader) reader = {0};
    scene->recorded = g_new0(bool, scene->pairing->segments->len + 1);
    g_autoptr(QcFrame) given = open_reader(&reader, scene, error) ? read_next(&reader, error) : NULL;
    return given != NULL;
}

QcFrame *qc_cut_inputs(const QcCut *cut, const QcFrame *given) {
    QcFrame *inputs = qc_frame_new((int)cut->inputs->len);
    for (int i = 0; i < inputs->count; i++)
        inputs->at[i] = qc_tensor_ref(given->at[g_array_index(cut->inputs, int, i)]);
    return inputs;
}

static bool run_segment(const QcScene *scene, const QcSegment *segment, const QcFrame *given, QcFrame *values,
                        GError **error) {
    for (guint i = 0; i < segment->inputs->len; i++) {
        int value = g_array_index(segment->inputs, int, i);
        if (!values->at[value])
            values->at[value] =
                qc_view_feed(&scene->pairing->views[value], given->at[scene->pairing->twin[value]]);
    }
    for (guint i = 0; i < segment->steps->len; i++)
        if (!qc_step_run(&scene->pipeline->plan->steps[g_array_index(segment->steps, int, i)], values, error))
            return false;
    return true;
}

QcFrame *qc_cut_actual(const QcScene *scene, const QcCut *cut, const QcFrame *given, GError **error) {
    const QcGraph *lowered = scene->pipeline->lowered;
    g_autoptr(QcFrame) values = qc_frame_new(lowered->n_values);
    for (guint s = 0; !scene->recorded && s < cut->segments->len; s++)
        if (!run_segment(scene, cut->segments->pdata[s], given, values, error))
            return NULL;
    QcFrame *actual = qc_frame_new((int)cut->outputs->len);
    for (int i = 0; i < actual->count; i++) {
        const QcSegment *segment = cut->outputs->pdata[i];
        const QcTensor *constant = qc_graph_constant(lowered, segment->subject_value);
        actual->at[i] = scene->recorded ? qc_tensor_ref(given->at[segment->reference_value])
                                        : as_real(scene, segment,
                                                  constant ? constant : values->at[segment->subject_value],
                                                  &segment->view);
    }
    return actual;
}

typedef struct {
    const QcScene *scene;
    const QcCut *cut;
    const QcPlan *exact; /* of the cut's subject */
    GArray *kept;
    double saturated;
} Scan;

static bool add_saturation(int index, QcFrame *values, void *data, G_GNUC_UNUSED GError **error) {
    Scan *scan = data;
    const QcStep *step = &scan->exact->steps[index];
    QcLayer layer;
    g_autoptr(QcSaturation) saturation =
        step->body->n_outputs == 1 && qc_layer_of(step->body, &layer) ? qc_saturation_new(&layer) : NULL;
    for (QcPairOrder order = 0; saturation && order < QC_PAIRS_COUNT; order++) {
        g_autoptr(QcTensor) lost =
            qc_saturation_error(saturation, values->at[step->inputs[layer.input]], order);
        scan->saturated += lost ? qc_tensor_max_abs(lost) : 0;
    }
    return true;
}

static double relative_noise(const QcTensor *expected, const QcTensor *actual) {
    QcErrorStats stats = {0};
    if (!qc_shape_equal(expected->shape, actual->shape))
        return INFINITY;
    qc_error_stats_add(&stats, expected, actual, QC_UNQUANTIZED, QC_NONE);
    double noise = stats.non_finite > 0 || stats.count < (double)expected->count ? INFINITY
                   : stats.signal > 0                                            ? stats.noise / stats.signal
                                                                                 : stats.noise;
    qc_error_stats_clear(&stats);
    return noise;
}

/* A kernel is held against exact arithmetic, and anything else against the float run. */
static bool score_sample(Scan *scan, QcWitness *witness, GError **error) {
    const QcScene *scene = scan->scene;
    g_autoptr(QcFrame) actual = qc_cut_actual(scene, scan->cut, witness->given, error);
    g_autoptr(QcFrame) inputs = qc_cut_inputs(scan->cut, witness->given);
    g_autoptr(QcFrame) exact = NULL;
    bool foreseen = scene->finding->severity != QC_SEVERITY_ERROR; /* saturation that did not happen here */
    scan->saturated = 0;
    if (!actual || (scene->in_kernel &&
                    !(exact = qc_plan_run(
                          scan->exact, inputs->at,
                          (QcRunOptions){.visit = foreseen ? add_saturation : NULL, .data = scan}, error))))
        return false;
    witness->score = scan->saturated;
    for (int i = 0; i < actual->count; i++)
        witness->score += relative_noise(
            exact ? exact->at[scan->exact->graph->outputs[i]]
                  : witness->given->at[((const QcSegment *)scan->cut->outputs->pdata[i])->reference_value],
            actual->at[i]);
    return true;
}

/* Takes `given`, which is NULL after an error. */
static bool consider(Scan *scan, int64_t sample, QcFrame *given, GError **error) {
    QcWitness witness = {sample, 0, given};
    bool scored = given && score_sample(scan, &witness, error);
    if (!scored || (scan->scene->in_kernel && witness.score == 0)) {
        qc_frame_free(given);
        return scored;
    }
    guint place = 0;
    while (place < scan->kept->len && g_array_index(scan->kept, QcWitness, place).score >= witness.score)
        place++;
    g_array_insert_val(scan->kept, place, witness);
    g_array_set_size(scan->kept, MIN(scan->kept->len, (guint)KEPT));
    return true;
}

static void clear_witness(void *witness) {
    qc_frame_free(((QcWitness *)witness)->given);
}

GArray *qc_find_witnesses(const QcScene *scene, const QcCut *cut, int64_t first, int64_t end,
                          GError **error) {
    g_auto(Reader) reader = {0};
    if (!open_reader(&reader, scene, error))
        return NULL;
    g_autoptr(QcPlan) exact = qc_plan_new(cut->subject, qc_kernel_exact);
    g_autoptr(GArray) kept = g_array_new(FALSE, FALSE, sizeof(QcWitness));
    g_array_set_clear_func(kept, clear_witness);
    Scan scan = {scene, cut, exact, kept};
    /* Batches that the files fix can only be counted from the start. */
    while (reader.next < end) {
        int64_t sample = reader.next;
        g_autoptr(QcFrame) given = read_next(&reader, error);
        if (!given)
            return NULL;
        if (sample < first)
            continue;
        /* A kernel may fail only on what the quantized run hands it. */
        if (!consider(&scan, sample, qc_frame_copy(given), error) ||
            (scene->in_kernel && !scene->recorded &&
             !consider(&scan, sample, qc_check_own_run(reader.check, given, error), error)))
            return NULL;
        qc_progress_show("searching", MIN(reader.next, end), end);
    }
    return g_steal_pointer(&kept);
}
