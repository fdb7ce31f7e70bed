/* Rotary position embedding: ONNX's RotaryEmbedding from opset 23, and ONNX Runtime's. */
#include <inttypes.h>

#include "reference/onnx/heads.h"

static int stepping_slice(QcExpansion *e, int value, int64_t start) {
    int bounds[] = {qc_expand_ints(e, &start, 1), qc_expand_ints(e, QC_INTS(INT64_MAX)),
                    qc_expand_ints(e, QC_INTS(-1)), qc_expand_ints(e, QC_INTS(2))};
    return qc_expand_apply(e, "Slice", QC_IDS(value, bounds[0], bounds[1], bounds[2], bounds[3]));
}

/* The first and the second elements of the pairs, as one tensor. `rank` is theirs. */
static int join_pairs(QcExpansion *e, int first, int second, int rank, bool interleaved) {
    if (!interleaved)
        return qc_expand_concat(e, -1, QC_NONE, QC_IDS(first, second));
    int64_t flat[QC_MAX_RANK] = {0};
    flat[rank - 1] = -1;
    first = qc_expand_unsqueeze(e, first, QC_INTS(-1));
    int pairs = qc_expand_concat(e, -1, QC_NONE, QC_IDS(first, qc_expand_unsqueeze(e, second, QC_INTS(-1))));
    return qc_expand_apply(e, "Reshape", QC_IDS(pairs, qc_expand_ints(e, flat, rank)));
}

static int for_each_element(QcExpansion *e, int angles, int64_t width, bool interleaved) {
    if (qc_expand_width(e, angles) != width / 2)
        angles = qc_expand_slice_last(e, angles, 0, width / 2);
    return qc_expand_unsqueeze(e, join_pairs(e, angles, angles, 3, interleaved), QC_INTS(1));
}

int qc_heads_rotate(QcExpansion *e, int value, int cos, int sin, int64_t width, bool interleaved,
                    int output) {
    bool whole = qc_expand_width(e, value) == width;
    int part = whole ? value : qc_expand_slice_last(e, value, 0, width);
    int first = interleaved ? stepping_slice(e, part, 0) : qc_expand_slice_last(e, part, 0, width / 2);
    int second = interleaved ? stepping_slice(e, part, 1) : qc_expand_slice_last(e, part, width / 2, width);
    int turned = join_pairs(e, qc_expand_apply(e, "Neg", QC_IDS(second)), first, 4, interleaved);
    int kept = qc_expand_apply(e, "Mul", QC_IDS(part, for_each_element(e, cos, width, interleaved)));
    turned = qc_expand_apply(e, "Mul", QC_IDS(turned, for_each_element(e, sin, width, interleaved)));
    int sum = qc_expand_node(e, "Add", whole ? output : QC_NONE, QC_IDS(kept, turned))->outputs[0];
    return whole ? sum
                 : qc_expand_concat(e, -1, output,
                                    QC_IDS(sum, qc_expand_slice_last(e, value, width, INT64_MAX)));
}

/* `places` are the rows of the tables, or QC_NONE for tables that have a row for each token. */
static bool rotary(QcExpansion *e, int cos, int sin, int places) {
    int input = qc_expand_input(e, 0), rank = qc_expand_rank(e, input);
    int64_t width = qc_node_int(e->node, "rotary_embedding_dim", 0),
            count = qc_node_int(e->node, "num_heads", 0);
    if (rank == QC_UNKNOWN)
        return false;
    if (rank != 3 && rank != 4)
        return qc_fail(e->error, "its input has %d axes, and must have 3 or 4", rank);
    if (width % 2 != 0 || width < 0 || width > INT32_MAX)
        return qc_fail(e->error, "its rotary_embedding_dim is %" PRId64 ", and must be even", width);
    if (places != QC_NONE) {
        cos = qc_expand_apply(e, "Gather", QC_IDS(cos, places));
        sin = qc_expand_apply(e, "Gather", QC_IDS(sin, places));
    }
    int64_t pairs = qc_expand_width(e, cos);
    if (width == 0 && pairs <= 0)
        return qc_expand_lacks(e, "width", cos);
    width = width ? width : 2 * pairs;
    if (rank == 3) {
        int shape = qc_expand_ints(e, QC_INTS(0, 0, count ? count : -1, count ? -1 : width));
        input = qc_expand_transpose(e, qc_expand_apply(e, "Reshape", QC_IDS(input, shape)), QC_NONE,
                                    QC_INTS(0, 2, 1, 3));
    }
    int rotated = qc_heads_rotate(e, input, cos, sin, width, qc_node_int(e->node, "interleaved", 0),
                                  rank == 4 ? qc_expand_output(e, 0) : QC_NONE);
    if (rank == 3)
        qc_heads_merge(e, rotated);
    return true;
}

static bool standard_rotary(QcExpansion *e) {
    return qc_expand_knows(e, "interleaved num_heads rotary_embedding_dim") &&
           rotary(e, qc_expand_input(e, 1), qc_expand_input(e, 2), qc_expand_input(e, 3));
}

/* A single position is that of the first token. ONNX Runtime ignores `scale`. */
static bool runtime_rotary(QcExpansion *e) {
    int input = qc_expand_input(e, 0), places = qc_expand_input(e, 1);
    if (!qc_expand_knows(e, "interleaved num_heads rotary_embedding_dim scale"))
        return false;
    int rank = qc_expand_rank(e, input), listed = rank == QC_UNKNOWN ? rank : qc_expand_rank(e, places);
    if (listed == QC_UNKNOWN)
        return false;
    if (listed < 2) {
        int steps = qc_expand_unsqueeze(e, qc_expand_positions(e, input, rank - 2), QC_INTS(0));
        places = qc_expand_apply(e, "Add", QC_IDS(steps, places));
    }
    return rotary(e, qc_expand_input(e, 2), qc_expand_input(e, 3), places);
}

const QcExpansionRule QC_ROTARY_RULES[] = {
    {"RotaryEmbedding", standard_rotary, .since = 23},
    {"com.microsoft.RotaryEmbedding", runtime_rotary},
    {0},
};
