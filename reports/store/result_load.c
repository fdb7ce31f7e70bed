/* Reads result.json back. A field that is absent or of another type is undefined, so that fields can be added
 * within a format; what names a row or gives the verdict must be there. */
#include <errno.h>
#include <float.h>
#include <math.h>
#include <sys/stat.h>

#include "reports/store/log_reader.h"
#include "reports/store/staging.h"

enum { MAX_JSON_MIB = 512 }; /* room for the largest model: 200,000 rows of 1.5 kB */

static char *text(const json_t *object, const char *key) {
    return g_strdup(json_string_value(json_object_get(object, key)));
}

static double real_or(const json_t *object, const char *key, double otherwise) {
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : otherwise;
}

static double real(const json_t *object, const char *key) {
    return real_or(object, key, NAN);
}

static int64_t integer_or(const json_t *object, const char *key, int64_t otherwise) {
    const json_t *value = json_object_get(object, key);
    return json_is_integer(value) ? json_integer_value(value) : otherwise;
}

static bool flag(const json_t *object, const char *key) {
    return json_is_true(json_object_get(object, key));
}

static void add_texts(GPtrArray *texts, const json_t *object, const char *key) {
    const json_t *array = json_object_get(object, key);
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_is_string(json_array_get(array, i)))
            g_ptr_array_add(texts, g_strdup(json_string_value(json_array_get(array, i))));
}

static GStrv names(const json_t *object, const char *key) {
    GPtrArray *texts = g_ptr_array_new();
    add_texts(texts, object, key);
    g_ptr_array_add(texts, NULL);
    return (GStrv)g_ptr_array_free(texts, FALSE);
}

static bool holds(const json_t *object, const char *key, const char *value) {
    return g_strcmp0(json_string_value(json_object_get(object, key)), value) == 0;
}

static QcDtype dtype(const json_t *object, const char *key) {
    return qc_dtype_named(json_string_value(json_object_get(object, key)));
}

static QcShape shape(const json_t *dims) {
    if (!json_is_array(dims) || json_array_size(dims) > QC_MAX_RANK)
        return (QcShape){QC_UNKNOWN};
    QcShape value = {(int)json_array_size(dims)};
    for (int axis = 0; axis < value.rank; axis++)
        value.dims[axis] = json_integer_value(json_array_get(dims, axis));
    return value;
}

static QcQparams qparams(const json_t *row) {
    if (dtype(row, "dtype") == QC_UNDEFINED)
        return QC_UNQUANTIZED;
    /* Scales are float32 as a rule, and twelve digits tell which one. */
    double scale = real(row, "scale"), single = fabs(scale) <= FLT_MAX ? (float)scale : scale;
    return (QcQparams){dtype(row, "dtype"), fabs(single - scale) <= 1e-11 * fabs(scale) ? single : scale,
                       (int32_t)integer_or(row, "zero_point", 0)};
}

static QcErrorStats error_stats(const json_t *object) {
    if (!json_is_object(object))
        return (QcErrorStats){0};
    return (QcErrorStats){
        .count = real_or(object, "count", 0),
        .signal = real(object, "signal"),
        .noise = real(object, "noise"),
        .max_abs_error = real(object, "max_abs_error"),
        .worst_batch = integer_or(object, "worst_batch", 0),
        .worst_index = (size_t)integer_or(object, "worst_index", 0),
        .non_finite = real_or(object, "non_finite", 0),
        .batches = 1,
        .stored = {true, integer_or(object, "worst_channel", QC_NONE), real(object, "worst_channel_sqnr_db"),
                   real(object, "mean_removed_sqnr_db"), real(object, "cosine")},
    };
}

static QcRangeStats range_stats(const json_t *object) {
    return (QcRangeStats){
        .count = real_or(object, "count", 0),
        .signal = real(object, "signal"),
        .min = real(object, "min"),
        .max = real(object, "max"),
        .nans = real_or(object, "nans", 0),
        .infinities = real_or(object, "infinities", 0),
        .clipped = real_or(object, "clipped", 0),
        .clip_noise = real_or(object, "clip_noise", 0),
    };
}

static void take_object(json_t *into, const json_t *object, const char *key) {
    json_object_update(into, json_object_get(object, key));
}

static void add_finding(QcResult *result, const char *cause, const json_t *row) {
    QcSeverity severity = holds(row, "severity", "note")      ? QC_SEVERITY_NOTE
                          : holds(row, "severity", "warning") ? QC_SEVERITY_WARNING
                                                              : QC_SEVERITY_ERROR;
    const char *stage = json_string_value(json_object_get(row, "stage"));
    QcFinding *finding = qc_finding_new(cause, severity, stage ? stage : "any");
    finding->tensor = text(row, "tensor");
    g_strfreev(finding->nodes);
    finding->nodes = names(row, "nodes");
    finding->ops = text(row, "ops");
    finding->message = text(row, "message");
    add_texts(finding->details, row, "details");
    take_object(finding->evidence, row, "evidence");
    finding->help = text(row, "help");
    finding->impact = real(row, "impact");
    finding->expected = flag(row, "expected");
    finding->allowed = flag(row, "allowed");
    g_ptr_array_add(result->findings, finding);
}

static void add_node(QcResult *result, const char *tensor, const json_t *row) {
    QcNodeResult *node = qc_result_add_node(result, tensor);
    node->op = text(row, "op");
    node->nodes = names(row, "nodes");
    node->inputs = names(row, "inputs");
    node->qconfig = text(row, "qconfig");
    node->kernel = text(row, "kernel");
    node->quantized = flag(row, "quantized");
    node->fused = flag(row, "fused");
    node->checked = flag(row, "checked");
    for (QcRung rung = 0; rung < QC_RUNG_COUNT; rung++)
        for (QcRungEnd end = 0; end <= QC_RUNG_BROKEN; end++)
            if (holds(json_object_get(row, "rungs"), qc_rung_names[rung], qc_rung_end_names[end]))
                node->rungs[rung] = end;
    node->is_input = flag(row, "is_input");
    node->shape = shape(json_object_get(row, "shape"));
    node->channel_axis = (int)integer_or(row, "channel_axis", QC_NONE);
    node->input_dtype = dtype(row, "input_dtype");
    node->qparams = qparams(row);
    node->multiply_adds = real_or(row, "multiply_adds", 0);
    node->cumulative = error_stats(json_object_get(row, "cumulative"));
    node->shadow = error_stats(json_object_get(row, "shadow"));
    node->recorded = error_stats(json_object_get(row, "recorded"));
    node->range = range_stats(json_object_get(row, "range"));
    node->weight_sqnr_db = real(row, "weight_sqnr_db");
    for (int i = 0; i < QC_LOSS_SOURCES; i++)
        qc_loss_set_db(&node->loss, i, real(json_object_get(row, "loss"), qc_loss_sources[i].key));
}

static void add_output(QcResult *result, const char *tensor, const json_t *row) {
    QcOutputResult *output = qc_result_add_output(result, tensor);
    output->error = error_stats(row);
    output->kl_divergence = real(row, "kl_divergence");
    output->top1_agreement = real(row, "top1_agreement");
    output->perplexity = real(row, "perplexity");
    output->float_perplexity = real(row, "float_perplexity");
    output->pooled_cosine = real(row, "pooled_cosine");
    const json_t *positions = json_object_get(row, "position_sqnr_db");
    output->position_db = json_is_array(positions) ? g_array_new(FALSE, FALSE, sizeof(double)) : NULL;
    for (size_t i = 0; i < json_array_size(positions); i++) {
        const json_t *figure = json_array_get(positions, i);
        double db = json_is_number(figure) ? json_number_value(figure) : NAN;
        g_array_append_val(output->position_db, db);
    }
    output->is_cache = flag(row, "cache");
    output->worst_sample = integer_or(row, "worst_sample", QC_NONE);
    output->worst_sample_sqnr_db = real(row, "worst_sample_sqnr_db");
}

static void add_input(QcResult *result, const char *tensor, const json_t *row) {
    QcInputResult *input = qc_result_add_input(result, tensor);
    input->range = range_stats(row);
    input->is_cache = flag(row, "cache");
}

static bool add_rows(QcResult *result, const json_t *root, const char *list, const char *key,
                     void (*add)(QcResult *, const char *, const json_t *), GError **error) {
    const json_t *rows = json_object_get(root, list);
    if (!json_is_array(rows))
        return qc_fail(error, "the list `%s` is missing; give a result.json as qcheck run wrote it", list);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const char *name = json_string_value(json_object_get(row, key));
        if (!name)
            return qc_fail(error, "%s[%zu] has no `%s`; give a result.json as qcheck run wrote it", list, i,
                           key);
        add(result, name, row);
    }
    return true;
}

static bool read_heading(QcResult *result, const json_t *root, GError **error) {
    double format = real(root, "format");
    if (format > QC_RESULT_FORMAT)
        return qc_unsupported(error, "it has format %g, and this qcheck reads format %d; update qcheck",
                              format, QC_RESULT_FORMAT);
    while (result->verdict < QC_VERDICT_INCONCLUSIVE &&
           !holds(root, "verdict", qc_verdict_name(result->verdict)))
        result->verdict++;
    if (format != QC_RESULT_FORMAT || !holds(root, "verdict", qc_verdict_name(result->verdict)))
        return qc_fail(error, "it has no `format` and `verdict`; give a result.json as qcheck run wrote it");
    const json_t *coverage = json_object_get(root, "coverage"), *accuracy = json_object_get(root, "accuracy");
    result->verdict_reason = text(root, "verdict_reason");
    result->faithfulness = text(root, "faithfulness");
    result->quality = text(root, "quality");
    json_array_extend(result->suppressed, json_object_get(root, "suppressed"));
    result->run_id = text(root, "run_id");
    result->seconds = real_or(root, "seconds", 0);
    result->synthetic = flag(root, "synthetic");
    take_object(result->environment, root, "environment");
    take_object(result->settings, root, "settings");
    result->samples = integer_or(coverage, "samples", 0);
    result->calibration_samples = integer_or(coverage, "calibration_samples", 0);
    result->samples_replayed = integer_or(coverage, "samples_replayed", 0);
    result->unpaired_nodes = integer_or(coverage, "unpaired_nodes", 0);
    result->unpaired_candidate_nodes = integer_or(coverage, "unpaired_candidate_nodes", 0);
    result->unpaired_candidate_outputs = integer_or(coverage, "unpaired_candidate_outputs", 0);
    result->samples_kept = integer_or(coverage, "samples_kept", 0);
    result->batch_size = integer_or(coverage, "batch_size", 0);
    result->decode_steps = integer_or(coverage, "decode_steps", 0);
    result->float_top1 = real(accuracy, "float_top1");
    result->quantized_top1 = real(accuracy, "quantized_top1");
    result->agreement = real(accuracy, "agreement");
    add_texts(result->notes, root, "notes");
    return true;
}

static QcResult *from_json(const json_t *root, GError **error) {
    g_autoptr(QcResult) result = qc_result_new(json_string_value(json_object_get(root, "suite")));
    bool read = read_heading(result, root, error) &&
                add_rows(result, root, "findings", "cause", add_finding, error) &&
                add_rows(result, root, "nodes", "tensor", add_node, error) &&
                add_rows(result, root, "outputs", "tensor", add_output, error) &&
                add_rows(result, root, "inputs", "tensor", add_input, error);
    return read ? g_steal_pointer(&result) : NULL;
}

static bool check_file(const char *path, GError **error) {
    struct stat status;
    if (stat(path, &status) != 0)
        return qc_fail_as(error, QC_ERROR_IO, "%s; give the folder of a finished run, or its result.json",
                          g_strerror(errno));
    if (!S_ISREG(status.st_mode))
        return qc_fail(error, "it is no plain file; give the folder of a finished run, or its result.json");
    if (status.st_size > (off_t)MAX_JSON_MIB << 20)
        return qc_fail_as(error, QC_ERROR_LIMIT, "it is past the limit of %d MiB for a result", MAX_JSON_MIB);
    return true;
}

static QcResult *read_file(const char *path, GError **error) {
    if (!check_file(path, error))
        return NULL;
    json_error_t problem;
    json_t *root = json_load_file(path, 0, &problem);
    if (!root) {
        qc_fail(error, "line %d: %s; give the folder of a finished run, or its result.json", problem.line,
                problem.text);
        return NULL;
    }
    QcResult *result = from_json(root, error);
    json_decref(root);
    return result;
}

QcResult *qc_result_load_bare(const char *path, GError **error) {
    bool is_folder = g_file_test(path, G_FILE_TEST_IS_DIR);
    g_autofree char *file = is_folder ? qc_staging_find(path, "result.json") : g_strdup(path);
    g_autofree char *earlier = g_build_filename(path, QC_SET_ASIDE, NULL);
    if (!g_file_test(file, G_FILE_TEST_EXISTS) && g_file_test(earlier, G_FILE_TEST_IS_DIR)) {
        qc_fail(error, "%s: its last run did not finish, and junit.xml says why; the run before is in %s",
                path, earlier);
        return NULL;
    }
    QcResult *result = read_file(file, error);
    if (!result)
        g_prefix_error(error, "%s: ", file);
    return result;
}

QcResult *qc_result_load(const char *path, GError **error) {
    bool is_folder = g_file_test(path, G_FILE_TEST_IS_DIR);
    QcResult *result = qc_result_load_bare(path, error);
    if (!result)
        return NULL;
    g_autoptr(GError) problem = NULL;
    g_autoptr(QcLog) log = qc_log_open(path, result, &problem);
    if (log)
        qc_log_complete(log, result);
    else if (is_folder && !g_error_matches(problem, G_FILE_ERROR, G_FILE_ERROR_NOENT))
        g_ptr_array_add(result->notes, g_strconcat("the log was left out: ", problem->message, NULL));
    return result;
}
