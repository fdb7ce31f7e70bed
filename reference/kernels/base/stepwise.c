/* Node-by-node execution. The steps are planned on the first run, where an error can be reported. */
#include "reference/kernels/base/stepwise.h"

#include "reference/kernels/base/layer.h"
#include "reference/kernels/base/product.h"

typedef struct {
    const QcNode *node;
    QcGraph *part; /* with a specialist's kernel; else both are NULL */
    QcKernel *kernel;
    int n_reads, *reads; /* values of the body */
} Step;

typedef struct {
    QcKernel base;
    const QcGraph *body;
    QcPrecision precision;
    QcSpecialist specialist;
    QcFrame *constants; /* NULL until the steps are planned */
    int n_steps;
    Step *steps;      /* the last to run comes first */
    int *last_reader; /* a step for each value; QC_NONE for outputs */
} Stepwise;

QcDtype qc_body_output_dtype(const QcGraph *body, int output) {
    QcDtype dtype = body->values[body->outputs[output]]->dtype;
    return dtype == QC_UNDEFINED ? QC_F32 : dtype;
}

/* Computes a value if it depends on no input. */
static bool compute_constant(Stepwise *self, QcFrame *constants, const bool *varies, int value,
                             GError **error) {
    if (value == QC_NONE || varies[value] || constants->at[value])
        return true;
    const QcGraph *body = self->body;
    g_autoptr(GArray) pending = g_array_new(false, false, sizeof(int));
    g_array_append_val(pending, value);
    while (pending->len > 0) {
        int top = g_array_index(pending, int, pending->len - 1);
        const QcNode *node = qc_graph_producer(body, top);
        guint waiting = pending->len;
        for (int i = 0; !constants->at[top] && i < node->n_inputs; i++)
            if (node->inputs[i] != QC_NONE && !constants->at[node->inputs[i]])
                g_array_append_val(pending, node->inputs[i]);
        if (pending->len > waiting)
            continue;
        if (!constants->at[top] && !qc_node_eval(node, constants, self->precision, error))
            return false;
        g_array_set_size(pending, waiting - 1);
    }
    return true;
}

static bool is_plain_dequantize(const QcGraph *body, int value) {
    const QcNode *node = qc_graph_producer(body, value);
    QcParameter parameter;
    QcQparams qparams;
    return qc_node_is(node, "DequantizeLinear") &&
           (qc_parameter_of(body, value, &parameter) || qc_qparams_of_node(body, node, &qparams));
}

static QcGraph *cut_part(const QcGraph *body, int index) {
    const QcNode *node = body->nodes[index];
    int nodes[4], count = 0;
    for (int i = 0; i < MIN(node->n_inputs, 3); i++)
        if (qc_ids_find(node->inputs, i, node->inputs[i]) == QC_NONE &&
            is_plain_dequantize(body, node->inputs[i]))
            nodes[count++] = body->values[node->inputs[i]]->producer;
    nodes[count++] = index;
    return qc_graph_extract(body, nodes, count, node->outputs, 1);
}

static int body_value(const Stepwise *self, const QcGraph *part, int input) {
    return qc_graph_find_value(self->body, part->values[part->inputs[input]]->name);
}

static bool offer_to_specialist(Stepwise *self, QcFrame *constants, const bool *varies, int index, Step *step,
                                GError **error) {
    g_autoptr(QcGraph) part = cut_part(self->body, index);
    for (int i = part->n_inputs - 1; i >= 0; i--) {
        int value = body_value(self, part, i);
        if (!compute_constant(self, constants, varies, value, error))
            return false;
        if (!varies[value])
            qc_graph_set_constant(part, part->inputs[i], qc_tensor_ref(constants->at[value]));
    }
    QcDtype declared = qc_body_output_dtype(part, 0);
    if (declared == QC_F64 || !qc_dtype_is_float(declared))
        return true;
    if (self->precision == QC_IN_DOUBLE)
        part->values[part->outputs[0]]->dtype = QC_F64;
    step->kernel = self->specialist(part);
    if (!step->kernel)
        return true;
    step->n_reads = part->n_inputs;
    step->reads = g_new(int, part->n_inputs);
    for (int i = 0; i < part->n_inputs; i++)
        step->reads[i] = body_value(self, part, i);
    step->part = g_steal_pointer(&part);
    return true;
}

static bool is_heavy(const QcNode *node) {
    return node->n_outputs == 1 && (qc_node_has(node, QC_OP_LAYER) || qc_node_is(node, "MaxPool"));
}

static bool must_run(const QcNode *node, const bool *varies, const bool *needed) {
    for (int i = 0; i < node->n_outputs; i++)
        if (node->outputs[i] != QC_NONE && varies[node->outputs[i]] && needed[node->outputs[i]])
            return true;
    return false;
}

static void drop_plan(Stepwise *self) {
    for (int i = 0; i < self->n_steps; i++) {
        qc_kernel_free(self->steps[i].kernel);
        qc_graph_free(self->steps[i].part);
        g_free(self->steps[i].reads);
    }
    self->n_steps = 0;
    g_clear_pointer(&self->steps, g_free);
    g_clear_pointer(&self->last_reader, g_free);
    g_clear_pointer(&self->constants, qc_frame_free);
}

static bool add_step(Stepwise *self, QcFrame *constants, const bool *varies, int index, bool *needed,
                     GError **error) {
    const QcNode *node = self->body->nodes[index];
    Step *step = &self->steps[self->n_steps++];
    step->node = node;
    if (self->specialist && is_heavy(node) &&
        !offer_to_specialist(self, constants, varies, index, step, error))
        return false;
    if (!step->kernel) {
        step->n_reads = node->n_inputs;
        step->reads = g_memdup2(node->inputs, node->n_inputs * sizeof(int));
        int streamed = qc_streamed_operand(self->body, node);
        if (streamed != QC_NONE && qc_graph_producer(self->body, node->inputs[streamed]))
            step->reads[streamed] = QC_NONE;
    }
    for (int i = 0; i < step->n_reads; i++) {
        int value = step->reads[i];
        if (value != QC_NONE && !needed[value]) {
            needed[value] = true;
            self->last_reader[value] = self->n_steps - 1;
        }
    }
    return true;
}

static bool plan(Stepwise *self, GError **error) {
    const QcGraph *body = self->body;
    drop_plan(self);
    g_autofree bool *varies = qc_graph_dependents(body, 0);
    g_autofree bool *needed = g_new0(bool, body->n_values + 1);
    g_autoptr(QcFrame) constants = qc_frame_new(body->n_values);
    self->steps = g_new0(Step, body->n_nodes + 1);
    self->last_reader = g_new(int, body->n_values + 1);
    for (int value = 0; value < body->n_values; value++) {
        constants->at[value] = qc_tensor_ref(body->values[value]->constant);
        self->last_reader[value] = QC_NONE;
    }
    for (int i = 0; i < body->n_outputs; i++)
        needed[body->outputs[i]] = true;
    for (int n = body->n_nodes - 1; n >= 0; n--)
        if (must_run(body->nodes[n], varies, needed) && !add_step(self, constants, varies, n, needed, error))
            return false;
    for (int value = 0; value < body->n_values; value++)
        if (needed[value] && !compute_constant(self, constants, varies, value, error))
            return false;
    for (int value = 0; value < body->n_values; value++)
        if (!needed[value])
            qc_frame_take(constants, value, NULL);
    self->constants = g_steal_pointer(&constants);
    return true;
}

static bool ran_slowly(const QcGraph *body, const QcNode *node, const QcFrame *values) {
    if (!qc_node_has(node, QC_OP_LAYER))
        return false;
    QcParameter fixed;
    const QcTensor *weight = qc_parameter_of(body, node->inputs[1], &fixed) ? fixed.stored
                                                                            : values->at[node->inputs[1]],
                   *output = values->at[node->outputs[0]];
    int rank = weight->shape.rank, axis = qc_layer_weight_axis(node, rank);
    double terms = qc_node_is(node, "MatMul")
                       ? (double)weight->shape.dims[MAX(rank - 2, 0)]
                       : (double)weight->count / (double)MAX(weight->shape.dims[axis], 1);
    return terms * (double)output->count >= QC_HEAVY_WORK;
}

static bool run_step(Stepwise *self, const Step *step, QcFrame *values, GError **error) {
    if (!step->kernel) {
        if (!qc_graph_node_eval(self->body, step->node, values, self->precision, error))
            return false;
        self->base.slow_fallback |= ran_slowly(self->body, step->node, values);
        return true;
    }
    QcTensor *inputs[3], *output = NULL;
    g_assert(step->n_reads <= 3);
    for (int i = 0; i < step->n_reads; i++)
        inputs[i] = values->at[step->reads[i]];
    if (!step->kernel->run(step->kernel, inputs, &output, error))
        return false;
    qc_frame_take(values, step->node->outputs[0], output);
    self->base.implementation = step->kernel->implementation;
    self->base.slow_fallback |= step->kernel->slow_fallback;
    return true;
}

static bool run(QcKernel *kernel, QcTensor *const *inputs, QcTensor **outputs, GError **error) {
    Stepwise *self = (Stepwise *)kernel;
    const QcGraph *body = self->body;
    if (!self->constants && !plan(self, error))
        return false;
    kernel->implementation = "plain";
    kernel->slow_fallback = false;
    g_autoptr(QcFrame) values = qc_frame_copy(self->constants);
    for (int i = 0; i < body->n_inputs; i++)
        qc_frame_take(values, body->inputs[i], qc_tensor_ref(inputs[i]));
    for (int s = self->n_steps - 1; s >= 0; s--) {
        const Step *step = &self->steps[s];
        if (!run_step(self, step, values, error))
            return false;
        for (int i = 0; i < step->n_reads; i++)
            if (step->reads[i] != QC_NONE && self->last_reader[step->reads[i]] == s)
                qc_frame_take(values, step->reads[i], NULL);
    }
    for (int i = 0; i < body->n_outputs; i++) {
        const QcTensor *output = values->at[body->outputs[i]];
        bool widened = self->precision == QC_IN_DOUBLE && output->dtype == QC_F64;
        outputs[i] = qc_tensor_cast(output, widened ? qc_body_output_dtype(body, i) : output->dtype);
    }
    return true;
}

static void free_stepwise(QcKernel *kernel) {
    drop_plan((Stepwise *)kernel);
    g_free(kernel);
}

QcKernel *qc_kernel_stepwise(const QcGraph *body, QcPrecision precision, QcSpecialist specialist) {
    Stepwise *self = g_new(Stepwise, 1);
    *self = (Stepwise){{run, free_stepwise, "plain"}, body, precision, specialist};
    return &self->base;
}

QcKernel *qc_kernel_plain(const QcGraph *body) {
    return qc_kernel_stepwise(body, QC_AS_DECLARED, NULL);
}
