#include "harness/run/chooser.h"

#include <math.h>

typedef struct {
    int64_t index;
    guint key;           /* a hash of its inputs, which breaks ties */
    double reach, noise; /* its largest input, and the error of its outputs */
} Sample;

typedef struct {
    Sample worst; /* with this node's own error */
    double total;
} NodeError;

struct QcChooser {
    GArray *samples;
    int64_t first, count; /* of the batch */
    int n_nodes;
    NodeError *nodes;
};

QcChooser *qc_chooser_new(int nodes) {
    QcChooser chooser = {g_array_new(FALSE, FALSE, sizeof(Sample)), .n_nodes = nodes,
                         g_new0(NodeError, nodes + 1)};
    return g_memdup2(&chooser, sizeof chooser);
}

void qc_chooser_free(QcChooser *chooser) {
    g_array_unref(chooser->samples);
    g_free(chooser->nodes);
    g_free(chooser);
}

/* The sample's share of a tensor, where samples may have been folded into the first axis; else all of it. */
static QcTensor *share_of(const QcTensor *tensor, int64_t row, int64_t rows) {
    int64_t each =
        tensor->shape.rank > 0 && tensor->shape.dims[0] % rows == 0 ? tensor->shape.dims[0] / rows : 0;
    return each ? qc_tensor_rows(tensor, row * each, each) : qc_tensor_ref(tensor);
}

void qc_chooser_see_batch(QcChooser *chooser, const QcBatch *batch) {
    chooser->first = chooser->samples->len;
    chooser->count = batch->samples;
    for (int64_t row = 0; row < batch->samples; row++) {
        Sample sample = {chooser->first + row};
        for (int i = 0; i < batch->inputs->count; i++) {
            g_autoptr(QcTensor) input = share_of(batch->inputs->at[i], row, batch->rows);
            g_autoptr(GBytes) bytes = g_bytes_new_static(input->data, qc_tensor_bytes(input));
            sample.key = 31 * sample.key + g_bytes_hash(bytes);
            sample.reach = fmax(sample.reach, qc_tensor_max_abs(input));
        }
        g_array_append_val(chooser->samples, sample);
    }
}

static int by_key(const void *a, const void *b) {
    return (((const Sample *)a)->key > ((const Sample *)b)->key) -
           (((const Sample *)a)->key < ((const Sample *)b)->key);
}

static int noisiest_first(const void *first, const void *second) {
    const Sample *a = first, *b = second;
    return a->noise != b->noise ? (a->noise < b->noise) - (a->noise > b->noise) : by_key(a, b);
}

static int largest_first(const void *first, const void *second) {
    const Sample *a = first, *b = second;
    return a->reach != b->reach ? (a->reach < b->reach) - (a->reach > b->reach) : by_key(a, b);
}

static double noise_of(const QcTensor *expected, const QcTensor *actual, QcQparams qparams,
                       const GArray *spans, int64_t row, int64_t rows) {
    g_autoptr(QcTensor) ours = share_of(expected, row, rows);
    g_autoptr(QcTensor) theirs = share_of(actual, row, rows);
    size_t first = ours->count < expected->count ? row * ours->count : 0;
    g_autoptr(GArray) own = spans ? g_array_new(FALSE, FALSE, sizeof(QcSpan)) : NULL;
    for (QcSpan span = {.end = first}; own && qc_spans_next(spans, first + ours->count, &span);)
        qc_spans_add(own, span.first - first, span.end - first);
    QcErrorStats stats = {0};
    double noise = qc_error_stats_add_within(&stats, ours, theirs, qparams, QC_NONE, own);
    noise = stats.non_finite > 0 ? INFINITY : noise;
    qc_error_stats_clear(&stats);
    return noise;
}

void qc_chooser_see_error(QcChooser *chooser, int node, const QcTensor *expected, const QcTensor *actual,
                          QcQparams qparams, const GArray *spans, double noise) {
    NodeError *error = node == QC_NONE ? NULL : &chooser->nodes[node];
    bool comparable = qc_shape_equal(expected->shape, actual->shape);
    if (error)
        error->total += noise;
    for (int64_t row = 0; row < chooser->count && !(error && noise < error->worst.noise); row++) {
        Sample *sample = &g_array_index(chooser->samples, Sample, chooser->first + row), own = *sample;
        own.noise = chooser->count > 1 && comparable
                        ? noise_of(expected, actual, qparams, spans, row, chooser->count)
                        : noise;
        if (!error)
            sample->noise += own.noise;
        else if (noisiest_first(&own, &error->worst) < 0)
            error->worst = own;
    }
}

bool qc_chooser_saw_noisiest(const QcChooser *chooser) {
    const Sample *samples = (const Sample *)chooser->samples->data,
                 *latest = samples + chooser->samples->len - 1;
    for (const Sample *earlier = samples; earlier < latest; earlier++)
        if (noisiest_first(earlier, latest) <= 0)
            return false;
    return true;
}

static bool holds(const GArray *indices, int64_t index) {
    for (guint i = 0; i < indices->len; i++)
        if (g_array_index(indices, int64_t, i) == index)
            return true;
    return false;
}

/* Appends the first of `samples` that neither list has yet, until there are `count`. */
static void take(GArray *chosen, const GArray *taken, const GArray *samples, int count) {
    for (guint i = 0; i < samples->len && chosen->len < (guint)count; i++) {
        int64_t index = g_array_index(samples, Sample, i).index;
        if (!holds(chosen, index) && !holds(taken, index))
            g_array_append_val(chosen, index);
    }
}

GArray *qc_chooser_common(const QcChooser *chooser, int count) {
    const GCompareFunc ORDERS[] = {largest_first, noisiest_first, by_key};
    GArray *chosen = g_array_new(FALSE, FALSE, sizeof(int64_t));
    g_autoptr(GArray) samples = g_array_copy(chooser->samples);
    for (int i = count == 1; i < (int)G_N_ELEMENTS(ORDERS); i++) {
        g_array_sort(samples, ORDERS[i]);
        take(chosen, chosen, samples, ORDERS[i] == by_key ? count : MIN(i + 1, count));
    }
    return chosen;
}

/* How many times the mean of the other samples' error the node's worst one is. */
static double oddness(const QcChooser *chooser, const NodeError *error) {
    double others = (error->total - error->worst.noise) / fmax(chooser->samples->len - 1.0, 1);
    return isinf(error->worst.noise) ? INFINITY : error->worst.noise / (fmax(others, 0) + G_MINDOUBLE);
}

int64_t qc_chooser_odd_for(const QcChooser *chooser, int node) {
    return oddness(chooser, &chooser->nodes[node]) > 4 ? chooser->nodes[node].worst.index : QC_NONE;
}

GArray *qc_chooser_odd(const QcChooser *chooser, const GArray *common, int count) {
    GArray *chosen = g_array_new(FALSE, FALSE, sizeof(int64_t));
    g_autoptr(GArray) samples = g_array_new(FALSE, FALSE, sizeof(Sample));
    for (int n = 0; n < chooser->n_nodes; n++) {
        Sample sample = chooser->nodes[n].worst;
        sample.noise = oddness(chooser, &chooser->nodes[n]);
        if (qc_chooser_odd_for(chooser, n) != QC_NONE)
            g_array_append_val(samples, sample);
    }
    g_array_sort(samples, noisiest_first);
    take(chosen, common, samples, count);
    return chosen;
}
