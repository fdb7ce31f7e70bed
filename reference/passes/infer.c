/* Static inference: one walk that gives each value its dtype, its shape and, where it can, its contents. */
#include "reference/passes/infer.h"

#include "reference/ops/op.h"
#include "reference/passes.h"

enum {
    SMALL_BYTES = 4 << 10,
    COSTLY_BYTES = 64 << 10,
    EINSUM_TERMS = 1 << 22,
    FREE_BYTES = 16 << 20,
    SPARE_BYTES = 256 << 20,
    GROWTH = 4
};

typedef struct {
    const QcGraph *graph;
    QcFacts *facts;
    GHashTable *symbols; /* indices into the names, plus 1, by the name's address */
    bool weights;
    size_t budget; /* bytes left for contents */
} Walk;

void qc_facts_free(QcFacts *facts) {
    if (!facts)
        return;
    g_free(facts->operands);
    qc_frame_free(facts->contents);
    qc_frame_free(facts->partials);
    g_ptr_array_unref(facts->names);
    g_free(facts);
}

bool qc_refuse_operators(const char *list, guint count, GError **error) {
    return qc_unsupported(error, "unsupported operator%s: %s; docs/operators.md lists those that qcheck runs",
                          count > 1 ? "s" : "", list);
}

static bool check_operators(const QcGraph *graph, GError **error) {
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    g_autoptr(GString) list = g_string_new(NULL);
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        if (!qc_operator_find(node->op) && g_hash_table_add(seen, (char *)node->op))
            g_string_append_printf(list, "%s%s (node '%s')", list->len ? ", " : "", node->op, node->name);
    }
    return list->len == 0 || qc_refuse_operators(list->str, g_hash_table_size(seen), error);
}

/* Converters write these for any unknown size, so two of them need not be equal. */
static bool is_placeholder(const char *name) {
    return !name || g_strv_contains((const char *const[]){"", "?", "-1", "None", "unk", NULL}, name);
}

static int64_t symbol_for(Walk *walk, const char *name) {
    GPtrArray *names = walk->facts->names;
    int64_t number = is_placeholder(name) ? 0 : GPOINTER_TO_UINT(g_hash_table_lookup(walk->symbols, name));
    if (number == 0) {
        g_ptr_array_add(names, (char *)name);
        number = names->len;
        g_hash_table_insert(walk->symbols, (char *)name, GUINT_TO_POINTER(number));
    }
    return qc_dim_of((QcMultiple){number, 1});
}

static bool learn_source(Walk *walk, int id, GError **error) {
    const QcValue *value = walk->graph->values[id];
    QcOperand *operand = &walk->facts->operands[id];
    *operand = (QcOperand){value->dtype, value->shape};
    if (value->constant) {
        *operand = (QcOperand){value->constant->dtype, value->constant->shape};
        walk->facts->contents->at[id] = qc_tensor_ref(value->constant);
        walk->budget += GROWTH * qc_tensor_bytes(value->constant);
    }
    for (int axis = 0; axis < operand->shape.rank; axis++)
        if (operand->shape.dims[axis] < 0)
            operand->shape.dims[axis] = symbol_for(walk, value->dim_names[axis]);
    if (qc_check_size(operand->shape, error))
        return true;
    g_prefix_error(error, "'%s': ", value->name);
    return false;
}

/* Their time grows faster than their operands, so that a small file could keep folding busy for hours. */
static bool is_costly(const QcNode *node) {
    return qc_node_has(node, QC_OP_LAYER | QC_OP_INTEGER_LAYER | QC_OP_POOL | QC_OP_COSTLY);
}

/* An Einsum may multiply every element of each operand with every one of the others. */
static bool has_too_many_terms(const QcCall *call) {
    double terms = qc_node_is(call->node, "Einsum");
    for (int i = 0; terms > 0 && i < call->node->n_inputs; i++)
        terms *= (double)MAX(call->x[i]->count, 1);
    return terms > EINSUM_TERMS;
}

/* A result may be about as large as its operands, or else of moderate size. A view costs nothing. */
static bool afford(Walk *walk, const QcCall *call) {
    size_t given = 0, made = 0;
    for (int i = 0; i < call->node->n_inputs; i++) {
        if (qc_is_pending(call, i))
            return false;
        given += call->x[i] ? qc_tensor_bytes(call->x[i]) : 0;
    }
    for (int i = 0; call->op->run && i < call->node->n_outputs; i++) {
        QcOperand out = call->out[i];
        bool known = qc_shape_is_known(out.shape);
        made += known ? qc_dtype_bytes(out.dtype, qc_shape_product(out.shape, 0, out.shape.rank)) : given;
    }
    size_t limit = walk->weights ? MAX((size_t)FREE_BYTES, GROWTH * given) : SMALL_BYTES;
    if (made > MIN(MIN(limit, walk->budget), QC_MAX_TENSOR_BYTES) || (!walk->weights && given > FREE_BYTES))
        return false;
    if (is_costly(call->node) && (given + made > COSTLY_BYTES || has_too_many_terms(call)))
        return false;
    walk->budget -= made;
    return true;
}

static bool comes_from_sums(const QcCall *call) {
    bool sums =
        qc_node_has(call->node, QC_OP_SHIFT | QC_OP_LAYER | QC_OP_BLEND | QC_OP_RESAMPLE | QC_OP_ANY_NORM);
    for (int i = 0; i < call->node->n_inputs; i++)
        sums |= call->x[i] && call->x[i]->is_folded_sum;
    return sums && qc_dtype_is_float(call->out[0].dtype);
}

static bool learn_contents(Walk *walk, QcCall *call) {
    const QcNode *node = call->node;
    QcFacts *facts = walk->facts;
    if (qc_node_is_any(node, "DequantizeLinear qcheck.Observe"))
        return true;
    if (qc_node_is(node, "CastLike") && call->x[0] && !call->x[1])
        call->x[1] = qc_tensor_scalar(call->in[1].dtype, 0);
    if (afford(walk, call) && qc_shape_is_known(call->in[0].shape) && call->out[0].shape.rank >= 0) {
        if (!qc_call_run(call))
            return false;
        for (int i = 0; i < node->n_outputs; i++)
            if (node->outputs[i] != QC_NONE) {
                call->out[i].shape = call->y[i]->shape;
                call->y[i]->is_folded_sum |= comes_from_sums(call);
                qc_frame_take(facts->contents, node->outputs[i], g_steal_pointer(&call->y[i]));
            }
        return true;
    }
    QcTensor *result = node->outputs[0] == QC_NONE ? NULL : qc_partial_result(call);
    if (result)
        qc_frame_take(qc_has_symbols(result) ? facts->partials : facts->contents, node->outputs[0], result);
    return true;
}

static bool learn_node(Walk *walk, const QcNode *node, GError **error) {
    QcFacts *facts = walk->facts;
    g_autoptr(QcCall) call = qc_call_new(node, error);
    for (int i = 0; i < node->n_inputs; i++) {
        int id = node->inputs[i];
        if (id == QC_NONE)
            continue;
        if (facts->operands[id].dtype == QC_UNDEFINED)
            return true; /* nothing follows from an input without a declared type */
        call->in[i] = facts->operands[id];
        call->in[i].partial = facts->partials->at[id];
        call->x[i] = qc_tensor_ref(facts->contents->at[id]);
    }
    if (!qc_call_infer(call) || !learn_contents(walk, call))
        return false;
    for (int i = 0; i < node->n_outputs; i++) {
        QcShape *shape = &call->out[i].shape;
        for (int axis = 0; axis < shape->rank; axis++)
            if (shape->dims[axis] == QC_UNKNOWN)
                shape->dims[axis] = symbol_for(walk, NULL);
        if (node->outputs[i] != QC_NONE)
            facts->operands[node->outputs[i]] = call->out[i];
    }
    return true;
}

QcFacts *qc_facts_new(const QcGraph *graph, bool weights, GError **error) {
    if (!check_operators(graph, error))
        return NULL;
    g_autoptr(QcFacts) facts = g_new(QcFacts, 1);
    *facts = (QcFacts){g_new0(QcOperand, graph->n_values + 1), qc_frame_new(graph->n_values),
                       qc_frame_new(graph->n_values), g_ptr_array_new()};
    g_autoptr(GHashTable) symbols = g_hash_table_new(NULL, NULL);
    Walk walk = {graph, facts, symbols, weights, SPARE_BYTES};
    for (int id = 0; id < graph->n_values; id++)
        if (graph->values[id]->producer == QC_NONE && !learn_source(&walk, id, error))
            return NULL;
    facts->n_input_symbols = (int)facts->names->len;
    for (int n = 0; n < graph->n_nodes; n++)
        if (!learn_node(&walk, graph->nodes[n], error))
            return NULL;
    return g_steal_pointer(&facts);
}

/* Declared shapes go stale when a model is edited, so they only fill in a rank or a name that is not
 * known. */
static void record(QcValue *value, QcOperand operand, const GPtrArray *names) {
    value->dtype = operand.dtype;
    if (operand.shape.rank < 0)
        return;
    for (int axis = 0; axis < QC_MAX_RANK; axis++) {
        int64_t dim = axis < operand.shape.rank ? operand.shape.dims[axis] : 0;
        QcMultiple multiple = qc_multiple_of(dim);
        const char *name =
            multiple.number > 0 && multiple.factor == 1 ? names->pdata[multiple.number - 1] : NULL;
        if (name || dim >= 0 || value->shape.rank != operand.shape.rank)
            value->dim_names[axis] = name;
        value->shape.dims[axis] = MAX(dim, QC_UNKNOWN);
    }
    value->shape.rank = operand.shape.rank;
}

bool qc_graph_infer(QcGraph *graph, GError **error) {
    g_autoptr(QcFacts) facts = qc_facts_new(graph, false, error);
    for (int id = 0; facts && id < graph->n_values; id++)
        if (graph->values[id]->producer != QC_NONE && facts->operands[id].dtype != QC_UNDEFINED)
            record(graph->values[id], facts->operands[id], facts->names);
    return facts != NULL;
}
