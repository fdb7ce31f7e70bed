/* Writes result.json: one line per finding, node and output, so that a committed baseline diffs well. */
#include "reports/store/result_json.h"

#include <math.h>
#include <stdlib.h>

#include "reports/store/staging.h"
#include "reports/store/text.h"

/* Twelve digits give a float32 back exactly, and keep 0.485 from turning into 0.48499999999999999. */
enum { DUMP_FLAGS = JSON_ENCODE_ANY | JSON_REAL_PRECISION(12) };

json_t *qc_json_text(const char *value) {
    g_autofree char *valid = qc_text_valid(value);
    return value ? json_string(valid) : json_null();
}

static json_t *texts(char *const *values, guint count) {
    json_t *array = json_array();
    for (guint i = 0; i < count; i++)
        json_array_append_new(array, qc_json_text(values[i]));
    return array;
}

static json_t *names(GStrv values) {
    return texts(values, values ? g_strv_length(values) : 0);
}

json_t *qc_json_real(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *count(double value) {
    return fabs(value) < 0x1p62 ? json_integer((json_int_t)value) : json_null();
}

static json_t *index_or_null(int64_t value) {
    return value == QC_NONE ? json_null() : json_integer(value);
}

static json_t *dtype(QcDtype value) {
    return qc_json_text(value == QC_UNDEFINED ? NULL : qc_format(value)->name);
}

static void set(json_t *object, const char *key, json_t *value) {
    json_object_set_new(object, key, value);
}

static json_t *shape(QcShape value) {
    json_t *dims = value.rank < 0 ? json_null() : json_array();
    for (int axis = 0; axis < value.rank; axis++)
        json_array_append_new(dims, json_integer(value.dims[axis]));
    return dims;
}

static json_t *add_error(json_t *object, const QcErrorStats *stats) {
    double channel_db = NAN;
    int64_t channel = qc_error_stats_worst_channel(stats, &channel_db);
    set(object, "max_abs_error", qc_json_real(qc_error_stats_max_abs(stats)));
    set(object, "cosine", qc_json_real(qc_error_stats_cosine(stats)));
    set(object, "mean_removed_sqnr_db", qc_json_real(qc_error_stats_mean_removed_sqnr_db(stats)));
    set(object, "worst_channel", index_or_null(channel));
    set(object, "worst_channel_sqnr_db", qc_json_real(channel_db));
    set(object, "worst_batch", json_integer(stats->worst_batch));
    set(object, "worst_index", count(stats->worst_index));
    set(object, "non_finite", count(stats->non_finite));
    set(object, "count", count(stats->count));
    set(object, "signal", qc_json_real(stats->signal));
    set(object, "noise", qc_json_real(stats->noise));
    return object;
}

static json_t *error_or_null(const QcErrorStats *stats) {
    return stats->batches ? add_error(json_object(), stats) : json_null();
}

static json_t *add_range(json_t *object, const QcRangeStats *range) {
    set(object, "min", qc_json_real(range->count > 0 ? range->min : NAN));
    set(object, "max", qc_json_real(range->count > 0 ? range->max : NAN));
    set(object, "count", count(range->count));
    set(object, "signal", qc_json_real(range->signal));
    set(object, "clipped", count(range->clipped));
    set(object, "clip_noise", qc_json_real(range->clip_noise));
    set(object, "nans", count(range->nans));
    set(object, "infinities", count(range->infinities));
    return object;
}

static json_t *loss(const QcLoss *value) {
    json_t *object = json_object();
    for (int i = 0; i < QC_LOSS_SOURCES; i++)
        set(object, qc_loss_sources[i].key, qc_json_real(qc_loss_db(value, i)));
    return object;
}

static json_t *finding_row(const void *pointer) {
    const QcFinding *finding = pointer;
    json_t *row = json_object();
    set(row, "cause", qc_json_text(finding->cause));
    set(row, "severity", qc_json_text(qc_severity_name(finding->severity)));
    set(row, "stage", qc_json_text(finding->stage));
    set(row, "tensor", qc_json_text(finding->tensor));
    set(row, "nodes", names(finding->nodes));
    set(row, "ops", qc_json_text(finding->ops));
    set(row, "message", qc_json_text(finding->message));
    set(row, "details", texts((char *const *)finding->details->pdata, finding->details->len));
    set(row, "evidence", json_incref(finding->evidence));
    set(row, "help", qc_json_text(finding->help));
    set(row, "impact", qc_json_real(finding->impact));
    set(row, "expected", json_boolean(finding->expected));
    set(row, "allowed", json_boolean(finding->allowed));
    return row;
}

static json_t *rungs(const QcNodeResult *node) {
    json_t *object = json_object();
    for (QcRung rung = 0; rung < QC_RUNG_COUNT; rung++)
        set(object, qc_rung_names[rung], json_string(qc_rung_end_names[node->rungs[rung]]));
    return object;
}

static json_t *node_row(const void *pointer) {
    const QcNodeResult *node = pointer;
    bool integers = node->qparams.dtype != QC_UNDEFINED;
    json_t *row = json_object();
    set(row, "tensor", qc_json_text(node->tensor));
    set(row, "op", qc_json_text(node->op));
    set(row, "nodes", names(node->nodes));
    set(row, "cumulative_sqnr_db", qc_json_real(qc_error_stats_sqnr_db(&node->cumulative)));
    set(row, "shadow_sqnr_db", qc_json_real(qc_error_stats_sqnr_db(&node->shadow)));
    set(row, "recorded_sqnr_db", qc_json_real(qc_error_stats_sqnr_db(&node->recorded)));
    set(row, "weight_sqnr_db", qc_json_real(node->weight_sqnr_db));
    set(row, "loss", loss(&node->loss));
    set(row, "quantized", json_boolean(node->quantized));
    set(row, "fused", json_boolean(node->fused));
    set(row, "checked", json_boolean(node->checked));
    set(row, "rungs", rungs(node));
    set(row, "is_input", json_boolean(node->is_input));
    set(row, "inputs", names(node->inputs));
    set(row, "qconfig", qc_json_text(node->qconfig));
    set(row, "kernel", qc_json_text(node->kernel));
    set(row, "shape", shape(node->shape));
    set(row, "channel_axis", index_or_null(node->channel_axis));
    set(row, "multiply_adds", count(node->multiply_adds));
    set(row, "input_dtype", dtype(node->input_dtype));
    set(row, "dtype", dtype(node->qparams.dtype));
    set(row, "scale", qc_json_real(integers ? node->qparams.scale : NAN));
    set(row, "zero_point", integers ? json_integer(node->qparams.zero_point) : json_null());
    set(row, "range", add_range(json_object(), &node->range));
    set(row, "cumulative", error_or_null(&node->cumulative));
    set(row, "shadow", error_or_null(&node->shadow));
    set(row, "recorded", error_or_null(&node->recorded));
    return row;
}

static json_t *output_row(const void *pointer) {
    const QcOutputResult *output = pointer;
    json_t *row = json_object();
    set(row, "tensor", qc_json_text(output->tensor));
    set(row, "sqnr_db", qc_json_real(qc_error_stats_sqnr_db(&output->error)));
    set(row, "worst_sample", index_or_null(output->worst_sample));
    set(row, "worst_sample_sqnr_db", qc_json_real(output->worst_sample_sqnr_db));
    set(row, "kl_divergence", qc_json_real(output->kl_divergence));
    set(row, "top1_agreement", qc_json_real(output->top1_agreement));
    set(row, "perplexity", qc_json_real(output->perplexity));
    set(row, "float_perplexity", qc_json_real(output->float_perplexity));
    set(row, "pooled_cosine", qc_json_real(output->pooled_cosine));
    set(row, "cache", json_boolean(output->is_cache));
    json_t *positions = output->position_db ? json_array() : json_null();
    for (guint i = 0; output->position_db && i < output->position_db->len; i++)
        json_array_append_new(positions, qc_json_real(g_array_index(output->position_db, double, i)));
    set(row, "position_sqnr_db", positions);
    return add_error(row, &output->error);
}

static json_t *input_row(const void *pointer) {
    const QcInputResult *input = pointer;
    json_t *row = json_object();
    set(row, "tensor", qc_json_text(input->tensor));
    set(row, "cache", json_boolean(input->is_cache));
    return add_range(row, &input->range);
}

static json_t *note_row(const void *note) {
    return qc_json_text(note);
}

static json_t *json_row(const void *row) {
    return json_incref((json_t *)row);
}

static json_t *coverage(const QcResult *result) {
    QcTally tally = qc_result_tally(result);
    json_t *object = json_object();
    set(object, "nodes", json_integer(tally.nodes));
    set(object, "checked", json_integer(tally.checked));
    set(object, "quantized", json_integer(tally.quantized));
    set(object, "fused", json_integer(tally.fused));
    set(object, "quantized_multiply_adds_percent", qc_json_real(tally.quantized_multiply_adds_percent));
    set(object, "unpaired_nodes", json_integer(result->unpaired_nodes));
    set(object, "unpaired_candidate_nodes", json_integer(result->unpaired_candidate_nodes));
    set(object, "unpaired_candidate_outputs", json_integer(result->unpaired_candidate_outputs));
    set(object, "samples", json_integer(result->samples));
    set(object, "calibration_samples", json_integer(result->calibration_samples));
    set(object, "samples_replayed", json_integer(result->samples_replayed));
    set(object, "samples_kept", json_integer(result->samples_kept));
    set(object, "batch_size", result->batch_size ? json_integer(result->batch_size) : json_null());
    set(object, "decode_steps", json_integer(result->decode_steps));
    return object;
}

static json_t *accuracy(const QcResult *result) {
    json_t *object = json_object();
    set(object, "float_top1", qc_json_real(result->float_top1));
    set(object, "quantized_top1", qc_json_real(result->quantized_top1));
    set(object, "agreement", qc_json_real(result->agreement));
    return object;
}

/* These take the value over. */
static void append_value(GString *out, json_t *value) {
    char *dumped = json_dumps(value, DUMP_FLAGS);
    g_string_append(out, dumped ? dumped : "null");
    free(dumped);
    json_decref(value);
}

static void append_field(GString *out, const char *key, json_t *value) {
    g_string_append_printf(out, ",\n  \"%s\": ", key);
    append_value(out, value);
}

static void append_rows(GString *out, const char *key, const GPtrArray *rows, json_t *(*row)(const void *)) {
    g_string_append_printf(out, ",\n  \"%s\": [", key);
    for (guint i = 0; i < rows->len; i++) {
        g_string_append(out, i ? ",\n    " : "\n    ");
        append_value(out, row(rows->pdata[i]));
    }
    g_string_append(out, rows->len ? "\n  ]" : "]");
}

char *qc_result_to_json(const QcResult *result) {
    GString *out = g_string_new("{\n  \"format\": " G_STRINGIFY(QC_RESULT_FORMAT));
    append_field(out, "comment", qc_json_text(QC_SIGNATURE));
    append_field(out, "suite", qc_json_text(result->suite));
    append_field(out, "verdict", qc_json_text(qc_verdict_name(result->verdict)));
    append_field(out, "verdict_reason", qc_json_text(result->verdict_reason));
    append_field(out, "faithfulness", qc_json_text(result->faithfulness));
    append_field(out, "quality", qc_json_text(result->quality));
    append_field(out, "run_id", qc_json_text(result->run_id));
    append_field(out, "seconds", qc_json_real(rint(result->seconds * 1000) / 1000));
    append_field(out, "synthetic", json_boolean(result->synthetic));
    append_field(out, "environment", json_incref(result->environment));
    append_field(out, "settings", json_incref(result->settings));
    append_field(out, "coverage", coverage(result));
    append_field(out, "accuracy", accuracy(result));
    append_rows(out, "notes", result->notes, note_row);
    append_rows(out, "findings", result->findings, finding_row);
    g_autoptr(GPtrArray) suppressed = g_ptr_array_new();
    for (size_t i = 0; i < json_array_size(result->suppressed); i++)
        g_ptr_array_add(suppressed, json_array_get(result->suppressed, i));
    append_rows(out, "suppressed", suppressed, json_row);
    append_rows(out, "inputs", result->inputs, input_row);
    append_rows(out, "outputs", result->outputs, output_row);
    append_rows(out, "nodes", result->nodes, node_row);
    g_string_append(out, "\n}\n");
    return g_string_free(out, FALSE);
}
