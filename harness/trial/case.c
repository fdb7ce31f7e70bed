/* Writes a piece as a test case in ONNX's layout, which shows the fault with no qcheck. */
#include "harness/trial/inside.h"
#include "reports/render/wording.h"
#include "reports/store/staging.h"
#include "reports/store/text.h"

static bool write_tensors(QcStaging *folder, const char *prefix, const QcGraph *graph, const int *values,
                          const QcFrame *tensors, GError **error) {
    for (int i = 0; tensors && i < tensors->count; i++) {
        g_autofree char *name = g_strdup_printf("%s_%d.pb", prefix, i);
        if (!qc_onnx_save_tensor(tensors->at[i], graph->values[values[i]]->name, qc_staging_add(folder, name),
                                 error))
            return false;
    }
    return true;
}

static bool write_allowances(QcStaging *folder, const QcTrial *piece, GError **error) {
    const QcGraph *graph = piece->graph;
    g_autoptr(QcFrame) each = qc_frame_new(graph->n_outputs);
    g_autoptr(QcFrame) overall = qc_frame_new(graph->n_outputs);
    for (int i = 0; i < graph->n_outputs; i++) {
        double rms = 0;
        each->at[i] = qc_envelope_allowance(piece->envelope, i, &rms);
        overall->at[i] = qc_tensor_scalar(QC_F32, rms);
    }
    return write_tensors(folder, "allowed/error", graph, graph->outputs, each, error) &&
           write_tensors(folder, "allowed/rms", graph, graph->outputs, overall, error);
}

static char *suite_text(const QcRuntime *runtime) {
    const char *text = qc_runtime_text(runtime);
    g_autofree char *escaped = g_strescape(text, NULL);
    g_autofree char *line =
        qc_runtime_names_a_program(text) ? g_strdup("") : g_strdup_printf("runtime: \"%s\"\n", escaped);
    return g_strconcat("# From qcheck; see README.md.\nmodel: model.onnx\ninputs: test_data_set_0\n", line,
                       NULL);
}

static char *readme_text(const QcDiagnosis *diagnosis, const QcFinding *finding) {
    const QcRuntime *runtime = diagnosis->piece->runtime;
    g_autofree char *words = qc_word_finding(finding, NULL, false),
                    *choice = qc_text_shell(qc_runtime_text(runtime));
    g_auto(GStrv) lines = g_strsplit(words, "\n", -1);
    GString *text = g_string_new("# A test case for a runtime\n\n");
    for (GStrv line = lines; *line; line++)
        g_string_append_printf(text, "    %s\n", *line); /* indented, so that no name acts as Markdown */
    g_string_append_printf(text, "\nTo see it, in this folder:\n\n    qcheck run . --runtime %s\n", choice);
    if (qc_runtime_script(runtime))
        g_string_append(text,
                        "\nOr with just the runtime and the package `onnx`:\n\n    python3 reproduce.py\n");
    g_string_append(text, "\n| file | holds |\n|---|---|\n"
                          "| `model.onnx` | the nodes that the fault needs, as the original file has them |\n"
                          "| `test_data_set_0/input_N.pb` | their inputs |\n"
                          "| `test_data_set_0/output_N.pb` | expected: `model.onnx` in exact arithmetic |\n");
    if (diagnosis->outcome.actual)
        g_string_append(text, "| `actual/output_N.pb` | what the runtime gave |\n");
    if (diagnosis->outcome.kind == QC_WRONG_VALUES)
        g_string_append(text, "| `allowed/` | how far rounding may move each element, and their rms |\n");
    return g_string_free(text, FALSE);
}

bool qc_diagnosis_write(const QcDiagnosis *diagnosis, const QcFinding *finding, const char *out,
                        GError **error) {
    static const char *const ALWAYS[] = {"suite.yaml", "model.onnx", "README.md", NULL};
    const QcTrial *piece = diagnosis->piece;
    const QcGraph *graph = piece->graph;
    const char *script = qc_runtime_script(piece->runtime);
    g_autofree char *suite = suite_text(piece->runtime), *readme = readme_text(diagnosis, finding);
    g_autoptr(QcStaging) folder =
        qc_staging_open(out, (QcFileSet){"repro", ALWAYS, .by_checksum = true}, error);
    return folder && qc_stated_save(qc_trial_model(piece), qc_staging_add(folder, "model.onnx"), error) &&
           write_tensors(folder, "test_data_set_0/input", graph, graph->inputs, piece->inputs, error) &&
           write_tensors(folder, "test_data_set_0/output", graph, graph->outputs,
                         qc_envelope_exact(piece->envelope), error) &&
           write_tensors(folder, "actual/output", graph, graph->outputs, diagnosis->outcome.actual, error) &&
           (diagnosis->outcome.kind != QC_WRONG_VALUES || write_allowances(folder, piece, error)) &&
           (!script || qc_staging_write(folder, "reproduce.py", script, error)) &&
           qc_staging_write(folder, "suite.yaml", suite, error) &&
           qc_staging_write(folder, "README.md", readme, error) && qc_staging_commit(folder, error);
}
