#include "harness/pairing/rescale.h"

#include "harness/pairing/sites.h"
#include "reference/passes.h"

typedef struct {
    const QcGraph *source;
    QcGraph *graph;
    const QcEstimate *factors; /* by label */
    int *smoothed;             /* by value of the candidate: the copy's, once it has that Mul too */
} Copy;

/* NULL if all are 1, unless `always`. */
static double *factors_of(const Copy *copy, const int *labels, int64_t count, bool always) {
    g_autofree double *factors = g_new(double, count);
    for (int64_t i = 0; i < count; i++) {
        factors[i] = exp(copy->factors[labels[i]].log);
        always |= factors[i] != 1;
    }
    return always ? g_steal_pointer(&factors) : NULL;
}

static int append_smoothing(Copy *copy, const QcSite *site, const double *factors) {
    int *smoothed = &copy->smoothed[site->smoothing->output];
    if (*smoothed != QC_NONE)
        return *smoothed;
    QcDtype dtype = copy->source->values[site->ours->input]->dtype;
    g_autofree char *name = g_strconcat(site->ours->nodes[0]->name, "/smoothing", NULL);
    QcShape shape = {site->ours->trailing_axes + 1, {site->n_in, 1, 1, 1, 1, 1, 1, 1}};
    int constant = qc_graph_add_constant(copy->graph, "smoothing", qc_tensor_from(dtype, shape, factors));
    QcNode *node = qc_graph_apply(copy->graph, "Mul", name, QC_IDS(site->ours->input, constant));
    g_clear_pointer(&node->sources[0], g_free); /* it stands for no node of the model */
    return *smoothed = node->outputs[0];
}

static void append_node(Copy *copy, const QcNode *node, const QcSite *site) {
    g_autofree double *factors =
        site && site->smoothing ? factors_of(copy, site->in, site->n_in, false) : NULL;
    int smoothed = factors ? append_smoothing(copy, site, factors) : QC_NONE;
    QcNode *appended = qc_graph_copy_node(copy->graph, node);
    if (factors)
        appended->inputs[0] = smoothed;
}

/* A Mul that the candidate lacks is left with factors of 1, if they did go into the layers. */
static void drop_if_idle(Copy *copy, const QcSite *site) {
    QcNode *node = copy->graph->nodes[copy->graph->values[site->ours->output]->producer];
    const QcTensor *factors =
        qc_graph_constant(copy->graph, node->inputs[node->inputs[0] == site->ours->input]);
    for (size_t i = 0; i < factors->count; i++)
        if (fabs(qc_tensor_get(factors, i) - 1) > 8 * qc_format(factors->dtype)->epsilon)
            return;
    node->op = g_intern_static_string("Identity");
    node->inputs[0] = site->ours->input;
    node->n_inputs = 1;
}

static bool rescale_site(Copy *copy, const QcSite *site) {
    g_autofree double *out = factors_of(copy, site->out, site->ours->channels, false);
    g_autofree double *in = factors_of(copy, site->in, site->n_in, out != NULL);
    if (!in)
        return false;
    qc_gains_rescale(site->ours, copy->graph, in, out);
    if (site->theirs->output == QC_NONE)
        drop_if_idle(copy, site);
    return true;
}

QcGraph *qc_rescale_source(const QcGraph *source, const QcMatching *matching, bool *disputed,
                           GPtrArray *notes) {
    g_auto(QcSites) sites = qc_sites_find(source, matching);
    g_autofree QcEstimate *factors = qc_sites_vote(&sites, disputed);
    qc_sites_polish(&sites, factors);
    g_autofree int *smoothed = qc_ids_new(matching->candidate->n_values);
    g_autoptr(QcGraph) graph = qc_graph_copy_values(source);
    Copy copy = {source, graph, factors, smoothed};
    const QcSite *first = (const QcSite *)sites.sites->data, *named = NULL;
    guint count = 0;
    for (int n = 0; n < source->n_nodes; n++) {
        bool starts = count < sites.sites->len && first[count].ours->nodes[0] == source->nodes[n];
        append_node(&copy, source->nodes[n], starts ? &first[count++] : NULL);
    }
    int rescaled = 0;
    for (guint i = 0; i < count; i++)
        if (rescale_site(&copy, &first[i]) && rescaled++ == 0)
            named = &first[i];
    if (!named)
        return NULL;
    g_autofree char *more = rescaled > 1 ? g_strdup_printf(" and %d more", rescaled - 1) : g_strdup("");
    g_ptr_array_add(
        notes, g_strdup_printf("the candidate rescales the channels of '%s'%s by factors that "
                               "cancel, as equalization and SmoothQuant do; the float model was rescaled "
                               "alike, which changes its inner tensors and not its outputs",
                               named->ours->nodes[0]->name, more));
    return qc_graph_fold(graph, NULL);
}
