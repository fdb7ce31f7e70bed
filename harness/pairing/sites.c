#include "harness/pairing/sites.h"

#include "harness/pairing/factors.h"
#include "harness/pairing/flow.h"
#include "reference/passes/fusion.h"

typedef struct {
    const QcGraph *source;
    const QcMatching *matching;
    const QcReaders *readers;
    int *twins; /* by value of the source: the candidate's, or QC_NONE */
    bool *has_twin;
    QcShape *shapes;
    QcFrame *settings; /* both for the flow */
    QcFlow *flow;
    GArray *sites;
} Search;

static void clear_site(void *pointer) {
    QcSite *site = pointer;
    qc_gains_free(site->ours);
    qc_gains_free(site->theirs);
    qc_gains_free(site->smoothing);
    g_free(site->in);
    g_free(site->out);
}

static bool pair_gains(const Search *search, const QcNode *node, QcSite *site) {
    const QcGraph *candidate = search->matching->candidate;
    int output = QC_NONE, input = QC_NONE;
    if ((site->ours = qc_gains_from(search->source, search->readers, node, search->has_twin))) {
        input = search->twins[site->ours->input];
        output = search->twins[site->ours->output];
        if (qc_node_has(qc_graph_producer(candidate, output), QC_OP_ACTIVATION))
            output = qc_graph_producer(candidate, output)->inputs[0];
    } else if (qc_node_has(node, QC_OP_SCALE)) {
        /* One that the candidate lacks may have gone into a layer. It stands as a factor of 1. */
        site->ours = qc_gains_from(search->source, search->readers, node, NULL);
    }
    site->theirs = site->ours ? qc_gains_like(site->ours, candidate, input, output) : NULL;
    return site->theirs != NULL;
}

static QcGains *find_smoothing(const Search *search, const QcSite *site) {
    const QcMatching *matching = search->matching;
    int input = site->theirs->input,
        smoothed = site->ours->has_layer ? qc_smoothed_value(matching, input) : QC_NONE;
    if (smoothed == QC_NONE || smoothed != search->twins[site->ours->input])
        return NULL;
    g_autoptr(QcGains) smoothing = qc_gains_from(matching->candidate, matching->theirs.readers,
                                                 qc_graph_producer(matching->candidate, input), NULL);
    bool fits = smoothing && smoothing->channels == site->n_in &&
                smoothing->trailing_axes == site->ours->trailing_axes;
    return fits ? g_steal_pointer(&smoothing) : NULL;
}

static int *label_inputs(const Search *search, const QcSite *site) {
    if (site->smoothing || qc_node_has(site->ours->nodes[0], QC_OP_NORM))
        qc_flow_stop(search->flow, site->ours->input);
    if (!site->smoothing)
        return qc_flow_read(search->flow, site->ours->input, site->n_in, site->ours->trailing_axes);
    for (guint i = search->sites->len; i > 0; i--) {
        const QcSite *sibling = &g_array_index(search->sites, QcSite, i - 1);
        if (sibling->smoothing && sibling->smoothing->output == site->smoothing->output)
            return g_memdup2(sibling->in, site->n_in * sizeof(int));
    }
    return qc_flow_add_unknowns(search->flow, site->n_in);
}

/* The longest run from the node that differs. A factor may also cancel within a run, and still change a
 * twin. */
static bool pair_changed_gains(Search *search, const QcNode *node, QcSite *site) {
    bool paired = pair_gains(search, node, site);
    bool is_known =
        paired && site->ours->has_layer && search->matching->tensors[site->theirs->output].has_our_parameters;
    if (paired && !is_known && qc_weights_differ(site->ours, site->theirs))
        return true;
    /* A layer and its bias alone hide no factor that cancels within them. */
    bool checked_layer =
        paired && site->ours->has_layer && site->ours->n_nodes == 2 &&
        qc_node_has(site->ours->nodes[1], QC_OP_SHIFT) && site->theirs->n_nodes <= 2 &&
        !qc_node_has(site->theirs->nodes[site->theirs->n_nodes - 1], QC_OP_SCALE | QC_OP_FIXED_NORM);
    if (paired && site->ours->has_layer && qc_biases_agree(site->ours, site->theirs))
        search->matching->tensors[site->theirs->output].has_our_parameters = true;
    int end = paired && site->ours->n_nodes > 1 ? site->ours->output : QC_NONE;
    clear_site(site);
    *site = (QcSite){0};
    if (end == QC_NONE || checked_layer)
        return false;
    search->has_twin[end] = false;
    paired = pair_changed_gains(search, node, site);
    search->has_twin[end] = true;
    return paired;
}

/* Labels follow the shapes of a run, which a candidate without sites is spared. */
static void learn_shapes(const Search *search) {
    const QcMatching *matching = search->matching;
    qc_matching_run(matching);
    for (int value = 0; value < search->source->n_values; value++) {
        int same = qc_graph_find_value(matching->reference, search->source->values[value]->name);
        search->settings->at[value] =
            same == QC_NONE ? NULL : qc_tensor_ref(qc_tape_values(matching->floats)->at[same]);
        search->shapes[value] =
            same == QC_NONE ? (QcShape){QC_UNKNOWN} : qc_tape_shape(matching->floats, same);
    }
}

/* Marks its nodes as `taken`, if the node starts a site. */
static bool add_site(Search *search, const QcNode *node, bool *taken) {
    QcSite site = {0};
    if (!pair_changed_gains(search, node, &site))
        return false;
    if (search->sites->len == 0)
        learn_shapes(search);
    site.n_in = site.ours->groups * site.ours->group_inputs;
    site.smoothing = find_smoothing(search, &site);
    site.in = label_inputs(search, &site);
    site.out = qc_flow_add_unknowns(search->flow, site.ours->channels);
    qc_flow_write(search->flow, site.ours->output, site.out, site.ours->channels, site.ours->trailing_axes);
    for (int n = 0; n < site.ours->n_nodes; n++)
        taken[search->source->values[site.ours->nodes[n]->outputs[0]]->producer] = true;
    g_array_append_val(search->sites, site);
    return true;
}

static void relabel(const QcFlow *flow, int *labels, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        labels[i] = qc_set_of((int *)flow->ties->data, labels[i]);
}

QcSites qc_sites_find(const QcGraph *source, const QcMatching *matching) {
    g_autoptr(QcReaders) readers = qc_readers_new(source);
    g_autoptr(QcFrame) settings = qc_frame_new(source->n_values);
    g_autofree QcShape *shapes = g_new(QcShape, source->n_values + 1);
    g_autofree int *twins = qc_ids_new(source->n_values);
    g_autofree bool *has_twin = g_new0(bool, source->n_values + 1),
                    *taken = g_new0(bool, source->n_nodes + 1);
    for (int value = 0; value < source->n_values; value++) {
        int same = qc_graph_find_value(matching->reference, source->values[value]->name);
        twins[value] = same == QC_NONE ? QC_NONE : matching->claimant[same];
        has_twin[value] = twins[value] != QC_NONE;
    }
    g_autoptr(QcFlow) flow = qc_flow_new(source, shapes, settings);
    Search search = {source,   matching, readers,
                     twins,    has_twin, shapes,
                     settings, flow,     g_array_new(FALSE, FALSE, sizeof(QcSite))};
    g_array_set_clear_func(search.sites, clear_site);
    for (int n = 0; n < source->n_nodes; n++) {
        const QcNode *node = source->nodes[n];
        if (taken[n] || add_site(&search, node, taken))
            continue;
        if (qc_is_weighted(source, node))
            qc_flow_stop(flow, node->inputs[0]);
        qc_flow_through(flow, node);
    }
    for (int i = 0; i < source->n_outputs; i++)
        qc_flow_stop(flow, source->outputs[i]);
    for (guint i = 0; i < search.sites->len; i++) {
        QcSite *site = &g_array_index(search.sites, QcSite, i);
        relabel(flow, site->in, site->n_in);
        relabel(flow, site->out, site->ours->channels);
    }
    return (QcSites){search.sites, (int)flow->ties->len};
}

void qc_sites_clear(QcSites *sites) {
    g_array_unref(sites->sites);
}
