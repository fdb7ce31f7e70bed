/* Cuts both graphs at the anchors. */
#include "harness/pairing/anchors.h"
#include "harness/pairing/units.h"

/* Where cones stop, by value of each graph. */
typedef struct {
    bool *source, *reference, *fused, *subject;
} Stops;

static bool *stops_by_name(const QcGraph *graph, const QcGraph *reference, const int *ends) {
    bool *stops = g_new0(bool, graph->n_values + 1);
    for (int value = 0; value < graph->n_values; value++) {
        int twin = qc_graph_find_value(reference, graph->values[value]->name);
        stops[value] = twin != QC_NONE && ends[twin] != QC_NONE;
    }
    return stops;
}

static GArray *steps_of(const QcPlan *plan, const GArray *nodes) {
    GArray *steps = g_array_new(FALSE, FALSE, sizeof(int));
    for (guint i = 0; i < nodes->len; i++) {
        int step = plan->step_of_node[g_array_index(nodes, int, i)];
        if (steps->len == 0 || g_array_index(steps, int, steps->len - 1) != step)
            g_array_append_val(steps, step);
    }
    return steps;
}

/* The segment runs through the earlier forms of its own tensor. */
static GArray *subject_nodes(const QcGraph *graph, const QcPairing *pairing, const QcSegment *segment,
                             bool *stops) {
    g_autoptr(GArray) lifted = g_array_new(FALSE, FALSE, sizeof(int));
    for (int form = segment->subject_value; form != QC_NONE;) {
        if (pairing->twin[form] == segment->reference_value)
            g_array_append_val(lifted, form);
        const QcNode *writer = qc_graph_producer(graph, form);
        form = qc_node_has(writer, QC_OP_QDQ | QC_OP_CAST) ? writer->inputs[0] : QC_NONE;
    }
    for (guint i = 0; i < lifted->len; i++)
        stops[g_array_index(lifted, int, i)] = false;
    GArray *nodes = qc_cone_nodes(graph, segment->subject_value, stops);
    for (guint i = 0; i < lifted->len; i++)
        stops[g_array_index(lifted, int, i)] = true;
    return nodes;
}

static QcGraph *wrap_in_floats(const QcPipeline *pipeline, const QcPairing *pairing, QcSegment *segment,
                               const QcGraph *cone) {
    QcGraph *graph = qc_graph_new(segment->tensor);
    g_autofree int *fed = qc_ids_new(cone->n_inputs);
    for (int i = 0; i < cone->n_inputs; i++) {
        int value = qc_graph_find_value(pipeline->lowered, cone->values[cone->inputs[i]]->name);
        g_assert(pairing->twin[value] != QC_NONE);
        const QcValue *real = pipeline->reference->values[pairing->twin[value]];
        g_array_append_val(segment->inputs, value);
        fed[i] = qc_graph_find_value(graph, real->name);
        if (fed[i] == QC_NONE)
            fed[i] = qc_graph_add_input(graph, real->name, real->dtype, real->shape);
    }
    for (int i = 0; i < cone->n_inputs; i++)
        fed[i] = qc_view_append_feed(&pairing->views[g_array_index(segment->inputs, int, i)], graph, fed[i],
                                     cone->values[cone->inputs[i]]->name);
    g_autofree int *ids = qc_graph_inline(graph, cone, fed);
    qc_graph_mark_output(graph,
                         qc_view_append_real(&segment->view, graph, ids[cone->outputs[0]], segment->tensor));
    return graph;
}

/* From the output back. `twins` gives the source's value for each of the subject's that was met. */
static bool is_unchanged(const QcGraph *source, const QcGraph *subject) {
    g_autofree int *twins = qc_ids_new(subject->n_values);
    twins[subject->outputs[0]] = source->outputs[0];
    for (int n = subject->n_nodes - 1; n >= 0; n--) {
        const QcNode *theirs = subject->nodes[n], *ours = NULL;
        for (int i = 0; i < theirs->n_outputs; i++) {
            int twin = theirs->outputs[i] == QC_NONE ? QC_NONE : twins[theirs->outputs[i]];
            const QcNode *writer = qc_graph_producer(source, twin);
            if (twin != QC_NONE && (!writer || (ours && ours != writer) ||
                                    !qc_nodes_do_the_same(writer, theirs) || writer->outputs[i] != twin))
                return false;
            ours = writer ? writer : ours;
        }
        for (int i = 0; ours && i < theirs->n_inputs; i++) {
            int a = ours->inputs[i], b = theirs->inputs[i];
            const QcTensor *constant = qc_graph_constant(subject, b);
            if (a == QC_NONE || b == QC_NONE ? a != b
                : constant                   ? !qc_graph_constant(source, a) ||
                                 !qc_tensor_equal(constant, qc_graph_constant(source, a))
                           : twins[b] != QC_NONE && twins[b] != a)
                return false;
            if (b != QC_NONE)
                twins[b] = a;
        }
    }
    for (int i = 0; i < subject->n_inputs; i++) {
        int twin = twins[subject->inputs[i]];
        if (qc_ids_find(source->inputs, source->n_inputs, twin) == QC_NONE ||
            !g_str_equal(source->values[twin]->name, subject->values[subject->inputs[i]]->name))
            return false;
    }
    /* The reference folds a BatchNorm, and so does not run as the source is written. */
    return subject->n_nodes > 0 && !qc_graph_has(source, QC_OP_FIXED_NORM | QC_OP_QDQ);
}

static QcSegment *cut_segment(const QcPipeline *pipeline, const QcPairing *pairing, const Stops *stops,
                              int value, int end) {
    QcSegment *segment = g_new(QcSegment, 1);
    const char *tensor = pipeline->reference->values[value]->name;
    *segment = (QcSegment){(int)pairing->segments->len, tensor, value, end, pairing->views[end]};
    segment->source = qc_cone(pipeline->source, qc_graph_find_value(pipeline->source, tensor), stops->source);
    int fused_value = pipeline->fused ? qc_graph_find_value(pipeline->fused, tensor) : QC_NONE;
    if (fused_value != QC_NONE)
        segment->fused = qc_cone(pipeline->fused, fused_value, stops->fused);

    g_autoptr(GArray) reference_nodes = qc_cone_nodes(pipeline->reference, value, stops->reference);
    g_autoptr(GArray) nodes = subject_nodes(pipeline->lowered, pairing, segment, stops->subject);
    g_autoptr(QcGraph) cone =
        qc_graph_extract(pipeline->lowered, (int *)nodes->data, (int)nodes->len, &end, 1);
    segment->reference_steps = steps_of(pipeline->reference_plan, reference_nodes);
    segment->steps = steps_of(pipeline->plan, nodes);
    segment->inputs = g_array_new(FALSE, FALSE, sizeof(int));
    segment->subject = wrap_in_floats(pipeline, pairing, segment, cone);
    segment->unchanged = is_unchanged(segment->source, segment->subject);
    segment->bare = qc_strip_quantizers(segment->subject, false);
    segment->floored =
        qc_has_inner_floor(segment->subject) ? qc_strip_quantizers(segment->subject, true) : NULL;
    return segment;
}

static void free_segment(void *pointer) {
    QcSegment *segment = pointer;
    qc_graph_free(segment->source);
    qc_graph_free(segment->fused);
    qc_graph_free(segment->subject);
    qc_graph_free(segment->bare);
    qc_graph_free(segment->floored);
    g_array_unref(segment->reference_steps);
    g_array_unref(segment->steps);
    g_array_unref(segment->inputs);
    g_free(segment);
}

static void cut_segments(QcPairing *pairing, const QcPipeline *pipeline, const int *ends) {
    const QcGraph *reference = pipeline->reference;
    g_autofree bool *in_source = stops_by_name(pipeline->source, reference, ends);
    g_autofree bool *in_reference = stops_by_name(reference, reference, ends);
    g_autofree bool *in_fused = pipeline->fused ? stops_by_name(pipeline->fused, reference, ends) : NULL;
    g_autofree bool *in_subject = g_new0(bool, pipeline->lowered->n_values + 1);
    for (int value = 0; value < pipeline->lowered->n_values; value++)
        in_subject[value] = pairing->twin[value] != QC_NONE;
    Stops stops = {in_source, in_reference, in_fused, in_subject};
    /* Pruning numbers values in running order. An input that the subject reads as it is has no segment. */
    for (int value = 0; value < reference->n_values; value++) {
        if (ends[value] == QC_NONE ||
            (!qc_graph_producer(reference, value) && !qc_graph_producer(pipeline->lowered, ends[value])))
            continue;
        QcSegment *segment = cut_segment(pipeline, pairing, &stops, value, ends[value]);
        pairing->of_reference[value] = segment->index;
        for (guint i = 0; i < segment->steps->len; i++)
            if (pairing->of_step[g_array_index(segment->steps, int, i)] == QC_NONE)
                pairing->of_step[g_array_index(segment->steps, int, i)] = segment->index;
        g_ptr_array_add(pairing->segments, segment);
    }
}

QcPairing *qc_pairing_new(const QcPipeline *pipeline, const char *const *matches, GError **error) {
    g_autoptr(QcPairing) pairing = g_new0(QcPairing, 1);
    pairing->segments = g_ptr_array_new_with_free_func(free_segment);
    pairing->of_reference = qc_ids_new(pipeline->reference->n_values);
    pairing->of_step = qc_ids_new(pipeline->plan->n_steps);
    g_autofree int *ends = qc_anchors_place(pairing, pipeline, matches, error);
    if (!ends)
        return NULL;
    cut_segments(pairing, pipeline, ends);
    return g_steal_pointer(&pairing);
}

void qc_pairing_free(QcPairing *pairing) {
    if (!pairing)
        return;
    g_ptr_array_unref(pairing->segments);
    g_free(pairing->twin);
    g_free(pairing->views);
    g_free(pairing->of_reference);
    g_free(pairing->of_step);
    g_free(pairing->outputs);
    g_free(pairing);
}
