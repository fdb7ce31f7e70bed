/* ONNX Runtime's GroupQueryAttention. It takes no mask: each sample's tokens come first, and `seqlens_k` says
 * where they end. So the new keys go into the cache at a place of each sample's own. */
#include "reference/onnx/heads.h"

enum { QUERY, KEY, VALUE, PAST_KEY, PAST_VALUE, LAST_PLACES, TOTAL, COS, SIN, PLACES, BIAS, SINK, N_KNOWN };

static int as_indices(QcExpansion *e, int input, const int64_t *shape, int rank) {
    int wide = qc_expand_cast(e, qc_expand_input(e, input), QC_I64, QC_NONE);
    return qc_expand_apply(e, "Reshape", QC_IDS(wide, qc_expand_ints(e, shape, rank)));
}

static int total_length(QcExpansion *e) {
    return qc_expand_apply(e, "Squeeze", QC_IDS(as_indices(e, TOTAL, QC_INTS(1))));
}

static bool split_operands(QcExpansion *e, int64_t count, int64_t shared, int *operands) {
    int64_t bounds[] = {0, count, count + shared, count + 2 * shared};
    int packed = qc_expand_input(e, KEY) == QC_NONE ? qc_expand_input(e, QUERY) : QC_NONE;
    int64_t width = qc_expand_width(e, packed), size = width / bounds[3];
    if (packed != QC_NONE && width < 0)
        return qc_expand_lacks(e, "width", packed);
    if (packed != QC_NONE && width % bounds[3] != 0)
        return qc_fail(e->error, "its packed input does not split into its numbers of heads");
    for (int i = 0; i < 3; i++) {
        int part = packed == QC_NONE
                       ? qc_expand_input(e, i)
                       : qc_expand_slice_last(e, packed, bounds[i] * size, bounds[i + 1] * size);
        operands[i] = qc_heads_split(e, part, i == QUERY ? count : shared);
    }
    return true;
}

/* As [batch, length]. In a first prompt, only the first of any given positions counts. */
static int rotary_places(QcExpansion *e, int query, int start) {
    int steps = qc_expand_positions(e, query, 2), given = qc_expand_input(e, PLACES);
    if (given == QC_NONE) {
        int starts = qc_expand_apply(e, "Reshape", QC_IDS(start, qc_expand_ints(e, QC_INTS(-1, 1))));
        return qc_expand_apply(e, "Add", QC_IDS(starts, steps));
    }
    int first = qc_expand_slice_last(e, as_indices(e, PLACES, QC_INTS(1, -1)), 0, 1);
    int length = qc_expand_dimension(e, query, 2);
    int is_prompt = qc_expand_apply(e, "Equal", QC_IDS(length, total_length(e)));
    return qc_expand_apply(e, "Where",
                           QC_IDS(is_prompt, qc_expand_apply(e, "Add", QC_IDS(first, steps)), given));
}

static bool rotate(QcExpansion *e, int *operands, int start) {
    if (qc_expand_input(e, COS) == QC_NONE || qc_expand_input(e, SIN) == QC_NONE)
        return qc_fail(e->error, "do_rotary needs the inputs cos_cache and sin_cache");
    int64_t pairs = qc_expand_width(e, qc_expand_input(e, COS));
    if (pairs <= 0)
        return qc_expand_lacks(e, "width", qc_expand_input(e, COS));
    int places = rotary_places(e, operands[QUERY], start);
    int cos = qc_expand_apply(e, "Gather", QC_IDS(qc_expand_input(e, COS), places));
    int sin = qc_expand_apply(e, "Gather", QC_IDS(qc_expand_input(e, SIN), places));
    for (int i = QUERY; i <= KEY; i++)
        operands[i] = qc_heads_rotate(e, operands[i], cos, sin, 2 * MIN(pairs, INT32_MAX),
                                      qc_node_int(e->node, "rotary_interleaved", 0), QC_NONE);
    return true;
}

/* The cache keeps its length if it has room. Each sample's part holds its past up to `start`, its new keys or
 * values, and then zeros. */
static int update_cache(QcExpansion *e, int past, int fresh, int start, int output) {
    if (past == QC_NONE)
        return qc_heads_append(e, past, fresh, output);
    int held = qc_expand_dimension(e, past, 2), zero = qc_expand_index(e, 0);
    int length = qc_expand_apply(e, "Max", QC_IDS(held, total_length(e)));
    int rows = qc_expand_apply(e, "Range", QC_IDS(zero, length, qc_expand_index(e, 1)));
    rows = qc_expand_unsqueeze(e, rows, QC_INTS(1));
    int since = qc_expand_apply(e, "Sub", QC_IDS(rows, start));
    int is_past = qc_expand_apply(e, "Less", QC_IDS(since, zero));
    int is_used = qc_expand_apply(e, "Less", QC_IDS(since, qc_expand_dimension(e, fresh, 2)));
    int origins =
        qc_expand_apply(e, "Where", QC_IDS(is_past, rows, qc_expand_apply(e, "Add", QC_IDS(since, held))));
    origins = qc_expand_apply(e, "Where", QC_IDS(is_used, origins, zero));

    int shape = qc_expand_apply(e, "Shape", QC_IDS(fresh)), leading = qc_expand_slice_last(e, shape, 0, 2);
    int one = qc_expand_ints(e, QC_INTS(1));
    shape = qc_expand_concat(e, 0, QC_NONE, QC_IDS(leading, one, qc_expand_slice_last(e, shape, 3, 4)));
    origins = qc_expand_apply(e, "Expand", QC_IDS(origins, shape));
    int nothing = qc_expand_scalar(e, 0, qc_expand_input(e, QUERY));
    QcNode *moved = qc_expand_node(e, "GatherElements", QC_NONE,
                                   QC_IDS(qc_heads_append(e, past, fresh, QC_NONE), origins));
    qc_node_set_int(moved, "axis", 2);
    return qc_expand_node(e, "Where", output, QC_IDS(is_used, moved->outputs[0], nothing))->outputs[0];
}

/* The bias ends with the tokens, and the cache may go on. */
static int bias_for(QcExpansion *e, int keys) {
    int bias = qc_expand_input(e, BIAS);
    return bias == QC_NONE ? bias : qc_expand_pad_last(e, bias, qc_expand_dimension(e, keys, 2), 0);
}

static int sink_of(QcExpansion *e) {
    if (qc_expand_input(e, SINK) != QC_NONE)
        return qc_expand_unsqueeze(e, qc_expand_input(e, SINK), QC_INTS(1, 2));
    return qc_node_int(e->node, "smooth_softmax", 0) == 1 ? qc_expand_scalar(e, 0, qc_expand_input(e, QUERY))
                                                          : QC_NONE;
}

static bool check_supported(QcExpansion *e) {
    for (int i = N_KNOWN; i < e->node->n_inputs; i++)
        if (qc_expand_input(e, i) != QC_NONE)
            return qc_unsupported(e->error,
                                  "a quantized cache, norms of the query and key, and query_seqlens are not "
                                  "supported; export the model without them");
    return qc_expand_has_outputs(e, 3) &&
           qc_expand_knows(e, "causal do_rotary kv_num_heads local_window_size num_heads qk_norm_epsilon "
                              "rotary_interleaved scale smooth_softmax softcap");
}

static bool group_query_attention(QcExpansion *e) {
    int64_t count = qc_node_int(e->node, "num_heads", 0), shared = qc_node_int(e->node, "kv_num_heads", 0),
            window = qc_node_int(e->node, "local_window_size", -1);
    int operands[3] = {0};
    if (!check_supported(e))
        return false;
    if (count <= 0 || count > INT32_MAX || shared <= 0 || count % shared != 0)
        return qc_fail(e->error, "its num_heads must be a positive multiple of its kv_num_heads");
    if (!split_operands(e, count, shared, operands))
        return false;
    int last = as_indices(e, LAST_PLACES, QC_INTS(-1, 1, 1, 1));
    int lengths = qc_expand_apply(e, "Add", QC_IDS(last, qc_expand_index(e, 1)));
    int start = qc_expand_apply(e, "Sub", QC_IDS(lengths, qc_expand_dimension(e, operands[QUERY], 2)));
    start = qc_expand_apply(e, "Max", QC_IDS(start, qc_expand_index(e, 0)));
    if (qc_node_int(e->node, "do_rotary", 0) && !rotate(e, operands, start))
        return false;
    for (int i = KEY; i <= VALUE; i++)
        operands[i] = update_cache(e, qc_expand_input(e, PAST_KEY + i - KEY), operands[i], start,
                                   qc_expand_output(e, i));
    QcHeads heads = qc_heads_new(operands[QUERY], operands[KEY], operands[VALUE]);
    bool causal = qc_node_int(e->node, "causal", 1);
    heads.grouped = count != shared;
    heads.start = start;
    heads.ahead = causal ? 0 : -1;
    heads.lengths = causal ? QC_NONE : lengths;
    heads.behind = window > 0 ? window - 1 : -1;
    heads.biases[0] = bias_for(e, heads.key);
    heads.sink = sink_of(e);
    qc_heads_merge(e, qc_heads_attend(e, &heads, QC_NONE));
    return true;
}

const QcExpansionRule QC_GROUP_ATTENTION_RULES[] = {
    {"com.microsoft.GroupQueryAttention", group_query_attention},
    {0},
};
