#include "harness/subject/pipeline/interface.h"

#include "reference/graph/qparams.h"
#include "reference/ops/traits.h"
#include "reference/passes.h"

typedef struct {
    const QcGraph *model, *candidate;
    const QcReaders *readers;
    QcGraph *result;
    GHashTable *turned;
    GPtrArray *notes;
    bool has_turned_input;
} Adoption;

static bool only_moves(const QcNode *node) {
    return qc_node_has(node, QC_OP_MOVER | QC_OP_PICK | QC_OP_PAD);
}

/* Where the node holds a scale and a zero point for these integers, from that operand on. */
static bool qparams_at(const QcGraph *graph, const QcNode *node, int operand, int integers,
                       QcQparams *qparams) {
    const QcTensor *scale = qc_graph_constant(graph, qc_node_input(node, operand)),
                   *zero = qc_graph_constant(graph, qc_node_input(node, operand + 1));
    if (!scale || scale->count != 1 || (qc_node_input(node, operand + 1) != QC_NONE && !zero))
        return false;
    *qparams = (QcQparams){graph->values[integers]->dtype, qc_tensor_get(scale, 0),
                           zero && zero->count ? (int32_t)qc_tensor_get_int(zero, 0) : 0};
    return true;
}

/* Those of the nearest node that reads the integers as reals. Another that disagrees is a finding. */
static bool read_qparams(const Adoption *adoption, int input, QcQparams *qparams) {
    enum { MAX_VALUES = 64 };
    const QcGraph *graph = adoption->candidate;
    int queue[MAX_VALUES] = {input}, count = 1;
    for (int next = 0; next < count; next++) {
        int value = queue[next];
        for (int i = adoption->readers->first[value]; i < adoption->readers->first[value + 1]; i++) {
            const QcNode *reader = graph->nodes[adoption->readers->nodes[i]];
            if (qc_node_is_any(reader, "DequantizeLinear QLinearConv QLinearMatMul") &&
                qparams_at(graph, reader, reader->inputs[0] == value ? 1 : 4, value, qparams))
                return true;
            if ((only_moves(reader) || qc_node_has(reader, QC_OP_CAST)) && count < MAX_VALUES &&
                reader->outputs[0] != QC_NONE &&
                graph->values[reader->outputs[0]]->dtype == graph->values[input]->dtype)
                queue[count++] = reader->outputs[0];
        }
    }
    return false;
}

static bool written_qparams(const QcGraph *graph, int output, QcQparams *qparams) {
    const QcNode *writer = qc_graph_producer(graph, output);
    while (only_moves(writer) || qc_node_has(writer, QC_OP_CLAMP))
        writer = qc_graph_producer(graph, writer->inputs[0]);
    if (qc_node_is_any(writer, "QLinearConv QLinearMatMul"))
        return qparams_at(graph, writer, 6, output, qparams);
    return qc_node_is(writer, "QuantizeLinear") && qparams_at(graph, writer, 1, output, qparams);
}

static bool holds_integers_for(const QcValue *theirs, const QcValue *ours) {
    return qc_dtype_is_float(ours->dtype) && !qc_dtype_is_float(theirs->dtype);
}

/* The new end has the old one's name, since names pair the ends. */
static int new_end(Adoption *adoption, int old, QcAxisOrder order, QcQparams qparams, const char *does) {
    const QcValue *theirs = adoption->candidate->values[old];
    g_autofree char *inner = g_strconcat(theirs->name, "/own", NULL);
    qc_graph_rename_value(adoption->result, old, inner);
    int end = qc_graph_add_value(adoption->result, theirs->name);
    QcValue *value = adoption->result->values[end];
    value->dtype = qparams.dtype == QC_UNDEFINED ? theirs->dtype : QC_F32;
    value->shape = theirs->shape;
    for (int axis = 0; axis < theirs->shape.rank; axis++) {
        value->shape.dims[order.rank ? order.axes[axis] : axis] = theirs->shape.dims[axis];
        value->dim_names[order.rank ? order.axes[axis] : axis] =
            adoption->result->values[old]->dim_names[axis];
    }
    if (order.rank > 0) {
        QcAxisOrder back = qc_axis_order_inverse(order);
        g_hash_table_insert(adoption->turned, g_strdup(theirs->name), g_memdup2(&back, sizeof back));
        g_ptr_array_add(adoption->notes,
                        g_strdup_printf("the candidate %s '%s' as %s, which was transposed to the model's %s",
                                        does, theirs->name, qc_shape_text(theirs->shape).text,
                                        qc_shape_text(value->shape).text));
    }
    if (qparams.dtype != QC_UNDEFINED)
        g_ptr_array_add(adoption->notes,
                        g_strdup_printf("the candidate %s '%s' as %s, with scale %.6g and zero point %d",
                                        does, theirs->name, qc_format(theirs->dtype)->name, qparams.scale,
                                        qparams.zero_point));
    return end;
}

static QcEnd input_end(Adoption *adoption, const QcValue *ours, int index) {
    int input = adoption->candidate->inputs[index];
    const QcValue *theirs = adoption->candidate->values[input];
    QcEnd end = {index, theirs->dtype, qc_layout_of(ours->shape, theirs->shape), QC_UNQUANTIZED};
    if (holds_integers_for(theirs, ours))
        read_qparams(adoption, input, &end.qparams);
    adoption->has_turned_input |= end.order.rank > 0;
    return end;
}

static void adopt_input(Adoption *adoption, const QcValue *ours, int index) {
    QcGraph *result = adoption->result;
    int old = result->inputs[index];
    const QcValue *theirs = adoption->candidate->values[old];
    QcEnd end = input_end(adoption, ours, index);
    QcAxisOrder order = end.order;
    QcQparams qparams = end.qparams;
    bool integers = qparams.dtype != QC_UNDEFINED;
    if (!integers && order.rank == 0)
        return;
    int value = result->inputs[index] = new_end(adoption, old, order, qparams, "takes");
    if (integers) {
        g_autofree char *name = g_strconcat(theirs->name, "/quantized", NULL);
        value =
            qc_qparams_add_node(result, "QuantizeLinear", qparams, value, qc_graph_add_value(result, name))
                ->outputs[0];
    }
    qc_append_transpose(result, order, value, old);
}

static bool ends_in_transpose(const QcGraph *graph, int value) {
    const QcNode *writer = qc_graph_producer(graph, value);
    while (qc_node_has(writer, QC_OP_POINTWISE | QC_OP_ACTIVATION | QC_OP_QDQ | QC_OP_CAST | QC_OP_JOIN))
        writer = qc_graph_producer(graph, writer->inputs[0]);
    return qc_node_has(writer, QC_OP_PERMUTE);
}

static QcAxisOrder output_layout(const Adoption *adoption, int ours, int theirs) {
    enum { IMAGE_RANK = 4 };
    QcShape our_shape = adoption->model->values[ours]->shape,
            shape = adoption->candidate->values[theirs]->shape;
    QcAxisOrder order = qc_layout_of(our_shape, shape), last = qc_channels_last(shape.rank);
    /* In a file that takes the model's layout, two swapped axes are more likely a lost Transpose. */
    if (!adoption->has_turned_input)
        return shape.rank >= IMAGE_RANK ? order : (QcAxisOrder){0};
    /* The sizes say nothing when they are all equal or unknown. */
    bool they_turn = ends_in_transpose(adoption->candidate, theirs);
    if (order.rank > 0 || shape.rank < IMAGE_RANK || they_turn == ends_in_transpose(adoption->model, ours))
        return order;
    QcAxisOrder likely = they_turn ? last : qc_axis_order_inverse(last);
    return qc_sizes_agreeing(our_shape, shape, likely) >= 0 ? likely : order;
}

static QcEnd output_end(const Adoption *adoption, int ours, int index) {
    int output = adoption->candidate->outputs[index];
    const QcValue *theirs = adoption->candidate->values[output];
    QcEnd end = {index, theirs->dtype, output_layout(adoption, ours, output), QC_UNQUANTIZED};
    if (holds_integers_for(theirs, adoption->model->values[ours]))
        written_qparams(adoption->candidate, output, &end.qparams);
    return end;
}

static void adopt_output(Adoption *adoption, int ours, int index) {
    QcGraph *result = adoption->result;
    int value = result->outputs[index];
    const QcValue *theirs = adoption->candidate->values[value];
    QcEnd end = output_end(adoption, ours, index);
    QcAxisOrder order = end.order;
    QcQparams qparams = end.qparams;
    bool integers = qparams.dtype != QC_UNDEFINED;
    if (!integers && order.rank == 0)
        return;
    result->outputs[index] = new_end(adoption, value, order, qparams, "gives");
    if (integers) {
        g_autofree char *name = g_strconcat(theirs->name, "/real", NULL);
        value =
            qc_qparams_add_node(result, "DequantizeLinear", qparams, value, qc_graph_add_value(result, name))
                ->outputs[0];
    }
    qc_append_transpose(result, qc_axis_order_inverse(order), value, result->outputs[index]);
}

QcGraph *qc_adopt_interface(const QcGraph *candidate, const QcGraph *model, GHashTable *turned,
                            GPtrArray *notes, GError **error) {
    g_autoptr(QcReaders) readers = qc_readers_new(candidate);
    g_autoptr(QcGraph) result = qc_graph_copy_values(candidate);
    g_autofree int *inputs = qc_likely_inputs(model, candidate);
    g_autofree int *outputs = qc_pair_outputs(model, candidate, NULL);
    Adoption adoption = {model, candidate, readers, result, turned, notes};
    for (int i = 0; i < model->n_inputs; i++)
        if (inputs[i] != QC_NONE)
            adopt_input(&adoption, model->values[model->inputs[i]], inputs[i]);
    for (int n = 0; n < candidate->n_nodes; n++)
        qc_graph_copy_node(result, candidate->nodes[n]);
    for (int i = 0; outputs && i < model->n_outputs; i++)
        adopt_output(&adoption, model->outputs[i], outputs[i]);
    return result->n_nodes > candidate->n_nodes ? qc_graph_fold(result, error) : g_steal_pointer(&result);
}

bool qc_match_ends(const QcGraph *candidate, const QcGraph *model, QcEnd **inputs, QcEnd **outputs,
                   GError **error) {
    g_autoptr(QcReaders) readers = qc_readers_new(candidate);
    g_autofree int *their_inputs = model->n_inputs == candidate->n_inputs
                                       ? qc_likely_inputs(model, candidate)
                                       : qc_pair_inputs(model, candidate, error);
    g_autofree int *their_outputs = their_inputs ? qc_pair_outputs(model, candidate, error) : NULL;
    if (!their_outputs)
        return false;
    Adoption adoption = {model, candidate, readers};
    *inputs = g_new(QcEnd, model->n_inputs + 1);
    *outputs = g_new(QcEnd, model->n_outputs + 1);
    for (int i = 0; i < model->n_inputs; i++)
        (*inputs)[i] = input_end(&adoption, model->values[model->inputs[i]], their_inputs[i]);
    for (int i = 0; i < model->n_outputs; i++)
        (*outputs)[i] = output_end(&adoption, model->outputs[i], their_outputs[i]);
    return true;
}

QcTensor *qc_end_feed(const QcEnd *input, const QcTensor *ours) {
    g_autoptr(QcTensor) typed = input->qparams.dtype == QC_UNDEFINED ? qc_tensor_cast(ours, input->dtype)
                                                                     : qc_quantize(ours, input->qparams);
    return input->order.rank > 0 && input->order.rank == ours->shape.rank
               ? qc_tensor_transpose(typed, input->order.axes)
               : g_steal_pointer(&typed);
}

QcTensor *qc_end_read(const QcEnd *output, const QcTensor *theirs) {
    g_autoptr(QcTensor) real = output->qparams.dtype == QC_UNDEFINED
                                   ? qc_tensor_ref(theirs)
                                   : qc_dequantize(theirs, output->qparams, QC_F32);
    QcAxisOrder back = qc_axis_order_inverse(output->order);
    return back.rank > 0 && back.rank == theirs->shape.rank ? qc_tensor_transpose(real, back.axes)
                                                            : g_steal_pointer(&real);
}
