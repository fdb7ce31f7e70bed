/* ONNX's own test cases, through the loader, inference, folding and the plain kernels.
 * QCHECK_ONNX_TESTDATA names the folder that holds node/, simple/ and the rest. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "reference/kernels/base/eval.h"
#include "reference/onnx.h"
#include "reference/ops.h"
#include "reference/passes.h"
#include "tests/support/operators.h"
#include "tests/support/testing.h"

typedef struct {
    const char *name, *reason;
} Dispute;

/* Cases whose stored outputs qcheck does not give, on purpose. */
#define FRACTIONAL_LENGTH                                                                                    \
    "the data aligns corners to a fractional output length; ONNX Runtime gives what qcheck gives"
static const Dispute DISPUTES[] = {
    {"test_resize_downsample_scales_cubic_align_corners", FRACTIONAL_LENGTH},
    {"test_resize_downsample_scales_linear_align_corners", FRACTIONAL_LENGTH},
    {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
     "the data counts the overhang as padding; ONNX Runtime gives what qcheck gives"},
    {"test_logsoftmax_small_log_probability_float16_*_expanded*",
     "its steps, each rounded to float16, cannot give the stored result"},

    {NULL},
};

typedef struct {
    int passed, refused, disputed, wrong;
    GHashTable *met, *proven; /* operators in any case that loads, and in one that passes */
} Tally;

static const char *dispute_of(const char *name) {
    for (const Dispute *dispute = DISPUTES; dispute->name; dispute++)
        if (g_pattern_match_simple(dispute->name, name))
            return dispute->reason;
    return NULL;
}

static QcFrame *load_tensors(const char *folder, const char *role, const QcGraph *graph, const int *values,
                             int count, GError **error) {
    g_autoptr(QcFrame) frame = qc_frame_new(count);
    for (int i = 0; i < count; i++) {
        g_autofree char *path = g_strdup_printf("%s/test_data_set_0/%s_%d.pb", folder, role, i);
        frame->at[i] = qc_onnx_load_tensor(path, NULL, error);
        if (!frame->at[i])
            return NULL;
        /* Old data holds bfloat16 as uint16. */
        g_autoptr(QcTensor) read = frame->at[i];
        bool disguised = graph->values[values[i]]->dtype == QC_BF16 && read->dtype == QC_U16;
        frame->at[i] = qc_tensor_reinterpret(read, disguised ? QC_BF16 : read->dtype, read->shape);
    }
    return g_steal_pointer(&frame);
}

/* Floats get the tolerance of ONNX's own runner, and 1e-6 more for the float32 sums that made the data. */
static bool check_output(const QcTensor *actual, const QcTensor *expected, bool same_dtype, GError **error) {
    if ((same_dtype && actual->dtype != expected->dtype) || !qc_shape_equal(actual->shape, expected->shape))
        return qc_fail(error, "got %s %s, not %s %s", qc_format(actual->dtype)->name,
                       qc_shape_text(actual->shape).text, qc_format(expected->dtype)->name,
                       qc_shape_text(expected->shape).text);
    double relative = qc_dtype_size(expected->dtype) == 2 ? 2 * qc_format(expected->dtype)->epsilon : 1e-3;
    for (size_t i = 0; i < actual->count; i++) {
        double a = qc_tensor_get(actual, i), b = qc_tensor_get(expected, i);
        bool close =
            a == b || (isnan(a) && isnan(b)) || (isfinite(b) && fabs(a - b) <= 1e-6 + relative * fabs(b));
        if (qc_dtype_is_float(expected->dtype)
                ? !close
                : qc_tensor_get_int(actual, i) != qc_tensor_get_int(expected, i))
            return qc_fail(error, "element %zu is %.9g, not %.9g", i, a, b);
    }
    return true;
}

static bool check_inferred(const QcValue *value, const QcTensor *tensor, GError **error) {
    bool agrees =
        value->dtype == tensor->dtype && (value->shape.rank < 0 || value->shape.rank == tensor->shape.rank);
    for (int axis = 0; agrees && axis < value->shape.rank; axis++)
        agrees = value->shape.dims[axis] == QC_UNKNOWN || value->shape.dims[axis] == tensor->shape.dims[axis];
    return agrees || qc_fail(error, "'%s' was inferred as %s %s", value->name, qc_format(value->dtype)->name,
                             qc_shape_text(value->shape).text);
}

static bool check_run(const QcGraph *source, const QcFrame *inputs, const QcFrame *expected, GError **error) {
    g_autoptr(QcGraph) graph = qc_graph_fold(source, error);
    g_autoptr(QcFrame) values = graph ? qc_graph_eval(graph, inputs->at, QC_AS_DECLARED, error) : NULL;
    if (!values)
        return false;
    for (int i = 0; i < graph->n_outputs; i++)
        if (!check_output(values->at[graph->outputs[i]], expected->at[i], true, error))
            return false;
    for (int id = 0; id < graph->n_values; id++)
        if (qc_graph_producer(graph, id) && !check_inferred(graph->values[id], values->at[id], error))
            return false;
    /* Every kernel must accept float64 too. */
    g_autoptr(QcFrame) widened = qc_graph_eval(graph, inputs->at, QC_IN_DOUBLE, error);
    for (int i = 0; widened && i < graph->n_outputs; i++)
        if (qc_dtype_is_float(expected->at[i]->dtype) &&
            !check_output(widened->at[graph->outputs[i]], expected->at[i], false, error))
            return false;
    return widened != NULL;
}

/* Runs the case as it is, then with every input size unknown, and then with every input a constant. */
static bool check_case(QcGraph *graph, const char *folder, GError **error) {
    if (!qc_graph_infer(graph, error))
        return false;
    g_autoptr(QcFrame) inputs = load_tensors(folder, "input", graph, graph->inputs, graph->n_inputs, error);
    g_autoptr(QcFrame) expected =
        inputs ? load_tensors(folder, "output", graph, graph->outputs, graph->n_outputs, error) : NULL;
    if (!expected || !check_run(graph, inputs, expected, error))
        return false;
    for (int i = 0; i < graph->n_inputs; i++)
        for (int axis = 0; axis < QC_MAX_RANK; axis++)
            graph->values[graph->inputs[i]]->shape.dims[axis] = QC_UNKNOWN;
    if (!check_run(graph, inputs, expected, error))
        return false;
    for (int i = graph->n_inputs - 1; i >= 0; i--)
        qc_graph_set_constant(graph, graph->inputs[i], qc_tensor_ref(inputs->at[i]));
    return check_run(graph, inputs, expected, error);
}

static void tally_case(Tally *tally, const char *folder, const char *name) {
    g_autofree char *path = g_build_filename(folder, "model.onnx", NULL);
    g_autoptr(GError) error = NULL;
    bool invalid = false; /* every case is valid, so the checks that a candidate gets must pass too */
    g_autoptr(QcGraph) graph = qc_onnx_load_suspect(path, (QcConditions){0}, &invalid, &error);
    bool passed = graph && check_case(graph, folder, &error);
    for (int n = 0; graph && n < graph->n_nodes; n++) {
        if (passed)
            g_hash_table_add(tally->proven, g_strdup(graph->nodes[n]->op));
        if (graph->n_nodes == 1)
            g_hash_table_add(tally->met, g_strdup(graph->nodes[n]->op));
    }
    if (passed) {
        tally->passed++;
    } else if (error->code == QC_ERROR_UNSUPPORTED) {
        tally->refused++;
        if (getenv("QCHECK_LIST_REFUSED"))
            print_message("refused %s: %s\n", name, error->message);
    } else if (dispute_of(name)) {
        tally->disputed++;
        print_message("disputed %s: %s\n", name, dispute_of(name));
    } else {
        tally->wrong++;
        print_message("WRONG %s: %s\n", name, error->message);
    }
}

static void tally_folder(Tally *tally, const char *root, const char *group) {
    g_autofree char *parent = g_build_filename(root, group, NULL);
    g_autoptr(GDir) listing = g_dir_open(parent, 0, NULL);
    if (!listing)
        return;
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    for (const char *name = g_dir_read_name(listing); name; name = g_dir_read_name(listing))
        if (g_str_has_prefix(name, "test_"))
            g_ptr_array_add(names, g_strdup(name));
    g_ptr_array_sort(names, test_by_text);
    Tally before = *tally;
    for (guint i = 0; i < names->len; i++) {
        g_autofree char *folder = g_build_filename(parent, names->pdata[i], NULL);
        tally_case(tally, folder, names->pdata[i]);
    }
    print_message("%s: %u cases, %d passed, %d refused as unsupported, %d disputed, %d wrong\n", group,
                  names->len, tally->passed - before.passed, tally->refused - before.refused,
                  tally->disputed - before.disputed, tally->wrong - before.wrong);
}

static void no_case_gives_a_wrong_answer(G_GNUC_UNUSED void **state) {
    const char *root = getenv("QCHECK_ONNX_TESTDATA");
    if (!root) {
        root = "/usr/share/libonnx-testdata/data";
        if (!g_file_test(root, G_FILE_TEST_IS_DIR) && !getenv("CI"))
            skip();
    }
    g_autoptr(GHashTable) met = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) proven = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Tally tally = {.met = met, .proven = proven};
    const char *groups[] = {"node", "pytorch-converted", "pytorch-operator", "simple"};
    for (size_t i = 0; i < G_N_ELEMENTS(groups); i++)
        tally_folder(&tally, root, groups[i]);

    g_autoptr(GPtrArray) operators = test_operator_names();
    int unproven = 0;
    for (guint i = 0; i < operators->len; i++) {
        const char *op = operators->pdata[i];
        if (g_hash_table_contains(proven, op))
            continue;
        unproven += g_hash_table_contains(met, op);
        print_message("%s has no %s here\n", op, g_hash_table_contains(met, op) ? "PASSING case" : "case");
    }
    assert_int_equal(tally.wrong, 0);
    assert_int_equal(unproven, 0);
    /* The oldest data that we know passes this many, so a loader that refuses too much is noticed. */
    assert_in_range(tally.passed, 800, INT_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(no_case_gives_a_wrong_answer)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
