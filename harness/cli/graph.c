/* qcheck graph */
#include <stdio.h>

#include "harness/cli/command.h"
#include "harness/cli/out_model.h"
#include "harness/subject.h"
#include "reference/onnx.h"

static const char *const STAGE_NAMES[] = {"source", "fused", "observed", "quantized", "lowered"};

static bool parse_stage(const char *name, QcStage *stage, GError **error) {
    for (size_t i = 0; i < G_N_ELEMENTS(STAGE_NAMES); i++) {
        if (g_str_equal(name, STAGE_NAMES[i])) {
            *stage = (QcStage)i;
            return true;
        }
    }
    return qc_fail(error, "--stage %s: choose source, fused, observed, quantized or lowered", name);
}

/* To stderr, as the graph may be what stdout gets. */
static void print_data_notes(const QcJob *job) {
    g_autoptr(GPtrArray) notes = g_ptr_array_new_with_free_func(g_free);
    qc_job_add_data_notes(job, notes);
    for (guint i = 0; i < notes->len; i++)
        qc_command_note(stderr, notes->pdata[i]);
}

static int graph_main(const QcCommand *command, char **argv, GError **error) {
    g_auto(QcSuiteFlags)
        flags = {"inputs calibration preprocess weights qconfig backend candidate inject leaf"};
    g_autofree char *stage_name = NULL;
    g_autofree char *out = NULL;
    const GOptionEntry entries[] = {
        {"stage", 0, 0, G_OPTION_ARG_FILENAME, &stage_name,
         "source (the default), fused, observed, quantized or lowered", "STAGE"},
        {"out", 0, 0, G_OPTION_ARG_FILENAME, &out, "Save it with its weights, as .onnx or .onnxtxt", "FILE"},
        {0},
    };
    QcStage stage = QC_STAGE_SOURCE;
    g_auto(GStrv) paths = qc_command_parse(command, argv, entries, &flags, error);
    if (!paths || (stage_name && !parse_stage(stage_name, &stage, error)))
        return QC_EXIT_COULD_NOT_RUN;
    g_autoptr(qcheck_job) request = qc_job_open_with_flags(paths[0], &flags, error);
    const QcSuite *suite = request ? qc_api_job_suite(request) : NULL;
    if (!suite || (out && !qc_check_out_model(suite, out, error)))
        return QC_EXIT_COULD_NOT_RUN;
    g_autoptr(QcJob) job = qc_job_open(suite, false, error);
    g_autoptr(QcPipeline) pipeline = job ? qc_pipeline_new(job, stage, NULL, error) : NULL;
    if (!pipeline)
        return QC_EXIT_COULD_NOT_RUN;
    const QcGraph *graph = qc_pipeline_graph(pipeline, stage);
    if (!graph)
        return qc_fail(
            error, "a candidate is quantized already, so it has no observed stage; try --stage quantized");
    if (stage >= QC_STAGE_QUANTIZED)
        print_data_notes(job);
    QcOnnxStyle style = {.groups_as_functions = stage == QC_STAGE_LOWERED, .elide_weights = !out};
    if (out)
        return qc_onnx_save(graph, out, style, error) ? QC_EXIT_PASS : QC_EXIT_COULD_NOT_RUN;
    g_autofree char *text = qc_onnx_print(graph, style);
    (void)fputs(text, stdout);
    return QC_EXIT_PASS;
}

const QcCommand QC_GRAPH_COMMAND = {
    "graph",
    "SUITE|MODEL",
    "Print or save the graph at one stage",
    "  qcheck graph suites/mlp --stage fused\n"
    "  qcheck graph suites/resnet18 --stage quantized --out resnet18-qdq.onnx",
    1,
    1,
    graph_main,
};
