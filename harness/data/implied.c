/* Inputs that the data may leave out: a key-value cache starts empty, and the switch of a merged decoder has
 * the value for which the model was loaded. */
#include "harness/data/archive.h"
#include "harness/data/dataset.h"
#include "reference/passes/caches.h"

bool qc_data_switches_on(const char *input, const void *data_spec) {
    const QcDataSpec *spec = data_spec;
    g_autofree char *path = spec && spec->path ? qc_data_without_range(spec->path) : NULL;
    g_autofree char *in_a_set = g_strconcat("/", input, NULL);
    g_autoptr(QcArchive) archive = path ? qc_archive_open(path, NULL) : NULL;
    for (int i = 0; archive && i < qc_archive_count(archive); i++) {
        const char *name = qc_archive_info(archive, i)->name;
        if (!g_str_equal(name, input) && !g_str_has_suffix(name, in_a_set))
            continue;
        g_autoptr(QcTensor) value = qc_archive_read(archive, i, NULL);
        return value && qc_tensor_max_abs(value) > 0;
    }
    return false;
}

/* With no positions. Sizes that the input leaves open are those of `present`, or else 0 too. */
static QcShape empty_shape(const QcValue *past, const QcValue *present) {
    QcShape shape = past->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] == QC_UNKNOWN)
            shape.dims[axis] = present && present->shape.rank == shape.rank && axis != shape.rank - 2
                                   ? MAX(present->shape.dims[axis], 0)
                                   : 0;
    return shape;
}

void qc_dataset_plan_implied(QcDataset *dataset) {
    enum { HEADS_RANK = 4 };
    const QcGraph *graph = dataset->graph;
    g_autoptr(GArray) caches = qc_graph_caches(graph);
    g_autoptr(QcReaders) readers = qc_readers_new(graph);
    bool switched = false;
    for (int i = 0; i < graph->n_inputs; i++)
        switched |= dataset->ports[i].value->pin != QC_NOT_PINNED;
    for (int i = 0; i < graph->n_inputs; i++) {
        QcPort *port = &dataset->ports[i];
        const QcCache *cache = qc_cache_at_input(caches, i);
        QcShape shape = port->value->shape;
        /* The branch of a first step does not read the cache at all. */
        bool is_cache = shape.rank >= HEADS_RANK && shape.dims[shape.rank - 2] == QC_UNKNOWN &&
                        (cache || (switched && qc_readers_count(readers, graph->inputs[i]) == 0));
        port->optional = i != dataset->lead && (is_cache || port->value->pin);
        if (port->value->pin) {
            port->sample_axis = QC_NONE;
            port->implied_shape = shape.rank > 0 ? QC_SHAPE(1) : QC_SCALAR;
            qc_dataset_note(dataset,
                            "'%s' is %s, and only that branch of the model was checked; give it in the data "
                            "to check the other",
                            port->value->name, port->value->pin == QC_PINNED_TRUE ? "true" : "false");
        } else if (is_cache) {
            port->implied_shape =
                empty_shape(port->value, cache ? graph->values[graph->outputs[cache->output]] : NULL);
        }
    }
}

bool qc_dataset_is_cache(const QcDataset *dataset, int input) {
    return dataset->ports[input].optional && !dataset->ports[input].value->pin;
}

static bool check_pin(const QcValue *value, const QcTensor *given, GError **error) {
    bool on = value->pin == QC_PINNED_TRUE;
    for (size_t i = 0; value->pin && i < given->count; i++)
        if ((qc_tensor_get(given, i) != 0) != on)
            return qc_fail(error,
                           "the model was loaded with the branch for '%s' = %s, and the data has another "
                           "value; give every sample the same one, in the file of inputs",
                           value->name, on ? "true" : "false");
    return true;
}

bool qc_dataset_read_source(QcDataset *dataset, int64_t first, int64_t *count, QcFrame *inputs,
                            GError **error) {
    if (!dataset->read(dataset, first, count, inputs, error))
        return false;
    for (int i = 0; i < inputs->count; i++) {
        const QcPort *port = &dataset->ports[i];
        QcShape shape = port->implied_shape;
        if (!inputs->at[i] && port->sample_axis != QC_NONE)
            shape.dims[port->sample_axis] = *count;
        if (!inputs->at[i] && (inputs->at[i] = qc_tensor_new(port->value->dtype, shape, error)) &&
            inputs->at[i]->count > 0)
            qc_tensor_set(inputs->at[i], 0, port->value->pin == QC_PINNED_TRUE);
        if (!inputs->at[i] || !check_pin(port->value, inputs->at[i], error))
            return false;
    }
    return true;
}
