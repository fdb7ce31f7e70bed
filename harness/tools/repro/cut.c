/* Cuts the same segments out of the source, the fused graph and the lowered one. */
#include "harness/tools/repro/scene.h"
#include "reports/store/text.h"

static const QcSegment *segment_at(const QcScene *scene, guint index) {
    return scene->pairing->segments->pdata[index];
}

static int segment_named(const QcScene *scene, const char *tensor) {
    int value = qc_graph_find_value(scene->pipeline->reference, tensor);
    return value == QC_NONE ? QC_NONE : scene->pairing->of_reference[value];
}

/* A stored name has its bytes that are not UTF-8 spelt out. */
static int segment_stored_as(const QcScene *scene, const char *stored) {
    const QcGraph *reference = scene->pipeline->reference;
    for (int value = 0; stored && value < reference->n_values; value++) {
        g_autofree char *name = qc_text_valid(reference->values[value]->name);
        if (g_str_equal(name, stored))
            return scene->pairing->of_reference[value];
    }
    return QC_NONE;
}

/* A graph input has a segment that only quantizes it. Any cut does that to its inputs. */
static bool computes(const QcScene *scene, int segment) {
    return segment != QC_NONE && segment_at(scene, segment)->source->n_nodes > 0;
}

static int writer_of(const QcScene *scene, const QcSegment *segment, guint input) {
    return scene->pairing->of_reference[scene->pairing->twin[g_array_index(segment->inputs, int, input)]];
}

static int first_reader(const QcScene *scene, int writer) {
    for (guint s = writer + 1; s < scene->pairing->segments->len; s++)
        for (guint i = 0; i < segment_at(scene, s)->inputs->len; i++)
            if (writer_of(scene, segment_at(scene, s), i) == writer)
                return (int)s;
    return QC_NONE;
}

static void mark(const QcScene *scene, bool *members, int segment) {
    if (computes(scene, segment))
        members[segment] = true;
}

/* The finding's nodes span several segments if they ran unfused, or are a leaf. */
static void mark_named_nodes(const QcScene *scene, bool *members) {
    g_autoptr(GHashTable) named = g_hash_table_new(g_str_hash, g_str_equal);
    for (char **node = scene->finding->nodes; *node; node++)
        g_hash_table_add(named, *node);
    for (guint s = 0; s < scene->pairing->segments->len; s++) {
        const QcGraph *source = segment_at(scene, s)->source;
        g_autofree char *last =
            source->n_nodes > 0 ? qc_text_valid(source->nodes[source->n_nodes - 1]->name) : NULL;
        if (last && g_hash_table_contains(named, last))
            members[s] = true;
    }
}

static void mark_finding(const QcScene *scene, bool *members) {
    int own = segment_stored_as(scene, scene->finding->tensor);
    int reader =
        segment_stored_as(scene, json_string_value(json_object_get(scene->finding->evidence, "reader")));
    mark_named_nodes(scene, members);
    mark(scene, members, own);
    mark(scene, members,
         reader == QC_NONE && own != QC_NONE && !computes(scene, own) ? first_reader(scene, own) : reader);
    for (int next = own; scene->recorded && next != QC_NONE && !scene->recorded[next];)
        mark(scene, members, next = first_reader(scene, next));
}

static void mark_neighbours(const QcScene *scene, bool *members) {
    g_autofree bool *inner = g_memdup2(members, scene->pairing->segments->len * sizeof *members);
    for (guint s = 0; s < scene->pairing->segments->len; s++) {
        for (guint i = 0; i < segment_at(scene, s)->inputs->len; i++) {
            int writer = writer_of(scene, segment_at(scene, s), i);
            if (inner[s])
                mark(scene, members, writer);
            else if (writer != QC_NONE && inner[writer])
                mark(scene, members, (int)s);
        }
    }
}

/* A recording can be replayed only from tensors that it holds. */
static void reach_back_to_recording(const QcScene *scene, bool *members) {
    for (guint s = scene->pairing->segments->len; s-- > 0;) {
        for (guint i = 0; members[s] && i < segment_at(scene, s)->inputs->len; i++) {
            int writer = writer_of(scene, segment_at(scene, s), i);
            if (writer != QC_NONE && !scene->recorded[writer])
                mark(scene, members, writer);
        }
    }
}

static void list_segments(const QcScene *scene, const bool *members, QcCut *cut) {
    guint count = scene->pairing->segments->len;
    g_autofree bool *is_read = g_new0(bool, count + 1);
    for (guint s = 0; s < count; s++) {
        const QcGraph *source = segment_at(scene, s)->source;
        for (int i = 0; members[s] && i < source->n_inputs; i++) {
            int writer = segment_named(scene, source->values[source->inputs[i]]->name);
            is_read[writer == QC_NONE ? count : (guint)writer] = true;
        }
    }
    for (guint s = 0; s < count; s++) {
        if (members[s])
            g_ptr_array_add(cut->segments, (void *)segment_at(scene, s));
        if (members[s] && !is_read[s])
            g_ptr_array_add(cut->outputs, (void *)segment_at(scene, s));
    }
}

static QcGraph *extract(const QcGraph *graph, const bool *wanted, const int *outputs, guint n_outputs) {
    g_autoptr(GArray) nodes = g_array_new(FALSE, FALSE, sizeof(int));
    for (int n = 0; n < graph->n_nodes; n++)
        if (wanted[n])
            g_array_append_val(nodes, n);
    return qc_graph_extract(graph, (int *)nodes->data, (int)nodes->len, outputs, (int)n_outputs);
}

static QcGraph *float_part(const QcGraph *graph, const QcCut *cut, bool fused) {
    g_autofree bool *wanted = g_new0(bool, graph->n_nodes + 1);
    g_autofree int *outputs = qc_ids_new((int)cut->outputs->len);
    for (guint s = 0; s < cut->segments->len; s++) {
        const QcSegment *segment = cut->segments->pdata[s];
        const QcGraph *own = fused ? segment->fused : segment->source;
        if (!own)
            return NULL;
        for (int value = 0; value < own->n_values; value++)
            if (qc_graph_producer(own, value))
                wanted[graph->values[qc_graph_find_value(graph, own->values[value]->name)]->producer] = true;
    }
    for (guint i = 0; i < cut->outputs->len; i++)
        outputs[i] = qc_graph_find_value(graph, ((const QcSegment *)cut->outputs->pdata[i])->tensor);
    return extract(graph, wanted, outputs, cut->outputs->len);
}

/* An output of the model keeps its own dequantizer, which may be the reader at fault. */
static int subject_output(const QcScene *scene, const QcSegment *segment) {
    const QcGraph *reference = scene->pipeline->reference;
    for (int i = 0; i < reference->n_outputs; i++) {
        const QcNode *writer = qc_graph_producer(scene->pipeline->lowered, scene->pairing->outputs[i]);
        if (qc_node_is(writer, "DequantizeLinear") && writer->inputs[0] == segment->subject_value)
            return scene->pairing->outputs[i];
    }
    return segment->subject_value;
}

static QcGraph *lowered_part(const QcScene *scene, const QcCut *cut) {
    const QcPlan *plan = scene->pipeline->plan;
    g_autofree bool *steps = g_new0(bool, plan->n_steps + 1);
    g_autofree bool *wanted = g_new0(bool, plan->graph->n_nodes + 1);
    g_autofree int *outputs = qc_ids_new((int)cut->outputs->len);
    for (guint s = 0; s < cut->segments->len; s++) {
        const GArray *own = ((const QcSegment *)cut->segments->pdata[s])->steps;
        for (guint i = 0; i < own->len; i++)
            steps[g_array_index(own, int, i)] = true;
    }
    for (int n = 0; n < plan->graph->n_nodes; n++)
        wanted[n] = steps[plan->step_of_node[n]];
    for (guint i = 0; i < cut->outputs->len; i++) {
        outputs[i] = subject_output(scene, cut->outputs->pdata[i]);
        if (qc_graph_producer(plan->graph, outputs[i]))
            wanted[plan->graph->values[outputs[i]]->producer] = true;
    }
    return extract(plan->graph, wanted, outputs, cut->outputs->len);
}

/* `lowered` is the graph that the part comes from, or NULL for a float part. */
static int real_input(const QcScene *scene, const QcGraph *lowered, const QcGraph *part, int input) {
    const char *name = part->values[part->inputs[input]]->name;
    return lowered ? scene->pairing->twin[qc_graph_find_value(lowered, name)]
                   : qc_graph_find_value(scene->pipeline->reference, name);
}

/* All that any part reads, since a miswired subject reads what the source does not. */
static bool list_inputs(const QcScene *scene, QcCut *cut, const QcGraph *source, const QcGraph *fused,
                        const QcGraph *subject) {
    const QcGraph *parts[] = {source, fused, subject};
    g_autofree bool *listed = g_new0(bool, scene->pipeline->reference->n_values + 1);
    for (size_t p = 0; p < G_N_ELEMENTS(parts); p++) {
        for (int i = 0; parts[p] && i < parts[p]->n_inputs; i++) {
            int value = real_input(scene, parts[p] == subject ? scene->pipeline->lowered : NULL, parts[p], i);
            if (value == QC_NONE)
                return false;
            if (!listed[value])
                g_array_append_val(cut->inputs, value);
            listed[value] = true;
        }
    }
    return true;
}

static void end_in_floats(QcGraph *graph, int value, const char *tensor, const QcView *view) {
    int taken = qc_graph_find_value(graph, tensor);
    g_autofree char *other = g_strconcat(tensor, "_inner", NULL);
    value = view ? qc_view_append_real(view, graph, value, other) : value;
    if (taken != value) {
        if (taken != QC_NONE)
            qc_graph_rename_value(graph, taken, other);
        qc_graph_rename_value(graph, value, tensor);
    }
    qc_graph_mark_output(graph, value);
}

static QcGraph *assemble(const QcScene *scene, const QcCut *cut, const QcGraph *part,
                         const QcGraph *lowered) {
    const QcGraph *reference = scene->pipeline->reference;
    g_autoptr(QcGraph) graph = qc_graph_new("repro");
    g_autofree int *fed = qc_ids_new(part->n_inputs);
    for (guint i = 0; i < cut->inputs->len; i++) {
        const QcValue *real = reference->values[g_array_index(cut->inputs, int, i)];
        qc_graph_add_input(graph, real->name, real->dtype, real->shape);
    }
    for (int i = 0; i < part->n_inputs; i++) {
        const char *name = part->values[part->inputs[i]]->name;
        fed[i] = qc_graph_find_value(graph, reference->values[real_input(scene, lowered, part, i)]->name);
        if (lowered)
            fed[i] = qc_view_append_feed(&scene->pairing->views[qc_graph_find_value(lowered, name)], graph,
                                         fed[i], name);
    }
    g_autofree int *ids = qc_graph_inline(graph, part, fed);
    for (guint i = 0; i < cut->outputs->len; i++) {
        const QcSegment *segment = cut->outputs->pdata[i];
        end_in_floats(graph, ids[part->outputs[i]], segment->tensor, lowered ? &segment->view : NULL);
    }
    return qc_graph_prune(graph);
}

QcCut *qc_cut_new(const QcScene *scene, QcExtent extent) {
    const QcPipeline *pipeline = scene->pipeline;
    g_autofree bool *members = g_new0(bool, scene->pairing->segments->len + 1);
    mark_finding(scene, members);
    if (extent == QC_CUT_NEIGHBOURS)
        mark_neighbours(scene, members);
    for (guint s = 0; extent == QC_CUT_MODEL && s < scene->pairing->segments->len; s++)
        mark(scene, members, (int)s);
    if (scene->recorded)
        reach_back_to_recording(scene, members);

    g_autoptr(QcCut) cut = g_new(QcCut, 1);
    *cut = (QcCut){g_ptr_array_new(), g_ptr_array_new(), g_array_new(FALSE, FALSE, sizeof(int))};
    list_segments(scene, members, cut);
    if (cut->outputs->len == 0)
        return NULL;
    g_autoptr(QcGraph) source = float_part(pipeline->source, cut, false);
    g_autoptr(QcGraph) fused = pipeline->fused ? float_part(pipeline->fused, cut, true) : NULL;
    g_autoptr(QcGraph) subject = lowered_part(scene, cut);
    if (!list_inputs(scene, cut, source, fused, subject))
        return NULL;
    cut->source = assemble(scene, cut, source, NULL);
    cut->fused = fused ? assemble(scene, cut, fused, NULL) : NULL;
    cut->subject = assemble(scene, cut, subject, pipeline->lowered);
    return g_steal_pointer(&cut);
}

void qc_cut_free(QcCut *cut) {
    if (!cut)
        return;
    g_ptr_array_unref(cut->segments);
    g_ptr_array_unref(cut->outputs);
    g_array_unref(cut->inputs);
    qc_graph_free(cut->source);
    qc_graph_free(cut->fused);
    qc_graph_free(cut->subject);
    g_free(cut);
}
