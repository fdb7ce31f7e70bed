/* Turns matched tensors into anchors. One real tensor may take several forms in the subject: as computed,
 * quantized, dequantized, cast. Its segment ends in the last form that all its readers share. */
#include "harness/pairing/anchors.h"

#include "harness/subject/job/ends.h"

static bool only_converts(const QcGraph *graph, const QcNode *node) {
    QcQparams qparams;
    return node && (qc_qparams_of_node(graph, node, &qparams) || qc_is_float_cast(graph, node));
}

static int first_form(const QcGraph *graph, int value) {
    while (only_converts(graph, qc_graph_producer(graph, value)))
        value = qc_graph_producer(graph, value)->inputs[0];
    return value;
}

/* The next form: a float's one quantizer or narrowing cast, or the requantization of an integer. */
static int next_form(const QcGraph *graph, const QcReaders *readers, int value) {
    int next = QC_NONE, count = 0;
    for (int i = readers->first[value]; i < readers->first[value + 1]; i++) {
        const QcNode *reader = graph->nodes[readers->nodes[i]];
        if (!only_converts(graph, reader) || reader->inputs[0] != value)
            continue;
        if (qc_node_has(reader, QC_OP_DEQUANTIZE)) {
            int again = qc_readers_sole(readers, reader->outputs[0]);
            bool requantized = qc_readers_count(readers, value) == 1 && again != QC_NONE &&
                               qc_node_is(graph->nodes[again], "QuantizeLinear") &&
                               only_converts(graph, graph->nodes[again]);
            return requantized ? graph->nodes[again]->outputs[0] : QC_NONE;
        }
        if (qc_dtype_size(graph->values[reader->outputs[0]]->dtype) <
                qc_dtype_size(graph->values[value]->dtype) ||
            qc_node_is(reader, "QuantizeLinear")) {
            next = reader->outputs[0];
            count++;
        }
    }
    return count == 1 ? next : QC_NONE;
}

static bool is_visible(const QcPlan *plan, int value) {
    return !qc_graph_producer(plan->graph, value) || qc_plan_writer(plan, value) != QC_NONE;
}

typedef struct {
    QcPairing *pairing;
    const QcPipeline *pipeline;
    const QcReaders *readers;
    int *ends;
} Anchors;

/* A range stands for a ReLU only to those who read the integers. */
static bool escapes_its_range(const Anchors *anchors, int reference_value, int first) {
    const QcGraph *graph = anchors->pipeline->lowered;
    if (!qc_node_has(qc_graph_producer(anchors->pipeline->reference, reference_value), QC_OP_CLAMP) ||
        qc_node_has(qc_graph_producer(graph, first), QC_OP_CLAMP))
        return false;
    for (int i = anchors->readers->first[first]; i < anchors->readers->first[first + 1]; i++)
        if (!qc_node_has(graph->nodes[anchors->readers->nodes[i]],
                         QC_OP_QUANTIZE | QC_OP_CAST | QC_OP_MEASURE))
            return true;
    return false;
}

static void anchor(Anchors *anchors, int reference_value, int subject_value) {
    const QcGraph *graph = anchors->pipeline->lowered;
    int *twin = anchors->pairing->twin, first = first_form(graph, subject_value);
    if (anchors->ends[reference_value] != QC_NONE)
        return;
    /* An output that is another tensor's twin, or an input passed straight on, still gets a segment. */
    if (twin[first] != QC_NONE) {
        if (anchors->readers->is_output[subject_value])
            anchors->ends[reference_value] = subject_value;
        return;
    }
    for (int form = first; form != QC_NONE; form = next_form(graph, anchors->readers, form)) {
        if (is_visible(anchors->pipeline->plan, form)) {
            twin[form] = reference_value;
            anchors->ends[reference_value] = form;
            if (form == first && escapes_its_range(anchors, reference_value, first))
                break;
        }
    }
}

int *qc_anchors_place(QcPairing *pairing, const QcPipeline *pipeline, const char *const *matches,
                      GError **error) {
    const QcGraph *reference = pipeline->reference, *subject = pipeline->lowered;
    g_autofree int *inputs = qc_pair_inputs(reference, subject, error);
    pairing->outputs = inputs ? qc_pair_outputs(reference, subject, error) : NULL;
    if (!pairing->outputs)
        return NULL;
    g_autoptr(QcReaders) readers = qc_readers_new(subject);
    g_autofree bool *is_data = qc_graph_data_values(reference);
    pairing->twin = qc_ids_new(subject->n_values);
    pairing->views = g_new(QcView, subject->n_values + 1);
    for (int value = 0; value < subject->n_values; value++)
        pairing->views[value] = (QcView){subject->values[value]->dtype, qc_written_qparams(subject, value)};
    Anchors anchors = {pairing, pipeline, readers, qc_ids_new(reference->n_values)};
    for (int i = 0; i < reference->n_inputs; i++)
        anchor(&anchors, reference->inputs[i], subject->inputs[inputs[i]]);
    for (int i = 0; i < reference->n_outputs; i++) {
        pairing->outputs[i] = subject->outputs[pairing->outputs[i]];
        anchor(&anchors, reference->outputs[i], pairing->outputs[i]);
    }
    for (int value = 0; value < reference->n_values; value++) {
        int match = matches[value] ? qc_graph_find_value(subject, matches[value]) : QC_NONE;
        if (match != QC_NONE && !readers->is_output[match] && is_data[value] &&
            qc_dtype_is_float(reference->values[value]->dtype) && is_visible(pipeline->reference_plan, value))
            anchor(&anchors, value, match);
    }
    return anchors.ends;
}

const char **qc_match_by_name(const QcPipeline *pipeline) {
    const char **matches = g_new0(const char *, pipeline->reference->n_values + 1);
    for (int value = 0; value < pipeline->reference->n_values; value++)
        matches[value] = pipeline->reference->values[value]->name;
    return matches;
}
