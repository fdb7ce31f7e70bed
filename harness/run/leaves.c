#include "harness/run/leaves.h"

#include <math.h>

#include "harness/run/outputs.h"
#include "harness/subject/job/scope.h"
#include "harness/verdict/causes.h"

/* One tensor that leaves a leaf, with the inner nodes behind it. */
typedef struct {
    char *scope;
    const QcSegment *segment; /* from the leaf's inputs to this tensor */
    QcNodeCheck *last;
    QcErrorStats shadow;
} Exit;

struct QcLeaves {
    QcPairing *pairing; /* without the leaves' inner tensors */
    GArray *exits;
    int *exit_of; /* by node of the check, or QC_NONE */
};

static GPtrArray *leaves_by_node(char *const *globs, const QcGraph *source) {
    GPtrArray *scopes = g_ptr_array_new_with_free_func(g_free);
    for (int n = 0; n < source->n_nodes; n++)
        g_ptr_array_add(scopes, qc_leaf_of(globs, source->nodes[n]->name));
    return scopes;
}

static const char *leaf_writing(const QcGraph *source, const GPtrArray *scopes, int value) {
    return qc_graph_producer(source, value) ? scopes->pdata[source->values[value]->producer] : NULL;
}

static bool is_inner(const QcGraph *source, const QcReaders *readers, const GPtrArray *scopes, int value) {
    const char *scope = leaf_writing(source, scopes, value);
    bool inner = scope && !readers->is_output[value];
    for (int i = readers->first[value]; inner && i < readers->first[value + 1]; i++)
        inner = g_strcmp0(scopes->pdata[readers->nodes[i]], scope) == 0;
    return inner;
}

static QcPairing *pair_boundaries(const QcCheck *check, const GPtrArray *scopes, GError **error) {
    const QcPipeline *pipeline = check->pipeline;
    const QcGraph *source = pipeline->source;
    g_autoptr(QcReaders) readers = qc_readers_new(source);
    g_autofree const char **matches = g_new0(const char *, pipeline->reference->n_values + 1);
    for (int n = 0; n < check->n_nodes; n++) {
        const QcSegment *segment = check->nodes[n].segment;
        if (!is_inner(source, readers, scopes, qc_graph_find_value(source, segment->tensor)))
            matches[segment->reference_value] = pipeline->lowered->values[segment->subject_value]->name;
    }
    return qc_pairing_new(pipeline, matches, error);
}

/* An inner node behind several exits goes to the first. A leaf that is a single node stays as it is. */
static void add_exit(QcLeaves *leaves, const QcCheck *check, const QcSegment *segment, const char *scope) {
    QcNodeCheck *last = qc_check_node_of(check, segment->tensor);
    if (!last || last->segment->subject_value != segment->subject_value ||
        last->segment->source->n_nodes == segment->source->n_nodes)
        return;
    for (int n = 0; n < segment->source->n_nodes; n++) {
        const QcNode *node = segment->source->nodes[n];
        for (int i = 0; i < node->n_outputs; i++) {
            const QcNodeCheck *member =
                node->outputs[i] == QC_NONE
                    ? NULL
                    : qc_check_node_of(check, segment->source->values[node->outputs[i]]->name);
            bool is_own =
                member && (member == last ||
                           leaves->pairing->of_reference[member->segment->reference_value] == QC_NONE);
            if (is_own && leaves->exit_of[member->segment->index] == QC_NONE)
                leaves->exit_of[member->segment->index] = (int)leaves->exits->len;
        }
    }
    Exit added = {g_strdup(scope), segment, last};
    g_array_append_val(leaves->exits, added);
}

static void clear_exit(void *pointer) {
    g_free(((Exit *)pointer)->scope);
    qc_error_stats_clear(&((Exit *)pointer)->shadow);
}

QcLeaves *qc_leaves_new(const QcCheck *check, GError **error) {
    const QcGraph *source = check->pipeline->source;
    g_autoptr(GPtrArray) scopes = leaves_by_node(check->job->suite->leaf, source);
    QcPairing *pairing = pair_boundaries(check, scopes, error);
    if (!pairing)
        return NULL;
    QcLeaves *leaves = g_new(QcLeaves, 1);
    *leaves = (QcLeaves){pairing, g_array_new(FALSE, FALSE, sizeof(Exit)), qc_ids_new(check->n_nodes)};
    g_array_set_clear_func(leaves->exits, clear_exit);
    for (guint s = 0; s < pairing->segments->len; s++) {
        const QcSegment *segment = pairing->segments->pdata[s];
        const char *scope = leaf_writing(source, scopes, qc_graph_find_value(source, segment->tensor));
        if (scope)
            add_exit(leaves, check, segment, scope);
    }
    return leaves;
}

void qc_leaves_free(QcLeaves *leaves) {
    if (!leaves)
        return;
    qc_pairing_free(leaves->pairing);
    g_array_unref(leaves->exits);
    g_free(leaves->exit_of);
    g_free(leaves);
}

static Exit *exit_of(const QcCheck *check, const QcNodeCheck *node) {
    int index = check->leaves && node ? check->leaves->exit_of[node->segment->index] : QC_NONE;
    return index == QC_NONE ? NULL : &g_array_index(check->leaves->exits, Exit, index);
}

bool qc_leaves_hide(const QcCheck *check, const QcNodeCheck *node, const char *lane) {
    const Exit *way_out = exit_of(check, node);
    return way_out && (way_out->last != node || g_str_equal(lane, "shadow"));
}

/* `values` is a frame of the lowered graph, and is left empty. */
static QcTensor *run_leaf(const QcCheck *check, const QcSegment *segment, const QcFrame *floats,
                          QcFrame *values, GError **error) {
    const QcPlan *plan = check->pipeline->plan;
    for (guint i = 0; i < segment->inputs->len; i++) {
        int value = g_array_index(segment->inputs, int, i);
        qc_frame_take(values, value,
                      qc_view_feed(&check->leaves->pairing->views[value],
                                   floats->at[check->leaves->pairing->twin[value]]));
    }
    for (guint s = 0; s < segment->steps->len; s++)
        if (!qc_step_run(&plan->steps[g_array_index(segment->steps, int, s)], values, error))
            return NULL;
    QcTensor *output = qc_view_align(&segment->view, values->at[segment->subject_value]);
    for (guint i = 0; i < segment->inputs->len; i++)
        qc_frame_take(values, g_array_index(segment->inputs, int, i), NULL);
    for (guint s = 0; s < segment->steps->len; s++) {
        const QcStep *step = &plan->steps[g_array_index(segment->steps, int, s)];
        for (int i = 0; i < step->body->n_outputs; i++)
            qc_frame_take(values, step->outputs[i], NULL);
    }
    return output;
}

bool qc_leaves_shadow(const QcCheck *check, const QcFrame *floats, const QcBatch *batch, QcRunFolder *folder,
                      int64_t number, GError **error) {
    if (!check->leaves)
        return true;
    g_autoptr(QcFrame) values = qc_frame_new(check->pipeline->lowered->n_values);
    for (guint i = 0; i < check->leaves->exits->len; i++) {
        Exit *way_out = &g_array_index(check->leaves->exits, Exit, i);
        const QcSegment *segment = way_out->segment;
        g_autoptr(QcTensor) whole = run_leaf(check, segment, floats, values, error);
        if (!whole)
            return false;
        g_autoptr(QcTensor) actual = qc_batch_trim(batch, whole);
        g_autoptr(QcTensor) expected = qc_batch_trim(batch, floats->at[segment->reference_value]);
        int axis = way_out->last->row->channel_axis;
        if (qc_shape_equal(expected->shape, actual->shape))
            qc_error_stats_add(&way_out->shadow, expected, actual, segment->view.qparams,
                               axis < expected->shape.rank ? axis : QC_NONE);
        if (folder && !qc_run_folder_log(folder, segment->tensor, "shadow", number, actual,
                                         segment->view.qparams, error))
            return false;
    }
    return true;
}

static void move_finding(const QcCheck *check, QcFinding *finding) {
    const QcNodeCheck *node = finding->tensor ? qc_check_node_of(check, finding->tensor) : NULL;
    const Exit *way_out = exit_of(check, node);
    if (!way_out)
        return;
    g_autofree char *inner = g_steal_pointer(&finding->tensor), *valid = g_utf8_make_valid(inner, -1);
    finding->tensor = g_strdup(way_out->segment->tensor);
    json_object_set_new(finding->evidence, "inner_tensor", json_string(valid));
    g_ptr_array_insert(finding->details, 0,
                       g_strdup_printf("inside the leaf '%s', at the node '%s', which gives '%s'",
                                       way_out->scope, finding->nodes[0] ? finding->nodes[0] : inner, inner));
}

static void absorb(QcNodeResult *row, const QcNodeResult *inner) {
    row->quantized &= inner->quantized;
    row->checked &= inner->checked;
    for (QcRung rung = 0; rung < QC_RUNG_COUNT; rung++)
        row->rungs[rung] = MAX(row->rungs[rung], inner->rungs[rung]);
    row->fused |= inner->fused;
    row->multiply_adds += inner->multiply_adds;
    row->weight_sqnr_db = fmin(row->weight_sqnr_db, inner->weight_sqnr_db);
    if (g_strcmp0(row->qconfig, inner->qconfig) != 0)
        g_clear_pointer(&row->qconfig, g_free);
    if (g_strcmp0(row->kernel, inner->kernel) != 0)
        g_clear_pointer(&row->kernel, g_free);
}

static void describe_leaf(const QcCheck *check, Exit *way_out) {
    QcNodeResult *row = way_out->last->row;
    const QcSegment *segment = way_out->segment;
    const QcGraph *source = segment->source;
    g_free(row->op);
    g_strfreev(row->nodes);
    g_strfreev(row->inputs);
    row->op = g_strdup("Leaf");
    row->nodes = g_new0(char *, source->n_nodes + 1);
    row->inputs = g_new0(char *, source->n_inputs + 1);
    for (int n = 0; n < source->n_nodes; n++)
        row->nodes[n] = g_strdup(source->nodes[n]->name);
    for (int i = 0; i < source->n_inputs; i++)
        row->inputs[i] = g_strdup(source->values[source->inputs[i]]->name);
    if (segment->inputs->len > 0)
        row->input_dtype = check->pipeline->lowered->values[g_array_index(segment->inputs, int, 0)]->dtype;
    /* The last node's itemised loss would pass for the leaf's. */
    row->loss = (QcLoss){NAN, NAN, NAN, NAN, NAN, NAN, NAN};
    QcErrorStats of_last_node = row->shadow;
    row->shadow = way_out->shadow;
    way_out->shadow = of_last_node;
}

static void report_unused_globs(const QcCheck *check) {
    const QcGraph *source = check->pipeline->source;
    for (char **glob = check->job->suite->leaf; *glob; glob++) {
        g_autofree char *scope = NULL;
        for (int n = 0; !scope && n < source->n_nodes; n++)
            scope = qc_leaf_of((char *[]){*glob, NULL}, source->nodes[n]->name);
        if (!scope)
            qc_finding_help(
                qc_report_general(check->result, &QC_QCONFIG_UNUSED, "the leaf '%s' matches no scope", *glob),
                "a scope is the start of a node's name, such as 'layer1.0' or '/layer1/layer1.0'; "
                "`qcheck graph SUITE` prints the names");
    }
}

void qc_leaves_merge_rows(const QcCheck *check) {
    if (!check->leaves)
        return;
    GPtrArray *rows = check->result->nodes;
    for (guint i = 0; i < check->result->findings->len; i++)
        move_finding(check, check->result->findings->pdata[i]);
    g_assert(rows->len == (guint)check->n_nodes);
    int kept = 0;
    for (int n = 0; n < check->n_nodes; n++) {
        Exit *way_out = exit_of(check, &check->nodes[n]);
        if (way_out && way_out->last != &check->nodes[n]) {
            absorb(way_out->last->row, check->nodes[n].row);
            continue;
        }
        if (way_out)
            describe_leaf(check, way_out);
        rows->pdata[n] = rows->pdata[kept];
        rows->pdata[kept++] = check->nodes[n].row;
    }
    g_ptr_array_set_size(rows, kept);
    report_unused_globs(check);
}
