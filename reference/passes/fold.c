/* Folding: values whose contents are known become constants, and nodes that only pass a value on go. */
#include "reference/passes.h"
#include "reference/passes/infer.h"

typedef struct {
    const QcGraph *graph;
    const QcFacts *facts;
    const QcReaders *readers;
    QcGraph *folded;
    int *origin;  /* by value: the one that it is a copy of, or itself */
    int *carrier; /* by value: the one that stands for it in the folded graph */
} Fold;

static bool is_known(const Fold *fold, const QcNode *node) {
    for (int i = 0; i < node->n_outputs; i++)
        if (node->outputs[i] != QC_NONE && !fold->facts->contents->at[node->outputs[i]])
            return false;
    return true;
}

static bool is_used(const Fold *fold, int value) {
    return value != QC_NONE &&
           (qc_readers_count(fold->readers, value) > 0 || fold->readers->is_output[value]);
}

static bool passes_on(const Fold *fold, const QcNode *node) {
    if (node->n_inputs == 0 || node->inputs[0] == QC_NONE || node->outputs[0] == QC_NONE ||
        is_known(fold, node))
        return false;
    if (!qc_node_is(node, "Dropout"))
        return qc_node_has(node, QC_OP_IDENTITY);
    int training = qc_node_input(node, 2);
    bool at_rest = training == QC_NONE || (fold->facts->contents->at[training] &&
                                           qc_tensor_max_abs(fold->facts->contents->at[training]) == 0);
    return at_rest && (node->n_outputs < 2 || !is_used(fold, node->outputs[1]));
}

/* Where a graph output is a copy of an inner value, that value's node writes the output itself. */
static void trace_copies(Fold *fold) {
    const QcGraph *graph = fold->graph;
    for (int value = 0; value < graph->n_values; value++)
        fold->origin[value] = fold->carrier[value] = value;
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        if (!passes_on(fold, node))
            continue;
        int copy = node->outputs[0], origin = fold->origin[copy] = fold->origin[node->inputs[0]];
        if (fold->readers->is_output[copy] && qc_graph_producer(graph, origin) &&
            !fold->readers->is_output[fold->carrier[origin]])
            fold->carrier[origin] = copy;
    }
    for (int value = 0; value < graph->n_values; value++)
        fold->carrier[value] = fold->carrier[fold->origin[value]];
}

static bool stays_in_place(int64_t dim, QcShape input, int axis) {
    return dim != QC_UNKNOWN && axis < input.rank && dim == input.dims[axis];
}

/* Spells a Reshape's partly known target with 0 for sizes that stay in place, and -1 for one other. */
static QcTensor *constant_target(const Fold *fold, const QcNode *node) {
    const QcTensor *partial = fold->facts->partials->at[node->inputs[1]];
    if (!partial)
        return NULL;
    QcShape input = fold->facts->operands[node->inputs[0]].shape;
    QcShape output = fold->facts->operands[node->outputs[0]].shape;
    g_autoptr(QcTensor) target = qc_tensor_copy(partial);
    int64_t *dims = target->data;
    int open = 0;
    bool may_be_empty = false; /* then a -1 could stand for any size */
    for (int axis = 0; axis < (int)target->count; axis++) {
        if (dims[axis] == 0 && qc_node_int(node, "allowzero", 0) != 0)
            return NULL;
        if (qc_is_symbolic(dims[axis]))
            dims[axis] = stays_in_place(dims[axis] - QC_PARTIAL_BASE, input, axis) ? 0 : -1;
        else if (dims[axis] == -1 && axis < output.rank && output.dims[axis] > 0)
            dims[axis] = output.dims[axis];
        open += dims[axis] == -1;
        may_be_empty |= dims[axis] == 0 && axis < input.rank &&
                        qc_multiple_of(input.dims[axis]).number > fold->facts->n_input_symbols;
    }
    return open <= !may_be_empty ? g_steal_pointer(&target) : NULL;
}

static void settle_reshape(const Fold *fold, const QcNode *node, QcNode *copy) {
    if (node->outputs[0] == QC_NONE || fold->facts->operands[node->outputs[0]].dtype == QC_UNDEFINED)
        return;
    QcTensor *target = qc_node_is(node, "Reshape") ? constant_target(fold, node) : NULL;
    if (target) {
        g_autofree char *name = g_strconcat(fold->graph->values[node->outputs[0]]->name, "_shape", NULL);
        copy->inputs[1] = qc_graph_add_constant(fold->folded, name, target);
        qc_node_remove_attribute(copy, "allowzero");
    }
}

static void keep_node(const Fold *fold, const QcNode *node) {
    g_autofree int *inputs = qc_ids_translate(node->inputs, node->n_inputs, fold->carrier);
    g_autofree int *outputs = qc_ids_translate(node->outputs, node->n_outputs, fold->carrier);
    QcNode rewired = *node;
    rewired.inputs = inputs;
    rewired.outputs = outputs;
    settle_reshape(fold, node, qc_graph_copy_node(fold->folded, &rewired));
}

static void fold_node(const Fold *fold, const QcNode *node) {
    if (is_known(fold, node)) {
        for (int i = 0; i < node->n_outputs; i++)
            if (node->outputs[i] != QC_NONE)
                qc_value_hold(fold->folded->values[node->outputs[i]],
                              qc_tensor_ref(fold->facts->contents->at[node->outputs[i]]));
    } else if (!passes_on(fold, node)) {
        keep_node(fold, node);
    } else {
        /* An output that copies an input or another output needs a node to give it its name. */
        int copy = node->outputs[0], source = fold->carrier[copy];
        if (fold->readers->is_output[copy] && source != copy)
            qc_graph_add_node(fold->folded, "Identity", node->name, &source, 1, &copy, 1);
    }
}

QcGraph *qc_graph_fold(const QcGraph *graph, GError **error) {
    if (!qc_graph_verify(graph, error))
        return NULL;
    g_autoptr(QcGraph) needed = qc_graph_prune(graph);
    g_autoptr(QcFacts) facts = qc_facts_new(needed, true, error);
    if (!facts)
        return NULL;
    g_autoptr(QcReaders) readers = qc_readers_new(needed);
    g_autoptr(QcGraph) folded = qc_graph_copy_values(needed);
    g_autofree int *origin = g_new(int, needed->n_values);
    g_autofree int *carrier = g_new(int, needed->n_values);
    Fold fold = {needed, facts, readers, folded, origin, carrier};
    trace_copies(&fold);
    for (int n = 0; n < needed->n_nodes; n++)
        fold_node(&fold, needed->nodes[n]);
    g_autoptr(QcGraph) pruned = qc_graph_prune(folded);
    return qc_graph_verify(pruned, error) && qc_graph_infer(pruned, error) ? g_steal_pointer(&pruned) : NULL;
}
