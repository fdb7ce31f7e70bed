#include "harness/run/runtime_cause.h"

#include "harness/run.h"
#include "harness/verdict/causes.h"
#include "reference/passes.h"

static bool find_reading(const QcGraph *graph, int value, QcQparams *qparams) {
    for (int n = 0; n < graph->n_nodes; n++)
        if (qc_node_has(graph->nodes[n], QC_OP_DEQUANTIZE) && graph->nodes[n]->inputs[0] == value)
            return qc_qparams_of_node(graph, graph->nodes[n], qparams);
    return false;
}

/* A piece may start and end in integers, and its float twin cannot. `inputs` are changed to match. */
static QcGraph *with_real_ends(const QcGraph *piece, QcFrame *inputs) {
    g_autoptr(QcGraph) graph = qc_graph_copy_values(piece);
    QcQparams qparams;
    for (int i = 0; i < piece->n_inputs; i++) {
        if (!find_reading(piece, piece->inputs[i], &qparams))
            continue;
        graph->inputs[i] = qc_graph_add_value(graph, "real_input");
        qc_graph_set_type(graph, graph->inputs[i],
                          &(QcValue){.dtype = QC_F32, .shape = inputs->at[i]->shape});
        qc_qparams_add_node(graph, "QuantizeLinear", qparams, graph->inputs[i], piece->inputs[i]);
        qc_frame_take(inputs, i, qc_dequantize(inputs->at[i], qparams, QC_F32));
    }
    for (int n = 0; n < piece->n_nodes; n++)
        qc_graph_copy_node(graph, piece->nodes[n]);
    for (int i = 0; i < piece->n_outputs; i++) {
        if ((qparams = qc_written_qparams(piece, piece->outputs[i])).dtype == QC_UNDEFINED)
            continue;
        graph->outputs[i] = qc_graph_add_value(graph, "real_output");
        qc_qparams_add_node(graph, "DequantizeLinear", qparams, piece->outputs[i], graph->outputs[i]);
    }
    return qc_graph_fold(graph, NULL);
}

static QcResult *check_as_recording(const QcRuntime *runtime, const QcDiagnosis *diagnosis) {
    const QcGraph *piece = qc_trial_meaning(diagnosis->piece), *stated = qc_trial_graph(diagnosis->piece);
    const QcFrame *given = qc_trial_inputs(diagnosis->piece);
    g_autoptr(QcFrame) inputs = qc_frame_copy(given);
    g_autoptr(QcSuite) suite = qc_suite_new("piece");
    g_autoptr(QcJob) job = g_new0(QcJob, 1);
    suite->precision = g_strdup(qc_runtime_option(runtime, "precision"));
    job->suite = suite;
    job->candidate = with_real_ends(piece, inputs);
    g_autoptr(QcGraph) twin = job->candidate ? qc_strip_quantizers(job->candidate, false) : NULL;
    job->model = twin ? qc_graph_fold(twin, NULL) : NULL;
    job->inputs = job->model ? qc_dataset_of_tensors(inputs, job->model, NULL) : NULL;
    job->recording = qc_recording_new();
    for (int i = 0; i < given->count; i++)
        if (given->at[i] != inputs->at[i])
            qc_recording_add(job->recording, stated->values[stated->inputs[i]]->name, given->at[i]);
    for (int i = 0; i < piece->n_outputs; i++)
        qc_recording_add(job->recording, piece->values[piece->outputs[i]]->name,
                         diagnosis->outcome.actual->at[i]);
    return job->inputs ? qc_job_run(job, NULL, NULL) : NULL;
}

static void adopt(QcFinding *finding, const QcFinding *named) {
    char *message = g_strdup_printf(
        "in %s, %s", json_string_value(json_object_get(finding->evidence, "runtime")), named->message);
    g_free(finding->message);
    g_free(finding->cause);
    finding->message = message;
    finding->cause = g_strdup(named->cause);
    for (guint i = 0; i < named->details->len; i++)
        g_ptr_array_insert(finding->details, (int)finding->details->len - 1,
                           g_strdup(named->details->pdata[i]));
    json_object_update_missing(finding->evidence, named->evidence);
    json_object_del(finding->evidence, "tensors");
    if (!json_object_get(finding->evidence, "workaround"))
        qc_finding_help(finding, "%s", named->help);
    else if (g_str_equal(qc_cause_find(named->cause)->stage, "kernel"))
        qc_finding_detail(finding, "to mend its cause, %s", named->help);
}

void qc_name_runtime_cause(const QcRuntime *runtime, const QcDiagnosis *diagnosis, QcFinding *finding) {
    g_autoptr(QcResult) result = diagnosis->piece && diagnosis->outcome.kind == QC_WRONG_VALUES
                                     ? check_as_recording(runtime, diagnosis)
                                     : NULL;
    for (guint i = 0; result && i < result->findings->len; i++) {
        const QcFinding *named = result->findings->pdata[i];
        if (named->severity == QC_SEVERITY_ERROR && g_str_equal(named->stage, "kernel") &&
            !qc_finding_is(named, &QC_UNEXPLAINED)) {
            adopt(finding, named);
            return;
        }
    }
}
