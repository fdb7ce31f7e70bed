/* Sets up a row for each segment, and files observations under it. */
#include "harness/ladder/check/check.h"

static bool computes(const QcGraph *graph, const QcNode *node) {
    return !qc_node_has(node, QC_OP_QDQ) && !qc_is_float_cast(graph, node);
}

static void append_joined(GString *text, const char *separator, const char *word) {
    enum { LONGEST = 60 };
    if (text->len < LONGEST)
        g_string_append_printf(text, "%s%s", text->len ? separator : "", word);
    else if (!g_str_has_suffix(text->str, "..."))
        g_string_append_printf(text, "%s...", separator);
}

static void describe_source(QcNodeCheck *node) {
    const QcGraph *source = node->segment->source;
    GString *ops = g_string_new(NULL);
    g_strfreev(node->row->nodes);
    node->row->nodes = g_new0(char *, source->n_nodes + 1);
    for (int n = 0, count = 0; n < source->n_nodes; n++) {
        if (!source->nodes[n]->sources[0] && n + 1 < source->n_nodes)
            continue; /* a step of ours, which the user's model lacks */
        node->row->nodes[count++] = g_strdup(source->nodes[n]->name);
        append_joined(ops, " + ", source->nodes[n]->op);
    }
    node->ops = g_string_free(source->n_nodes ? ops : g_string_append(ops, "input"), FALSE);
    g_strfreev(node->row->inputs);
    node->row->inputs = g_new0(char *, source->n_inputs + 1);
    for (int i = 0; source->n_nodes > 0 && i < source->n_inputs; i++)
        node->row->inputs[i] = g_strdup(source->values[source->inputs[i]]->name);
    node->row->is_input = source->n_nodes == 0 && source->n_inputs > 0;
}

/* Quantized means that it computes, and on integers alone; or for a lookup, that its table holds them. */
static bool step_is_quantized(const QcStep *step) {
    for (int i = 0; i < step->body->n_inputs; i++) {
        const QcValue *input = step->body->values[step->body->inputs[i]];
        if (input->dtype == QC_F32 && input->shape.rank != 0)
            return false;
    }
    return qc_node_has(step->body->nodes[0], QC_OP_DEQUANTIZE);
}

static void describe_subject(const QcCheck *check, QcNodeCheck *node) {
    const QcSegment *segment = node->segment;
    QcNodeResult *row = node->row;
    GString *op = g_string_new(NULL);
    int computing = 0, on_integers = 0;
    for (guint i = 0; i < segment->steps->len; i++) {
        const QcStep *step = &check->pipeline->plan->steps[g_array_index(segment->steps, int, i)];
        bool counts = false;
        for (int n = 0; n < step->body->n_nodes; n++)
            counts |= computes(step->body, step->body->nodes[n]);
        if (!counts || (!qc_dtype_is_float(step->body->values[step->body->outputs[0]]->dtype) &&
                        qc_written_qparams(step->body, step->body->outputs[0]).dtype == QC_UNDEFINED &&
                        i + 1 < segment->steps->len))
            continue;
        append_joined(op, "+", step->op);
        computing++;
        on_integers += step_is_quantized(step);
    }
    row->qparams = segment->view.qparams;
    bool writes_integers = segment->view.qparams.dtype != QC_UNDEFINED;
    int layers = 0, float_layers = 0;
    for (int n = 0; n < segment->subject->n_nodes; n++) {
        const QcNode *layer = segment->subject->nodes[n];
        layers += qc_is_weighted(segment->subject, layer);
        float_layers +=
            qc_is_weighted(segment->subject, layer) && qc_graph_constant(segment->subject, layer->inputs[1]);
    }
    /* A float node between quantized neighbours reads and writes integers too. */
    bool converted = !check->pipeline->observed || row->is_input;
    for (char **name = row->nodes; !converted && *name; name++)
        converted = g_hash_table_contains(check->pipeline->observed->qconfigs, *name);
    row->quantized =
        layers ? float_layers == 0 : converted && writes_integers && (on_integers > 0 || computing == 0);
    row->fused = computing == 1 && segment->source->n_nodes > 1;
    g_free(row->op);
    row->op = g_string_free(op->len ? op : g_string_append(op, row->is_input ? "Input" : "Identity"), FALSE);
    if (segment->inputs->len > 0)
        row->input_dtype = check->pipeline->lowered->values[g_array_index(segment->inputs, int, 0)]->dtype;
    if (check->pipeline->assignment && !row->is_input && row->nodes[0])
        row->qconfig = qc_qconfig_text(qc_assigned_qconfig(check->pipeline->assignment, row->nodes[0]));
}

static void free_quantizer_use(void *use) {
    g_free(((QcQuantizerUse *)use)->name);
    qc_error_stats_clear(&((QcQuantizerUse *)use)->error);
    g_free(use);
}

QcCheck *qc_check_new(const QcJob *job, const QcPipeline *pipeline, const QcPairing *pairing,
                      QcResult *result, const QcThreshold *policy) {
    QcCheck *check = g_new(QcCheck, 1);
    int count = (int)pairing->segments->len;
    *check = (QcCheck){job, pipeline, pairing, result, policy, count, g_new0(QcNodeCheck, count + 1)};
    check->seen = g_ptr_array_new_with_free_func((GDestroyNotify)qc_observation_free);
    check->roles = qc_attention_roles(pipeline->reference);
    check->scratch = qc_frame_new(pipeline->reference->n_values);
    for (int i = 0; i < count; i++) {
        QcNodeCheck *node = &check->nodes[i];
        node->segment = pairing->segments->pdata[i];
        node->row = qc_result_add_node(result, node->segment->tensor);
        node->seen = g_ptr_array_new();
        node->inner = g_ptr_array_new_with_free_func(free_quantizer_use);
        node->output.qparams = node->segment->view.qparams;
        describe_source(node);
        describe_subject(check, node);
    }
    return check;
}

void qc_check_free(QcCheck *check) {
    if (!check)
        return;
    for (QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++) {
        g_ptr_array_unref(node->seen);
        g_datalist_clear(&node->memos);
        for (int i = 0; i < 4; i++)
            qc_error_stats_clear(&node->moved_errors[i / 2][i % 2]);
        g_ptr_array_unref(node->inner);
        g_free(node->ops);
        g_free(node->unchecked);
    }
    g_ptr_array_unref(check->seen);
    qc_frame_free(check->scratch);
    g_free(check->breakdown);
    g_free(check->roles);
    g_free(check->nodes);
    g_free(check);
}

static QcNodeCheck *node_at(const QcCheck *check, int segment) {
    return segment == QC_NONE ? NULL : &check->nodes[segment];
}

QcNodeCheck *qc_check_node_of(const QcCheck *check, const char *tensor) {
    int value = qc_graph_find_value(check->pipeline->reference, tensor);
    return value == QC_NONE ? NULL : node_at(check, check->pairing->of_reference[value]);
}

QcNodeCheck *qc_check_writer_of(const QcCheck *check, int value) {
    const QcGraph *graph = check->pipeline->lowered;
    while (value != QC_NONE) {
        int twin = check->pairing->twin[value], writer = graph->values[value]->producer;
        if (twin != QC_NONE)
            return node_at(check, check->pairing->of_reference[twin]);
        int segment = writer == QC_NONE
                          ? QC_NONE
                          : check->pairing->of_step[check->pipeline->plan->step_of_node[writer]];
        if (writer == QC_NONE || segment != QC_NONE)
            return node_at(check, segment);
        value = qc_node_input(graph->nodes[writer], 0); /* the dequantizer of an output is in no segment */
    }
    return NULL;
}

QcNodeCheck *qc_check_owner_of(const QcCheck *check, int integers) {
    const QcGraph *graph = check->pipeline->lowered;
    int value = integers;
    while (value != QC_NONE && check->pairing->twin[value] == QC_NONE) {
        const QcNode *writer = qc_graph_producer(graph, value);
        QcParameter factors;
        bool goes_on =
            qc_node_has(writer, QC_OP_QDQ | QC_OP_CAST) ||
            (qc_node_has(writer, QC_OP_SCALE) && qc_parameter_of(graph, writer->inputs[1], &factors));
        value = goes_on ? writer->inputs[0] : QC_NONE;
    }
    QcNodeCheck *owner = qc_check_writer_of(check, value);
    return owner ? owner : qc_check_writer_of(check, integers);
}

QcNodeCheck *qc_check_input_node(const QcCheck *check, const QcNodeCheck *node, guint input) {
    QcNodeCheck *writer = qc_check_writer_of(check, g_array_index(node->segment->inputs, int, input));
    return writer == node ? NULL : writer;
}

/* ONNX does not say where the channels are. Images have them second, and sequences last. */
static int channel_axis(const QcCheck *check, const QcNodeCheck *node, int rank) {
    const QcGraph *source = node->segment->source;
    if (rank < 2)
        return QC_NONE;
    for (int n = source->n_nodes - 1; n >= 0; n--) {
        if (qc_is_linear(source, source->nodes[n]) ||
            (rank == 3 && qc_node_has(source->nodes[n], QC_OP_MOVER)))
            return rank - 1;
        if (qc_node_has(source->nodes[n], QC_OP_CONVOLUTION | QC_OP_FIXED_NORM))
            return 1;
    }
    const QcNodeCheck *input = node->row->inputs[0] ? qc_check_node_of(check, node->row->inputs[0]) : NULL;
    if (input && input->row->shape.rank == rank)
        return input->row->channel_axis;
    return rank == 3 ? 2 : 1;
}

double qc_multiply_adds(const QcStep *step, const QcFrame *floats) {
    const QcNode *node = step->body->nodes[0];
    if (!qc_node_has(node, QC_OP_LAYER) || step->body->n_inputs == 0)
        return 0;
    const QcTensor *input = floats->at[step->inputs[0]], *output = floats->at[step->outputs[0]];
    const QcTensor *weight = qc_graph_constant(step->body, node->inputs[1]);
    if (!weight || qc_node_has(node, QC_OP_MATRIX))
        return input->shape.rank
                   ? (double)output->count *
                         (double)input->shape.dims[qc_node_int(node, "transA", 0) ? 0 : input->shape.rank - 1]
                   : 0;
    double per_element = (double)qc_shape_product(weight->shape, 1, weight->shape.rank);
    return per_element * (double)(qc_node_has(node, QC_OP_TRANSPOSED) ? input : output)->count;
}

void qc_check_describe(const QcCheck *check, QcNodeCheck *node, const QcFrame *floats, int64_t rows) {
    const QcSegment *segment = node->segment;
    node->row->shape = floats->at[segment->reference_value]->shape;
    node->row->channel_axis = channel_axis(check, node, node->row->shape.rank);
    node->row->multiply_adds = 0;
    for (guint i = 0; i < segment->reference_steps->len; i++)
        node->row->multiply_adds +=
            qc_multiply_adds(
                &check->pipeline->reference_plan->steps[g_array_index(segment->reference_steps, int, i)],
                floats) /
            (double)rows;
}

QcFrame *qc_subject_inputs(const QcCheck *check, const QcFrame *floats) {
    const QcGraph *graph = check->pipeline->lowered;
    QcFrame *inputs = qc_frame_new(graph->n_inputs);
    for (int i = 0; i < graph->n_inputs; i++)
        inputs->at[i] = qc_view_feed(&check->pairing->views[graph->inputs[i]],
                                     floats->at[check->pairing->twin[graph->inputs[i]]]);
    return inputs;
}

QcTape *qc_check_own_tape(QcCheck *check) {
    enum { SLACK_BYTES = 64 << 20 };
    g_autoptr(QcFrame) inputs = check->own ? NULL : qc_subject_inputs(check, qc_tape_values(check->tape));
    return check->own = inputs ? qc_tape_new(check->pipeline->plan, inputs->at, SLACK_BYTES) : check->own;
}

QcTensor *qc_as_reference(const QcView *view, const QcTensor *held, QcDtype dtype) {
    g_autoptr(QcTensor) aligned = qc_view_align(view, held);
    return view->qparams.dtype == QC_UNDEFINED ? qc_tensor_cast(aligned, dtype)
                                               : qc_dequantize(aligned, view->qparams, dtype);
}

QcFrame *qc_check_own_run(const QcCheck *check, const QcFrame *floats, GError **error) {
    g_autoptr(QcFrame) inputs = qc_subject_inputs(check, floats);
    g_autoptr(QcFrame) values =
        qc_plan_run(check->pipeline->plan, inputs->at, (QcRunOptions){.keep_all = true}, error);
    QcFrame *own = values ? qc_frame_copy(floats) : NULL;
    for (int n = 0; own && n < check->n_nodes; n++) {
        const QcSegment *segment = check->nodes[n].segment;
        QcDtype dtype = floats->at[segment->reference_value]->dtype;
        if (values->at[segment->subject_value])
            qc_frame_take(own, segment->reference_value,
                          qc_as_reference(&segment->view, values->at[segment->subject_value], dtype));
    }
    return own;
}

QcObservation *qc_report(const QcCheck *check, QcNodeCheck *node, const QcCause *cause, const char *format,
                         ...) {
    va_list arguments;
    va_start(arguments, format);
    QcObservation *seen = qc_observation_new(cause, qc_account_new(cause, format, arguments));
    va_end(arguments);
    g_ptr_array_add(check->seen, seen);
    if (node) {
        seen->node = node;
        seen->account->tensor = g_strdup(node->segment->tensor);
        g_strfreev(seen->account->nodes);
        seen->account->nodes = g_strdupv(node->row->nodes);
        seen->account->ops = g_strdup(node->ops);
        g_ptr_array_add(node->seen, seen);
    }
    return seen;
}

const QcObservation *qc_reported(const QcNodeCheck *node, const QcCause *cause) {
    for (guint i = 0; node && i < node->seen->len; i++)
        if (((const QcObservation *)node->seen->pdata[i])->cause == cause)
            return node->seen->pdata[i];
    return NULL;
}

bool *qc_check_downstream_of_mistakes(const QcCheck *check) {
    bool *marks = g_new0(bool, check->n_nodes + 1);
    for (int n = 0; n < check->n_nodes; n++) {
        const QcNodeCheck *node = &check->nodes[n];
        for (guint i = 0; i < node->seen->len; i++)
            marks[n] |= ((const QcObservation *)node->seen->pdata[i])->kind == QC_MISTAKE;
        for (guint i = 0; i < node->segment->inputs->len; i++) {
            const QcNodeCheck *input = qc_check_input_node(check, node, i);
            marks[n] |= input && marks[input->segment->index];
        }
    }
    return marks;
}

void qc_rung_ends(QcNodeCheck *node, QcRung rung, QcRungEnd end) {
    if (node)
        node->row->rungs[rung] = MAX(node->row->rungs[rung], end);
}

bool qc_rung_is_broken(const QcNodeCheck *node, QcRung rung) {
    return node && node->row->rungs[rung] == QC_RUNG_BROKEN;
}
