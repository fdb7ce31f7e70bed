/* The fused blocks of a transformer encoder, spelled in standard operators: ONNX's Attention from opset 23,
 * and ONNX Runtime's Attention, QAttention, MultiHeadAttention and EmbedLayerNormalization. A node that uses
 * what is not spelled here, such as a key-value cache, is refused. */
#include <math.h>

#include "reference/onnx/expansion.h"

typedef struct {
    int query, key, value; /* [batch, heads, length, size] */
    int biases[2];         /* added to the scores, or QC_NONE */
    bool causal;
} Heads;

/* An input that has the operator's float type. */
static int float_input(const QcExpansion *e) {
    return qc_expand_input(e, qc_node_is(e->node, "com.microsoft.QAttention") ? 3 : 0);
}

static int index_scalar(QcExpansion *e, int64_t number) {
    return qc_expand_constant(e, "index", qc_tensor_scalar(QC_I64, (double)number));
}

static int dimension(QcExpansion *e, int value, int axis) {
    int shape = qc_expand_apply(e, "Shape", QC_IDS(value));
    return qc_expand_apply(e, "Gather", QC_IDS(shape, index_scalar(e, axis)));
}

static int positions(QcExpansion *e, int value, int axis) {
    return qc_expand_apply(e, "Range",
                           QC_IDS(index_scalar(e, 0), dimension(e, value, axis), index_scalar(e, 1)));
}

static int unsqueeze(QcExpansion *e, int value, const int64_t *axes, int count) {
    return qc_expand_apply(e, "Unsqueeze", QC_IDS(value, qc_expand_ints(e, axes, count)));
}

static int split_heads(QcExpansion *e, int value, int64_t heads) {
    int split = qc_expand_apply(e, "Reshape", QC_IDS(value, qc_expand_ints(e, QC_INTS(0, 0, heads, -1))));
    return qc_expand_transpose(e, split, QC_NONE, QC_INTS(0, 2, 1, 3));
}

static void merge_heads(QcExpansion *e, int value) {
    int merged = qc_expand_transpose(e, value, QC_NONE, QC_INTS(0, 2, 1, 3));
    qc_expand_node(e, "Reshape", qc_expand_output(e, 0),
                   QC_IDS(merged, qc_expand_ints(e, QC_INTS(0, 0, -1))));
}

static int bias_where(QcExpansion *e, int attends, double penalty) {
    int zero = qc_expand_scalar(e, 0, float_input(e));
    return qc_expand_apply(e, "Where", QC_IDS(attends, zero, qc_expand_scalar(e, penalty, float_input(e))));
}

static int scaled_scores(QcExpansion *e, const Heads *heads) {
    int keys = qc_expand_transpose(e, heads->key, QC_NONE, QC_INTS(0, 1, 3, 2));
    int scores = qc_expand_apply(e, "MatMul", QC_IDS(heads->query, keys));
    double scale = qc_node_float(e->node, "scale", 0);
    if (scale != 0)
        return qc_expand_apply(e, "Mul", QC_IDS(scores, qc_expand_scalar(e, scale, float_input(e))));
    QcDtype dtype = qc_expand_type(e, float_input(e))->dtype;
    int size = qc_expand_cast(e, dimension(e, heads->query, 3), dtype ? dtype : QC_F32, QC_NONE);
    return qc_expand_apply(e, "Div", QC_IDS(scores, qc_expand_apply(e, "Sqrt", QC_IDS(size))));
}

/* In the standard operator, a query that may see no key gives zeros rather than NaN. */
static int clear_blind_rows(QcExpansion *e, int scores, int weights) {
    int highest = qc_expand_apply(e, "ReduceMax", QC_IDS(scores, qc_expand_ints(e, QC_INTS(-1))));
    int blind =
        qc_expand_apply(e, "Equal", QC_IDS(highest, qc_expand_scalar(e, -INFINITY, qc_expand_input(e, 0))));
    return qc_expand_apply(e, "Where", QC_IDS(blind, qc_expand_scalar(e, 0, qc_expand_input(e, 0)), weights));
}

static int attend(QcExpansion *e, const Heads *heads, int output) {
    int scores = scaled_scores(e, heads);
    for (int i = 0; i < 2; i++)
        if (heads->biases[i] != QC_NONE)
            scores = qc_expand_apply(e, "Add", QC_IDS(scores, heads->biases[i]));
    if (heads->causal) {
        int rows = unsqueeze(e, positions(e, heads->query, 2), QC_INTS(1));
        int earlier = qc_expand_apply(e, "LessOrEqual", QC_IDS(positions(e, heads->key, 2), rows));
        if (qc_node_is(e->node, "com.microsoft.MultiHeadAttention")) { /* a lone query sees every key */
            int lone = qc_expand_apply(e, "Equal", QC_IDS(dimension(e, heads->query, 2), index_scalar(e, 1)));
            earlier = qc_expand_apply(e, "Or", QC_IDS(earlier, lone));
        }
        scores = qc_expand_apply(e, "Add", QC_IDS(scores, bias_where(e, earlier, -INFINITY)));
    }
    int weights = qc_expand_apply(e, "Softmax", QC_IDS(scores));
    if (qc_node_is(e->node, "Attention") && heads->biases[0] != QC_NONE)
        weights = clear_blind_rows(e, scores, weights);
    return qc_expand_core(e, "MatMul", output, QC_IDS(weights, heads->value))->outputs[0];
}

/* `zeros` names the attributes that must be absent or 0. */
static bool check_plain(QcExpansion *e, const int *cache_inputs, int count, const char *const *zeros) {
    bool cached = false;
    for (int i = 0; i < count; i++)
        cached |= qc_expand_input(e, cache_inputs[i]) != QC_NONE;
    for (int i = 1; i < e->node->n_outputs; i++)
        cached |= qc_expand_output(e, i) != QC_NONE;
    if (cached)
        return qc_unsupported(e->error,
                              "a key-value cache and further outputs are not supported; export the model "
                              "without fused attention");
    for (; *zeros; zeros++)
        if (qc_node_int(e->node, *zeros, 0) != 0 || qc_node_float(e->node, *zeros, 0) != 0)
            return qc_unsupported(e->error, "%s is not supported; export the model without fused attention",
                                  *zeros);
    return true;
}

static bool has_only_attributes(QcExpansion *e, const char *const *known) {
    for (int i = 0; i < e->node->n_attributes; i++)
        if (!g_strv_contains(known, e->node->attributes[i].name))
            return qc_unsupported(e->error, "%s is not supported; export the model without fused attention",
                                  e->node->attributes[i].name);
    return true;
}

static bool standard_attention(QcExpansion *e) {
    static const char *const KNOWN[] = {
        "is_causal", "kv_num_heads", "q_num_heads",       "qk_matmul_output_mode",
        "scale",     "softcap",      "softmax_precision", NULL};
    if (!has_only_attributes(e, KNOWN) || !check_plain(e, QC_IDS(4, 5, 6), (const char *[]){"softcap", NULL}))
        return false;
    int rank = qc_expand_rank(e, qc_expand_input(e, 0)), operands[3], mask = qc_expand_input(e, 3);
    if (rank == QC_UNKNOWN)
        return false;
    int64_t counts[3];
    for (int i = 0; i < 3; i++) {
        operands[i] = qc_expand_input(e, i);
        QcShape shape = qc_expand_type(e, operands[i])->shape;
        counts[i] =
            shape.rank == 4 ? shape.dims[1] : qc_node_int(e->node, i ? "kv_num_heads" : "q_num_heads", 0);
        if (rank == 3)
            operands[i] = split_heads(e, operands[i], counts[i]);
    }
    if (counts[0] != counts[1] && counts[0] != QC_UNKNOWN && counts[1] > 1)
        return qc_unsupported(e->error,
                              "grouped queries are not supported; export the model at opset 22 or older");
    if (qc_expand_type(e, mask)->dtype == QC_BOOL)
        mask = bias_where(e, mask, -INFINITY);
    Heads heads = {
        operands[0], operands[1], operands[2], {mask, QC_NONE}, qc_node_int(e->node, "is_causal", 0)};
    int result = attend(e, &heads, rank == 3 ? QC_NONE : qc_expand_output(e, 0));
    if (rank == 3)
        merge_heads(e, result);
    return true;
}

/* The mask holds where each sample's keys end and then, if it is twice as long as the batch, where they
 * start. */
static int keys_in_range(QcExpansion *e, int mask, int keys) {
    int batch = dimension(e, keys, 0), samples = positions(e, keys, 0), places = positions(e, keys, 2);
    int twice = qc_expand_apply(e, "Add", QC_IDS(batch, batch));
    int has_starts = qc_expand_apply(e, "Equal", QC_IDS(dimension(e, mask, 0), twice));
    int later = qc_expand_apply(
        e, "Where", QC_IDS(has_starts, qc_expand_apply(e, "Add", QC_IDS(samples, batch)), samples));
    int starts = qc_expand_apply(e, "Gather", QC_IDS(mask, later));
    starts = qc_expand_apply(e, "Where", QC_IDS(has_starts, starts, index_scalar(e, 0)));
    int ends = qc_expand_apply(e, "Gather", QC_IDS(mask, samples));
    int begun = qc_expand_apply(e, "LessOrEqual", QC_IDS(unsqueeze(e, starts, QC_INTS(1, 2, 3)), places));
    int unfinished = qc_expand_apply(e, "Greater", QC_IDS(unsqueeze(e, ends, QC_INTS(1, 2, 3)), places));
    return qc_expand_apply(e, "And", QC_IDS(begun, unfinished));
}

/* ONNX Runtime's mask holds each sample's range of keys, or else a 1 for each key or pair that attends. */
static bool finish_runtime_attention(QcExpansion *e, const int *projected, int mask, int bias) {
    int64_t count = qc_node_int(e->node, "num_heads", 0);
    Heads heads = {.biases = {QC_NONE, bias}, .causal = qc_node_int(e->node, "unidirectional", 0)};
    heads.query = split_heads(e, projected[0], count);
    heads.key = split_heads(e, projected[1], count);
    heads.value = split_heads(e, projected[2], count);
    if (mask != QC_NONE) {
        int rank = qc_expand_rank(e, mask);
        if (rank == QC_UNKNOWN)
            return false;
        if (rank < 1 || rank > 3)
            return qc_unsupported(e->error, "its mask has %d axes, and 1 to 3 are supported", rank);
        int wide = qc_expand_cast(e, mask, QC_I64, QC_NONE);
        if (rank > 1)
            wide = unsqueeze(e, wide, (const int64_t[]){1, 2}, 4 - rank);
        int attends = rank == 1 ? keys_in_range(e, wide, heads.key)
                                : qc_expand_apply(e, "Greater", QC_IDS(wide, index_scalar(e, 0)));
        heads.biases[0] = bias_where(e, attends, qc_node_float(e->node, "mask_filter_value", -10000));
    }
    merge_heads(e, attend(e, &heads, QC_NONE));
    return true;
}

static int slice_last_axis(QcExpansion *e, int value, int64_t start, int64_t end) {
    int bounds[] = {qc_expand_ints(e, &start, 1), qc_expand_ints(e, &end, 1)};
    return qc_expand_apply(e, "Slice", QC_IDS(value, bounds[0], bounds[1], qc_expand_ints(e, QC_INTS(-1))));
}

static int64_t width_of(QcExpansion *e, int value) {
    QcShape shape = qc_expand_type(e, value)->shape;
    return shape.rank > 0 ? shape.dims[shape.rank - 1] : QC_UNKNOWN;
}

/* Where the query's, the key's and the value's parts begin and end in the last axis of `packed`. The first
 * two are `width` wide, if that is known. */
static bool find_parts(QcExpansion *e, int packed, int64_t width, int64_t *bounds) {
    int count = 0;
    const int64_t *sizes = qc_node_ints(e->node, "qkv_hidden_sizes", &count);
    int64_t total = width_of(e, packed), key = width < 0 ? total / 3 : MIN(width, INT32_MAX);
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
               : qc_expand_apply(e, "Add", QC_IDS(value, slice_last_axis(e, bias, bounds[0], bounds[1])));
}

/* Three projections rather than one, as in the model that was fused. */
static bool runtime_attention(QcExpansion *e) {
    int weights = qc_expand_input(e, 1), projected[3];
    int64_t bounds[4];
    if (!check_plain(e, QC_IDS(4, 6), (const char *[]){"do_rotary", NULL}) ||
        !find_parts(e, weights, QC_UNKNOWN, bounds))
        return false;
    for (int i = 0; i < 3; i++) {
        int weight = slice_last_axis(e, weights, bounds[i], bounds[i + 1]);
        int product = qc_expand_apply(e, "MatMul", QC_IDS(qc_expand_input(e, 0), weight));
        projected[i] = add_bias_part(e, product, qc_expand_input(e, 2), bounds + i);
    }
    return finish_runtime_attention(e, projected, qc_expand_input(e, 3), qc_expand_input(e, 5));
}

/* One projection's share of an input that has a column for each output, or one element for all. */
static int columns_of(QcExpansion *e, int input, const int64_t *bounds) {
    int value = qc_expand_input(e, input);
    return width_of(e, value) > 1 ? slice_last_axis(e, value, bounds[0], bounds[1]) : value;
}

static bool quantized_attention(QcExpansion *e) {
    int projected[3];
    int64_t bounds[4];
    if (!check_plain(e, QC_IDS(8), (const char *[]){"do_rotary", NULL}) ||
        !find_parts(e, qc_expand_input(e, 1), QC_UNKNOWN, bounds))
        return false;
    int input =
        qc_expand_dequantize_matrix(e, qc_expand_input(e, 0), qc_expand_input(e, 3), qc_expand_input(e, 6));
    for (int i = 0; i < 3; i++) {
        int integers = columns_of(e, 1, bounds + i), scale = columns_of(e, 4, bounds + i);
        int weight = qc_expand_dequantize_matrix(e, integers, scale, columns_of(e, 7, bounds + i));
        int product = qc_expand_apply(e, "MatMul", QC_IDS(input, weight));
        projected[i] = add_bias_part(e, product, qc_expand_input(e, 2), bounds + i);
    }
    return finish_runtime_attention(e, projected, qc_expand_input(e, 5), QC_NONE);
}

static bool multi_head_attention(QcExpansion *e) {
    int bias = qc_expand_input(e, 3), projected[3];
    int64_t bounds[4], width = MAX(width_of(e, qc_expand_input(e, 0)), width_of(e, qc_expand_input(e, 1)));
    if (!check_plain(e, QC_IDS(6, 7, 8, 9), (const char *[]){NULL}) ||
        (bias != QC_NONE && !find_parts(e, bias, width, bounds)))
        return false;
    for (int i = 0; i < 3; i++) {
        projected[i] = qc_expand_input(e, i);
        if (qc_expand_type(e, projected[i])->shape.rank != 3)
            return qc_unsupported(e->error, "its query, key and value must each have 3 axes");
        projected[i] = add_bias_part(e, projected[i], bias, bounds + i);
    }
    return finish_runtime_attention(e, projected, qc_expand_input(e, 4), qc_expand_input(e, 5));
}

static bool embed_layer_norm(QcExpansion *e) {
    int ids = qc_expand_input(e, 0), segments = qc_expand_input(e, 1), mask = qc_expand_input(e, 7);
    int places = qc_expand_input(e, 8) == QC_NONE ? positions(e, ids, 1) : qc_expand_input(e, 8);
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
