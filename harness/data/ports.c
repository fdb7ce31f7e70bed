/* How a model takes its inputs: which axis holds the samples, and which the channels. */
#include <inttypes.h>
#include <string.h>

#include "harness/data/dataset.h"
#include "harness/data/preprocess.h"
#include "harness/data/roles.h"
#include "harness/data/suggest.h"

static const QcValue *input_at(const QcGraph *graph, int input) {
    return graph->values[graph->inputs[input]];
}

/* A vector is more often a setting than the samples, so it leads only where nothing else can. */
static int find_lead(const QcGraph *graph) {
    int vector = QC_NONE;
    for (int i = 0; i < graph->n_inputs; i++) {
        QcShape shape = input_at(graph, i)->shape;
        if (shape.rank >= 2 || shape.rank == QC_UNKNOWN || (shape.rank == 1 && shape.dims[0] == QC_UNKNOWN))
            return i;
        if (shape.rank == 1 && vector == QC_NONE)
            vector = i;
    }
    return vector;
}

static int sample_axis_of(const QcValue *value, const QcValue *lead, int64_t fixed_batch) {
    if (value->shape.rank <= 0)
        return value->shape.rank == 0 ? QC_NONE : 0;
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (lead->dim_names[0] && value->dim_names[axis] == lead->dim_names[0])
            return axis;
    for (int axis = 1; axis < lead->shape.rank; axis++) /* a [seq, seq] mask beside [batch, seq] tokens */
        if (value->dim_names[0] && value->dim_names[0] == lead->dim_names[axis])
            return QC_NONE;
    return value->shape.dims[0] == QC_UNKNOWN || (fixed_batch && value->shape.dims[0] == fixed_batch)
               ? 0
               : QC_NONE;
}

static bool could_be_channels(int64_t size) {
    return size >= 1 && size <= 4;
}

static bool takes_images(const QcPort *port) {
    const QcValue *value = port->value;
    return value->shape.rank == 4 && port->sample_axis == 0 &&
           (qc_dtype_is_float(value->dtype) || value->dtype == QC_U8);
}

/* Images with as many channels as the first; in a model without images, the first float input. */
static bool mark_preprocessed(QcDataset *dataset, GError **error) {
    const QcPort *first = NULL;
    for (int i = 0; i < dataset->graph->n_inputs; i++) {
        QcPort *port = &dataset->ports[i];
        first = !first && takes_images(port) ? port : first;
        port->preprocessed =
            first && takes_images(port) &&
            port->value->shape.dims[port->channel_axis] == first->value->shape.dims[first->channel_axis];
    }
    if (first)
        return true;
    for (int i = 0; i < dataset->graph->n_inputs; i++) {
        QcPort *port = &dataset->ports[i];
        if (!qc_dtype_is_float(port->value->dtype))
            continue;
        port->preprocessed = true;
        g_autofree char *shape = qc_port_shape(port);
        return port->value->shape.rank == QC_UNKNOWN || !qc_preprocess_moves_pixels(dataset->preprocess) ||
               qc_fail(error,
                       "`preprocess` has steps for images, and the model's input '%s' is %s; keep only "
                       "`divide`, `mean` and `std`",
                       port->value->name, shape);
    }
    return qc_fail(error, "`preprocess` is given, and the model has no image or float input for it");
}

bool qc_port_check_size(const QcPort *port, QcShape shape, int64_t times, GError **error) {
    double bytes = (double)qc_dtype_size(port->value->dtype) * (double)MAX(times, 1);
    for (int axis = 0; axis < shape.rank; axis++)
        bytes *= (double)MAX(shape.dims[axis], 1);
    if (bytes <= (double)QC_MAX_TENSOR_BYTES)
        return true;
    g_autofree char *declared = qc_port_shape(port);
    return qc_fail_as(error, QC_ERROR_LIMIT,
                      "one batch of the model's input '%s', which is %s, takes %.3g GiB, past the limit of "
                      "4 GiB; use smaller dimensions",
                      port->value->name, declared, bytes / (1 << 30));
}

bool qc_dataset_plan_ports(QcDataset *dataset, GError **error) {
    const QcGraph *graph = dataset->graph;
    dataset->lead = find_lead(graph);
    const QcValue *lead = dataset->lead == QC_NONE ? NULL : input_at(graph, dataset->lead);
    dataset->fixed_batch = !lead ? 1 : lead->shape.rank > 0 ? MAX(lead->shape.dims[0], 0) : 0;
    dataset->ports = g_new0(QcPort, graph->n_inputs + 1);
    for (int i = 0; i < graph->n_inputs; i++) {
        const QcValue *value = input_at(graph, i);
        bool channels_last = value->shape.rank == 4 && could_be_channels(value->shape.dims[3]) &&
                             !could_be_channels(value->shape.dims[1]);
        dataset->ports[i] = (QcPort){
            value, lead ? sample_axis_of(value, lead, dataset->fixed_batch) : QC_NONE, channels_last ? 3 : 1};
        if (!qc_port_check_size(&dataset->ports[i], value->shape, 1, error))
            return false;
    }
    return !dataset->preprocess || mark_preprocessed(dataset, error);
}

bool qc_dataset_check_bound(const QcDataset *dataset, int input, GError **error) {
    const QcGraph *graph = dataset->graph;
    g_autoptr(GArray) parameters = qc_parameter_inputs(graph);
    g_autofree const char **names = g_new0(const char *, parameters->len + 1);
    bool is_parameter = false;
    for (guint i = 0; i < parameters->len; i++) {
        names[i] = graph->values[g_array_index(parameters, int, i)]->name;
        is_parameter |= g_array_index(parameters, int, i) == graph->inputs[input];
    }
    g_autofree char *list = qc_name_list(names, 3);
    return !is_parameter ||
           qc_fail(error,
                   "the model declares its parameters as inputs (%s), and nothing gives them values; add "
                   "`weights: FILE.safetensors` or `weights: {seed: 1}` to the suite, or pass --weights",
                   list);
}

char *qc_port_shape(const QcPort *port) {
    const QcValue *value = port->value;
    GString *text = g_string_new(value->shape.rank == QC_UNKNOWN ? "[..." : "[");
    for (int axis = 0; axis < value->shape.rank; axis++) {
        g_string_append(text, axis ? "," : "");
        if (value->shape.dims[axis] != QC_UNKNOWN)
            g_string_append_printf(text, "%" PRId64, value->shape.dims[axis]);
        else
            g_string_append(text, value->dim_names[axis] ? value->dim_names[axis] : "?");
    }
    return g_string_free(g_string_append_c(text, ']'), FALSE);
}

bool qc_port_accepts(const QcPort *port, QcShape shape) {
    QcShape declared = port->value->shape;
    if (declared.rank != shape.rank)
        return declared.rank == QC_UNKNOWN;
    for (int axis = 0; axis < shape.rank; axis++)
        if (axis != port->sample_axis && declared.dims[axis] != QC_UNKNOWN &&
            declared.dims[axis] != shape.dims[axis])
            return false;
    return true;
}

QcTensor *qc_stack(QcTensor *const *samples, int64_t count, GError **error) {
    QcShape shape = {samples[0]->shape.rank + 1, {count}};
    g_assert(shape.rank <= QC_MAX_RANK);
    memcpy(shape.dims + 1, samples[0]->shape.dims, samples[0]->shape.rank * sizeof *shape.dims);
    return qc_tensor_join(samples, count, shape, error);
}

QcTensor *qc_move_axis(const QcTensor *tensor, int from, int to) {
    if (from == to)
        return qc_tensor_ref(tensor);
    int order[QC_MAX_RANK] = {0};
    for (int axis = 0, next = 0; axis < tensor->shape.rank; axis++) {
        next += axis != to && next == from;
        order[axis] = axis == to ? from : next++;
    }
    return qc_tensor_transpose(tensor, order);
}
