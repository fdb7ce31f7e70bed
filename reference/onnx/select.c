/* An If whose condition only a run can tell. Both branches have been inlined, and what is left of the node
 * picks each result. Its inputs are the condition, the first branch's results, and the second's. */
#include "reference/onnx/expansion.h"

static bool differ_only_in_rows(QcShape a, QcShape b) {
    for (int axis = 1; axis < a.rank; axis++)
        if (a.dims[axis] == QC_UNKNOWN)
            return false;
    return a.rank > 0 && qc_shape_equal_but_rows(a, b);
}

/* Where would broadcast the two, whose sizes may differ. */
static int pick_rows(QcExpansion *e, int condition, int first, int second, int output) {
    int border = qc_expand_unsqueeze(e, qc_expand_dimension(e, first, 0), QC_INTS(0));
    int zero = qc_expand_ints(e, QC_INTS(0)), last = qc_expand_ints(e, QC_INTS(INT64_MAX));
    int start = qc_expand_apply(e, "Where", QC_IDS(condition, zero, border));
    int end = qc_expand_apply(e, "Where", QC_IDS(condition, border, last));
    int both = qc_expand_concat(e, 0, QC_NONE, QC_IDS(first, second));
    return qc_expand_node(e, "Slice", output, QC_IDS(both, start, end, zero))->outputs[0];
}

static void pick_elements(QcExpansion *e, int condition, int first, int second, int output) {
    int sides[] = {first, second}, shapes[2], flat = qc_expand_ints(e, QC_INTS(-1));
    for (int i = 0; i < 2; i++) {
        shapes[i] = qc_expand_apply(e, "Shape", QC_IDS(sides[i]));
        sides[i] = qc_expand_apply(e, "Reshape", QC_IDS(sides[i], flat));
    }
    int elements = pick_rows(e, condition, sides[0], sides[1], QC_NONE);
    int shape = qc_expand_apply(e, "Where", QC_IDS(condition, shapes[0], shapes[1]));
    qc_node_set_int(qc_expand_node(e, "Reshape", output, QC_IDS(elements, shape)), "allowzero", 1);
}

static bool select_results(QcExpansion *e) {
    int count = e->node->n_outputs;
    int condition =
        qc_expand_apply(e, "Reshape", QC_IDS(qc_expand_input(e, 0), qc_expand_ints(e, QC_INTS(1))));
    for (int i = 0; i < count; i++) {
        int first = qc_expand_input(e, 1 + i), second = qc_expand_input(e, 1 + count + i);
        if (qc_expand_rank(e, first) == QC_UNKNOWN || qc_expand_rank(e, second) == QC_UNKNOWN)
            return false;
        QcShape a = qc_expand_type(e, first)->shape, b = qc_expand_type(e, second)->shape;
        if (a.rank != b.rank)
            return qc_unsupported(e->error, "the results of its branches differ in rank; export the model "
                                            "with fixed sizes, so that it needs no If");
        if (differ_only_in_rows(a, b))
            pick_rows(e, condition, first, second, qc_expand_output(e, i));
        else
            pick_elements(e, condition, first, second, qc_expand_output(e, i));
    }
    return true;
}

const QcExpansionRule QC_SELECT_RULES[] = {{"If", select_results}, {0}};
