/* What a tuning run writes and prints. */
#include <inttypes.h>
#include <math.h>

#include "harness/suite/rules_text.h"
#include "harness/tools/tune/tuner.h"
#include "reference/onnx.h"
#include "reports/render/table.h"
#include "reports/render/terminal.h"
#include "reports/render/wording.h"
#include "reports/store/result_json.h"
#include "reports/store/text.h"

enum { RANKS_SHOWN = 10 };

static const char *output_name(const QcTuner *tuner, int output) {
    const QcGraph *graph = tuner->start->reference;
    return graph->values[graph->outputs[output]]->name;
}

double qc_output_target_db(const QcTuner *tuner, int output, double start_db) {
    return qc_target_db(tuner->target, output_name(tuner, output), start_db);
}

typedef struct {
    const QcQuantizer *quantizer;
    double share;
} Rank;

static int by_share(const void *a, const void *b) {
    const Rank *first = a, *second = b;
    return (first->share < second->share) - (first->share > second->share);
}

static GArray *rank_quantizers(const QcTuner *tuner) {
    g_autofree QcChoice *start = qc_start_choices(tuner);
    g_autofree double *totals = qc_total_effects(tuner, start);
    GArray *ranks = g_array_new(FALSE, FALSE, sizeof(Rank));
    for (const QcQuantizer *quantizer = tuner->quantizers; quantizer->values; quantizer++)
        g_array_append_vals(ranks, &(Rank){quantizer, qc_start_share(tuner, quantizer, totals)}, 1);
    g_array_sort(ranks, by_share);
    return ranks;
}

static const char *kind_of(const QcTuner *tuner, const QcQuantizer *quantizer) {
    const QcGraph *graph = tuner->start->fused;
    for (guint v = 0; v < quantizer->values->len; v++) {
        int value = g_array_index(quantizer->values, int, v);
        if (!qc_graph_producer(graph, value))
            return "input";
        if (qc_ids_find(graph->outputs, graph->n_outputs, value) != QC_NONE)
            return "output";
    }
    return quantizer->layer == QC_NONE ? "activation" : "weights";
}

static double alone_db(const QcTuner *tuner, const QcQuantizer *quantizer) {
    double worst = 0;
    for (int i = 0; i < tuner->n_outputs; i++)
        worst = fmax(worst, quantizer->options[0].effect[i]);
    return qc_sqnr_db(1, worst);
}

static char *describe_fate(const QcTuner *tuner, const QcQuantizer *quantizer) {
    const QcOption *option = qc_option_in(quantizer, tuner->choices);
    if (!option)
        return g_strdup("float");
    if (tuner->choices[g_array_index(quantizer->owners, int, 0)].is_float)
        return g_strdup("writer in float");
    if (option == quantizer->options)
        return g_strdup("unchanged");
    if (quantizer->layer != QC_NONE)
        return g_strdup_printf("per channel, %d bits", option->scheme.bits);
    if (option->scheme.observer == QC_OBSERVER_PERCENTILE)
        return g_strdup_printf("percentile %g", option->scheme.percentile);
    return g_strdup(QC_OBSERVER_NAMES[option->scheme.observer]);
}

static json_t *excluded_nodes(const QcPipeline *pipeline) {
    json_t *names = json_array();
    for (int n = 0; n < pipeline->source->n_nodes; n++)
        if (!qc_assigned_qconfig(pipeline->assignment, pipeline->source->nodes[n]->name))
            json_array_append_new(names, qc_json_text(pipeline->source->nodes[n]->name));
    return names;
}

static double int8_percent(const QcResult *result) {
    return qc_result_tally(result).quantized_multiply_adds_percent;
}

static json_t *summary_json(const QcTuner *tuner, const QcConfirmation *confirmed) {
    json_t *outputs = json_array(), *quantizers = json_array();
    for (int i = 0; i < tuner->n_outputs; i++)
        json_array_append_new(
            outputs,
            json_pack("{so so so so so so}", "tensor", qc_json_text(output_name(tuner, i)), "target_sqnr_db",
                      qc_json_real(qc_output_target_db(tuner, i, qc_score_db(confirmed->before, i))),
                      "unseen_start_sqnr_db", qc_json_real(qc_score_db(confirmed->before, i)),
                      "unseen_sqnr_db", qc_json_real(qc_score_db(confirmed->after, i)), "start_sqnr_db",
                      qc_json_real(qc_score_db(confirmed->start, i)), "sqnr_db",
                      qc_json_real(qc_result_output_db(confirmed->result, i))));
    g_autoptr(GArray) ranks = rank_quantizers(tuner);
    for (const Rank *rank = (Rank *)ranks->data; rank < (Rank *)ranks->data + ranks->len; rank++) {
        g_autofree char *fate = describe_fate(tuner, rank->quantizer);
        json_array_append_new(quantizers,
                              json_pack("{so ss so so ss}", "tensor", qc_json_text(rank->quantizer->tensor),
                                        "kind", kind_of(tuner, rank->quantizer), "alone_sqnr_db",
                                        qc_json_real(alone_db(tuner, rank->quantizer)), "share",
                                        qc_json_real(rank->share), "now", fate));
    }
    return json_pack("{si sb ss sI sI si si so so so so so}", "format", 1, "met", confirmed->met, "backend",
                     tuner->start->backend->name, "tuning_samples", (json_int_t)tuner->tuning_samples,
                     "unseen_samples", (json_int_t)confirmed->after->top1.samples, "trials", tuner->trials,
                     "confirmations", confirmed->rounds, "int8_multiply_adds_percent",
                     qc_json_real(int8_percent(confirmed->result)), "unseen_top1_drop",
                     qc_json_real(tuner->classifier == QC_NONE ? NAN : qc_top1_drop(confirmed->after->top1)),
                     "top1_drop",
                     qc_json_real(confirmed->result->float_top1 - confirmed->result->quantized_top1),
                     "outputs", outputs, "quantizers", quantizers);
}

bool qc_write_tuning(const QcTuner *tuner, const QcConfirmation *confirmed, QcStaging *folder,
                     GError **error) {
    const QcPipeline *pipeline = confirmed->pipeline;
    g_autofree char *rules = qc_rules_text(confirmed->suite.rules, "");
    g_autofree char *text = g_strdup_printf(
        "# From `qcheck tune`, for the %s backend. %s\n%s", pipeline->backend->name,
        confirmed->met ? "It met its target." : "It is the best found, and missed its target.", rules);
    return qc_staging_write(folder, "qconfig.yaml", text, error) &&
           qc_onnx_save(pipeline->quantized, qc_staging_add(folder, "quantized.onnx"), (QcOnnxStyle){0},
                        error) &&
           qc_onnx_save(pipeline->source, qc_staging_add(folder, "float.onnx"), (QcOnnxStyle){0}, error) &&
           qc_write_json(folder, "nodes_to_exclude.json", excluded_nodes(pipeline), error) &&
           qc_write_json(folder, "tune.json", summary_json(tuner, confirmed), error) &&
           qc_staging_commit(folder, error);
}

static void append_ranking(GString *text, const QcTuner *tuner) {
    g_autoptr(GArray) ranks = rank_quantizers(tuner);
    g_autoptr(QcTable) table = qc_table_new("quantizer|of|>alone, dB|>% of noise|now");
    for (guint i = 0; i < MIN(ranks->len, (guint)RANKS_SHOWN); i++) {
        const Rank *rank = &g_array_index(ranks, Rank, i);
        g_autofree char *fate = describe_fate(tuner, rank->quantizer);
        qc_table_add(table, NULL, rank->quantizer->tensor, kind_of(tuner, rank->quantizer),
                     qc_figure_fixed(alone_db(tuner, rank->quantizer), 1).text,
                     qc_figure_fixed(100 * rank->share, 1).text, fate, NULL);
    }
    qc_table_append_to(table, text, false);
}

static void append_changes(GString *text, const QcTuner *tuner) {
    int weights = 0, observers = 0, floats = 0, nameless = 0;
    for (int u = 0; u < tuner->n_units; u++) {
        const QcChoice *choice = &tuner->choices[u];
        const QcQconfig *start = &tuner->units[u].start;
        floats += choice->is_float;
        weights += !choice->is_float && !qc_scheme_equal(&choice->qconfig.weight, &start->weight);
        observers += !choice->is_float && !qc_scheme_equal(&choice->qconfig.activation, &start->activation);
        nameless += !tuner->units[u].patterns;
    }
    g_string_append_printf(
        text, "\nof %d quantized node%s, %d got other weights, %d another observer, and %d became float\n",
        tuner->n_units, qc_plural(tuner->n_units), weights, observers, floats);
    if (nameless > 0)
        g_string_append_printf(text, "note: %d stayed unchanged, as no glob tells their names from others\n",
                               nameless);
}

static void append_outputs(GString *text, const QcTuner *tuner, const QcConfirmation *confirmed) {
    g_autoptr(QcTable) table =
        qc_table_new("output, dB|>target|>unseen: start|>tuned|>gain|>all inputs: start|>tuned");
    for (int i = 0; i < tuner->n_outputs; i++) {
        double before = qc_score_db(confirmed->before, i), after = qc_score_db(confirmed->after, i);
        double target = qc_output_target_db(tuner, i, before);
        qc_table_add(table, NULL, output_name(tuner, i),
                     qc_figure_fixed(isinf(target) ? NAN : target, 1).text, qc_figure_fixed(before, 1).text,
                     qc_figure_fixed(after, 1).text, qc_figure_fixed(after - before, 1).text,
                     qc_figure_fixed(qc_score_db(confirmed->start, i), 1).text,
                     qc_figure_fixed(qc_result_output_db(confirmed->result, i), 1).text, NULL);
    }
    qc_table_append_to(table, g_string_append_c(text, '\n'), false);
    if (tuner->classifier != QC_NONE)
        g_string_append_printf(text,
                               "top-1 drop in points: %.2f to %.2f unseen, %.2f to %.2f on all inputs\n",
                               qc_top1_drop(confirmed->before->top1), qc_top1_drop(confirmed->after->top1),
                               qc_top1_drop(confirmed->start->top1),
                               confirmed->result->float_top1 - confirmed->result->quantized_top1);
    g_string_append_printf(text,
                           "tuned on the first %" PRId64
                           " sample%s in %d trial%s; confirmed on the other %" PRId64
                           " with the %s kernels, in %d round%s\n",
                           tuner->tuning_samples, qc_plural((double)tuner->tuning_samples), tuner->trials,
                           qc_plural(tuner->trials), confirmed->after->top1.samples,
                           tuner->start->backend->name, confirmed->rounds, qc_plural(confirmed->rounds));
}

void qc_print_tuning(FILE *stream, const QcTuner *tuner, const QcConfirmation *confirmed, const char *out) {
    g_autoptr(GString) text = g_string_new(NULL);
    g_autofree char *folder = qc_text_shell(out);
    append_ranking(text, tuner);
    append_changes(text, tuner);
    append_outputs(text, tuner, confirmed);
    qc_append_remarks(text, confirmed->result, "this qconfig", qc_terminal_has_colour(stream));
    g_string_append_printf(
        text, "\nwrote qconfig.yaml, quantized.onnx, float.onnx and nodes_to_exclude.json to %s\n", folder);
    g_string_append(text, confirmed->met ? "MET  the target holds"
                                         : "OUT OF REACH  the best found misses the target");
    if (tuner->multiply_adds > 0)
        g_string_append_printf(text, ", with %.1f%% of multiply-adds in int8",
                               int8_percent(confirmed->result));
    if (!confirmed->met && tuner->min_int8 > 0)
        g_string_append_printf(text, "; --min-int8 is %.3g", tuner->min_int8);
    (void)fprintf(stream, "%s\n", text->str);
}
