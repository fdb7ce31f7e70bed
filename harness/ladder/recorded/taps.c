/* Finds the subject's tensor for each name in a recording. */
#include "harness/ladder/recorded/taps.h"

#include "quantized/kernels.h"
#include "reports/store/hdf5_file.h"

/* A name of the float model stands for its twin. */
static int find_in_subject(const QcCheck *check, const char *name, bool only_one) {
    const QcGraph *graph = check->pipeline->quantized;
    int value =
        !*name && only_one && graph->n_outputs == 1 ? graph->outputs[0] : qc_graph_find_value(graph, name);
    const QcNodeCheck *node = value == QC_NONE ? qc_check_node_of(check, name) : NULL;
    return node ? qc_graph_find_value(graph,
                                      check->pipeline->lowered->values[node->segment->subject_value]->name)
                : value;
}

/* In HDF5 the tensor "/a/b" is the path "a/b", or "%2Fa%2Fb" in a dump of qcheck's. */
static int find_by_any_spelling(const QcCheck *check, const char *name, bool only_one) {
    g_autofree char *rooted = g_strconcat("/", name, NULL), *decoded = qc_hdf5_decode(name);
    int value = find_in_subject(check, name, only_one);
    value = value == QC_NONE ? find_in_subject(check, rooted, false) : value;
    return value == QC_NONE ? find_in_subject(check, decoded, false) : value;
}

static void add_unmatched_note(QcCheck *check, const GPtrArray *unmatched) {
    if (unmatched->len > 0)
        g_ptr_array_add(check->result->notes,
                        g_strdup_printf("%u recorded tensors are not in the model, such as '%s'",
                                        unmatched->len, (char *)unmatched->pdata[0]));
}

/* Dequantized integers tell the integers, which let the next step be judged strictly. */
static void trace_back_to_integers(const QcGraph *graph, GArray *taps, bool *tapped) {
    for (guint i = 0; i < taps->len; i++) {
        QcTap *tap = &g_array_index(taps, QcTap, i);
        const QcNode *writer = qc_graph_producer(graph, tap->value);
        tap->reading = qc_written_qparams(graph, tap->value);
        if (qc_node_has(writer, QC_OP_DEQUANTIZE) && !tapped[writer->inputs[0]] &&
            qc_graph_producer(graph, writer->inputs[0]) && qc_qparams_of_node(graph, writer, &tap->reading)) {
            tapped[tap->value] = false;
            tap->value = writer->inputs[0];
            tapped[tap->value] = true;
        }
    }
}

static bool collect_taps(QcRecorded *recorded, bool *tapped, GError **error) {
    QcCheck *check = recorded->check;
    const QcGraph *graph = check->pipeline->quantized;
    const GPtrArray *names = qc_recording_names(check->job->recording);
    g_autoptr(GPtrArray) unmatched = g_ptr_array_new();
    g_autofree bool *is_data = qc_graph_data_values(graph);
    bool computed = false;
    for (guint i = 0; i < names->len; i++) {
        QcTap tap = {names->pdata[i], find_by_any_spelling(check, names->pdata[i], names->len == 1)};
        if (tap.value == QC_NONE)
            g_ptr_array_add(unmatched, names->pdata[i]);
        if (tap.value == QC_NONE || tapped[tap.value] || !is_data[tap.value])
            continue;
        tapped[tap.value] = true;
        computed |= qc_graph_producer(graph, tap.value) != NULL;
        g_array_append_val(recorded->taps, tap);
    }
    if (!computed)
        return qc_fail(error,
                       "%s: no array is named after a tensor that the model computes; name each after its "
                       "tensor, such as '%s'",
                       qc_recording_place(check->job->recording), graph->values[graph->outputs[0]]->name);
    add_unmatched_note(check, unmatched);
    trace_back_to_integers(graph, recorded->taps, tapped);
    return true;
}

/* The same value in the pipeline's own lowered graph, which lacks dequantizers that only a tap reads. */
static int pipeline_value(const QcRecorded *recorded, int value) {
    const QcNode *writer = qc_graph_producer(recorded->graph, value);
    return qc_graph_find_value(
        recorded->check->pipeline->lowered,
        recorded->graph->values[qc_node_has(writer, QC_OP_DEQUANTIZE) ? writer->inputs[0] : value]->name);
}

QcNodeCheck *qc_recorded_node_of(const QcRecorded *recorded, int value) {
    return qc_check_writer_of(recorded->check, pipeline_value(recorded, value));
}

static int twin_of(const QcRecorded *recorded, int value) {
    const QcGraph *lowered = recorded->check->pipeline->lowered;
    for (int own = pipeline_value(recorded, value); own != QC_NONE;) {
        const QcNode *writer = qc_graph_producer(lowered, own);
        if (recorded->check->pairing->twin[own] != QC_NONE)
            return recorded->check->pairing->twin[own];
        own = writer && qc_is_float_cast(lowered, writer) ? writer->inputs[0] : QC_NONE;
    }
    return QC_NONE;
}

static bool rounds(const QcGraph *body) {
    QcQparams first = QC_UNQUANTIZED, qparams;
    for (int n = 0; n < body->n_nodes; n++) {
        if (qc_qparams_of_node(body, body->nodes[n], &qparams) &&
            (n == 0 ? qc_node_has(body->nodes[n], QC_OP_DEQUANTIZE) : qc_qparams_equal(first, qparams)))
            first = qparams;
        else if (!qc_node_has(body->nodes[n], QC_OP_MOVER | QC_OP_PICK | QC_OP_MEASURE | QC_OP_CAST) &&
                 !(qc_node_has(body->nodes[n], QC_OP_CLAMP) && body->nodes[n]->n_inputs == 1))
            return true;
    }
    return false;
}

/* A tensor at the end of a stretch that has no float twin cannot be judged, so it must not hide the
 * stretch. */
static void measure_depths(QcRecorded *recorded) {
    g_autofree int *depth = g_new0(int, recorded->graph->n_values + 1);
    const bool *is_data = recorded->is_data = qc_graph_data_values(recorded->graph);
    for (const QcStep *step = recorded->plan->steps; step < recorded->plan->steps + recorded->plan->n_steps;
         step++) {
        int behind = 0;
        for (int i = 0; i < step->body->n_inputs; i++)
            behind = MAX(behind, depth[step->inputs[i]]);
        for (int i = 0; i < step->body->n_outputs; i++) {
            int value = step->outputs[i];
            QcTap *tap = recorded->tap_of_value[value] == QC_NONE
                             ? NULL
                             : &g_array_index(recorded->taps, QcTap, recorded->tap_of_value[value]);
            if (tap)
                tap->depth = behind;
            recorded->replaced[value] = tap && (behind == 0 || tap->twin != QC_NONE);
            depth[value] = recorded->replaced[value] || !is_data[value] ? 0 : behind + rounds(step->body);
        }
    }
}

bool qc_taps_bind(QcRecorded *recorded, GError **error) {
    g_autoptr(QcGraph) graph = qc_graph_copy(recorded->check->pipeline->quantized);
    g_autofree bool *tapped = g_new0(bool, graph->n_values + 1);
    if (!collect_taps(recorded, tapped, error))
        return false;
    for (int value = 0; value < graph->n_values; value++)
        if (tapped[value])
            qc_graph_mark_output(graph, value);
    recorded->graph = qc_lower(graph);
    recorded->plan = qc_plan_new(recorded->graph, qc_kernel_exact);
    recorded->tap_of_value = qc_ids_new(recorded->graph->n_values);
    recorded->tap_of_node = qc_ids_new(recorded->check->n_nodes);
    recorded->replaced = g_new0(bool, recorded->graph->n_values + 1);
    for (guint i = 0; i < recorded->taps->len; i++) {
        QcTap *tap = &g_array_index(recorded->taps, QcTap, i);
        tap->value = qc_graph_find_value(recorded->graph, graph->values[tap->value]->name);
        tap->node = qc_recorded_node_of(recorded, tap->value);
        tap->twin = twin_of(recorded, tap->value);
        recorded->tap_of_value[tap->value] = (int)i;
        int *shown = tap->node && tap->twin != QC_NONE && qc_graph_producer(recorded->graph, tap->value)
                         ? &recorded->tap_of_node[tap->node->segment->index]
                         : NULL;
        if (shown && (*shown == QC_NONE || tap->value > g_array_index(recorded->taps, QcTap, *shown).value))
            *shown = (int)i;
    }
    measure_depths(recorded);
    return true;
}
