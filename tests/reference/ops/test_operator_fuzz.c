/* Random operands and attributes, mostly nonsense, through every operator. A call must either explain itself
 * or agree with what inference said beforehand. Under the sanitizers this also shows that none reads
 * astray. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "reference/kernels/base/eval.h"
#include "reference/ops.h"
#include "reference/ops/op.h"
#include "reference/passes.h"
#include "reference/tensor/random.h"
#include "tests/support/operators.h"
#include "tests/support/testing.h"

#define PICK(random, array) (array)[qc_random_int(random, 0, G_N_ELEMENTS(array) - 1)]

static bool one_in(QcRandom *random, int n) {
    return qc_random_int(random, 1, n) == 1;
}

static int64_t draw_int(QcRandom *random) {
    const int64_t extremes[] = {INT64_MIN, INT64_MAX, -((int64_t)1 << 62) - 2, (int64_t)1 << 41,
                                -((int64_t)1 << 41)};
    if (one_in(random, 30))
        return PICK(random, extremes);
    return one_in(random, 4) ? qc_random_int(random, -4, 5) : qc_random_int(random, 0, 2);
}

static double draw_real(QcRandom *random) {
    const double extremes[] = {NAN, INFINITY, -INFINITY, 1e30, -1e30, 1e-30, 0};
    return one_in(random, 20) ? PICK(random, extremes) : (double)qc_random_int(random, -1, 6) / 2;
}

static QcDtype draw_dtype(QcRandom *random, char letter) {
    const QcDtype all[] = {QC_F32, QC_F64, QC_F16, QC_U8,  QC_I8,  QC_I32,
                           QC_I64, QC_U16, QC_I16, QC_U32, QC_U64, QC_BOOL};
    const char *letters = "fqizb", *found = strchr(letters, g_ascii_tolower(letter));
    const int ranges[][2] = {{0, 2}, {3, 4}, {5, 6}, {3, 10}, {11, 11}};
    if (!found || one_in(random, 100))
        return PICK(random, all);
    return all[qc_random_int(random, ranges[found - letters][0], ranges[found - letters][1])];
}

/* Later operands tend to be scalars, lists, or shaped like the first. */
static QcShape draw_shape(QcRandom *random, const QcShape *first) {
    int kind = first ? (int)qc_random_int(random, 0, 6) : 6;
    if (kind <= 1)
        return kind ? *first : QC_SCALAR;
    if (kind <= 4)
        return QC_SHAPE(kind == 2 ? 1 : first->rank * (kind - 2));
    QcShape shape = {kind == 5 ? first->rank : (int)qc_random_int(random, 0, 5)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = one_in(random, 20) ? 0 : qc_random_int(random, 1, 4);
    return shape;
}

static QcTensor *draw_tensor(QcRandom *random, QcDtype dtype, QcShape shape) {
    QcTensor *tensor = qc_tensor_empty(dtype, shape);
    for (size_t i = 0; i < tensor->count; i++) {
        if (dtype == QC_I64 || dtype == QC_U64)
            ((int64_t *)tensor->data)[i] = draw_int(random);
        else
            qc_tensor_set(tensor, i,
                          qc_dtype_is_float(dtype) ? draw_real(random)
                                                   : (double)qc_random_int(random, -2, 3));
    }
    return tensor;
}

static void draw_attributes(QcRandom *random, QcNode *node, int rank) {
    const char *ints[] = {"axis",
                          "keepdims",
                          "group",
                          "transA",
                          "transB",
                          "ceil_mode",
                          "count_include_pad",
                          "p",
                          "storage_order",
                          "allowzero",
                          "to",
                          "blocksize",
                          "upper",
                          "batch_dims",
                          "start",
                          "end",
                          "num_groups",
                          "size",
                          "fmod",
                          "largest",
                          "exclusive",
                          "reverse",
                          "antialias",
                          "exclude_outside",
                          "noop_with_empty_axes",
                          "center_point_box",
                          "output_dtype",
                          "select_last_index"};
    const char *lists[] = {"kernel_shape",   "strides",      "dilations", "pads",
                           "output_padding", "output_shape", "perm",      "axes"};
    const char *texts[][2] = {{"auto_pad", "SAME_UPPER"},
                              {"auto_pad", "SAME_LOWER"},
                              {"mode", "reflect"},
                              {"mode", "wrap"},
                              {"mode", "linear"},
                              {"mode", "cubic"},
                              {"mode", "CRD"},
                              {"reduction", "mul"},
                              {"reduction", "max"},
                              {"direction", "RIGHT"},
                              {"keep_aspect_ratio_policy", "not_larger"},
                              {"coordinate_transformation_mode", "tf_crop_and_resize"},
                              {"coordinate_transformation_mode", "align_corners"},
                              {"equation", "...ii"},
                              {"equation", "...i,...i->..."},
                              {"equation", "ij,...,k->kj"},
                              {"equation", "i.->"}};
    for (size_t i = 0; i < G_N_ELEMENTS(ints); i++)
        if (one_in(random, 2))
            qc_node_set_int(node, ints[i], draw_int(random));
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++) {
        int64_t values[2 * QC_MAX_RANK];
        int count = one_in(random, 8) ? rank : MAX(rank - 2, 0) * (strcmp(lists[i], "pads") == 0 ? 2 : 1);
        for (int j = 0; j < count; j++)
            values[j] = one_in(random, 8) ? draw_int(random) : qc_random_int(random, 1, 3);
        if (one_in(random, i == 0 ? 2 : 4))
            qc_node_set_ints(node, lists[i], values, count);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        if (one_in(random, 6))
            qc_node_set_string(node, texts[i][0], texts[i][1]);
}

/* An operand is a constant, or an input with some sizes hidden; `inputs` receives the tensors of those. */
static QcGraph *draw_graph(QcRandom *random, const QcOperator *op, QcFrame *inputs) {
    QcGraph *graph = qc_graph_new("g");
    g_autoptr(GString) letters = g_string_new(op->inputs);
    int required = (int)strcspn(letters->str, "|*"), ids[9], outputs[3];
    g_string_replace(letters, "|", "", 0);
    g_string_replace(letters, "*", (char[]){op->inputs[0], op->inputs[0], '\0'}, 0);
    int count = (int)qc_random_int(random, required - one_in(random, 50), (int64_t)letters->len);
    QcDtype shared = QC_UNDEFINED;
    QcShape first = QC_SCALAR;
    for (int i = 0; i < count; i++) {
        QcDtype dtype = draw_dtype(random, letters->str[i]);
        if (g_ascii_isupper(letters->str[i]))
            dtype = shared = shared == QC_UNDEFINED || one_in(random, 20) ? dtype : shared;
        QcShape shape = draw_shape(random, i ? &first : NULL), declared = shape;
        first = i ? first : shape;
        for (int axis = 0; axis < shape.rank; axis++)
            declared.dims[axis] = one_in(random, 3) ? QC_UNKNOWN : shape.dims[axis];
        declared.rank = one_in(random, 30) ? QC_UNKNOWN : shape.rank;
        if (i >= required && one_in(random, 4)) {
            ids[i] = QC_NONE;
        } else if (one_in(random, 2)) {
            ids[i] = qc_graph_add_constant(graph, "c", draw_tensor(random, dtype, shape));
        } else {
            qc_frame_take(inputs, graph->n_inputs, draw_tensor(random, dtype, shape));
            ids[i] = qc_graph_add_input(graph, "x", dtype, declared);
        }
    }
    int n_outputs = (int)qc_random_int(random, 1, (int64_t)MIN(strlen(op->outputs), 3));
    for (int i = 0; i < n_outputs; i++) {
        outputs[i] = i < n_outputs - 1 && one_in(random, 8) ? QC_NONE : qc_graph_add_value(graph, "y");
        if (outputs[i] != QC_NONE)
            qc_graph_mark_output(graph, outputs[i]);
    }
    draw_attributes(random, qc_graph_add_node(graph, op->name, "node", ids, count, outputs, n_outputs),
                    first.rank);
    return graph;
}

static void check_promise(const char *op, const QcValue *value, const QcTensor *tensor) {
    bool kept =
        value->dtype == tensor->dtype && (value->shape.rank < 0 || value->shape.rank == tensor->shape.rank);
    for (int axis = 0; kept && axis < value->shape.rank; axis++)
        kept = !qc_dims_differ(value->shape.dims[axis], tensor->shape.dims[axis]);
    if (!kept)
        fail_msg("%s was inferred as %s %s, and gave %s %s", op, qc_format(value->dtype)->name,
                 qc_shape_text(value->shape).text, qc_format(tensor->dtype)->name,
                 qc_shape_text(tensor->shape).text);
}

static bool try_once(QcRandom *random, const QcOperator *op) {
    g_autoptr(QcFrame) inputs = qc_frame_new(9);
    g_autoptr(QcGraph) graph = draw_graph(random, op, inputs);
    g_autoptr(GError) static_error = NULL;
    g_autoptr(GError) error = NULL;
    g_autoptr(QcGraph) folded = qc_graph_fold(graph, &static_error);
    g_autoptr(QcFrame) values = qc_graph_eval(graph, inputs->at, QC_AS_DECLARED, &error);
    if (!values) {
        assert_contains(error->message, "node 'node'");
        return false;
    }
    assert_no_error(static_error);
    for (int i = 0; i < graph->n_outputs; i++)
        check_promise(op->name, folded->values[folded->outputs[i]], values->at[graph->outputs[i]]);
    return true;
}

static void every_operator_survives(G_GNUC_UNUSED void **state) {
    const char *asked = getenv("QCHECK_FUZZ_ROUNDS");
    int rounds = asked ? (int)strtol(asked, NULL, 10) : 150, ran = 0;
    g_autoptr(GPtrArray) names = test_operator_names();
    for (guint i = 0; i < names->len; i++) {
        QcRandom random = qc_random_new(1, names->pdata[i]);
        /* A call that runs counts ten times, so the operators that refuse most are tried most. */
        for (int spent = 0; spent < 10 * rounds; spent++)
            if (try_once(&random, qc_operator_find(names->pdata[i]))) {
                spent += 9;
                ran++;
            }
    }
    assert_in_range(ran, rounds * names->len / 2, INT_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_operator_survives)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
