/* Traces one operator. A node joins the graph only once its operands fit and the hook agrees. */
#include "harness/api/graph.h"
#include "reference/ops/op.h"

enum { MAX_OPERANDS = 100000 };

G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcNode, qc_node_free)

static bool hook_accepts(qcheck_graph *graph, const QcNode *node, const char *attributes) {
    if (!graph->hook)
        return true;
    g_autofree qcheck_value *inputs = g_new0(qcheck_value, node->n_inputs + 1);
    for (int i = 0; i < node->n_inputs; i++)
        inputs[i] = qc_api_handle(graph, node->inputs[i]);
    g_autofree char *scope = g_strdup(qc_trace_scope(graph));
    qcheck_node shown = {node->name, node->op, scope, attributes ? attributes : "", node->n_inputs, inputs};
    graph->in_hook = true;
    const char *reason = graph->hook(graph, &shown, graph->hook_data);
    graph->in_hook = false;
    if (reason && !graph->mistake)
        qc_fail(&graph->mistake, "node '%s' (%s) is refused: %s", node->name, node->op, reason);
    return !graph->mistake;
}

static bool infer(const QcGraph *graph, QcCall *call) {
    for (int i = 0; i < call->node->n_inputs; i++) {
        if (call->node->inputs[i] == QC_NONE)
            continue;
        const QcValue *value = graph->values[call->node->inputs[i]];
        call->in[i] = (QcOperand){value->dtype, value->shape};
        call->x[i] = qc_tensor_ref(value->constant);
    }
    return qc_call_infer(call);
}

static void append(qcheck_graph *graph, const QcCall *call, const QcApplication *application) {
    const QcNode *draft = call->node;
    for (int i = 0; i < draft->n_outputs; i++) {
        g_autofree char *name = i == 0                  ? g_strdup(draft->name)
                                : application->names[i] ? g_strdup(application->names[i])
                                                        : qc_trace_made_up_name(graph, draft->op);
        application->outputs[i] = qc_graph_add_value(graph->inside, name);
        QcValue *value = graph->inside->values[application->outputs[i]];
        value->dtype = call->out[i].dtype;
        value->shape = call->out[i].shape;
        for (int axis = 0; axis < value->shape.rank; axis++)
            value->shape.dims[axis] = MAX(value->shape.dims[axis], QC_UNKNOWN);
    }
    QcNode *node = qc_graph_add_node(graph->inside, draft->op, draft->name, draft->inputs, draft->n_inputs,
                                     application->outputs, draft->n_outputs);
    qc_node_copy_attributes(node, draft);
}

static bool names_are_free(qcheck_graph *graph, const QcApplication *application) {
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (int i = 0; i < application->n_outputs; i++) {
        char *name = application->names[i];
        if (name && !qc_trace_name_is_free(graph, name))
            return false;
        if (name && !g_hash_table_add(seen, name))
            return qc_fail(&graph->mistake, "%s would write '%s' twice; give each output a name of its own",
                           application->op, name);
    }
    return true;
}

bool qc_trace_node(qcheck_graph *graph, const QcApplication *application) {
    if (graph->mistake || !names_are_free(graph, application))
        return false;
    g_autoptr(QcNode) draft = g_new0(QcNode, 1);
    *draft = (QcNode){
        .name = application->names[0] ? g_strdup(application->names[0])
                                      : qc_trace_made_up_name(graph, application->op),
        .op = application->op,
        .n_inputs = application->n_inputs,
        .n_outputs = application->n_outputs,
        .inputs = g_memdup2(application->inputs, application->n_inputs * sizeof(int)),
        .outputs = g_new0(int, application->n_outputs),
    };
    g_autoptr(QcCall) call = qc_call_new(draft, &graph->mistake);
    if (!call || !qc_attributes_parse(draft, application->attributes, &graph->mistake) ||
        !infer(graph->inside, call) || !hook_accepts(graph, draft, application->attributes))
        return false;
    append(graph, call, application);
    return true;
}

static bool is_number(const qcheck_graph *graph, int value) {
    return g_hash_table_contains(graph->numbers, GINT_TO_POINTER(value));
}

/* Of operand `index` in an operator's signature; see op.h. */
static char letter_of(const char *op, int index) {
    const QcOperator *row = qc_operator_find(op);
    char letter = 'A';
    for (const char *at = row ? row->inputs : ""; *at && index >= 0; at++) {
        if (g_ascii_isalpha(*at)) {
            letter = *at;
            index--;
        }
    }
    return letter;
}

/* An index is int64, and a scale float32. Any other number follows the first typed operand of its kind. */
static QcDtype type_for_number(const qcheck_graph *graph, const QcApplication *application, int index) {
    char letter = letter_of(application->op, index);
    if (letter == 'i' || letter == 'b')
        return letter == 'i' ? QC_I64 : QC_BOOL;
    for (int i = 0; i < application->n_inputs; i++) {
        int value = application->inputs[i];
        if (value == QC_NONE || is_number(graph, value) || strchr("ib", letter_of(application->op, i)))
            continue;
        QcDtype dtype = graph->inside->values[value]->dtype;
        if (dtype != QC_UNDEFINED && (g_ascii_tolower(letter) != 'f' || qc_dtype_is_float(dtype)))
            return dtype;
    }
    return QC_F32;
}

static bool type_numbers(qcheck_graph *graph, const QcApplication *application, int *typed) {
    for (int i = 0; i < application->n_inputs; i++) {
        typed[i] = application->inputs[i];
        if (!is_number(graph, typed[i]))
            continue;
        QcDtype dtype = type_for_number(graph, application, i);
        double number = qc_tensor_get(qc_graph_constant(graph->inside, typed[i]), 0);
        g_autoptr(QcTensor) tensor = qc_tensor_scalar(dtype, number);
        double held = qc_tensor_get(tensor, 0);
        if (qc_dtype_is_float(dtype) ? isfinite(number) && !isfinite(held) : held != number)
            return qc_fail(&graph->mistake, "%s: the scalar %g is no %s; cast the other operand first",
                           application->op, number, qc_format(dtype)->name);
        typed[i] = qc_trace_constant(graph, g_steal_pointer(&tensor));
    }
    return true;
}

static bool trace(qcheck_graph *graph, QcApplication application) {
    const QcComposite *composite = qc_composite_find(application.op);
    while (application.n_inputs > 0 && application.inputs[application.n_inputs - 1] == QC_NONE)
        application.n_inputs--;
    g_autofree int *typed = qc_ids_new(application.n_inputs);
    if (!type_numbers(graph, &application, typed))
        return false;
    application.inputs = typed;
    if (!composite && g_str_has_prefix(application.op, "qcheck."))
        return qc_unsupported(&graph->mistake, "the operator %s is not supported", application.op);
    if (!composite)
        return qc_trace_node(graph, &application);
    bool fits = application.n_inputs == composite->n_inputs && application.n_outputs == composite->n_outputs;
    for (int i = 0; i < application.n_inputs; i++)
        fits &= typed[i] != QC_NONE;
    if (!fits)
        return qc_fail(&graph->mistake, "%s takes %d input(s), none of them NULL, and gives %d output(s)",
                       application.op, composite->n_inputs, composite->n_outputs);
    if (names_are_free(graph, &application))
        composite->trace(graph, &application);
    return !graph->mistake;
}

bool qcheck_apply_many(qcheck_graph *graph, const char *const *names, const char *op, const char *attributes,
                       const qcheck_value *inputs, int n_inputs, qcheck_value *outputs, int n_outputs) {
    bool counts_fit = n_inputs >= 0 && n_inputs <= MAX_OPERANDS && n_outputs > 0 && n_outputs <= MAX_OPERANDS;
    /* Copied first, as the caller may hand in one array for both. */
    g_autofree qcheck_value *handles = counts_fit ? g_memdup2(inputs, n_inputs * sizeof *inputs) : NULL;
    for (int i = 0; counts_fit && outputs && i < n_outputs; i++)
        outputs[i] = NULL;
    if (!qc_trace_ready(graph) || !qc_api_given(op, &graph->mistake) ||
        !qc_api_given(outputs, &graph->mistake))
        return false;
    if (!counts_fit || (n_inputs > 0 && !handles))
        return qc_fail(&graph->mistake, "%s: give an array of 0 to %d inputs, and ask for 1 to %d outputs",
                       op, MAX_OPERANDS, MAX_OPERANDS);
    g_autofree int *ids = qc_ids_new(n_inputs), *results = qc_ids_new(n_outputs);
    for (int i = 0; i < n_inputs; i++)
        if ((ids[i] = qc_api_value(graph, handles[i])) == QC_NONE && handles[i])
            return qc_fail(&graph->mistake, "%s: input %d is a value of another graph", op, i);
    g_autoptr(GPtrArray) full = g_ptr_array_new_with_free_func(g_free);
    for (int i = 0; i < n_outputs; i++)
        g_ptr_array_add(full, names && names[i] ? qc_trace_full_name(graph, names[i]) : NULL);
    if (!trace(graph,
               (QcApplication){op, attributes, ids, n_inputs, (char **)full->pdata, results, n_outputs}))
        return false;
    for (int i = 0; i < n_outputs; i++)
        outputs[i] = qc_api_handle(graph, results[i]);
    return true;
}

qcheck_value qcheck_apply(qcheck_graph *graph, const char *name, const char *op, const char *attributes,
                          const qcheck_value *inputs, int n_inputs) {
    qcheck_value output = NULL;
    qcheck_apply_many(graph, &name, op, attributes, inputs, n_inputs, &output, 1);
    return output;
}

qcheck_value qcheck_binary(qcheck_graph *graph, const char *name, const char *op, qcheck_value a,
                           qcheck_value b) {
    return qcheck_apply(graph, name, op, NULL, (qcheck_value[]){a, b}, 2);
}
