/* A segment that differs from its source leaves its tensor altered. The alteration is carried on through the
 * segments that read it, until one of them cancels it. Segments that it ties together are a region, which is
 * excused only if every path out of it cancels. */
#include "harness/ladder/rungs/rewrites.h"

#include "harness/ladder/causes/detectors.h"

enum { MAX_REGION = 128 };         /* segments behind one tensor; each try replays them all */
static const double CANCELLED = 4; /* how much the error must grow when the alteration is taken away */

typedef struct {
    bool altered, cancels;
    bool failed; /* of a region's root */
    int parent;  /* towards that root */
} State;

typedef struct {
    QcCheck *check;
    const QcFrame *floats;
    State *states; /* by segment */
} Search;

static int root_of(State *states, int index) {
    while (states[index].parent != index)
        index = states[index].parent = states[states[index].parent].parent;
    return index;
}

static int altered_input(const Search *search, int index, guint input) {
    const QcNodeCheck *writer = qc_check_input_node(search->check, &search->check->nodes[index], input);
    return writer && search->states[writer->segment->index].altered ? writer->segment->index : QC_NONE;
}

/* Appends a segment's subject, after those of its altered inputs but for `spared`. Gives its output. */
static int append_subject(const Search *search, QcGraph *graph, GHashTable *outputs, int index, int spared) {
    const QcSegment *segment = search->check->nodes[index].segment;
    const QcGraph *subject = segment->subject;
    const int *known = g_hash_table_lookup(outputs, segment);
    if (known)
        return *known;
    g_autofree int *inputs = qc_ids_new(subject->n_inputs);
    for (int i = 0; i < subject->n_inputs; i++) {
        const QcValue *input = subject->values[subject->inputs[i]];
        const QcNodeCheck *writer = qc_check_node_of(search->check, input->name);
        int from = writer ? writer->segment->index : QC_NONE;
        if (from != QC_NONE && from < index && from != spared && search->states[from].altered)
            inputs[i] = append_subject(search, graph, outputs, from, spared);
        else
            inputs[i] = qc_input_named(graph, input);
    }
    g_autofree int *ids = qc_graph_inline(graph, subject, inputs);
    g_hash_table_insert(outputs, (void *)segment, g_memdup2(&ids[subject->outputs[0]], sizeof(int)));
    return ids[subject->outputs[0]];
}

static QcGraph *merged_subject(const Search *search, int index, int spared) {
    g_autoptr(QcGraph) graph = qc_graph_new("merged");
    g_autoptr(GHashTable) outputs = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    qc_graph_mark_output(graph, append_subject(search, graph, outputs, index, spared));
    return qc_strip_quantizers(graph, true);
}

static double error_of(const QcProbe *probe, const QcGraph *graph, QcWindow window) {
    g_autoptr(QcTensor) output = qc_replay(probe, graph, NULL);
    return qc_residual(probe, output, window, QC_WORKING_FORMAT).energy;
}

/* Two small faults may stay within rounding together, but then each is no worse alone. */
static bool cancels(const Search *search, const QcProbe *probe, int input) {
    const QcSegment *segment = probe->node->segment;
    QcWindow window = qc_window_of(segment->view.qparams);
    g_autoptr(QcGraph) merged = merged_subject(search, segment->index, QC_NONE);
    g_autoptr(QcGraph) alone = merged_subject(search, segment->index, input);
    double apart = error_of(probe, alone, window);
    return apart > 0 && apart > CANCELLED * error_of(probe, merged, window) &&
           qc_output_within_rounding(probe, merged, window);
}

static bool ends_in_activation(const QcGraph *graph) {
    return qc_node_has(qc_graph_producer(graph, graph->outputs[0]), QC_OP_ACTIVATION);
}

static bool differs(QcProbe *probe) {
    const QcSegment *segment = probe->node->segment;
    const QcGraph *subject = segment->bare;
    g_autoptr(QcComparison) comparison = qc_compare_parameters(segment->source, subject);
    /* A ReLU may have moved up past a pool or a Concat. */
    if (ends_in_activation(subject) && !ends_in_activation(segment->source))
        return true;
    if (segment->reference_steps->len <= 1 && segment->steps->len <= 1)
        return !qc_parameters_agree(comparison);
    if (segment->source->n_nodes == 1 && subject->n_nodes == 1 && qc_parameters_agree(comparison))
        return false;
    probe->expected = probe->expected ? probe->expected : qc_replay(probe, segment->source, NULL);
    const QcGraph *with_floors = segment->floored ? segment->floored : subject;
    bool may_differ =
        !qc_parameters_agree(comparison) || segment->reference_steps->len > 1 || !comparison->actual;
    return may_differ && probe->expected &&
           !qc_output_within_rounding(probe, with_floors, qc_window_of(segment->view.qparams));
}

/* Joins the segment to the regions of its altered inputs. Gives one of those, or QC_NONE. */
static int join_inputs(const Search *search, int index, int *sizes) {
    State *states = search->states;
    int found = QC_NONE;
    for (guint i = 0; i < search->check->nodes[index].segment->inputs->len; i++) {
        int input = altered_input(search, index, i), root = input == QC_NONE ? index : root_of(states, input);
        found = found == QC_NONE ? input : found;
        if (root == index)
            continue;
        states[root].parent = index;
        states[index].failed |= states[root].failed;
        sizes[index] += sizes[root];
    }
    return found;
}

static void visit(const Search *search, int index, int *sizes) {
    State *state = &search->states[index];
    QcProbe probe = {search->check, &search->check->nodes[index], search->floats};
    const QcSegment *segment = probe.node->segment;
    state->parent = index;
    sizes[index] = 1;
    int input = join_inputs(search, index, sizes);
    if (input == QC_NONE) {
        state->altered = differs(&probe);
    } else if (!state->failed && sizes[index] <= MAX_REGION &&
               (probe.expected = qc_replay(&probe, segment->source, NULL))) {
        state->cancels = cancels(search, &probe, input);
        /* A layer with the source's own weights cannot be meant for altered inputs. */
        state->failed = !state->cancels && qc_count_layers(segment->source) > 0 && !differs(&probe);
        state->altered = !state->cancels && !state->failed;
    } else {
        state->failed = true;
    }
    qc_tensor_unref(probe.expected);
}

/* Gives, by segment, its part in a rewrite that is excused. */
static State *find_rewrites(QcCheck *check, const QcFrame *floats) {
    const QcGraph *reference = check->pipeline->reference;
    Search search = {check, floats, g_new0(State, check->n_nodes + 1)};
    State *states = search.states;
    g_autofree int *sizes = g_new(int, check->n_nodes + 1);
    for (int i = 0; i < check->n_nodes; i++) {
        qc_check_describe(check, &check->nodes[i], floats, 1);
        visit(&search, i, sizes);
    }
    for (int i = 0; i < reference->n_outputs; i++) {
        int index = check->pairing->of_reference[reference->outputs[i]];
        if (index != QC_NONE && states[index].altered)
            states[root_of(states, index)].failed = true;
    }
    for (int i = 0; i < check->n_nodes; i++) {
        int root = root_of(states, i);
        if (states[root].failed || sizes[root] == 1)
            states[i].altered = states[i].cancels = false;
    }
    return states;
}

QcPairing *qc_pair_past_rewrites(const QcJob *job, const QcPipeline *pipeline, const char **matches,
                                 const QcFrame *inputs, GError **error) {
    g_autoptr(QcPairing) first = qc_pairing_new(pipeline, matches, error);
    g_autoptr(QcFrame) floats =
        first ? qc_plan_run(pipeline->reference_plan, inputs->at, (QcRunOptions){.keep_all = true}, error)
              : NULL;
    if (!floats)
        return NULL;
    g_autoptr(QcResult) scratch = qc_result_new("");
    g_autoptr(QcCheck) check = qc_check_new(job, pipeline, first, scratch, NULL);
    g_autofree State *states = find_rewrites(check, floats);
    bool found = false;
    for (int i = 0; i < check->n_nodes; i++) {
        found |= states[i].altered;
        if (states[i].altered)
            matches[check->nodes[i].segment->reference_value] = NULL;
    }
    QcPairing *pairing = found ? qc_pairing_new(pipeline, matches, error) : g_steal_pointer(&first);
    for (int i = 0; pairing && i < check->n_nodes; i++) {
        int index = pairing->of_reference[check->nodes[i].segment->reference_value];
        if (states[i].cancels && index != QC_NONE)
            ((QcSegment *)pairing->segments->pdata[index])->rewritten = true;
    }
    return pairing;
}
