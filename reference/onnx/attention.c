/* The fused blocks of a transformer, spelled in standard operators: ONNX's Attention from opset 23, and ONNX
 * Runtime's Attention, QAttention, MultiHeadAttention and EmbedLayerNormalization. */
#include <math.h>

#include "reference/onnx/heads.h"

/* From opset 24, keys past the end of the mask are hidden. */
static int standard_mask(QcExpansion *e, int keys) {
    int mask = qc_expand_input(e, 3);
    if (qc_expand_type(e, mask)->dtype == QC_BOOL)
        mask = qc_heads_bias(e, mask, -INFINITY);
    if (mask == QC_NONE || e->opset < 24 || qc_expand_type(e, mask)->shape.rank == 0)
        return mask;
    QcShape shape = qc_expand_type(e, keys)->shape;
    bool fits = shape.rank == 4 && shape.dims[2] >= 0 && shape.dims[2] == qc_expand_width(e, mask);
    return fits ? mask : qc_expand_pad_last(e, mask, qc_expand_dimension(e, keys, 2), -INFINITY);
}

static void limit_standard_sight(QcExpansion *e, QcHeads *heads) {
    int past = qc_expand_input(e, 4), lengths = qc_expand_input(e, 6);
    heads->behind = qc_node_int(e->node, "left_window_size", -1);
    heads->ahead = qc_node_int(e->node, "is_causal", 0) ? 0 : qc_node_int(e->node, "right_window_size", -1);
    if (lengths != QC_NONE) {
        heads->lengths = qc_expand_unsqueeze(e, lengths, QC_INTS(1, 2, 3));
        heads->start =
            qc_expand_apply(e, "Sub", QC_IDS(heads->lengths, qc_expand_dimension(e, heads->query, 2)));
    }
    if (past != QC_NONE)
        heads->start = qc_expand_dimension(e, past, 2);
    heads->biases[0] = standard_mask(e, heads->key);
    heads->clears_blind = heads->biases[0] != QC_NONE || lengths != QC_NONE || heads->behind >= 0;
}

static bool standard_attention(QcExpansion *e) {
    if (!qc_expand_knows(e, "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
                            "right_window_size scale softcap softmax_precision"))
        return false;
    int rank = qc_expand_rank(e, qc_expand_input(e, 0)), operands[3];
    int64_t counts[3], stage = qc_node_int(e->node, "qk_matmul_output_mode", 0);
    if (rank == QC_UNKNOWN)
        return false;
    if (stage < 0 || stage > 3)
        return qc_fail(e->error, "its qk_matmul_output_mode must be 0 to 3");
    for (int i = 0; i < 3; i++) {
        operands[i] = qc_expand_input(e, i);
        QcShape shape = qc_expand_type(e, operands[i])->shape;
        counts[i] =
            shape.rank == 4 ? shape.dims[1] : qc_node_int(e->node, i ? "kv_num_heads" : "q_num_heads", 0);
        if (rank == 3)
            operands[i] = qc_heads_split(e, operands[i], counts[i]);
        if (i > 0)
            operands[i] = qc_heads_append(e, qc_expand_input(e, 3 + i), operands[i], qc_expand_output(e, i));
    }
    if (counts[0] > 0 && counts[1] > 0 && counts[0] % counts[1] != 0)
        return qc_fail(e->error, "its query's heads must be a multiple of its key's");
    QcHeads heads = qc_heads_new(operands[0], operands[1], operands[2]);
    heads.grouped = counts[0] != counts[1] || counts[0] <= 0;
    limit_standard_sight(e, &heads);
    int result = qc_heads_attend(e, &heads, rank == 3 ? QC_NONE : qc_expand_output(e, 0));
    if (rank == 3)
        qc_heads_merge(e, result);
    if (qc_expand_output(e, 3) != QC_NONE)
        qc_expand_node(e, "Identity", qc_expand_output(e, 3), QC_IDS(heads.stages[stage]));
    return true;
}

/* The mask holds where each sample's keys end and then, if it is twice as long as the batch, where they
 * start. */
static int keys_in_range(QcExpansion *e, int mask, int keys) {
    int batch = qc_expand_dimension(e, keys, 0), samples = qc_expand_positions(e, keys, 0),
        places = qc_expand_positions(e, keys, 2);
    int twice = qc_expand_apply(e, "Add", QC_IDS(batch, batch));
    int has_starts = qc_expand_apply(e, "Equal", QC_IDS(qc_expand_dimension(e, mask, 0), twice));
    int later = qc_expand_apply(
        e, "Where", QC_IDS(has_starts, qc_expand_apply(e, "Add", QC_IDS(samples, batch)), samples));
    int starts = qc_expand_apply(e, "Gather", QC_IDS(mask, later));
    starts = qc_expand_apply(e, "Where", QC_IDS(has_starts, starts, qc_expand_index(e, 0)));
    int ends = qc_expand_apply(e, "Gather", QC_IDS(mask, samples));
    int begun =
        qc_expand_apply(e, "LessOrEqual", QC_IDS(qc_expand_unsqueeze(e, starts, QC_INTS(1, 2, 3)), places));
    int unfinished =
        qc_expand_apply(e, "Greater", QC_IDS(qc_expand_unsqueeze(e, ends, QC_INTS(1, 2, 3)), places));
    return qc_expand_apply(e, "And", QC_IDS(begun, unfinished));
}

/* ONNX Runtime's mask holds each sample's range of keys, or else a 1 for each key or pair that attends.
 * `operands` are split into heads, and hold their cache, which was `past`. */
static bool finish_runtime_attention(QcExpansion *e, const int *operands, int past, int mask, int bias) {
    QcHeads heads = qc_heads_new(operands[0], operands[1], operands[2]);
    heads.biases[1] = bias;
    if (qc_node_int(e->node, "unidirectional", 0)) {
        heads.ahead = 0;
        heads.start = past == QC_NONE ? QC_NONE : qc_expand_dimension(e, past, -2);
    }
    if (heads.ahead == 0 && qc_node_is(e->node, "com.microsoft.MultiHeadAttention")) {
        /* A lone query sees every key. */
        int length = qc_expand_dimension(e, heads.query, 2), all = qc_expand_dimension(e, heads.key, 2);
        int lone = qc_expand_apply(e, "Equal", QC_IDS(length, qc_expand_index(e, 1)));
        heads.start = qc_expand_apply(
            e, "Where", QC_IDS(lone, all, past == QC_NONE ? qc_expand_index(e, 0) : heads.start));
    }
    if (mask != QC_NONE) {
        int rank = qc_expand_rank(e, mask);
        if (rank == QC_UNKNOWN)
            return false;
        if (rank < 1 || rank > 3)
            return qc_unsupported(e->error, "its mask has %d axes, and 1 to 3 are supported", rank);
        int wide = qc_expand_cast(e, mask, QC_I64, QC_NONE);
        if (rank > 1)
            wide = qc_expand_unsqueeze(e, wide, (const int64_t[]){1, 2}, 4 - rank);
        int attends = rank == 1 ? keys_in_range(e, wide, heads.key)
                                : qc_expand_apply(e, "Greater", QC_IDS(wide, qc_expand_index(e, 0)));
        heads.biases[0] = qc_heads_bias(e, attends, qc_node_float(e->node, "mask_filter_value", -10000));
    }
    qc_heads_merge(e, qc_heads_attend(e, &heads, QC_NONE));
    return true;
}

/* The keys and the values share one cache, as its two halves. */
static bool finish_packed_attention(QcExpansion *e, int *operands, int past, int mask, int bias) {
    for (int i = 0; i < 3; i++) {
        operands[i] = qc_heads_split(e, operands[i], qc_node_int(e->node, "num_heads", 0));
        if (i > 0 && past != QC_NONE)
            operands[i] =
                qc_heads_append(e, qc_expand_apply(e, "Gather", QC_IDS(past, qc_expand_index(e, i - 1))),
                                operands[i], QC_NONE);
    }
    if (qc_expand_output(e, 1) != QC_NONE) {
        int keys = qc_expand_unsqueeze(e, operands[1], QC_INTS(0));
        qc_expand_concat(e, 0, qc_expand_output(e, 1),
                         QC_IDS(keys, qc_expand_unsqueeze(e, operands[2], QC_INTS(0))));
    }
    return finish_runtime_attention(e, operands, past, mask, bias);
}

/* `shared` is the input that says how much of a cache of fixed length is in use. */
static bool check_runtime_attention(QcExpansion *e, int shared, int outputs) {
    for (int i = shared; i < e->node->n_inputs; i++)
        if (qc_expand_input(e, i) != QC_NONE)
            return qc_unsupported(e->error, "a cache of fixed length is not supported; export the model "
                                            "without past_present_share_buffer");
    return qc_expand_has_outputs(e, outputs) &&
           qc_expand_knows(
               e, "mask_filter_value num_heads qkv_hidden_sizes rotary_embedding_dim scale unidirectional");
}

/* Where the query's, the key's and the value's parts begin and end in the last axis of `packed`. The first
 * two are `width` wide, if that is known. */
static bool find_parts(QcExpansion *e, int packed, int64_t width, int64_t *bounds) {
    int count = 0;
    const int64_t *sizes = qc_node_ints(e->node, "qkv_hidden_sizes", &count);
    int64_t total = qc_expand_width(e, packed), key = width < 0 ? total / 3 : MIN(width, INT32_MAX);
    const int64_t implied[] = {key, key, width < 0 ? key : total - 2 * key};
    bounds[0] = 0;
    for (int i = 0; i < 3; i++)
        bounds[i + 1] = bounds[i] + CLAMP(count == 3 ? sizes[i] : implied[i], 0, INT32_MAX);
    return bounds[3] == total ||
           qc_unsupported(e->error, "its packed parameters do not split into query, key and value");
}

static int add_bias_part(QcExpansion *e, int value, int bias, const int64_t *bounds) {
    return bias == QC_NONE
               ? value
               : qc_expand_apply(e, "Add",
                                 QC_IDS(value, qc_expand_slice_last(e, bias, bounds[0], bounds[1])));
}

/* Three projections rather than one, as in the model that was fused. */
static bool runtime_attention(QcExpansion *e) {
    int weights = qc_expand_input(e, 1), projected[3];
    int64_t bounds[4];
    if (!check_runtime_attention(e, 6, 2) || !find_parts(e, weights, QC_UNKNOWN, bounds))
        return false;
    for (int i = 0; i < 3; i++) {
        int weight = qc_expand_slice_last(e, weights, bounds[i], bounds[i + 1]);
        int product = qc_expand_apply(e, "MatMul", QC_IDS(qc_expand_input(e, 0), weight));
        projected[i] = add_bias_part(e, product, qc_expand_input(e, 2), bounds + i);
    }
    return finish_packed_attention(e, projected, qc_expand_input(e, 4), qc_expand_input(e, 3),
                                   qc_expand_input(e, 5));
}

/* One projection's share of an input that has a column for each output, or one element for all. */
static int columns_of(QcExpansion *e, int input, const int64_t *bounds) {
    int value = qc_expand_input(e, input);
    return qc_expand_width(e, value) > 1 ? qc_expand_slice_last(e, value, bounds[0], bounds[1]) : value;
}

static bool quantized_attention(QcExpansion *e) {
    int projected[3];
    int64_t bounds[4];
    if (!check_runtime_attention(e, 9, 2) || !find_parts(e, qc_expand_input(e, 1), QC_UNKNOWN, bounds))
        return false;
    int input =
        qc_expand_dequantize_matrix(e, qc_expand_input(e, 0), qc_expand_input(e, 3), qc_expand_input(e, 6));
    for (int i = 0; i < 3; i++) {
        int integers = columns_of(e, 1, bounds + i), scale = columns_of(e, 4, bounds + i);
        int weight = qc_expand_dequantize_matrix(e, integers, scale, columns_of(e, 7, bounds + i));
        int product = qc_expand_apply(e, "MatMul", QC_IDS(input, weight));
        projected[i] = add_bias_part(e, product, qc_expand_input(e, 2), bounds + i);
    }
    return finish_packed_attention(e, projected, qc_expand_input(e, 8), qc_expand_input(e, 5), QC_NONE);
}

static bool multi_head_attention(QcExpansion *e) {
    int bias = qc_expand_input(e, 3), projected[3];
    int64_t bounds[4],
        width = MAX(qc_expand_width(e, qc_expand_input(e, 0)), qc_expand_width(e, qc_expand_input(e, 1)));
    if (!check_runtime_attention(e, 8, 3) || (bias != QC_NONE && !find_parts(e, bias, width, bounds)))
        return false;
    for (int i = 0; i < 3; i++) {
        projected[i] = qc_expand_input(e, i);
        int rank = projected[i] == QC_NONE ? 0 : qc_expand_rank(e, projected[i]);
        if (rank == QC_UNKNOWN)
            return false;
        if (rank != 3 && (rank != 4 || i == 0))
            return qc_unsupported(
                e->error, "a packed query, key or value is not supported; export the model for the CPU");
        if (rank == 3) /* else they are keys and values of another sequence, kept from an earlier step */
            projected[i] = qc_heads_split(e, add_bias_part(e, projected[i], bias, bounds + i),
                                          qc_node_int(e->node, "num_heads", 0));
        if (i > 0)
            projected[i] =
                qc_heads_append(e, qc_expand_input(e, 5 + i), projected[i], qc_expand_output(e, i));
    }
    return finish_runtime_attention(e, projected, qc_expand_input(e, 6), qc_expand_input(e, 4),
                                    qc_expand_input(e, 5));
}

static bool embed_layer_norm(QcExpansion *e) {
    int ids = qc_expand_input(e, 0), segments = qc_expand_input(e, 1), mask = qc_expand_input(e, 7);
    int places = qc_expand_input(e, 8) == QC_NONE ? qc_expand_positions(e, ids, 1) : qc_expand_input(e, 8);
    int sum = qc_expand_apply(e, "Gather", QC_IDS(qc_expand_input(e, 2), ids));
    if (segments != QC_NONE)
        sum = qc_expand_apply(
            e, "Add", QC_IDS(sum, qc_expand_apply(e, "Gather", QC_IDS(qc_expand_input(e, 4), segments))));
    int placed = qc_expand_apply(e, "Gather", QC_IDS(qc_expand_input(e, 3), places));
    sum = qc_expand_node(e, "Add", qc_expand_output(e, 2), QC_IDS(sum, placed))->outputs[0];
    QcNode *core = qc_expand_core(e, "LayerNormalization", qc_expand_output(e, 0),
                                  QC_IDS(sum, qc_expand_input(e, 5), qc_expand_input(e, 6)));
    qc_node_set_float(core, "epsilon", qc_node_float(e->node, "epsilon", 1e-12));
    if (qc_expand_output(e, 1) == QC_NONE)
        return true;
    if (mask == QC_NONE)
        mask = qc_expand_apply(e, "Sub", QC_IDS(ids, ids));
    QcNode *lengths =
        qc_expand_node(e, "ReduceSum", qc_expand_output(e, 1), QC_IDS(mask, qc_expand_ints(e, QC_INTS(1))));
    qc_node_set_int(lengths, "keepdims", 0);
    return true;
}

const QcExpansionRule QC_ATTENTION_RULES[] = {
    {"Attention", standard_attention, .since = 23},
    {"com.microsoft.Attention", runtime_attention},
    {"com.microsoft.QAttention", quantized_attention},
    {"com.microsoft.MultiHeadAttention", multi_head_attention},
    {"com.microsoft.EmbedLayerNormalization", embed_layer_norm},
    {0},
};
