#include "reports/store/result.h"

#include <math.h>

#include "reports/store/text.h"

const char *const qc_rung_names[] = {"config", "fusion", "quantization", "kernel"};
const char *const qc_rung_end_names[] = {"unknown", "skipped", "held", "excused", "broken"};

const QcLossSource qc_loss_sources[QC_LOSS_SOURCES] = {
    {"input_rounding_db", "input rounding", offsetof(QcLoss, input_rounding_db)},
    {"weight_rounding_db", "weight rounding", offsetof(QcLoss, weight_rounding_db)},
    {"output_rounding_db", "output rounding", offsetof(QcLoss, output_rounding_db)},
    {"clipping_db", "clipping", offsetof(QcLoss, clipping_db)},
    {"inner_rounding_db", "inner rounding", offsetof(QcLoss, inner_rounding_db)},
    {"kernel_db", "kernel", offsetof(QcLoss, kernel_db)},
    {"fault_db", "fault", offsetof(QcLoss, fault_db)},
};

double qc_loss_db(const QcLoss *loss, int source) {
    return G_STRUCT_MEMBER(double, loss, qc_loss_sources[source].offset);
}

void qc_loss_set_db(QcLoss *loss, int source, double db) {
    G_STRUCT_MEMBER(double, loss, qc_loss_sources[source].offset) = db;
}

static double loss_noise(const QcLoss *loss, int source) {
    double db = qc_loss_db(loss, source);
    return db < QC_MAX_SQNR_DB ? pow(10, -db / 10) : 0;
}

double qc_loss_noise(const QcLoss *loss) {
    double total = 0;
    for (int i = 0; i < QC_LOSS_SOURCES; i++)
        total += loss_noise(loss, i);
    return total;
}

double qc_loss_share(const QcLoss *loss, int source) {
    double total = qc_loss_noise(loss);
    return total > 0 && isfinite(total) ? loss_noise(loss, source) / total : 0;
}

static void free_node(void *pointer) {
    QcNodeResult *node = pointer;
    g_free(node->tensor);
    g_free(node->op);
    g_strfreev(node->nodes);
    g_strfreev(node->inputs);
    g_free(node->qconfig);
    g_free(node->kernel);
    qc_error_stats_clear(&node->cumulative);
    qc_error_stats_clear(&node->shadow);
    qc_error_stats_clear(&node->recorded);
    g_free(node);
}

static void free_output(void *pointer) {
    QcOutputResult *output = pointer;
    g_free(output->tensor);
    qc_error_stats_clear(&output->error);
    g_clear_pointer(&output->position_db, g_array_unref);
    g_free(output);
}

static void free_input(void *pointer) {
    QcInputResult *input = pointer;
    g_free(input->tensor);
    qc_tensor_unref(input->picture);
    g_free(input);
}

QcResult *qc_result_new(const char *suite) {
    QcResult *result = g_new(QcResult, 1);
    *result = (QcResult){
        .suite = g_strdup(suite),
        .environment = json_object(),
        .settings = json_object(),
        .suppressed = json_array(),
        .float_top1 = NAN,
        .quantized_top1 = NAN,
        .agreement = NAN,
        .findings = g_ptr_array_new_with_free_func((GDestroyNotify)qc_finding_free),
        .nodes = g_ptr_array_new_with_free_func(free_node),
        .outputs = g_ptr_array_new_with_free_func(free_output),
        .inputs = g_ptr_array_new_with_free_func(free_input),
        .notes = g_ptr_array_new_with_free_func(g_free),
    };
    return result;
}

void qc_result_free(QcResult *result) {
    if (!result)
        return;
    g_free(result->suite);
    g_free(result->verdict_reason);
    g_free(result->faithfulness);
    g_free(result->quality);
    g_free(result->run_id);
    json_decref(result->suppressed);
    json_decref(result->environment);
    json_decref(result->settings);
    g_ptr_array_unref(result->findings);
    g_ptr_array_unref(result->nodes);
    g_ptr_array_unref(result->outputs);
    g_ptr_array_unref(result->inputs);
    g_ptr_array_unref(result->notes);
    g_free(result);
}

QcNodeResult *qc_result_add_node(QcResult *result, const char *tensor) {
    QcNodeResult *node = g_new(QcNodeResult, 1);
    *node = (QcNodeResult){
        .tensor = g_strdup(tensor),
        .shape = {QC_UNKNOWN},
        .channel_axis = QC_NONE,
        .qparams = QC_UNQUANTIZED,
        .weight_sqnr_db = NAN,
    };
    for (int source = 0; source < QC_LOSS_SOURCES; source++)
        qc_loss_set_db(&node->loss, source, NAN);
    g_ptr_array_add(result->nodes, node);
    return node;
}

QcOutputResult *qc_result_add_output(QcResult *result, const char *tensor) {
    QcOutputResult *output = g_new(QcOutputResult, 1);
    *output = (QcOutputResult){g_strdup(tensor),        .worst_sample = QC_NONE, .worst_sample_sqnr_db = NAN,
                               .kl_divergence = NAN,    .top1_agreement = NAN,   .perplexity = NAN,
                               .float_perplexity = NAN, .pooled_cosine = NAN};
    g_ptr_array_add(result->outputs, output);
    return output;
}

QcInputResult *qc_result_add_input(QcResult *result, const char *tensor) {
    QcInputResult *input = g_new0(QcInputResult, 1);
    input->tensor = g_strdup(tensor);
    g_ptr_array_add(result->inputs, input);
    return input;
}

QcFinding *qc_finding_new(const char *cause, QcSeverity severity, const char *stage) {
    QcFinding *finding = g_new(QcFinding, 1);
    *finding = (QcFinding){
        .cause = g_strdup(cause),
        .severity = severity,
        .stage = g_strdup(stage),
        .nodes = g_new0(char *, 1),
        .details = g_ptr_array_new_with_free_func(g_free),
        .evidence = json_object(),
    };
    return finding;
}

QcFinding *qc_finding_copy(const QcFinding *finding) {
    QcFinding *copy = g_memdup2(finding, sizeof *finding);
    char **texts[] = {&copy->cause, &copy->stage, &copy->tensor, &copy->ops, &copy->message, &copy->help};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        *texts[i] = g_strdup(*texts[i]);
    copy->nodes = g_strdupv(finding->nodes);
    copy->details = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < finding->details->len; i++)
        g_ptr_array_add(copy->details, g_strdup(finding->details->pdata[i]));
    copy->evidence = json_deep_copy(finding->evidence);
    return copy;
}

void qc_finding_free(QcFinding *finding) {
    if (!finding)
        return;
    g_free(finding->cause);
    g_free(finding->stage);
    g_free(finding->tensor);
    g_strfreev(finding->nodes);
    g_free(finding->ops);
    g_free(finding->message);
    g_ptr_array_unref(finding->details);
    json_decref(finding->evidence);
    g_free(finding->help);
    g_free(finding);
}

void qc_finding_detail(QcFinding *finding, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_ptr_array_add(finding->details, g_strdup_vprintf(format, arguments));
    va_end(arguments);
}

void qc_finding_figure(QcFinding *finding, const char *key, double value) {
    bool whole = fabs(value) < 0x1p53 && value == rint(value);
    json_t *figure = whole             ? json_integer((json_int_t)value)
                     : isfinite(value) ? json_real(value)
                                       : json_null();
    json_object_set_new(finding->evidence, key, figure);
}

bool qc_finding_covers(const QcFinding *finding, const char *tensor) {
    const json_t *listed = json_object_get(finding->evidence, "tensors");
    g_autofree char *valid = listed ? qc_text_valid(tensor) : NULL;
    for (size_t i = 0; i < json_array_size(listed); i++)
        if (g_strcmp0(json_string_value(json_array_get(listed, i)), valid) == 0)
            return true;
    return finding->tensor && g_strcmp0(finding->tensor, tensor) == 0;
}

void qc_result_suppress(QcResult *result, const QcFinding *finding, const char *reason) {
    g_autofree char *tensor = qc_text_valid(finding->tensor), *message = qc_text_valid(finding->message);
    json_array_append_new(result->suppressed,
                          json_pack("{ss ss? ss ss}", "cause", finding->cause, "tensor",
                                    finding->tensor ? tensor : NULL, "message", message, "reason", reason));
}

const char *qc_severity_name(QcSeverity severity) {
    return (const char *[]){"error", "warning", "note"}[severity];
}

const char *qc_verdict_name(QcVerdict verdict) {
    return (const char *[]){"pass", "fail", "inconclusive"}[verdict];
}

const char *qc_result_environment(const QcResult *result, const char *key) {
    return json_string_value(json_object_get(result->environment, key));
}

double qc_result_output_db(const QcResult *result, int output) {
    return qc_error_stats_sqnr_db(&((const QcOutputResult *)result->outputs->pdata[output])->error);
}

GHashTable *qc_result_index(const QcResult *result) {
    GHashTable *index = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < result->nodes->len; i++) {
        QcNodeResult *node = result->nodes->pdata[i];
        g_hash_table_insert(index, qc_text_valid(node->tensor), node);
    }
    return index;
}

QcNodeResult *qc_result_lookup(GHashTable *index, const char *tensor) {
    g_autofree char *key = qc_text_valid(tensor);
    return tensor ? g_hash_table_lookup(index, key) : NULL;
}

QcTally qc_result_tally(const QcResult *result) {
    QcTally tally = {0};
    double multiply_adds = 0, quantized = 0;
    for (guint i = 0; i < result->nodes->len; i++) {
        const QcNodeResult *node = result->nodes->pdata[i];
        if (node->is_input)
            continue;
        tally.nodes++;
        tally.checked += node->checked;
        tally.quantized += node->quantized;
        tally.fused += node->fused;
        multiply_adds += node->multiply_adds;
        quantized += node->quantized ? node->multiply_adds : 0;
    }
    tally.quantized_multiply_adds_percent = multiply_adds > 0 ? 100 * quantized / multiply_adds : NAN;
    for (guint i = 0; i < result->findings->len; i++) {
        const QcFinding *finding = result->findings->pdata[i];
        tally.expected += finding->expected;
        tally.errors += !finding->expected && finding->severity == QC_SEVERITY_ERROR;
        tally.warnings += !finding->expected && finding->severity == QC_SEVERITY_WARNING;
    }
    return tally;
}

typedef struct {
    guint row;
    bool faulty;
    double sqnr_db;
} RankKey;

static int compare_ranks(const void *first, const void *second) {
    const RankKey *a = first, *b = second;
    if (a->faulty != b->faulty)
        return a->faulty ? -1 : 1;
    return (a->sqnr_db > b->sqnr_db) - (a->sqnr_db < b->sqnr_db);
}

QcStanding *qc_result_standings(const QcResult *result) {
    g_autoptr(GHashTable) findings = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = result->findings->len; i-- > 0;) {
        QcFinding *finding = result->findings->pdata[i];
        const json_t *listed = json_object_get(finding->evidence, "tensors");
        if (finding->tensor)
            g_hash_table_insert(findings, finding->tensor, finding);
        for (size_t k = 0; json_is_string(json_array_get(listed, k)); k++)
            g_hash_table_insert(findings, (void *)json_string_value(json_array_get(listed, k)), finding);
    }
    QcStanding *standings = g_new0(QcStanding, result->nodes->len + 1);
    g_autoptr(GArray) keys = g_array_new(FALSE, FALSE, sizeof(RankKey));
    for (guint row = 0; row < result->nodes->len; row++) {
        const QcNodeResult *node = result->nodes->pdata[row];
        const QcFinding *finding = standings[row].finding = g_hash_table_lookup(findings, node->tensor);
        double db = qc_error_stats_sqnr_db(&node->shadow);
        RankKey key = {row, finding && finding->severity == QC_SEVERITY_ERROR, isnan(db) ? INFINITY : db};
        g_array_append_val(keys, key);
    }
    g_array_sort(keys, compare_ranks);
    for (guint rank = 0; rank < keys->len; rank++)
        standings[g_array_index(keys, RankKey, rank).row].rank = rank;
    return standings;
}

bool qc_result_has_error(const QcResult *result) {
    return qc_result_tally(result).errors > 0;
}
