/* Keeps the batches in which a recorded tensor lies furthest from exact arithmetic, and cuts the samples
 * from them on which edits are tried. */
#include "harness/ladder/bounds/probe.h"
#include "harness/ladder/recorded/stretch.h"

enum {
    ENOUGH_ELEMENTS = 1 << 14, /* to fit a number for each channel */
    MAX_SAMPLES = 64,
    COSTLY_SAMPLES = 16, /* of a stretch that takes long */
    NEIGHBOURS = 16,     /* earlier tensors that a miswired node may have read */
};
static const double COSTLY_WORK = 3e7;

double qc_gap(double ours, double theirs) {
    bool masks = fabs(ours) > QC_MASK_MAGNITUDE && copysign(1, ours) * theirs >= qc_format(QC_F16)->max;
    double difference = ours == theirs || masks || (isnan(ours) && isnan(theirs)) ? 0 : ours - theirs;
    return isnan(difference) ? INFINITY : difference * difference;
}

double qc_gaps(const QcTensor *ours, const QcTensor *theirs) {
    if (!ours || !theirs || !qc_shape_equal(ours->shape, theirs->shape))
        return INFINITY;
    g_autoptr(QcTensor) a = qc_tensor_cast(ours, QC_F64);
    g_autoptr(QcTensor) b = qc_tensor_cast(theirs, QC_F64);
    double sum = 0;
    for (size_t i = 0; i < a->count; i++)
        sum += qc_gap(((const double *)a->data)[i], ((const double *)b->data)[i]);
    return sum;
}

static GArray *list_steps(const QcRecorded *recorded, int value) {
    const QcPlan *plan = recorded->plan;
    GArray *steps = g_array_new(FALSE, FALSE, sizeof(int));
    g_autofree bool *needed = g_new0(bool, plan->n_steps);
    needed[qc_plan_writer(plan, value)] = true;
    for (int s = plan->n_steps - 1; s >= 0; s--) {
        for (int i = 0; needed[s] && i < plan->steps[s].body->n_inputs; i++) {
            int input = plan->steps[s].inputs[i];
            if (!recorded->replaced[input] && qc_plan_writer(plan, input) != QC_NONE)
                needed[qc_plan_writer(plan, input)] = true;
        }
        if (needed[s])
            g_array_prepend_val(steps, s);
    }
    return steps;
}

static void keep(QcFrame *kept, const QcFrame *values, int value) {
    qc_frame_take(kept, value, qc_tensor_ref(values->at[value]));
}

QcDeparture qc_departure_of(const QcRecorded *recorded, QcTap *tap, const QcFrame *values,
                            const QcTensor *actual) {
    tap->steps = tap->steps ? tap->steps : list_steps(recorded, tap->value);
    QcFrame *kept = qc_frame_new(values->count);
    const QcStep *steps = recorded->plan->steps, *first = steps + g_array_index(tap->steps, int, 0);
    for (guint s = 0; s < tap->steps->len; s++) {
        const QcStep *step = steps + g_array_index(tap->steps, int, s);
        for (int i = 0; i < step->body->n_inputs; i++)
            if (recorded->replaced[step->inputs[i]] || s + 1 == tap->steps->len ||
                !qc_graph_producer(recorded->graph, step->inputs[i]))
                keep(kept, values, step->inputs[i]);
    }
    for (int back = 1; back <= NEIGHBOURS && back <= first - steps; back++)
        if (first[-back].body->n_outputs > 0)
            keep(kept, values, first[-back].outputs[0]);
    keep(kept, values, tap->value);
    return (QcDeparture){kept, qc_tensor_ref(actual), qc_gaps(values->at[tap->value], actual)};
}

void qc_departure_clear(void *witness) {
    qc_frame_free(((QcDeparture *)witness)->values);
    qc_tensor_unref(((QcDeparture *)witness)->recorded);
}

static int64_t rows_of(const QcTensor *tensor) {
    return tensor->shape.rank ? tensor->shape.dims[0] : 1;
}

static int worst_first(double a, double b) {
    return (a < b) - (a > b);
}

static int by_witness(const void *a, const void *b) {
    return worst_first(((const QcDeparture *)a)->apart, ((const QcDeparture *)b)->apart);
}

static int by_sample(const void *a, const void *b) {
    return worst_first((*(QcSpecimen *const *)a)->apart, (*(QcSpecimen *const *)b)->apart);
}

void qc_tap_witness(const QcRecorded *recorded, QcTap *tap, const QcFrame *values, const QcTensor *actual) {
    if (qc_tensor_equal(values->at[tap->value], actual))
        return;
    if (!tap->witnesses) {
        tap->witnesses = g_array_new(FALSE, FALSE, sizeof(QcDeparture));
        g_array_set_clear_func(tap->witnesses, qc_departure_clear);
    }
    QcDeparture witness = qc_departure_of(recorded, tap, values, actual);
    g_array_append_val(tap->witnesses, witness);
    g_array_sort(tap->witnesses, by_witness);
    guint count = 0;
    for (int64_t elements = 0, rows = 0;
         count < tap->witnesses->len && elements < ENOUGH_ELEMENTS && rows < MAX_SAMPLES; count++) {
        const QcTensor *kept = g_array_index(tap->witnesses, QcDeparture, count).recorded;
        elements += (int64_t)kept->count;
        rows += rows_of(kept);
    }
    g_array_set_size(tap->witnesses, count);
}

static void free_sample(void *pointer) {
    QcSpecimen *sample = pointer;
    for (int smooth = 0; smooth < 2; smooth++) {
        qc_frame_free(sample->values[smooth]);
        qc_frame_free(sample->inner[smooth]);
    }
    g_clear_pointer(&sample->earlier, g_array_unref);
    qc_tensor_unref(sample->recorded);
    g_free(sample);
}

/* One row of a witness, or all of it for QC_NONE. */
static QcSpecimen *sample_of(const QcStretch *stretch, const QcDeparture *witness, int64_t row) {
    QcSpecimen *sample = g_new0(QcSpecimen, 1);
    QcFrame *values = sample->values[0] = qc_frame_copy(witness->values);
    for (int v = 0; row != QC_NONE && v < values->count; v++)
        if (values->at[v] && stretch->recorded->is_data[v] &&
            rows_of(values->at[v]) == rows_of(witness->recorded))
            qc_frame_take(values, v, qc_tensor_rows(values->at[v], row, 1));
    g_autoptr(QcTensor) recorded =
        row == QC_NONE ? qc_tensor_ref(witness->recorded) : qc_tensor_rows(witness->recorded, row, 1);
    sample->recorded = qc_tensor_cast(recorded, QC_F64);
    sample->apart = qc_gaps(values->at[stretch->tap->value], recorded);
    sample->step = QC_NONE;
    return sample;
}

/* Whether the stretch gives the sample alone what it gave it in its batch. */
static bool complete(const QcStretch *stretch, QcSpecimen *sample) {
    g_autoptr(QcTensor) in_batch = qc_tensor_ref(sample->values[0]->at[stretch->tap->value]);
    return qc_stretch_run(stretch, sample->values[0], false) &&
           qc_gaps(in_batch, sample->values[0]->at[stretch->tap->value]) <= sample->apart / 1024;
}

static bool choose_samples(QcStretch *stretch, bool by_row) {
    GPtrArray *samples = stretch->samples;
    g_ptr_array_set_size(samples, 0);
    for (guint i = 0; i < stretch->tap->witnesses->len; i++) {
        const QcDeparture *witness = &g_array_index(stretch->tap->witnesses, QcDeparture, i);
        int64_t rows = by_row ? rows_of(witness->recorded) : 1;
        for (int64_t row = 0; row < rows; row++)
            g_ptr_array_add(samples, sample_of(stretch, witness, rows > 1 ? row : QC_NONE));
    }
    g_ptr_array_sort(samples, by_sample);
    double work_before = stretch->recorded->work_left;
    guint count = 0;
    for (size_t elements = 0; count < MIN(samples->len, MAX_SAMPLES) && elements < ENOUGH_ELEMENTS; count++) {
        QcSpecimen *sample = samples->pdata[count];
        if (count >= COSTLY_SAMPLES && work_before - stretch->recorded->work_left > COSTLY_WORK)
            break;
        if (!complete(stretch, sample) && by_row && sample->apart > 0)
            return false;
        elements += sample->recorded->count;
    }
    g_ptr_array_set_size(samples, (int)count);
    return true;
}

const QcFormat *qc_tap_format(const QcRecorded *recorded, const QcTap *tap) {
    const QcFormat *format = qc_format(tap->raw ? tap->raw->dtype : QC_UNDEFINED);
    for (guint s = 0; s < tap->steps->len; s++) {
        const QcGraph *body = recorded->plan->steps[g_array_index(tap->steps, int, s)].body;
        for (int value = 0; value < body->n_values; value++)
            format = qc_format_coarser(format, qc_format(body->values[value]->dtype));
    }
    return format;
}

double qc_rounding_energy(const QcFormat *format, double signal) {
    return pow(qc_rounding_share(format, 800, 10), 2) * signal;
}

/* A tensor of another shape counts as wholly wrong. */
static void add_sums(QcStretch *stretch, QcSpecimen *sample) {
    const QcTensor *computed = sample->values[0]->at[stretch->tap->value];
    g_autoptr(QcTensor) exact =
        stretch->tap->reading.dtype == QC_UNDEFINED
            ? qc_tensor_cast(computed, QC_F64)
            : qc_dequantize(computed, (QcQparams){computed->dtype, 1, stretch->tap->reading.zero_point},
                            QC_F64);
    double signal = qc_energy(exact), least = sample->apart / (double)exact->count / 1024;
    bool misshapen = !qc_shape_equal(exact->shape, sample->recorded->shape);
    sample->apart = misshapen ? signal : sample->apart;
    stretch->apart += sample->apart;
    stretch->signal += signal;
    stretch->rounding += qc_rounding_energy(stretch->format, signal);
    stretch->elements += (double)exact->count;
    for (size_t i = 0; i < exact->count; i++)
        stretch->differing +=
            misshapen || qc_gap(qc_tensor_get(computed, i), qc_tensor_get(sample->recorded, i)) > least;
}

QcStretch *qc_stretch_new(QcRecorded *recorded, const QcTap *tap) {
    QcStretch *stretch = g_new(QcStretch, 1);
    int count = (int)tap->steps->len;
    *stretch = (QcStretch){recorded,
                           tap,
                           count,
                           g_new(const QcStep *, count),
                           g_new0(QcAffine *, count),
                           .format = qc_tap_format(recorded, tap),
                           .samples = g_ptr_array_new_with_free_func(free_sample)};
    for (int s = 0; s < count; s++) {
        const QcStep *step = stretch->steps[s] = recorded->plan->steps + g_array_index(tap->steps, int, s);
        const QcNodeCheck *node =
            qc_count_layers(step->body) ? qc_recorded_node_of(recorded, step->outputs[0]) : NULL;
        if (node && qc_graph_has(node->segment->source, QC_OP_FIXED_NORM))
            stretch->folds[s] = qc_affine_new(node->segment->source, true);
        stretch->quantizes |= qc_graph_has(step->body, QC_OP_QUANTIZE);
    }
    if (!choose_samples(stretch, true))
        choose_samples(stretch, false);
    for (guint i = 0; i < stretch->samples->len; i++)
        add_sums(stretch, stretch->samples->pdata[i]);
    return stretch;
}

void qc_stretch_free(QcStretch *stretch) {
    for (int s = 0; s < stretch->n_steps; s++)
        qc_affine_free(stretch->folds[s]);
    g_free(stretch->folds);
    g_free(stretch->steps);
    g_ptr_array_unref(stretch->samples);
    g_free(stretch);
}
