/* A caller's view of a result. Figures are looked up in its JSON form, so the two have the same names. */
#include <math.h>

#include "harness/api/private.h"
#include "reports/render/terminal.h"
#include "reports/store/result_json.h"

struct qcheck_result {
    QcResult *inside;
    char *folder;
    qcheck_finding *findings;
    json_t *json; /* made when the first figure is asked for */
};

qcheck_result *qc_api_result(QcResult *result, const char *folder) {
    qcheck_result *outer = g_new(qcheck_result, 1);
    *outer = (qcheck_result){result, g_strdup(folder), g_new0(qcheck_finding, result->findings->len + 1)};
    for (guint i = 0; i < result->findings->len; i++) {
        const QcFinding *finding = result->findings->pdata[i];
        outer->findings[i] = (qcheck_finding){finding->cause,
                                              qc_severity_name(finding->severity),
                                              finding->stage,
                                              finding->tensor,
                                              (const char *const *)finding->nodes,
                                              finding->message,
                                              finding->help ? finding->help : ""};
    }
    return outer;
}

void qcheck_result_free(qcheck_result *result) {
    if (!result)
        return;
    qc_result_free(result->inside);
    json_decref(result->json);
    g_free(result->findings);
    g_free(result->folder);
    g_free(result);
}

qcheck_verdict qcheck_result_verdict(const qcheck_result *result) {
    static const qcheck_verdict VERDICTS[] = {[QC_VERDICT_PASS] = QCHECK_PASS,
                                              [QC_VERDICT_FAIL] = QCHECK_FAIL,
                                              [QC_VERDICT_INCONCLUSIVE] = QCHECK_INCONCLUSIVE};
    return result ? VERDICTS[result->inside->verdict] : QCHECK_COULD_NOT_RUN;
}

const qcheck_finding *qcheck_result_finding(const qcheck_result *result, int index) {
    return result && index >= 0 && (guint)index < result->inside->findings->len ? &result->findings[index]
                                                                                : NULL;
}

static double figure_at(const json_t *json, const char *key) {
    g_auto(GStrv) steps = g_strsplit(key, ".", -1);
    for (char **step = steps; *step; step++)
        json = json_object_get(json, *step);
    return json_is_number(json)    ? json_number_value(json)
           : json_is_boolean(json) ? (double)json_is_true(json)
                                   : NAN;
}

double qcheck_result_figure(const qcheck_result *result, const char *tensor, const char *key) {
    static const char *const LISTS[] = {"outputs", "nodes", "inputs"};
    if (!result || !key)
        return NAN;
    if (!result->json) {
        g_autofree char *text = qc_result_to_json(result->inside);
        ((qcheck_result *)result)->json = json_loads(text, 0, NULL);
    }
    double figure = tensor ? NAN : figure_at(result->json, key);
    for (size_t l = 0; tensor && l < G_N_ELEMENTS(LISTS); l++) {
        const json_t *list = json_object_get(result->json, LISTS[l]);
        for (size_t i = 0; isnan(figure) && i < json_array_size(list); i++)
            if (g_strcmp0(json_string_value(json_object_get(json_array_get(list, i), "tensor")), tensor) == 0)
                figure = figure_at(json_array_get(list, i), key);
    }
    return figure;
}

void qcheck_result_print(const qcheck_result *result, FILE *stream) {
    if (result && stream)
        qc_terminal_print_result(stream, result->inside, result->folder);
}
