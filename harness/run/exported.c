#include "harness/run/exported.h"

#include <math.h>

#include "harness/verdict.h"
#include "reports/store/hdf5_file.h"

static const char *find_array(const QcRecording *expected, const QcGraph *graph, const char *output) {
    const GPtrArray *names = qc_recording_names(expected);
    for (guint i = 0; i < names->len; i++) {
        g_autofree char *decoded = qc_hdf5_decode(names->pdata[i]);
        if (g_str_equal(names->pdata[i], output) || g_str_equal(decoded, output) ||
            (names->len == 1 && graph->n_outputs == 1))
            return names->pdata[i];
    }
    return NULL;
}

bool qc_exported_add(const QcCheck *check, int index, const QcTensor *computed, QcRecordedPart part,
                     QcErrorStats *stats, GError **error) {
    const QcGraph *graph = check->pipeline->reference;
    QcRecording *expected = check->job->expected;
    const char *output = graph->values[graph->outputs[index]]->name,
               *name = find_array(expected, graph, output);
    if (!name)
        return qc_fail(error, "%s: no array is named after the output '%s'; give every output",
                       qc_recording_place(expected), output);
    part.shape = computed->shape;
    part.dtypes[0] = computed->dtype;
    g_autoptr(QcTensor) given = qc_recording_read(expected, name, part, error);
    if (given && !qc_shape_equal(given->shape, computed->shape))
        return qc_fail(
            error,
            "%s: '%s' is %s for these samples, and the model computes %s; give the outputs for the same "
            "inputs, with the samples along the first axis",
            qc_recording_place(expected), output, qc_shape_text(given->shape).text,
            qc_shape_text(computed->shape).text);
    if (given)
        qc_error_stats_add(stats, given, computed, QC_UNQUANTIZED, QC_NONE);
    return given != NULL;
}

/* An output in 16 bits cannot keep as much as one in 32. */
static double least_db(const QcCheck *check, QcDtype dtype) {
    const double ROUNDINGS_DB = 20;
    double usual = check->policy[QC_EXPORT_DB].value;
    return qc_dtype_is_float(dtype) ? fmin(usual, -20 * log10(qc_format(dtype)->epsilon) - ROUNDINGS_DB)
                                    : usual;
}

void qc_exported_report(const QcCheck *check, const QcErrorStats *by_output) {
    const QcGraph *graph = check->pipeline->reference;
    for (int i = 0; i < graph->n_outputs; i++) {
        const QcValue *output = graph->values[graph->outputs[i]];
        const QcNodeCheck *node = qc_check_node_of(check, output->name);
        double kept = qc_error_stats_sqnr_db(&by_output[i]);
        double in_file = node ? qc_error_stats_sqnr_db(&node->row->cumulative) : NAN,
               recorded = node ? qc_error_stats_sqnr_db(&node->row->recorded) : NAN;
        QcFinding *finding = NULL;
        if (kept < least_db(check, output->dtype) || by_output[i].non_finite > 0)
            finding =
                qc_report_general(check->result, &QC_EXPORT_DIFFERS,
                                  "the float model's file keeps %.1f dB of what the model itself gave", kept);
        else if (node && in_file < least_db(check, output->dtype) &&
                 recorded - in_file >
                     check->policy[QC_EXPORT_GAP_DB].value + qc_noise_scatter_db(node->row->recorded.count))
            finding = qc_report_general(check->result, &QC_EXPORT_DIFFERS,
                                        "the candidate itself keeps %.1f dB, and its file only %.1f dB",
                                        recorded, in_file);
        if (finding)
            finding->tensor = g_strdup(output->name);
    }
}
