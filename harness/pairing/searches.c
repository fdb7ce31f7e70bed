/* Every search is bounded, so that matching takes linear time. */
#include "harness/pairing/matching.h"
#include "reference/kernels/base/eval.h"
#include "reference/kernels/float/tiled.h"

enum { MAX_REWIRINGS = 24, MAX_AHEAD = 12, MAX_SKIPS = 2, MAX_DEAD_NODES = 128 };

double qc_likeness(const QcTensor *expected, const QcTensor *actual) {
    if (!expected || !actual || !qc_shape_equal(expected->shape, actual->shape))
        return -2 * QC_MAX_SQNR_DB;
    if (expected == actual && expected->count > 0 && isnormal(qc_tensor_get(expected, 0)))
        return QC_MAX_SQNR_DB;
    QcErrorStats stats = {0};
    qc_error_stats_add(&stats, expected, actual, QC_UNQUANTIZED, QC_NONE);
    double db = stats.non_finite > stats.count ? -QC_MAX_SQNR_DB : qc_error_stats_sqnr_db(&stats);
    qc_error_stats_clear(&stats);
    return isnan(db) ? QC_LIKELY_DB - 1 : db; /* zeros match anything, and so prove nothing */
}

/* An infinite scale upstream spoils a layer's bias, and the layer is still known by its weights. */
static QcTensor *finite_values(const QcParameter *parameter) {
    QcTensor *real = qc_parameter_real(parameter, QC_F32);
    for (float *value = real->data; value < (float *)real->data + real->count; value++)
        *value = isfinite(*value) ? *value : 0;
    return real;
}

/* Parameters are dequantized as they are needed, so that only one layer's are held. */
static QcTensor *operand_for(const QcMatching *matching, int value) {
    QcParameter parameter;
    bool is_quantized = qc_parameter_of(matching->candidate, value, &parameter) && parameter.scale;
    return is_quantized ? finite_values(&parameter) : qc_tensor_ref(qc_their_tensor(matching, value));
}

/* The reference's node that does just the same with the same tensors, whose run serves for both; or NULL. */
static const QcNode *find_double(const QcMatching *matching, const QcNode *node) {
    const QcTwin *first = &matching->tensors[node->inputs[0]];
    const QcReaders *readers = matching->ours.readers;
    int twin = first->by_structure ? first->twin : QC_NONE;
    for (int i = twin == QC_NONE ? 0 : readers->first[twin];
         twin != QC_NONE && i < MIN(readers->first[twin + 1], readers->first[twin] + QC_MAX_NEARBY); i++) {
        const QcNode *ours = matching->reference->nodes[readers->nodes[i]];
        bool same = node->n_outputs == 1 && qc_nodes_do_the_same(ours, node);
        for (int k = 0; same && k < node->n_inputs; k++) {
            const QcTensor *a = ours->inputs[k] == QC_NONE
                                    ? NULL
                                    : qc_tape_values(matching->floats)->at[ours->inputs[k]],
                           *b = node->inputs[k] == QC_NONE ? NULL : matching->values->at[node->inputs[k]];
            same = a && b ? qc_tensor_equal(a, b) : ours->inputs[k] == QC_NONE && node->inputs[k] == QC_NONE;
        }
        if (same)
            return ours;
    }
    return NULL;
}

/* Float32 is ample for a likeness. */
static bool run_tiled(QcMatching *matching, const QcNode *layer) {
    const QcTensor *input = matching->values->at[layer->inputs[0]];
    QcParameter weight;
    QcProduct product;
    if (!qc_node_has(layer, QC_OP_BATCHED) || input->dtype != QC_F32 ||
        !qc_parameter_of(matching->candidate, layer->inputs[1], &weight) ||
        !qc_product_of(layer, input->shape, weight.stored->shape, &product) ||
        !qc_tiled_suits(&product, &weight))
        return false;
    QcTensor *output = qc_tensor_empty(QC_F32, product.output);
    qc_frame_take(matching->values, layer->outputs[0], output);
    return qc_tiled_run(&product, &weight, &(QcDnnCall){input, .output = output}) != NULL;
}

static bool run_node(QcMatching *matching, const QcNode *node) {
    g_autoptr(QcFrame) before = qc_frame_new(node->n_inputs);
    int streamed = qc_streamed_operand(matching->candidate, node);
    bool ran = true;
    for (int i = 0; i < node->n_inputs; i++)
        before->at[i] =
            node->inputs[i] == QC_NONE ? NULL : qc_tensor_ref(matching->values->at[node->inputs[i]]);
    for (int i = 0; i < node->n_inputs; i++) {
        if (node->inputs[i] == QC_NONE || i == streamed)
            continue;
        qc_frame_take(matching->values, node->inputs[i], operand_for(matching, node->inputs[i]));
        ran &= matching->values->at[node->inputs[i]] != NULL;
    }
    const QcNode *same =
        ran && node->n_inputs > 0 && node->inputs[0] != QC_NONE ? find_double(matching, node) : NULL;
    if (same)
        qc_frame_take(matching->values, node->outputs[0],
                      qc_tensor_ref(qc_our_tensor(matching, same->outputs[0])));
    else if (ran && !(streamed == 1 && run_tiled(matching, node)))
        ran = qc_graph_node_eval(matching->candidate, node, matching->values, QC_AS_DECLARED, NULL);
    for (int i = 0; i < node->n_inputs; i++)
        if (node->inputs[i] != QC_NONE)
            qc_frame_take(matching->values, node->inputs[i], qc_tensor_ref(before->at[i]));
    return ran;
}

bool qc_run_unit(QcMatching *matching, int head) {
    for (int n = head; n != QC_NONE; n = matching->theirs.next[n])
        if (!run_node(matching, matching->theirs.graph->nodes[n]))
            return false;
    return true;
}

bool qc_unit_is_free(const QcMatching *matching, int our_head) {
    int output = matching->ours.is_head[our_head] ? qc_unit_output(&matching->ours, our_head) : QC_NONE;
    return output != QC_NONE && matching->claimant[output] == QC_NONE;
}

int qc_smoothed_value(const QcMatching *matching, int value) {
    const QcNode *writer = qc_graph_producer(matching->candidate, value);
    QcParameter factors;
    if (matching->tensors[value].twin != QC_NONE || !qc_node_has(writer, QC_OP_SCALE))
        return QC_NONE;
    if (qc_parameter_of(matching->candidate, writer->inputs[1], &factors))
        return writer->inputs[0];
    bool commutes = !qc_node_has(writer, QC_OP_ORDERED);
    return commutes && qc_parameter_of(matching->candidate, writer->inputs[0], &factors) ? writer->inputs[1]
                                                                                         : QC_NONE;
}

/* A layer keeps its place behind a Mul that SmoothQuant put there. */
static int twin_read(const QcMatching *matching, const QcNode *node, int operand) {
    int smoothed = qc_is_weighted(matching->candidate, node) ? qc_smoothed_value(matching, operand) : QC_NONE;
    return matching->tensors[smoothed == QC_NONE ? operand : smoothed].twin;
}

static bool reads_the_twins(const QcMatching *matching, int our_head, const QcNode *node,
                            const GArray *their_operands) {
    g_autoptr(GArray) operands = qc_unit_operands(&matching->ours, our_head);
    guint found = 0;
    for (guint i = 0; operands->len == their_operands->len && i < their_operands->len; i++) {
        for (guint j = 0; j < operands->len; j++) {
            if (g_array_index(operands, int, j) ==
                twin_read(matching, node, g_array_index(their_operands, int, i))) {
                g_array_index(operands, int, j) = G_MAXINT;
                found++;
                break;
            }
        }
    }
    return found == operands->len;
}

QcChoice qc_find_by_structure(const QcMatching *matching, int head, const GArray *operands) {
    const QcNode *node = matching->theirs.graph->nodes[head];
    const QcReaders *readers = matching->ours.readers;
    int twin = twin_read(matching, node, g_array_index(operands, int, 0)),
        output = qc_unit_output(&matching->theirs, head);
    QcChoice best = QC_NO_CHOICE;
    for (int i = twin == QC_NONE ? 0 : readers->first[twin], tried = 0;
         twin != QC_NONE && i < readers->first[twin + 1] && tried < QC_MAX_NEARBY; i++) {
        int reader = readers->nodes[i];
        const QcNode *ours = matching->ours.graph->nodes[reader];
        if (!qc_unit_is_free(matching, reader) || !qc_nodes_are_akin(node, ours) ||
            !reads_the_twins(matching, reader, node, operands))
            continue;
        double db = qc_likeness(qc_our_tensor(matching, qc_unit_output(&matching->ours, reader)),
                                qc_their_tensor(matching, output));
        /* Another shape is a fault in a layer or a pool; of a Reshape or a Transpose, it is another step. */
        if (db < -QC_MAX_SQNR_DB && qc_their_tensor(matching, output) &&
            !qc_node_has(node, QC_OP_CONVOLUTION | QC_OP_POOL | QC_OP_RESAMPLE | QC_OP_PAD))
            continue;
        best = db > best.score ? (QcChoice){reader, db} : best;
        tried++;
    }
    return best;
}

/* Nodes of the reference that follow the given values within so many layers, nearest first. */
static GArray *nearby_nodes(const QcMatching *matching, const int *values, int count, int max_layers) {
    const QcReaders *readers = matching->ours.readers;
    GArray *nodes = g_array_new(FALSE, FALSE, sizeof(int));
    g_autoptr(GArray) queue = g_array_append_vals(g_array_new(FALSE, FALSE, sizeof(int)), values, count);
    g_autoptr(GHashTable) layers_to = g_hash_table_new(NULL, NULL); /* by node */
    for (guint next = 0; next < queue->len && nodes->len < QC_MAX_NEARBY; next++) {
        int value = g_array_index(queue, int, next);
        int behind =
            GPOINTER_TO_INT(g_hash_table_lookup(layers_to, qc_graph_producer(matching->ours.graph, value)));
        for (int i = value == QC_NONE ? 0 : readers->first[value];
             value != QC_NONE && i < readers->first[value + 1] && nodes->len < QC_MAX_NEARBY; i++) {
            QcNode *node = matching->ours.graph->nodes[readers->nodes[i]];
            int layers = behind + qc_is_weighted(matching->ours.graph, node);
            if (layers <= max_layers && !g_hash_table_contains(layers_to, node)) {
                g_hash_table_insert(layers_to, node, GINT_TO_POINTER(layers));
                g_array_append_val(nodes, readers->nodes[i]);
                g_array_append_vals(queue, node->outputs, node->n_outputs);
            }
        }
    }
    return nodes;
}

static void consider_value(const QcMatching *matching, int output, int value, QcChoice *best) {
    int claimant = value == QC_NONE ? QC_NONE : matching->claimant[value];
    if (value == QC_NONE || !matching->ours.is_data[value] ||
        (claimant != QC_NONE && matching->tensors[claimant].by_structure))
        return;
    double db = qc_likeness(qc_our_tensor(matching, value), qc_their_tensor(matching, output));
    if (db > best->score + 1 && (claimant == QC_NONE || db > matching->tensors[claimant].score + 3))
        *best = (QcChoice){value, db};
}

QcChoice qc_find_by_value(const QcMatching *matching, int output) {
    const QcTwin *tensor = &matching->tensors[output];
    /* One layer may have been folded away. Further on lies the next block, whose likeness would be chance. */
    g_autoptr(GArray) nodes = nearby_nodes(matching, tensor->bases, tensor->n_bases, tensor->layers + 1);
    QcChoice best = QC_NO_CHOICE;
    for (int i = 0; i < tensor->n_bases; i++)
        consider_value(matching, output, tensor->bases[i], &best);
    for (guint n = 0; n < nodes->len; n++) {
        const QcNode *node = matching->ours.graph->nodes[g_array_index(nodes, int, n)];
        for (int i = 0; i < node->n_outputs; i++)
            consider_value(matching, output, node->outputs[i], &best);
    }
    return best;
}

/* A layer's weights tell which it is, whatever became of its bias. */
static double score_without_bias(const QcNode *layer, const QcTensor *expected, const QcTensor *actual) {
    if (!expected || !actual || !qc_shape_equal(expected->shape, actual->shape) || expected->shape.rank < 2)
        return -INFINITY;
    QcErrorStats stats = {0};
    qc_error_stats_add(&stats, expected, actual, QC_UNQUANTIZED,
                       qc_layer_output_axis(layer, expected->shape.rank));
    double signal = stats.signal, noise = stats.noise;
    for (int64_t c = 0; c < stats.channels; c++) {
        signal -= pow(stats.channel_reference_sum[c], 2) / stats.channel_count[c];
        noise -= pow(stats.channel_error_sum[c], 2) / stats.channel_count[c];
    }
    bool varies = stats.non_finite == 0 && signal > 1e-6 * stats.signal;
    qc_error_stats_clear(&stats);
    return varies ? qc_sqnr_db(signal, fmax(noise, 0)) : -INFINITY;
}

static bool rows_of_layer(const QcGraph *graph, const QcNode *layer, QcRows *rows) {
    QcParameter weight;
    if (!qc_is_weighted(graph, layer) || !qc_parameter_of(graph, layer->inputs[1], &weight))
        return false;
    *rows = qc_rows_of(&weight, qc_layer_weight_axis(layer, weight.stored->shape.rank),
                       qc_layer_weight_groups(layer));
    return true;
}

bool qc_signs_agree(const QcMatching *matching, int head, int our_head) {
    enum { TELLING = 32, ENOUGH = 4096 };
    QcRows ours, theirs;
    if (!rows_of_layer(matching->reference, matching->reference->nodes[our_head], &ours) ||
        !rows_of_layer(matching->candidate, matching->candidate->nodes[head], &theirs) ||
        ours.count != theirs.count || ours.width != theirs.width)
        return false;
    g_autofree double *a = g_new(double, 2 * ours.width);
    double *b = a + ours.width;
    int changes = 0, shared = 0; /* of sign between neighbours, since a fold may negate a whole row */
    for (int64_t c = 0; c < ours.count && changes < ENOUGH; c++) {
        qc_rows_read(&ours, c, 1, a, NULL);
        qc_rows_read(&theirs, c, 1, b, NULL);
        for (int64_t i = 1; i < ours.width; i++) {
            double x = a[i - 1] * a[i], y = b[i - 1] * b[i];
            changes += x * y != 0 && (x < 0 || y < 0);
            shared += x < 0 && y < 0;
        }
    }
    return changes >= TELLING && shared > 0.9 * changes;
}

static double score_run(QcMatching *matching, int head, int our_head) {
    if (!qc_run_unit(matching, head))
        return -INFINITY;
    const QcNode *node = matching->theirs.graph->nodes[head];
    const QcTensor *expected = qc_our_tensor(matching, qc_unit_output(&matching->ours, our_head)),
                   *actual = qc_their_tensor(matching, qc_unit_output(&matching->theirs, head));
    return fmax(qc_likeness(expected, actual), qc_is_weighted(matching->theirs.graph, node)
                                                   ? score_without_bias(node, expected, actual)
                                                   : -INFINITY);
}

/* What the unit gives when fed the inputs of one of the reference's. */
static double score_rewired(QcMatching *matching, int head, const GArray *operands, int our_head) {
    g_autoptr(GArray) ours = qc_unit_operands(&matching->ours, our_head);
    QcFrame *values = matching->values;
    int output = qc_unit_output(&matching->theirs, head);
    g_autoptr(QcFrame) saved = qc_frame_new((int)operands->len + 1);
    if (ours->len != operands->len)
        return -INFINITY;
    for (guint i = 0; i <= operands->len; i++)
        saved->at[i] =
            qc_tensor_ref(values->at[i < operands->len ? g_array_index(operands, int, i) : output]);
    for (guint i = 0; i < operands->len; i++)
        qc_frame_take(values, g_array_index(operands, int, i),
                      qc_tensor_ref(qc_our_tensor(matching, g_array_index(ours, int, i))));
    bool repeats = operands->len == 2 && g_array_index(operands, int, 0) == g_array_index(operands, int, 1);
    double db = repeats ? QC_LIKELY_DB : score_run(matching, head, our_head);
    for (guint i = 0; i <= operands->len; i++)
        qc_frame_take(values, i < operands->len ? g_array_index(operands, int, i) : output,
                      qc_tensor_ref(saved->at[i]));
    return db;
}

static size_t weight_count(const QcGraph *graph, const QcNode *layer) {
    QcParameter weight;
    return qc_parameter_of(graph, layer->inputs[1], &weight) ? weight.stored->count : 0;
}

/* Whether the value is `twin`, or follows it through a node or two that the candidate may have lost. */
static bool is_due(const QcMatching *matching, int value, int twin, int skips) {
    const QcNode *writer = qc_graph_producer(matching->ours.graph, value);
    if (matching->claimant[value] != QC_NONE)
        return value == twin;
    if (!writer || skips == 0 || qc_is_weighted(matching->ours.graph, writer))
        return false;
    for (int i = 0; i < MIN(writer->n_inputs, 2); i++)
        if (writer->inputs[i] != QC_NONE && is_due(matching, writer->inputs[i], twin, skips - 1))
            return true;
    return false;
}

/* Any node without weights gives what another of its kind gives, so it must be the next one due. */
static bool may_stand_for(const QcMatching *matching, int head, int twin, int our_head) {
    const QcNode *node = matching->theirs.graph->nodes[head], *ours = matching->ours.graph->nodes[our_head];
    if (qc_is_weighted(matching->theirs.graph, node))
        return qc_nodes_are_akin(ours, node) &&
               weight_count(matching->theirs.graph, node) == weight_count(matching->ours.graph, ours);
    const QcTensor *output = qc_their_tensor(matching, qc_unit_output(&matching->theirs, head));
    if (ours->op != node->op || !output)
        return false;
    g_autoptr(GArray) needs = qc_unit_operands(&matching->ours, our_head);
    bool due = false;
    for (guint i = 0; i < needs->len; i++) {
        int need = g_array_index(needs, int, i);
        due |= is_due(matching, need, twin, needs->len == 1 ? MAX_SKIPS : 0) ||
               matching->claimant[need] != QC_NONE;
    }
    const QcTensor *expected =
        due ? qc_our_tensor(matching, qc_unit_output(&matching->ours, our_head)) : NULL;
    return expected && qc_shape_equal(output->shape, expected->shape) &&
           !(needs->len == 1 && qc_node_has(node, QC_OP_ARITHMETIC | QC_OP_MOVER));
}

bool qc_differ_only_in_rank(const QcMatching *matching, int ours, int theirs) {
    const QcTensor *expected = qc_our_tensor(matching, ours), *actual = qc_their_tensor(matching, theirs);
    return expected && actual && expected->shape.rank != actual->shape.rank &&
           expected->count == actual->count;
}

static bool is_next_but_reshaped(const QcMatching *matching, int head, int our_head) {
    const QcNode *ours = matching->reference->nodes[our_head];
    const QcTwin *operand = &matching->tensors[matching->candidate->nodes[head]->inputs[0]];
    return qc_is_weighted(matching->reference, ours) && operand->n_bases == 1 && operand->layers == 0 &&
           is_due(matching, ours->inputs[0], operand->bases[0], MAX_SKIPS) &&
           qc_differ_only_in_rank(matching, qc_unit_output(&matching->ours, our_head),
                                  qc_unit_output(&matching->theirs, head));
}

QcChoice qc_find_by_rewiring(QcMatching *matching, int head, const GArray *operands) {
    bool has_weights = qc_is_weighted(matching->theirs.graph, matching->theirs.graph->nodes[head]);
    g_autoptr(GArray) starts = g_array_new(FALSE, FALSE, sizeof(int));
    for (guint i = 0; i < operands->len; i++) {
        const QcTwin *operand = &matching->tensors[g_array_index(operands, int, i)];
        if (operand->twin == QC_NONE && !has_weights)
            return QC_NO_CHOICE;
        g_array_append_vals(starts, operand->bases, operand->n_bases);
    }
    for (guint i = matching->recent->len; i > 0 && i + 8 > matching->recent->len; i--)
        g_array_append_val(starts, g_array_index(matching->recent, int, i - 1));
    g_autoptr(GArray) nodes = nearby_nodes(matching, (int *)starts->data, (int)starts->len, G_MAXINT);
    /* A layer that reads the wrong tensor leaves all that led up to it dead, which may be a long way. */
    int last =
        matching->recent->len ? g_array_index(matching->recent, int, matching->recent->len - 1) : QC_NONE;
    int first = last == QC_NONE ? 0 : matching->reference->values[last]->producer + 1;
    for (int n = first; has_weights && n < MIN(first + MAX_DEAD_NODES, matching->reference->n_nodes); n++)
        if (qc_ids_find((int *)nodes->data, (int)nodes->len, n) == QC_NONE)
            g_array_append_val(nodes, n);
    int twin = matching->tensors[g_array_index(operands, int, 0)].twin;
    QcChoice rescaled = QC_NO_CHOICE, reshaped = QC_NO_CHOICE;
    for (guint i = 0, tried = 0; i < nodes->len && tried < MAX_REWIRINGS; i++) {
        int ours = g_array_index(nodes, int, i);
        if (!qc_unit_is_free(matching, ours) || !may_stand_for(matching, head, twin, ours))
            continue;
        tried++;
        double db = score_rewired(matching, head, operands, ours);
        if (db >= QC_LIKELY_DB)
            return (QcChoice){ours, db};
        if (rescaled.index == QC_NONE && qc_signs_agree(matching, head, ours))
            rescaled = (QcChoice){ours, 0};
        if (reshaped.index == QC_NONE && is_next_but_reshaped(matching, head, ours))
            reshaped = (QcChoice){ours, 0};
    }
    return rescaled.index == QC_NONE ? reshaped : rescaled;
}

static bool is_ready(const QcMatching *matching, int head) {
    const QcGraph *graph = matching->theirs.graph;
    const QcNode *node = graph->nodes[head];
    QcParameter parameter;
    for (int i = 0; i < node->n_inputs; i++)
        if (node->inputs[i] != QC_NONE && !qc_their_tensor(matching, node->inputs[i]) &&
            !qc_parameter_of(graph, node->inputs[i], &parameter))
            return false;
    return matching->theirs.is_head[head] && !matching->done[head] && !qc_is_weighted(graph, node) &&
           node->outputs[0] != QC_NONE;
}

bool qc_comes_nearer_later(QcMatching *matching, int output, int ours, double so_far) {
    const QcReaders *readers = matching->theirs.readers;
    int queue[MAX_AHEAD] = {output}, count = 1;
    for (int next = 0; next < count; next++) {
        for (int i = readers->first[queue[next]]; i < readers->first[queue[next] + 1] && count < MAX_AHEAD;
             i++) {
            if (!is_ready(matching, readers->nodes[i]) || !qc_run_unit(matching, readers->nodes[i]))
                continue;
            int later = queue[count++] = qc_unit_output(&matching->theirs, readers->nodes[i]);
            double db = qc_likeness(qc_our_tensor(matching, ours), qc_their_tensor(matching, later));
            if (db >= QC_SURE_DB && db > so_far + QC_CLEARLY_BETTER_DB)
                return true;
        }
    }
    return false;
}
