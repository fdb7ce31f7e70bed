/* Flattens a model into one graph, by inlining its local functions and the branches of each If. A node or
 * tensor inside a call is named "<caller>/<its own name>". */
#include <inttypes.h>
#include <string.h>

#include "reference/onnx/model.h"

/* Nested calls multiply, so that a small file could ask for any amount of names and operands. */
#define MAX_INLINED_BYTES ((size_t)128 << 20)
enum { UNMAPPED = -2, BYTES_PER_ITEM = 64 };

typedef struct {
    GHashTable *functions; /* by op */
    QcGraph *flat;
    GArray *opsets;
    const GPtrArray *branches;
    QcConditions switches;
    size_t nodes, bytes; /* spent so far; calls count as nodes */
} Inliner;

typedef struct Scope {
    const QcBody *body;
    const QcNode *call; /* with its values in the flat graph and its references resolved; NULL at the top */
    int *values;        /* the flat graph's value for each of the body's */
    int64_t opset;
    int depth;
    const struct Scope *outer; /* of a branch, which may read its values and attributes */
} Scope;

static bool inline_body(Inliner *inliner, const Scope *scope, GError **error);

static char *scoped_name(Inliner *inliner, const Scope *scope, const char *name) {
    if (!scope->call)
        return g_strdup(name);
    char *scoped = g_strconcat(scope->call->name, "/", name + (name[0] == '/'), NULL);
    inliner->bytes += strlen(scoped);
    return scoped;
}

static bool within_limits(const Inliner *inliner, GError **error) {
    if (inliner->nodes <= QC_MAX_NODES && inliner->flat->n_values <= QC_MAX_VALUES &&
        inliner->bytes <= MAX_INLINED_BYTES)
        return true;
    return qc_fail_as(
        error, QC_ERROR_LIMIT,
        "with its functions inlined, the model is past the limit of %d nodes, %d tensors or 128 MiB "
        "of names and attributes",
        QC_MAX_NODES, QC_MAX_VALUES);
}

/* An operand costs its name too, which later passes look up and print for each use. */
static int *map_values(Inliner *inliner, const Scope *scope, const int *values, int count) {
    int *mapped = qc_ids_translate(values, count, scope->values);
    for (int i = 0; i < count; i++)
        if (scope->call && mapped[i] != QC_NONE && inliner->bytes <= MAX_INLINED_BYTES)
            inliner->bytes += strlen(inliner->flat->values[mapped[i]]->name);
    return mapped;
}

/* Its name is compared with each of `others`. */
static void spend_on_attribute(Inliner *inliner, const QcAttribute *attribute, int others) {
    inliner->bytes += BYTES_PER_ITEM * (1 + others / 16) + strlen(attribute->name) +
                      (attribute->text ? strlen(attribute->text) : 0);
}

static void resolve_attribute(Inliner *inliner, const Scope *scope, QcAttribute attribute, QcNode *node) {
    while (scope->outer)
        scope = scope->outer;
    if (scope->call && attribute.name[0] == QC_REFERENCE_MARK && attribute.text) {
        spend_on_attribute(inliner, &attribute,
                           scope->call->n_attributes + scope->body->defaults->n_attributes);
        const QcAttribute *given = qc_node_attribute(scope->call, attribute.text);
        given = given ? given : qc_node_attribute(scope->body->defaults, attribute.text);
        if (!given)
            return;
        attribute = (QcAttribute){attribute.name + 1, given->kind, given->text, given->tensor};
    }
    if (scope->call)
        spend_on_attribute(inliner, &attribute, node->n_attributes);
    qc_node_copy_attribute(node, &attribute);
}

static QcNode *resolve_node(Inliner *inliner, const Scope *scope, const QcNode *original) {
    QcNode *node = g_new(QcNode, 1);
    *node = (QcNode){
        .name = scoped_name(inliner, scope, original->name),
        .op = original->op,
        .n_inputs = original->n_inputs,
        .n_outputs = original->n_outputs,
        .inputs = map_values(inliner, scope, original->inputs, original->n_inputs),
        .outputs = map_values(inliner, scope, original->outputs, original->n_outputs),
    };
    for (int i = 0; i < original->n_attributes && inliner->bytes <= MAX_INLINED_BYTES; i++)
        resolve_attribute(inliner, scope, original->attributes[i], node);
    inliner->nodes++;
    inliner->bytes += (node->n_inputs + node->n_outputs) * sizeof(int);
    return node;
}

static void emit(Inliner *inliner, const QcNode *node, int64_t opset) {
    QcNode *copy = qc_graph_add_node(inliner->flat, node->op, node->name, node->inputs, node->n_inputs,
                                     node->outputs, node->n_outputs);
    qc_node_copy_attributes(copy, node);
    g_array_append_val(inliner->opsets, opset);
}

static void emit_copy(Inliner *inliner, int source, int target) {
    emit(inliner,
         &(QcNode){.op = "Identity", .n_inputs = 1, .n_outputs = 1, .inputs = &source, .outputs = &target},
         QC_OPSET);
    inliner->nodes++;
}

static void bind_operands(Inliner *inliner, const Scope *scope) {
    const QcGraph *graph = scope->body->graph;
    for (int value = 0; value < graph->n_values; value++)
        scope->values[value] = UNMAPPED;
    for (int i = 0; i < graph->n_inputs; i++)
        scope->values[graph->inputs[i]] = qc_node_input(scope->call, i);
    for (int i = 0; i < scope->call->n_outputs; i++) {
        int *inner = &scope->values[graph->outputs[i]], outer = scope->call->outputs[i];
        if (outer == QC_NONE)
            continue;
        if (*inner == UNMAPPED && !graph->values[graph->outputs[i]]->constant) {
            *inner = outer;
            continue;
        }
        /* The function returns an input, or one tensor twice. */
        emit_copy(inliner, *inner == UNMAPPED ? QC_NONE : *inner, outer);
    }
    inliner->bytes += (graph->n_values + graph->n_inputs) * sizeof(int);
}

static bool add_locals(Inliner *inliner, const Scope *scope, GError **error) {
    const QcGraph *graph = scope->body->graph;
    for (int id = 0; id < graph->n_values; id++) {
        if (scope->values[id] != UNMAPPED)
            continue;
        const QcValue *value = graph->values[id];
        g_autofree char *name = scoped_name(inliner, scope, value->name);
        scope->values[id] = value->constant
                                ? qc_graph_add_constant(inliner->flat, name, qc_tensor_ref(value->constant))
                                : qc_graph_add_value(inliner->flat, name);
        if (!within_limits(inliner, error))
            return false;
    }
    return true;
}

static bool inline_call(Inliner *inliner, const Scope *outer, const QcNode *call, const QcBody *function,
                        GError **error) {
    const QcGraph *graph = function->graph;
    if (outer->depth == QC_MAX_NESTING)
        return qc_fail_as(error, QC_ERROR_LIMIT,
                          "function '%s' calls itself, or calls nest past the limit of %d", call->op,
                          QC_MAX_NESTING);
    if (call->n_inputs > graph->n_inputs || call->n_outputs > graph->n_outputs)
        return qc_fail(error, "node '%s' has %d inputs and %d outputs, and its function '%s' has %d and %d",
                       call->name, call->n_inputs, call->n_outputs, call->op, graph->n_inputs,
                       graph->n_outputs);
    g_autofree int *values = g_new(int, graph->n_values + 1);
    Scope scope = {function, call, values, function->opset ? function->opset : outer->opset,
                   outer->depth + 1};
    bind_operands(inliner, &scope);
    return within_limits(inliner, error) && add_locals(inliner, &scope, error) &&
           inline_body(inliner, &scope, error);
}

static int enclosing_value(const Scope *scope, const char *name) {
    for (; scope; scope = scope->outer) {
        int value = qc_graph_find_value(scope->body->graph, name);
        if (value != QC_NONE)
            return scope->values[value];
    }
    return UNMAPPED;
}

/* `results` gives the flat graph's value for each result of the branch, and receives it where it has
 * QC_NONE. */
static bool inline_branch(Inliner *inliner, const Scope *outer, const QcBody *branch, int *results,
                          GError **error) {
    const QcGraph *graph = branch->graph;
    if (outer->depth == QC_MAX_NESTING)
        return qc_fail_as(error, QC_ERROR_LIMIT, "subgraphs nest past the limit of %d", QC_MAX_NESTING);
    g_autofree int *values = g_new(int, graph->n_values + 1);
    Scope scope = {branch, outer->call, values, outer->opset, outer->depth + 1, outer};
    for (int id = 0; id < graph->n_values; id++) {
        const QcValue *value = graph->values[id];
        values[id] =
            value->constant || value->producer != QC_NONE ? UNMAPPED : enclosing_value(outer, value->name);
        inliner->bytes += sizeof(int) + strlen(value->name);
    }
    for (int i = 0; i < graph->n_outputs; i++)
        if (results[i] != QC_NONE && values[graph->outputs[i]] == UNMAPPED &&
            qc_graph_producer(graph, graph->outputs[i]))
            values[graph->outputs[i]] = results[i];
    if (!within_limits(inliner, error) || !add_locals(inliner, &scope, error) ||
        !inline_body(inliner, &scope, error))
        return false;
    for (int i = 0; i < graph->n_outputs; i++) {
        if (results[i] == QC_NONE)
            results[i] = values[graph->outputs[i]];
        else if (results[i] != values[graph->outputs[i]])
            emit_copy(inliner, values[graph->outputs[i]], results[i]);
    }
    return true;
}

static const QcBody *branch_of(const Inliner *inliner, const QcNode *node, const char *name) {
    int64_t index = qc_node_int(node, name, QC_NONE);
    const QcBody *branch =
        index >= 0 && index < inliner->branches->len ? inliner->branches->pdata[index] : NULL;
    return branch && branch->graph->n_outputs == node->n_outputs && branch->graph->n_inputs == 0 ? branch
                                                                                                 : NULL;
}

static bool computes(const QcBody *branch) {
    for (int n = 0; n < branch->graph->n_nodes; n++)
        if (!qc_node_is(branch->graph->nodes[n], "Constant"))
            return true;
    return false;
}

/* Which branch is taken, if the condition is a constant or a switch. Between constants, the run may
 * choose. */
static QcPin settle_condition(Inliner *inliner, int id, const QcBody *const *branches) {
    QcValue *condition = inliner->flat->values[id];
    if (condition->constant && condition->constant->count == 1)
        return qc_tensor_get(condition->constant, 0) != 0 ? QC_PINNED_TRUE : QC_PINNED_FALSE;
    bool is_input = condition->dtype == QC_BOOL && !condition->constant; /* nothing else has a type yet */
    if (is_input && !condition->pin && (computes(branches[0]) || computes(branches[1]))) {
        QcConditions switches = inliner->switches;
        condition->pin = switches.is_on && switches.is_on(condition->name, switches.data) ? QC_PINNED_TRUE
                                                                                          : QC_PINNED_FALSE;
    }
    return condition->pin;
}

/* Where only a run can tell the branch, both are computed, and the If is left to pick their results. */
static bool inline_if(Inliner *inliner, const Scope *scope, const QcNode *node, GError **error) {
    const QcBody *branches[] = {branch_of(inliner, node, QC_THEN), branch_of(inliner, node, QC_ELSE)};
    if (!branches[0] || !branches[1] || node->n_inputs != 1 || node->inputs[0] == QC_NONE)
        return qc_fail(error,
                       "node '%s' (If) needs one condition, and two branches that each give its %d outputs",
                       node->name, node->n_outputs);
    QcPin taken = settle_condition(inliner, node->inputs[0], branches);
    if (taken)
        return inline_branch(inliner, scope, branches[taken == QC_PINNED_FALSE], node->outputs, error);
    g_autofree int *operands = qc_ids_new(1 + 2 * node->n_outputs);
    operands[0] = node->inputs[0];
    if (!inline_branch(inliner, scope, branches[0], operands + 1, error) ||
        !inline_branch(inliner, scope, branches[1], operands + 1 + node->n_outputs, error))
        return false;
    QcNode picking = *node;
    picking.inputs = operands;
    picking.n_inputs = 1 + 2 * node->n_outputs;
    picking.n_attributes = 0;
    emit(inliner, &picking, scope->opset);
    return true;
}

static bool inline_body(Inliner *inliner, const Scope *scope, GError **error) {
    if (scope->opset < 0 || scope->opset > QC_NEWEST_OPSET)
        return qc_unsupported(error,
                              "the model has opset %" PRId64 ", and the newest known is %d; export it with "
                              "an older one",
                              scope->opset, QC_NEWEST_OPSET);
    bool sound = true;
    for (int n = 0; sound && n < scope->body->graph->n_nodes; n++) {
        QcNode *node = resolve_node(inliner, scope, scope->body->graph->nodes[n]);
        const QcBody *function = g_hash_table_lookup(inliner->functions, node->op);
        sound = within_limits(inliner, error);
        if (sound && function)
            sound = inline_call(inliner, scope, node, function, error);
        else if (sound && qc_node_is(node, "If"))
            sound = inline_if(inliner, scope, node, error);
        else if (sound)
            emit(inliner, node, scope->opset);
        qc_node_free(node);
    }
    return sound;
}

static bool check_input(const QcValue *input, GError **error) {
    if (input->dtype == QC_UNDEFINED)
        return qc_unsupported(
            error, "input '%s' is not declared as a tensor; give it a type such as float[N,3]", input->name);
    if (qc_element_type_check((int)input->dtype, error))
        return true;
    g_prefix_error(error, "input '%s': ", input->name);
    return false;
}

/* Old exporters list every initializer as an input too. */
static bool keep_true_inputs(QcGraph *graph, GError **error) {
    int kept = 0;
    for (int i = 0; i < graph->n_inputs; i++) {
        const QcValue *input = graph->values[graph->inputs[i]];
        if (!check_input(input, error))
            return false;
        if (!input->constant)
            graph->inputs[kept++] = graph->inputs[i];
    }
    graph->n_inputs = kept;
    return true;
}

QcGraph *qc_model_inline(const QcModel *model, QcConditions switches, GArray *opsets, GError **error) {
    g_autoptr(GHashTable) functions = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < model->functions->len; i++) {
        QcBody *function = model->functions->pdata[i];
        if (!g_hash_table_insert(functions, function->graph->name, function)) {
            qc_fail(error, "function '%s' is defined twice", function->graph->name);
            return NULL;
        }
    }
    g_hash_table_remove(functions, "qcheck.Observe"); /* defined for the sake of other runtimes */
    g_autoptr(QcGraph) flat = qc_graph_copy_values(model->main->graph);
    g_autofree int *values = g_new(int, flat->n_values + 1);
    for (int value = 0; value < flat->n_values; value++)
        values[value] = value;
    Scope top = {model->main, NULL, values, model->main->opset};
    bool sound = keep_true_inputs(flat, error) &&
                 inline_body(&(Inliner){functions, flat, opsets, model->branches, switches}, &top, error);
    return sound ? g_steal_pointer(&flat) : NULL;
}
