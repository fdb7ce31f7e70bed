/* Takes nodes out of a model for as long as the runtime stays wrong on the rest. What a removed node gave is
 * fed in from exact arithmetic. Nothing inside a piece is tapped, since a tap undoes the fusion around it. */
#include "harness/trial/inside.h"
#include "reference/ops/traits.h"
#include "reference/passes.h"
#include "reports/render/terminal.h"

enum { MOST_ATTEMPTS = 500 };

typedef struct {
    QcTrial *whole;
    QcOutcomeKind kind;
    const QcCure *cure;
    QcGraph *meaning;
    QcFrame *values; /* of the meaning */
    bool *varies,
        *is_data; /* by value of the whole: with the inputs' shapes at least, and with their elements */
    QcReaders *readers;
    int attempts;
    GError *error;
} Shrinking;

static void clear_shrinking(Shrinking *self) {
    qc_graph_free(self->meaning);
    qc_frame_free(self->values);
    qc_readers_free(self->readers);
    g_free(self->varies);
    g_free(self->is_data);
    g_clear_error(&self->error);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Shrinking, clear_shrinking)

static const QcTensor *tensor_of(const Shrinking *self, const char *name) {
    int value = qc_graph_find_value(self->meaning, name);
    const QcTensor *constant = qc_graph_constant(self->meaning, value);
    return constant || value == QC_NONE ? constant : self->values->at[value];
}

/* Nodes that only make parameters come along with whatever reads them. */
static bool is_removable(const Shrinking *self, const QcNode *node) {
    for (int i = 0; i < node->n_inputs; i++)
        if (node->inputs[i] != QC_NONE && self->varies[node->inputs[i]])
            return true;
    return false;
}

static void stand_in_for(const Shrinking *self, QcGraph *graph, const QcNode *node) {
    for (int i = 0; i < node->n_outputs; i++) {
        int value = node->outputs[i];
        const QcTensor *tensor = value == QC_NONE ? NULL : tensor_of(self, graph->values[value]->name);
        if (tensor && !self->is_data[value])
            qc_graph_set_constant(graph, value, qc_tensor_ref(tensor));
        else if (tensor)
            qc_graph_set_type(graph, value, &(QcValue){.dtype = tensor->dtype, .shape = tensor->shape});
    }
}

static bool leaves(const Shrinking *self, const bool *kept, int value) {
    bool read_inside = false;
    for (int i = self->readers->first[value]; i < self->readers->first[value + 1]; i++)
        read_inside |= kept[self->readers->nodes[i]];
    return self->readers->is_output[value] || (!read_inside && qc_readers_count(self->readers, value) > 0);
}

/* Many optimizers leave alone what writes an output, so a `guarded` one is seen through a Neg. */
static QcGraph *cut(const Shrinking *self, const GArray *nodes, bool guarded) {
    const QcGraph *whole = self->whole->graph;
    g_autoptr(QcGraph) graph = qc_graph_copy_values(whole);
    g_autofree bool *kept = g_new0(bool, whole->n_nodes + 1);
    graph->n_inputs = graph->n_outputs = 0;
    for (guint i = 0; i < nodes->len; i++)
        kept[g_array_index(nodes, int, i)] = true;
    for (int n = 0; n < whole->n_nodes; n++) {
        const QcNode *node = whole->nodes[n];
        if (kept[n] || (!is_removable(self, node) && !qc_node_is(node, "Constant")))
            qc_graph_copy_node(graph, node);
        else
            stand_in_for(self, graph, node);
        for (int i = 0; kept[n] && i < node->n_outputs; i++) {
            int value = node->outputs[i];
            const QcTensor *tensor = value == QC_NONE ? NULL : tensor_of(self, whole->values[value]->name);
            if (!tensor || !leaves(self, kept, value))
                continue;
            if (guarded && qc_dtype_is_float(tensor->dtype))
                value = qc_graph_apply(graph, "Neg", "guard", QC_IDS(value))->outputs[0];
            QcValue type = {.dtype = tensor->dtype, .shape = tensor->shape};
            for (int axis = 0; axis < type.shape.rank; axis++)
                type.shape.dims[axis] = QC_UNKNOWN;
            qc_graph_set_type(graph, value, &type);
            qc_graph_mark_output(graph, value);
        }
    }
    return qc_graph_prune(graph);
}

/* Of optimizers that must be off together, none may have become needless. */
static bool has_same_cure(Shrinking *self, QcTrial *piece) {
    const char *one[2];
    const QcCure *cure = self->cure;
    if (cure->kind != QC_NO_CURE &&
        !qc_trial_gives(piece, qc_cure_switches(cure, one), QC_RIGHT, &self->error))
        return false;
    guint count = cure->kind == QC_CURED_BY_ALL ? g_strv_length(cure->optimizers) : 0;
    for (guint i = 0; i < count; i++) {
        g_autofree const char **others = g_memdup2(cure->optimizers, count * sizeof(char *));
        others[i] = others[count - 1];
        others[count - 1] = NULL;
        if (qc_trial_gives(piece, (QcSwitches){others}, QC_RIGHT, &self->error))
            return false;
    }
    return true;
}

/* The piece, if it fails as the whole does and has the same cure: cutting can bare another fault. */
static QcTrial *attempt(Shrinking *self, const GArray *nodes, bool guarded) {
    g_autoptr(QcGraph) graph = cut(self, nodes, guarded);
    g_autoptr(QcFrame) inputs = qc_frame_new(graph->n_inputs);
    bool sound = graph->n_outputs > 0;
    for (int i = 0; i < inputs->count; i++)
        sound &=
            (inputs->at[i] = qc_tensor_ref(tensor_of(self, graph->values[graph->inputs[i]]->name))) != NULL;
    g_autoptr(QcTrial) piece =
        sound ? qc_trial_new(self->whole->runtime, (QcStated){graph, self->whole->opset}, NULL, inputs, NULL)
              : NULL;
    self->attempts++;
    if (!piece || !qc_trial_gives(piece, (QcSwitches){0}, self->kind, &self->error) ||
        !has_same_cure(self, piece))
        return NULL;
    return g_steal_pointer(&piece);
}

/* From the last nodes back, so that the first of several faults is the one that stays. */
static bool remove_runs(Shrinking *self, GArray *nodes, guint size, QcTrial **piece) {
    guint before = nodes->len;
    for (guint end = nodes->len; end > 0 && self->attempts < MOST_ATTEMPTS && !self->error;) {
        guint length = MIN(size, end);
        end -= length;
        g_autoptr(GArray) fewer = g_array_remove_range(g_array_copy(nodes), end, length);
        QcTrial *smaller = fewer->len > 0 ? attempt(self, fewer, false) : NULL;
        if (smaller) {
            qc_trial_free(*piece);
            *piece = smaller;
            g_array_remove_range(nodes, end, length);
        }
    }
    return nodes->len < before;
}

static void name_nodes(const Shrinking *self, const GArray *nodes, QcDiagnosis *diagnosis) {
    const QcGraph *graph = self->whole->graph;
    GPtrArray *names = g_ptr_array_new();
    GString *ops = g_string_new(NULL);
    for (int pass = 0; pass < 2 && names->len == 0; pass++) {
        for (guint i = 0; i < nodes->len; i++) {
            const QcNode *node = graph->nodes[g_array_index(nodes, int, i)];
            if (pass == 0 && (qc_node_has(node, QC_OP_QDQ) || node->outputs[0] == QC_NONE ||
                              !self->is_data[node->outputs[0]]))
                continue;
            g_ptr_array_add(names, g_strdup(node->name));
            g_string_append_printf(ops, "%s%s", ops->len ? " + " : "", node->op);
            g_free(diagnosis->tensor);
            diagnosis->tensor =
                node->outputs[0] == QC_NONE ? NULL : g_strdup(graph->values[node->outputs[0]]->name);
        }
    }
    g_ptr_array_add(names, NULL);
    diagnosis->nodes = (GStrv)g_ptr_array_free(names, FALSE);
    diagnosis->ops = g_string_free(ops, FALSE);
}

/* The last nodes of a piece may be there only so that the faulty ones have a reader. */
static void locate(Shrinking *self, const GArray *nodes, QcDiagnosis *diagnosis) {
    g_autoptr(GArray) leading = g_array_new(FALSE, FALSE, sizeof(int));
    for (bool fails = false; !fails && leading->len < nodes->len;) {
        g_array_append_val(leading, g_array_index(nodes, int, leading->len));
        g_autoptr(QcTrial) piece =
            leading->len < nodes->len && self->attempts < MOST_ATTEMPTS ? attempt(self, leading, true) : NULL;
        fails = piece != NULL;
    }
    name_nodes(self, leading, diagnosis);
}

static bool shrink(QcTrial *trial, QcOutcomeKind kind, QcDiagnosis *diagnosis, GError **error) {
    const QcGraph *graph = trial->graph;
    g_auto(Shrinking) self = {trial, kind, &diagnosis->cure, qc_stated_meaning(qc_trial_model(trial), error)};
    g_autoptr(QcPlan) plan = self.meaning && qc_graph_infer(self.meaning, error)
                                 ? qc_plan_new(self.meaning, qc_kernel_float)
                                 : NULL;
    if (!plan ||
        !(self.values = qc_plan_run(plan, trial->inputs->at, (QcRunOptions){.keep_all = true}, error)))
        return false;
    self.varies = qc_graph_dependents(graph, 0);
    self.is_data = qc_graph_data_values(graph);
    self.readers = qc_readers_new(graph);
    g_autoptr(GArray) nodes = g_array_new(FALSE, FALSE, sizeof(int));
    for (int n = 0; n < graph->n_nodes; n++)
        if (is_removable(&self, graph->nodes[n]))
            g_array_append_val(nodes, n);
    guint total = nodes->len;
    for (guint size = (total + 1) / 2; size > 1; size = (MIN(size, nodes->len) + 1) / 2) {
        qc_progress_show("shrinking", total - nodes->len, total);
        remove_runs(&self, nodes, size, &diagnosis->piece);
    }
    while (remove_runs(&self, nodes, 1, &diagnosis->piece))
        continue;
    qc_progress_show("shrinking", total, total);
    if (diagnosis->piece || (diagnosis->piece = attempt(&self, nodes, false)))
        locate(&self, nodes, diagnosis);
    if (!self.error)
        return true;
    g_propagate_error(error, g_steal_pointer(&self.error));
    return false;
}

/* Else it fails on any model, and no node of this one is to blame. */
static bool runs_a_trivial_model(QcRuntime *runtime) {
    g_autoptr(QcGraph) graph = qc_graph_new("trivial");
    g_autoptr(QcFrame) inputs = qc_frame_new(1);
    g_autoptr(GError) error = NULL;
    inputs->at[0] = qc_tensor_from(QC_F32, QC_SHAPE(1, 2), (const double[]){-1, 2});
    int input = qc_graph_add_input(graph, "x", QC_F32, inputs->at[0]->shape),
        output = qc_graph_apply(graph, "Relu", "y", QC_IDS(input))->outputs[0];
    qc_graph_set_type(graph, output, graph->values[input]);
    qc_graph_mark_output(graph, output);
    g_autoptr(QcTrial) trial = qc_trial_new(runtime, (QcStated){graph, 14}, NULL, inputs, NULL);
    return qc_trial_gives(trial, (QcSwitches){0}, QC_RIGHT, &error);
}

bool qc_trial_diagnose(QcTrial *trial, QcOutcomeKind kind, QcDiagnosis *diagnosis, GError **error) {
    if (kind == QC_HUNG || kind == QC_GARBLED ||
        (kind != QC_WRONG_VALUES && !runs_a_trivial_model(trial->runtime)))
        return true;
    if ((!diagnosis->cure.optimizers && !qc_trial_find_cure(trial, &diagnosis->cure, error)) ||
        !shrink(trial, kind, diagnosis, error))
        return false;
    QcTrial *piece = diagnosis->piece;
    if (piece && diagnosis->cure.kind == QC_NO_CURE && piece->graph->n_nodes < trial->graph->n_nodes) {
        if (!qc_trial_find_cure(piece, &diagnosis->cure, error))
            return false;
        diagnosis->cures_piece_only = diagnosis->cure.kind != QC_NO_CURE;
    }
    return !piece || qc_trial_run(piece, (QcSwitches){0}, &diagnosis->outcome, error);
}

void qc_diagnosis_clear(QcDiagnosis *diagnosis) {
    qc_cure_clear(&diagnosis->cure);
    qc_trial_free(diagnosis->piece);
    qc_outcome_clear(&diagnosis->outcome);
    g_strfreev(diagnosis->nodes);
    g_free(diagnosis->tensor);
    g_free(diagnosis->ops);
    *diagnosis = (QcDiagnosis){0};
}
