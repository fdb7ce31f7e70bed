/* A stretch is a set of tensors joined by nodes that work in any layout, and only its borders need
 * Transposes. It is turned if that leaves fewer of those that the model does not have. So a file with the
 * model's own structure stays as it is. */
#include "quantized/import/turn.h"
#include "reference/ops/traits.h"
#include "reference/passes.h"

enum { MAX_ORDERS_TRIED = 4, MAX_CONVERSIONS = 4 };

typedef struct {
    const QcGraph *graph;
    QcReaders *readers;
    bool *is_data;
    bool *turns; /* by node */
} Side;

typedef struct {
    Side file, model;
    GHashTable *native;  /* the signatures of the model's Transposes */
    int *stretch;        /* by value: its stretch's first value */
    int *next;           /* by value: the next one of its stretch */
    QcAxisOrder *orders; /* by stretch: what makes its new tensors from the file's; of rank 0 if they stay */
} Layout;

QcAxisOrder qc_axis_order_inverse(QcAxisOrder order) {
    QcAxisOrder inverse = {order.rank};
    for (int axis = 0; axis < order.rank; axis++)
        inverse.axes[order.axes[axis]] = axis;
    return inverse;
}

static bool moves_nothing(QcAxisOrder order) {
    for (int axis = 0; axis < order.rank; axis++)
        if (order.axes[axis] != axis)
            return false;
    return true;
}

static QcAxisOrder chain(QcAxisOrder first, QcAxisOrder second) {
    QcAxisOrder both = second.rank ? second : first;
    for (int axis = 0; first.rank && axis < second.rank; axis++)
        both.axes[axis] = first.axes[second.axes[axis]];
    return both;
}

void qc_append_transpose(QcGraph *graph, QcAxisOrder order, int input, int output) {
    bool idle = moves_nothing(order);
    QcNode *node = qc_graph_add_node(graph, idle ? "Identity" : "Transpose", NULL, &input, 1, &output, 1);
    int64_t perm[QC_MAX_RANK];
    for (int axis = 0; axis < order.rank; axis++)
        perm[axis] = order.axes[axis];
    if (!idle)
        qc_node_set_ints(node, "perm", perm, order.rank);
}

/* Of rank 0 unless the node transposes data. */
static QcAxisOrder order_of(const Side *side, const QcNode *node) {
    if (!qc_node_has(node, QC_OP_PERMUTE) || node->outputs[0] == QC_NONE || !side->is_data[node->inputs[0]])
        return (QcAxisOrder){0};
    int count = 0;
    const int64_t *perm = qc_node_ints(node, "perm", &count);
    QcAxisOrder order = {MAX(side->graph->values[node->inputs[0]]->shape.rank, 0)};
    for (int axis = 0; axis < order.rank; axis++)
        order.axes[axis] =
            count == order.rank ? (int)(perm[axis] + order.rank) % order.rank : order.rank - 1 - axis;
    return order;
}

static Side side_of(const QcGraph *graph) {
    Side side = {graph, qc_readers_new(graph), qc_graph_data_values(graph), g_new(bool, graph->n_nodes + 1)};
    for (int n = 0; n < graph->n_nodes; n++)
        side.turns[n] = qc_node_can_turn(graph, side.is_data, graph->nodes[n]);
    return side;
}

static void clear_side(Side *side) {
    qc_readers_free(side->readers);
    g_free(side->is_data);
    g_free(side->turns);
}

/* Whether a node that works in any layout reads the value, quantizers and casts aside. */
static bool feeds_stretch(const Side *side, int value, int conversions) {
    for (int i = side->readers->first[value]; i < side->readers->first[value + 1]; i++) {
        int index = side->readers->nodes[i];
        const QcNode *reader = side->graph->nodes[index];
        if (side->turns[index] &&
            (!qc_node_has(reader, QC_OP_QDQ | QC_OP_CAST) ||
             (conversions > 0 && feeds_stretch(side, reader->outputs[0], conversions - 1))))
            return true;
    }
    return false;
}

/* What tells one Transpose from another in both graphs. The batch size may be fixed in only one. */
static char *signature(QcAxisOrder order, QcShape result, bool starts_stretch) {
    GString *text = g_string_new(starts_stretch ? "+" : "-");
    for (int axis = 0; axis < order.rank; axis++)
        g_string_append_printf(text, " %d:%d", order.axes[axis],
                               order.axes[axis] ? (int)result.dims[axis] : 0);
    return g_string_free(text, FALSE);
}

static void note_native(Layout *layout, const QcNode *node) {
    QcAxisOrder order = order_of(&layout->model, node);
    if (order.rank == 0)
        return;
    bool starts_stretch = feeds_stretch(&layout->model, node->outputs[0], MAX_CONVERSIONS);
    g_hash_table_add(layout->native,
                     signature(order, layout->model.graph->values[node->outputs[0]]->shape, starts_stretch));
}

/* The Transpose by `order` that gives the file's `value` in the order `held`. */
static bool is_foreign(const Layout *layout, QcAxisOrder order, int value, QcAxisOrder held,
                       bool starts_stretch) {
    if (moves_nothing(order))
        return false;
    QcShape shape = layout->file.graph->values[value]->shape, result = shape;
    for (int axis = 0; axis < held.rank; axis++)
        result.dims[axis] = shape.dims[held.axes[axis]];
    g_autofree char *text = signature(order, result, starts_stretch);
    return !g_hash_table_contains(layout->native, text);
}

static QcAxisOrder held_as(const Layout *layout, int value) {
    return layout->orders[layout->stretch[value]];
}

/* What a Transpose of the file becomes between its two stretches. */
static QcAxisOrder bridged(const Layout *layout, const QcNode *transpose) {
    QcAxisOrder back = qc_axis_order_inverse(held_as(layout, transpose->inputs[0]));
    return chain(chain(back, order_of(&layout->file, transpose)), held_as(layout, transpose->outputs[0]));
}

static bool bridge_is_foreign(const Layout *layout, const QcNode *transpose) {
    int output = transpose->outputs[0];
    return is_foreign(layout, bridged(layout, transpose), output, held_as(layout, output),
                      feeds_stretch(&layout->file, output, MAX_CONVERSIONS));
}

static bool is_written_turned(const Side *file, int value) {
    const QcNode *writer = qc_graph_producer(file->graph, value);
    return writer && file->turns[file->graph->values[value]->producer] &&
           qc_output_turns(file->graph, writer, 0);
}

/* One at the start costs a little more, since it parts a layer from its activation and its quantizer. */
static double border_cost(const Layout *layout, int value) {
    const double AT_START = 1.001;
    const Side *file = &layout->file;
    const QcNode *writer = qc_graph_producer(file->graph, value);
    QcAxisOrder held = held_as(layout, value);
    double cost = 0;
    if (order_of(file, writer).rank > 0)
        cost += AT_START * bridge_is_foreign(layout, writer);
    else if (!is_written_turned(file, value))
        cost += AT_START * is_foreign(layout, held, value, held, feeds_stretch(file, value, MAX_CONVERSIONS));
    bool leaves = file->readers->is_output[value];
    for (int i = file->readers->first[value]; i < file->readers->first[value + 1]; i++) {
        const QcNode *reader = file->graph->nodes[file->readers->nodes[i]];
        if (order_of(file, reader).rank > 0)
            cost += bridge_is_foreign(layout, reader);
        else
            leaves |= !file->turns[file->readers->nodes[i]];
    }
    return cost + (leaves && is_foreign(layout, qc_axis_order_inverse(held), value, (QcAxisOrder){0}, false));
}

static double cost_in(Layout *layout, int stretch, QcAxisOrder order) {
    layout->orders[stretch] = order;
    double cost = 0;
    for (int value = stretch; value != QC_NONE; value = layout->next[value])
        cost += border_cost(layout, value);
    return cost;
}

static void propose(GArray *orders, QcAxisOrder order) {
    bool known = moves_nothing(order) || orders->len == MAX_ORDERS_TRIED;
    for (guint i = 0; !known && i < orders->len; i++)
        known = moves_nothing(chain(order, qc_axis_order_inverse(g_array_index(orders, QcAxisOrder, i))));
    if (!known)
        g_array_append_val(orders, order);
}

/* Tries the orders that would do away with a Transpose at its border. */
static bool choose_order(Layout *layout, int stretch) {
    const Side *file = &layout->file;
    g_autoptr(GArray) orders = g_array_new(FALSE, FALSE, sizeof(QcAxisOrder));
    for (int value = stretch; value != QC_NONE; value = layout->next[value]) {
        const QcNode *writer = qc_graph_producer(file->graph, value);
        if (order_of(file, writer).rank > 0)
            propose(orders, qc_axis_order_inverse(bridged(layout, writer)));
        for (int i = file->readers->first[value]; i < file->readers->first[value + 1]; i++)
            if (order_of(file, file->graph->nodes[file->readers->nodes[i]]).rank > 0)
                propose(orders, bridged(layout, file->graph->nodes[file->readers->nodes[i]]));
    }
    QcAxisOrder best = {0};
    double lowest = orders->len > 0 ? cost_in(layout, stretch, best) : 0;
    for (guint i = 0; i < orders->len; i++) {
        double cost = cost_in(layout, stretch, g_array_index(orders, QcAxisOrder, i));
        best = cost < lowest ? g_array_index(orders, QcAxisOrder, i) : best;
        lowest = MIN(cost, lowest);
    }
    layout->orders[stretch] = best;
    return best.rank > 0;
}

static void join(int *parents, int *first, int value) {
    *first = qc_sets_join(parents, *first == QC_NONE ? value : *first, value);
}

static void find_stretches(Layout *layout) {
    const Side *file = &layout->file;
    int *parents = layout->stretch;
    for (int value = 0; value < file->graph->n_values; value++)
        parents[value] = value;
    for (int n = 0; n < file->graph->n_nodes; n++) {
        const QcNode *node = file->graph->nodes[n];
        int first = QC_NONE;
        for (int i = 0; file->turns[n] && i < node->n_inputs; i++)
            if (qc_input_turns(file->graph, file->is_data, node, i))
                join(parents, &first, node->inputs[i]);
        for (int i = 0; file->turns[n] && i < node->n_outputs; i++)
            if (qc_output_turns(file->graph, node, i))
                join(parents, &first, node->outputs[i]);
    }
    for (int value = file->graph->n_values - 1; value >= 0; value--) {
        int root = parents[value] = qc_set_of(parents, value);
        if (root != value) {
            layout->next[value] = layout->next[root];
            layout->next[root] = value;
        }
    }
}

/* Each tensor of a turned stretch gets both forms, and pruning takes the one that nothing reads. */
static void append_node(const Layout *layout, QcExpansion *e, int index, const int *ids) {
    const Side *file = &layout->file;
    const QcNode *node = e->node = file->graph->nodes[index];
    g_autofree int *inputs = g_memdup2(node->inputs, node->n_inputs * sizeof(int));
    g_autofree int *outputs = g_memdup2(node->outputs, node->n_outputs * sizeof(int));
    QcAxisOrder order = {0};
    for (int i = 0; file->turns[index] && i < node->n_inputs; i++) {
        if (qc_input_turns(file->graph, file->is_data, node, i)) {
            order = held_as(layout, inputs[i]);
            inputs[i] = ids[inputs[i]];
        }
    }
    for (int i = 0; order.rank > 0 && i < node->n_outputs; i++)
        outputs[i] = qc_output_turns(file->graph, node, i) ? ids[outputs[i]] : outputs[i];
    if (order.rank > 0) {
        qc_append_turned(e, file->is_data, order, inputs, outputs);
    } else if (order_of(file, node).rank > 0 &&
               (ids[inputs[0]] != inputs[0] || ids[outputs[0]] != outputs[0])) {
        outputs[0] = ids[outputs[0]];
        qc_append_transpose(e->graph, bridged(layout, node), ids[inputs[0]], outputs[0]);
    } else {
        qc_graph_copy_node(e->graph, node);
    }
    for (int i = 0; i < node->n_outputs; i++) {
        int value = node->outputs[i];
        if (value != QC_NONE && outputs[i] != value)
            qc_append_transpose(e->graph, qc_axis_order_inverse(held_as(layout, value)), ids[value], value);
        else if (value != QC_NONE && ids[value] != value)
            qc_append_transpose(e->graph, held_as(layout, value), value, ids[value]);
    }
}

static QcGraph *turn_stretches(const Layout *layout, GHashTable *turned, GError **error) {
    const Side *file = &layout->file;
    const QcGraph *graph = file->graph;
    g_autoptr(QcGraph) result = qc_graph_copy_values(graph);
    g_autofree int *ids = qc_ids_new(graph->n_values); /* of the form in which its stretch holds a value */
    for (int value = 0; value < graph->n_values; value++) {
        QcAxisOrder order = held_as(layout, value);
        ids[value] = value;
        if (order.rank == 0)
            continue;
        const char *name = graph->values[value]->name;
        g_autofree char *other = g_strconcat(name, "/turned", NULL);
        bool takes_name = is_written_turned(file, value) && !file->readers->is_output[value];
        ids[value] = qc_graph_add_value(result, other);
        if (takes_name) {
            g_autofree char *former = g_strdup_printf("%s/unturned", result->values[ids[value]]->name);
            qc_graph_rename_value(result, value, former);
            qc_graph_rename_value(result, ids[value], name);
            g_hash_table_insert(turned, g_strdup(name), g_memdup2(&order, sizeof order));
        }
        if (!qc_graph_producer(graph, value))
            qc_append_transpose(result, order, value, ids[value]);
    }
    QcExpansion e = {.graph = result};
    for (int n = 0; n < graph->n_nodes; n++)
        append_node(layout, &e, n, ids);
    return qc_graph_fold(result, error);
}

QcGraph *qc_adopt_layout(const QcGraph *graph, const QcGraph *model, GHashTable *turned, GError **error) {
    g_autoptr(GHashTable) native = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autofree int *stretch = qc_ids_new(graph->n_values), *next = qc_ids_new(graph->n_values);
    g_autofree QcAxisOrder *orders = g_new0(QcAxisOrder, graph->n_values + 1);
    Layout layout = {side_of(graph), side_of(model), native, stretch, next, orders};
    for (int n = 0; n < model->n_nodes; n++)
        note_native(&layout, model->nodes[n]);
    find_stretches(&layout);
    bool turns = false;
    for (int value = 0; value < graph->n_values; value++)
        turns |= stretch[value] == value && layout.file.is_data[value] && choose_order(&layout, value);
    QcGraph *result = turns ? turn_stretches(&layout, turned, error) : qc_graph_copy(graph);
    clear_side(&layout.file);
    clear_side(&layout.model);
    return result;
}
