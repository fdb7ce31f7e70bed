/* What a repair writes and prints. */
#include <inttypes.h>
#include <math.h>

#include "harness/tools/tune/repair.h"
#include "harness/verdict.h"
#include "reference/onnx.h"
#include "reports/render/table.h"
#include "reports/render/terminal.h"
#include "reports/render/wording.h"
#include "reports/store/result_json.h"
#include "reports/store/text.h"

enum { UNDONE_SHOWN = 20 };

/* Of the float model. A tool leaves a tensor float only if both its writer and its readers are excluded. */
static GPtrArray *excluded_nodes(const QcRepair *repair) {
    const QcGraph *model = repair->job->model;
    g_autofree bool *floated = qc_floated_segments(repair, repair->undone);
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    for (int n = 0; n < repair->check->n_nodes; n++)
        for (char **name = repair->check->nodes[n].row->nodes; floated[n] && *name; name++)
            g_hash_table_add(names, *name);
    GPtrArray *nodes = g_ptr_array_new();
    for (int n = 0; n < model->n_nodes; n++)
        if (g_hash_table_contains(names, model->nodes[n]->name))
            g_ptr_array_add(nodes, model->nodes[n]);
    return nodes;
}

/* A node without a name is called after its output, and no other tool would know it by that. */
static bool may_lack_names(const QcRepair *repair, const GPtrArray *nodes) {
    for (guint i = 0; i < nodes->len; i++) {
        const QcNode *node = nodes->pdata[i];
        if (qc_graph_find_value(repair->job->model, node->name) == node->outputs[0])
            return true;
    }
    return false;
}

static int worst_alone_first(const void *a, const void *b, void *undoings) {
    double first = fmin(((QcUndoing *)undoings)[*(const int *)a].alone_db, INFINITY),
           second = fmin(((QcUndoing *)undoings)[*(const int *)b].alone_db, INFINITY);
    return (first > second) - (first < second);
}

static GArray *sorted_culprits(const QcRepair *repair) {
    GArray *culprits = g_array_new(FALSE, FALSE, sizeof(int));
    for (int c = 0; c < repair->culprits->count; c++)
        g_array_append_val(culprits, c);
    g_array_sort_with_data(culprits, worst_alone_first, repair->undoings);
    return culprits;
}

static const char *fate_of(const QcRepair *repair, int culprit) {
    return repair->undone[culprit] ? "float" : repair->undoings[culprit].fixed ? "must stay" : "unchanged";
}

static json_t *output_json(const QcRepair *repair, int p) {
    int output = repair->gauge->parts[p].output;
    return json_pack("{so so so so so so}", "tensor", qc_json_text(qc_repair_output_name(repair, p)),
                     "target_sqnr_db", qc_json_real(qc_part_target_db(repair, p, repair->before)),
                     "unseen_start_sqnr_db", qc_json_real(qc_part_db(&repair->before->parts[p])),
                     "unseen_sqnr_db", qc_json_real(qc_part_db(&repair->after->parts[p])), "start_sqnr_db",
                     qc_json_real(qc_result_output_db(repair->start, output)), "sqnr_db",
                     qc_json_real(qc_result_output_db(repair->result, output)));
}

static json_t *summary_json(const QcRepair *repair) {
    json_t *outputs = json_array(), *quantizers = json_array();
    for (int p = 0; p < repair->gauge->n_parts; p++)
        if (repair->gauge->parts[p].whole)
            json_array_append_new(outputs, output_json(repair, p));
    g_autoptr(GArray) sorted = sorted_culprits(repair);
    for (const int *c = (int *)sorted->data; c < (int *)sorted->data + sorted->len; c++) {
        const QcCulprit *culprit = &repair->culprits->at[*c];
        json_array_append_new(
            quantizers, json_pack("{so ss so ss}", "tensor", qc_json_text(culprit->node->segment->tensor),
                                  "kind", qc_culprit_kind(culprit), "alone_sqnr_db",
                                  qc_json_real(repair->undoings[*c].alone_db), "now", fate_of(repair, *c)));
    }
    return json_pack("{si sb ss sI sI si si so so so so so}", "format", 1, "met", repair->met, "backend",
                     repair->pipeline->backend->name, "tuning_samples", (json_int_t)repair->tuning_samples,
                     "unseen_samples", (json_int_t)repair->after->top1.samples, "trials", repair->trials,
                     "confirmations", repair->rounds, "int8_multiply_adds_percent",
                     qc_json_real(qc_repair_int8_percent(repair, repair->undone)), "unseen_top1_drop",
                     qc_json_real(repair->classifier == QC_NONE ? NAN : qc_top1_drop(repair->after->top1)),
                     "top1_drop", qc_json_real(repair->result->float_top1 - repair->result->quantized_top1),
                     "outputs", outputs, "quantizers", quantizers);
}

bool qc_write_repair(const QcRepair *repair, QcStaging *folder, GError **error) {
    g_autoptr(GPtrArray) nodes = excluded_nodes(repair);
    json_t *names = json_array();
    for (guint i = 0; i < nodes->len; i++)
        json_array_append_new(names, qc_json_text(((const QcNode *)nodes->pdata[i])->name));
    return qc_write_json(folder, "nodes_to_exclude.json", names, error) &&
           (!may_lack_names(repair, nodes) ||
            qc_onnx_save(repair->job->model, qc_staging_add(folder, "float.onnx"), (QcOnnxStyle){0},
                         error)) &&
           qc_write_json(folder, "tune.json", summary_json(repair), error) &&
           qc_staging_commit(folder, error);
}

static void append_undone(GString *text, const QcRepair *repair) {
    g_autoptr(GArray) sorted = sorted_culprits(repair);
    g_autoptr(QcTable) table = qc_table_new("undone|of|operators|>alone, dB");
    int undone = 0, fixed = 0;
    for (const int *c = (int *)sorted->data; c < (int *)sorted->data + sorted->len; c++) {
        const QcCulprit *culprit = &repair->culprits->at[*c];
        fixed += repair->undoings[*c].fixed;
        if (repair->undone[*c] && undone++ < UNDONE_SHOWN)
            qc_table_add(table, NULL, qc_culprit_kind(culprit), culprit->node->segment->tensor,
                         culprit->node->ops, qc_figure_fixed(repair->undoings[*c].alone_db, 1).text, NULL);
    }
    qc_table_append_to(table, text, false);
    g_string_append_printf(text, "%sundid %d of the %d %s%s\n", undone ? "\n" : "", undone,
                           repair->culprits->count, qc_culprits_noun(repair->culprits),
                           undone > UNDONE_SHOWN ? "; tune.json lists all" : "");
    if (fixed > 0)
        g_string_append_printf(
            text, "note: %d had to stay, to keep integer inputs and outputs or retrained weights\n", fixed);
}

static void append_outputs(GString *text, const QcRepair *repair) {
    g_autoptr(QcTable) table =
        qc_table_new("output, dB|>target|>unseen: start|>tuned|>gain|>all inputs: start|>tuned");
    for (int p = 0; p < repair->gauge->n_parts; p++) {
        const QcPart *part = &repair->gauge->parts[p];
        double before = qc_part_db(&repair->before->parts[p]), after = qc_part_db(&repair->after->parts[p]),
               target = qc_part_target_db(repair, p, repair->before);
        if (!part->whole && !(fmin(before, after) < target))
            continue;
        g_autofree char *name = part->whole ? g_strdup(qc_repair_output_name(repair, p))
                                            : g_strconcat("its part ", qc_part_name(repair->gauge, p), NULL);
        qc_table_add(
            table, NULL, name, qc_figure_fixed(isinf(target) ? NAN : target, 1).text,
            qc_figure_fixed(before, 1).text, qc_figure_fixed(after, 1).text,
            qc_figure_fixed(after - before, 1).text,
            qc_figure_fixed(part->whole ? qc_result_output_db(repair->start, part->output) : NAN, 1).text,
            qc_figure_fixed(part->whole ? qc_result_output_db(repair->result, part->output) : NAN, 1).text,
            NULL);
    }
    qc_table_append_to(table, g_string_append_c(text, '\n'), false);
    if (repair->classifier != QC_NONE)
        g_string_append_printf(text,
                               "top-1 drop in points: %.2f to %.2f unseen, %.2f to %.2f on all inputs\n",
                               qc_top1_drop(repair->before->top1), qc_top1_drop(repair->after->top1),
                               repair->start->float_top1 - repair->start->quantized_top1,
                               repair->result->float_top1 - repair->result->quantized_top1);
    g_string_append_printf(text,
                           "tuned on the first %" PRId64
                           " sample%s in %d trial%s; confirmed on the other %" PRId64 ", in %d round%s\n",
                           repair->tuning_samples, qc_plural((double)repair->tuning_samples), repair->trials,
                           qc_plural(repair->trials), repair->after->top1.samples, repair->rounds,
                           qc_plural(repair->rounds));
}

static bool only_casts_are_rounded(const QcCulprits *culprits) {
    for (int c = 0; c < culprits->count; c++)
        if (culprits->at[c].kind == QC_CULPRIT_QUANTIZER)
            return false;
    return culprits->has_casts;
}

void qc_print_repair(FILE *stream, const QcRepair *repair, const char *out) {
    g_autoptr(GString) text = g_string_new(NULL);
    g_autoptr(GPtrArray) nodes = excluded_nodes(repair);
    g_autofree char *folder = qc_text_shell(out);
    bool halved = only_casts_are_rounded(repair->culprits);
    append_undone(text, repair);
    append_outputs(text, repair);
    qc_append_remarks(text, repair->result, "the repaired file", qc_terminal_has_colour(stream));
    if (qc_has_finding(repair->result, &QC_ACCUMULATOR_SATURATION))
        g_string_append(text,
                        "note: on x86 without VNNI some layers would saturate, which can cost more than "
                        "this gains; for such a CPU, start from 7-bit weights\n");
    g_string_append_printf(text, "\nwrote quantized.onnx and nodes_to_exclude.json, with %u node%s, to %s\n",
                           nodes->len, qc_plural(nodes->len), folder);
    if (nodes->len > 0)
        g_string_append_printf(text,
                               "help: to convert the model anew, %s\n"
                               "help: the list fits this float model; pre-processing it may replace nodes\n",
                               qc_exclusion_advice(repair->job->candidate, halved));
    if (may_lack_names(repair, nodes))
        g_string_append(text,
                        "help: if your model's nodes have no names, convert the float.onnx in that folder\n");
    g_string_append_printf(text, "%s, with %.1f%% of %s in %s",
                           repair->met ? "MET  the target holds"
                                       : "OUT OF REACH  the best found misses the target",
                           qc_repair_int8_percent(repair, repair->undone),
                           qc_graph_has(repair->job->model, QC_OP_LAYER) ? "multiply-adds" : "nodes",
                           halved ? "float16" : "int8");
    if (!repair->met && repair->min_int8 > 0)
        g_string_append_printf(text, "; --min-int8 is %.3g", repair->min_int8);
    (void)fprintf(stream, "%s\n", text->str);
}
