#include "reports/store/log_writer.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "reports/store/text.h"

/* The figures of a node: its group's attributes, and the columns of /summary. */
static const char *const METRICS[] = {"cumulative_sqnr_db", "shadow_sqnr_db", "recorded_sqnr_db",
                                      "weight_sqnr_db",     "cosine",         "max_abs_error"};
static const char *const EXTRAS[] = {"min", "max", "clipped_percent", "scale", "zero_point"};
enum { METRIC_COUNT = G_N_ELEMENTS(METRICS), EXTRA_COUNT = G_N_ELEMENTS(EXTRAS) };

typedef struct {
    char *tensor, *name, *op;
    double metrics[METRIC_COUNT], extras[EXTRA_COUNT], loss[QC_LOSS_SOURCES];
    bool quantized, checked;
} Row;

char *qc_log_link(const char *tensor) {
    g_autofree char *valid = qc_text_valid(tensor);
    return qc_hdf5_encode(valid);
}

static hid_t tensor_group(hid_t file, const char *section, const char *tensor) {
    g_auto(QcHandle) parent = qc_hdf5_group(file, section);
    g_autofree char *link = qc_log_link(tensor);
    return qc_hdf5_group(parent, link);
}

static bool write_batch(hid_t group, int64_t batch, const QcTensor *values, QcQparams qparams) {
    g_autofree char *link = g_strdup_printf("%" PRId64, batch);
    g_auto(QcHandle) dataset = qc_hdf5_write_tensor(group, link, values);
    bool plain = qc_dtype_is_float(values->dtype) && qparams.scale == 1 && qparams.zero_point == 0;
    return (plain || (qc_hdf5_set_real(dataset, "scale", qparams.scale) &&
                      qc_hdf5_set_integer(dataset, "zero_point", qparams.zero_point))) &&
           qc_hdf5_close(&dataset);
}

bool qc_log_write_batch(hid_t file, const char *tensor, const char *run, int64_t batch,
                        const QcTensor *values, QcQparams qparams) {
    g_auto(QcHandle) node = tensor_group(file, "nodes", tensor);
    g_auto(QcHandle) group = qc_hdf5_group(node, run);
    return write_batch(group, batch, values, qparams);
}

bool qc_log_write_input(hid_t file, const char *tensor, int64_t batch, const QcTensor *values) {
    g_auto(QcHandle) group = tensor_group(file, "inputs", tensor);
    return write_batch(group, batch, values, QC_UNQUANTIZED);
}

static bool write_channels(hid_t group, const char *link, const QcErrorStats *stats) {
    QcTensor sums = {QC_F64, QC_SHAPE(QC_CHANNEL_SUMS, stats->channels), QC_CHANNEL_SUMS * stats->channels,
                     stats->channel_signal};
    return !stats->channels || qc_hdf5_put_tensor(group, link, &sums);
}

static bool write_histogram(hid_t group, const QcRangeStats *range) {
    if (!(range->histogram_high > range->histogram_low))
        return true;
    g_autoptr(QcTensor) counts = qc_tensor_from(QC_F64, QC_SHAPE(QC_HISTOGRAM_BINS), range->histogram);
    g_auto(QcHandle) dataset = qc_hdf5_write_tensor(group, "histogram", counts);
    return qc_hdf5_set_real(dataset, "low", range->histogram_low) &&
           qc_hdf5_set_real(dataset, "high", range->histogram_high) && qc_hdf5_close(&dataset);
}

static Row row_of(const QcNodeResult *node) {
    bool integers = node->qparams.dtype != QC_UNDEFINED, seen = node->range.count > 0;
    Row row = {
        qc_text_valid(node->tensor),
        qc_log_link(node->tensor),
        qc_text_valid(node->op),
        {qc_error_stats_sqnr_db(&node->cumulative), qc_error_stats_sqnr_db(&node->shadow),
         qc_error_stats_sqnr_db(&node->recorded), node->weight_sqnr_db,
         qc_error_stats_cosine(&node->cumulative), qc_error_stats_max_abs(&node->cumulative)},
        {seen ? node->range.min : NAN, seen ? node->range.max : NAN,
         qc_range_stats_clipped_percent(&node->range), integers ? node->qparams.scale : NAN,
         integers ? (double)node->qparams.zero_point : NAN},
        .quantized = node->quantized,
        .checked = node->checked,
    };
    for (int i = 0; i < QC_LOSS_SOURCES; i++)
        row.loss[i] = qc_loss_db(&node->loss, i);
    return row;
}

static void clear_row(void *pointer) {
    Row *row = pointer;
    g_free(row->tensor);
    g_free(row->name);
    g_free(row->op);
}

static bool write_node(hid_t nodes, const QcNodeResult *node, const Row *row) {
    g_auto(QcHandle) group = qc_hdf5_group(nodes, row->name);
    if (H5Aexists(group, "tensor") > 0)
        return true; /* a second row of one tensor appears in /summary only */
    bool written = qc_hdf5_set_text(group, "tensor", row->tensor) && qc_hdf5_set_text(group, "op", row->op);
    for (int i = 0; written && i < METRIC_COUNT; i++)
        written = qc_hdf5_set_real(group, METRICS[i], row->metrics[i]);
    return written && write_channels(group, "cumulative_channels", &node->cumulative) &&
           write_channels(group, "shadow_channels", &node->shadow) &&
           write_channels(group, "recorded_channels", &node->recorded) &&
           write_histogram(group, &node->range);
}

static hid_t row_type(void) {
    g_auto(QcHandle) text = qc_hdf5_text_type();
    g_auto(QcHandle) flag = qc_hdf5_type(QC_BOOL);
    hid_t type = H5Tcreate(H5T_COMPOUND, sizeof(Row));
    H5Tinsert(type, "tensor", offsetof(Row, tensor), text);
    H5Tinsert(type, "name", offsetof(Row, name), text);
    H5Tinsert(type, "op", offsetof(Row, op), text);
    for (size_t i = 0; i < METRIC_COUNT; i++)
        H5Tinsert(type, METRICS[i], offsetof(Row, metrics) + i * sizeof(double), H5T_NATIVE_DOUBLE);
    for (size_t i = 0; i < EXTRA_COUNT; i++)
        H5Tinsert(type, EXTRAS[i], offsetof(Row, extras) + i * sizeof(double), H5T_NATIVE_DOUBLE);
    for (size_t i = 0; i < QC_LOSS_SOURCES; i++)
        H5Tinsert(type, qc_loss_sources[i].key, offsetof(Row, loss) + i * sizeof(double), H5T_NATIVE_DOUBLE);
    H5Tinsert(type, "quantized", offsetof(Row, quantized), flag);
    H5Tinsert(type, "checked", offsetof(Row, checked), flag);
    return type;
}

static bool write_nodes(hid_t file, const QcResult *result) {
    g_auto(QcHandle) nodes = qc_hdf5_group(file, "nodes");
    g_autoptr(GArray) rows = g_array_sized_new(FALSE, FALSE, sizeof(Row), result->nodes->len + 1);
    g_array_set_clear_func(rows, clear_row);
    for (guint i = 0; i < result->nodes->len; i++) {
        Row row = row_of(result->nodes->pdata[i]);
        g_array_append_val(rows, row);
        if (!write_node(nodes, result->nodes->pdata[i], &row))
            return false;
    }
    g_auto(QcHandle) type = row_type();
    g_auto(QcHandle) space = qc_hdf5_space(QC_SHAPE(rows->len), NULL);
    g_auto(QcHandle) summary =
        H5Dcreate2(file, "summary", type, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    return H5Dwrite(summary, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, rows->data) >= 0 && qc_hdf5_close(&summary);
}

static bool write_pictures(hid_t file, const QcResult *result) {
    for (guint i = 0; i < result->inputs->len; i++) {
        const QcInputResult *input = result->inputs->pdata[i];
        if (!input->picture)
            continue;
        g_auto(QcHandle) pictures = qc_hdf5_group(file, "pictures");
        g_autofree char *link = qc_log_link(input->tensor);
        if (!qc_hdf5_put_tensor(pictures, link, input->picture))
            return false;
    }
    return true;
}

/* Lists and objects go in as JSON text. */
static bool set_json(hid_t file, const char *key, const json_t *value) {
    if (H5Aexists(file, key) > 0)
        return true;
    if (json_is_integer(value))
        return qc_hdf5_set_integer(file, key, json_integer_value(value));
    if (json_is_string(value))
        return qc_hdf5_set_text(file, key, json_string_value(value));
    char *dumped = json_dumps(value, JSON_ENCODE_ANY);
    bool written = qc_hdf5_set_text(file, key, dumped);
    free(dumped);
    return written;
}

bool qc_log_write_result(hid_t file, const QcResult *result) {
    bool written = qc_hdf5_set_integer(file, "format", QC_RESULT_FORMAT) &&
                   qc_hdf5_set_text(file, "run_id", result->run_id) &&
                   qc_hdf5_set_text(file, "suite", result->suite) &&
                   qc_hdf5_set_text(file, "verdict", qc_verdict_name(result->verdict));
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(result->environment, key, value) written = written && set_json(file, key, value);
    return written && write_nodes(file, result) && write_pictures(file, result);
}
