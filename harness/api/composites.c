/* Operators that ONNX lacks, traced as standard ones so that any runtime can load the graph. */
#include <inttypes.h>

#include "harness/api/graph.h"

static int named(qcheck_graph *graph, char *name, const char *op, const char *attributes, const int *inputs,
                 int n_inputs) {
    int output = QC_NONE;
    qc_trace_node(graph, &(QcApplication){op, attributes, inputs, n_inputs, &name, &output, 1});
    return output;
}

static int unary(qcheck_graph *graph, const char *op, int x) {
    return named(graph, NULL, op, NULL, &x, 1);
}

static int binary(qcheck_graph *graph, const char *op, int a, int b) {
    return named(graph, NULL, op, NULL, QC_IDS(a, b));
}

static int cast(qcheck_graph *graph, char *name, int x, QcDtype dtype) {
    g_autofree char *to = g_strdup_printf("to = %d", dtype);
    return named(graph, name, "Cast", to, &x, 1);
}

/* 1 where x is negative, else 0. */
static int is_negative(qcheck_graph *graph, int x, QcDtype dtype) {
    int zero = qc_trace_constant(graph, qc_tensor_scalar(dtype, 0));
    return cast(graph, NULL, binary(graph, "Less", x, zero), dtype);
}

static QcDtype common_type(qcheck_graph *graph, const QcApplication *call) {
    QcDtype a = graph->inside->values[call->inputs[0]]->dtype,
            b = graph->inside->values[call->inputs[1]]->dtype;
    if (a != b)
        qc_fail(&graph->mistake, "%s: the operands are %s and %s; cast them to one type", call->op,
                qc_format(a)->name, qc_format(b)->name);
    else if (a == QC_BOOL || a == QC_UNDEFINED)
        qc_fail(&graph->mistake, "%s: the operands must be numbers", call->op);
    else if (call->attributes && *call->attributes)
        qc_fail(&graph->mistake, "%s has no attributes", call->op);
    return graph->mistake ? QC_UNDEFINED : a;
}

static QcDtype unsigned_twin(QcDtype dtype) {
    static const QcDtype BY_SIZE[] = {[1] = QC_U8, [2] = QC_U16, [4] = QC_U32, [8] = QC_U64};
    return BY_SIZE[qc_dtype_size(dtype)];
}

/* Div truncates, which is one too high when the remainder and the divisor differ in sign. Floats go the same
 * way, since Floor(1 / 0.1) is 10 though 0.1 fits only 9 times. */
static void floor_divide(qcheck_graph *graph, const QcApplication *call) {
    int a = call->inputs[0], b = call->inputs[1], quotient, remainder;
    QcDtype dtype = common_type(graph, call);
    if (dtype == QC_UNDEFINED)
        return;
    if (dtype == unsigned_twin(dtype)) {
        call->outputs[0] = named(graph, call->names[0], "Div", NULL, call->inputs, 2);
        return;
    }
    if (qc_dtype_is_float(dtype)) {
        remainder = named(graph, NULL, "Mod", "fmod = 1", call->inputs, 2);
        quotient = unary(graph, "Round", binary(graph, "Div", binary(graph, "Sub", a, remainder), b));
    } else {
        quotient = binary(graph, "Div", a, b);
        remainder = binary(graph, "Sub", a, binary(graph, "Mul", quotient, b));
    }
    int sign = unary(graph, "Sign", remainder);
    int excess = is_negative(graph, binary(graph, "Mul", sign, unary(graph, "Sign", b)), dtype);
    call->outputs[0] = named(graph, call->names[0], "Sub", NULL, QC_IDS(quotient, excess));
}

/* BitShift takes unsigned integers only. A negative number shifts right as its complement does. */
static void shift(qcheck_graph *graph, const QcApplication *call) {
    bool right = g_str_has_suffix(call->op, "Right");
    const char *direction = right ? "direction = \"RIGHT\"" : "direction = \"LEFT\"";
    QcDtype dtype = common_type(graph, call), bits = unsigned_twin(dtype);
    if (qc_dtype_is_float(dtype))
        qc_fail(&graph->mistake, "%s: the operands are %s, and must be integers", call->op,
                qc_format(dtype)->name);
    if (graph->mistake)
        return;
    if (dtype == bits) {
        call->outputs[0] = named(graph, call->names[0], "BitShift", direction, call->inputs, 2);
        return;
    }
    int x = call->inputs[0], mask = right ? unary(graph, "Neg", is_negative(graph, x, dtype)) : QC_NONE;
    x = cast(graph, NULL, right ? binary(graph, "BitwiseXor", x, mask) : x, bits);
    x = named(graph, NULL, "BitShift", direction, QC_IDS(x, cast(graph, NULL, call->inputs[1], bits)));
    x = cast(graph, right ? NULL : call->names[0], x, dtype);
    call->outputs[0] = right ? named(graph, call->names[0], "BitwiseXor", NULL, QC_IDS(x, mask)) : x;
}

/* It has ArgMax's attributes. */
static void max_with_index(qcheck_graph *graph, const QcApplication *call) {
    int index = named(graph, call->names[1], "ArgMax", call->attributes, call->inputs, 1);
    if (index == QC_NONE)
        return;
    const QcNode *node = qc_graph_producer(graph->inside, index);
    int axes = qc_trace_constant(
        graph, qc_tensor_from(QC_I64, QC_SHAPE(1), (double[]){(double)qc_node_int(node, "axis", 0)}));
    g_autofree char *keep = g_strdup_printf("keepdims = %" PRId64, qc_node_int(node, "keepdims", 1));
    call->outputs[0] = named(graph, call->names[0], "ReduceMax", keep, QC_IDS(call->inputs[0], axes));
    call->outputs[1] = index;
}

const QcComposite *qc_composite_find(const char *op) {
    static const QcComposite COMPOSITES[] = {
        {"qcheck.FloorDiv", 2, 1, floor_divide},
        {"qcheck.ShiftLeft", 2, 1, shift},
        {"qcheck.ShiftRight", 2, 1, shift},
        {"qcheck.MaxWithIndex", 1, 2, max_with_index},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(COMPOSITES); i++)
        if (g_str_equal(op, COMPOSITES[i].op))
            return &COMPOSITES[i];
    return NULL;
}
