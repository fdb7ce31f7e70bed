/* Puts a runtime's fault into words and figures. */
#include <math.h>

#include "harness/trial/inside.h"
#include "harness/verdict/causes.h"
#include "reports/store/text.h"

static void tell_cure(QcFinding *finding, const QcDiagnosis *diagnosis) {
    const QcCure *cure = &diagnosis->cure;
    json_t *names = json_array();
    for (char **name = cure->optimizers; name && *name; name++)
        json_array_append_new(names, json_string(*name));
    json_object_set_new(finding->evidence, "optimizers", names);
    if (!cure->optimizers)
        return;
    g_autofree char *list = g_strjoinv(cure->kind == QC_CURED_BY_ALL ? " and " : " or ", cure->optimizers);
    const char *what =
        diagnosis->cures_piece_only ? "those nodes, but not the whole file, which has another fault" : "it";
    if (cure->kind == QC_NO_CURE)
        qc_finding_detail(finding,
                          "no switch cures it, so the fault is a kernel's, or that of a pass with no switch");
    else if (cure->kind == QC_CURED_UNOPTIMIZED)
        qc_finding_detail(finding, "switching off all optimizations cures %s; no named optimizer does", what);
    else
        qc_finding_detail(finding, "switching off %s%s cures %s", list,
                          cure->kind == QC_CURED_BY_ALL ? " together" : "", what);
    if (cure->kind == QC_CURED_BY_ALL)
        json_object_set_new(finding->evidence, "together", json_true());
    if (cure->workaround) {
        json_object_set_new(finding->evidence, "workaround", json_string(cure->workaround));
        qc_finding_help(finding, "work around it with: %s", cure->workaround);
    } else if (diagnosis->piece) {
        qc_finding_help(finding, "`qcheck repro` cuts out a test case for the runtime's makers");
    }
}

QcFinding *qc_diagnosis_finding(const QcRuntime *runtime, const QcOutcome *outcome,
                                const QcDiagnosis *diagnosis) {
    static const char *const DOES[][2] = {
        [QC_WRONG_VALUES] = {"does not compute what the file says", "values"},
        [QC_WRONG_SHAPE] = {"gives an output of the wrong shape or type", "shape"},
        [QC_REFUSED] = {"cannot run the file", "refusal"},
        [QC_CRASHED] = {"crashed", "crash"},
        [QC_HUNG] = {"hung", "hang"},
        [QC_GARBLED] = {"broke the protocol", "protocol"},
    };
    const QcCause *cause = outcome->kind == QC_WRONG_VALUES ? &QC_UNEXPLAINED : &QC_RUNTIME_FAILED;
    QcFinding *finding = qc_finding_new(cause->id, qc_usual_severity(cause), "kernel");
    finding->message = g_strdup_printf("%s %s", qc_runtime_title(runtime), DOES[outcome->kind][0]);
    finding->help = g_strdup(QC_RUNTIME_FAILED.help);
    qc_finding_detail(finding, "%s", outcome->words);
    json_object_set_new(finding->evidence, "runtime", json_string(qc_runtime_title(runtime)));
    json_object_set_new(finding->evidence, "failure", json_string(DOES[outcome->kind][1]));
    if (outcome->kind == QC_WRONG_VALUES) {
        qc_finding_figure(finding, "sqnr_db", outcome->sqnr_db);
        qc_finding_figure(finding, "allowed_db", outcome->allowed_db);
        finding->impact = isnan(outcome->sqnr_db) ? 0 : pow(10, -outcome->sqnr_db / 10);
    }
    if (diagnosis->piece) {
        int count = diagnosis->piece->graph->n_nodes;
        g_strfreev(finding->nodes);
        finding->nodes = g_strdupv(diagnosis->nodes);
        finding->tensor = g_strdup(diagnosis->tensor);
        finding->ops = g_strdup(diagnosis->ops);
        qc_finding_figure(finding, "nodes_needed", count);
        if (outcome->kind <= QC_WRONG_SHAPE && diagnosis->outcome.words &&
            !g_str_equal(diagnosis->outcome.words, outcome->words))
            qc_finding_detail(finding, "cut down to %d node%s, %s", count, qc_plural(count),
                              diagnosis->outcome.words);
    }
    tell_cure(finding, diagnosis);
    return finding;
}
