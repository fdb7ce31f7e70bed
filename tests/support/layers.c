#include "tests/support/layers.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "reference/kernels/base/eval.h"
#include "reference/passes.h"
#include "tests/support/testing.h"

enum { MAX_INPUTS = 4 };
#define PICK(random, ...)                                                                                    \
    ((const int64_t[]){                                                                                      \
        __VA_ARGS__})[qc_random_int(random, 0, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t) - 1)]

TestCase test_case_new(void) {
    return (TestCase){qc_graph_new("body"), qc_frame_new(MAX_INPUTS)};
}

void test_case_clear(TestCase *test) {
    g_clear_pointer(&test->body, qc_graph_free);
    g_clear_pointer(&test->inputs, qc_frame_free);
}

static QcTensor *random_integers(QcRandom *random, QcDtype dtype, QcShape shape, double low, double high) {
    QcTensor *tensor = qc_tensor_empty(dtype, shape);
    for (size_t i = 0; i < tensor->count; i++)
        qc_tensor_set(tensor, i, (double)qc_random_int(random, (int64_t)low, (int64_t)high));
    return tensor;
}

QcQparams test_random_qparams(QcRandom *random, QcDtype dtype) {
    if (dtype == QC_UNDEFINED)
        return QC_UNQUANTIZED;
    int64_t low = (int64_t)qc_format(dtype)->min, high = (int64_t)qc_format(dtype)->max;
    float scale = (float)(qc_random_uniform(random, 2, 6) / (double)(high - low));
    return (QcQparams){dtype, scale,
                       (int32_t)(qc_random_int(random, 0, 2) ? qc_random_int(random, low, high) : low)};
}

int test_case_input(TestCase *test, QcRandom *random, QcShape shape, QcQparams qparams) {
    QcDtype dtype = qparams.dtype;
    QcTensor *tensor = dtype == QC_UNDEFINED ? qc_random_tensor(random, shape, 0.2, 1)
                                             : random_integers(random, dtype, shape, qc_format(dtype)->min,
                                                               qc_format(dtype)->max);
    qc_frame_take(test->inputs, test->body->n_inputs, tensor);
    int input = qc_graph_add_input(test->body, "x", tensor->dtype, shape);
    if (dtype == QC_UNDEFINED)
        return input;
    int real = qc_graph_add_value(test->body, "x_real");
    qc_qparams_add_node(test->body, "DequantizeLinear", qparams, input, real);
    return real;
}

static QcFrame *evaluate(const TestCase *test) {
    g_autoptr(GError) error = NULL;
    QcFrame *values = qc_graph_eval(test->body, test->inputs->at, QC_IN_DOUBLE, &error);
    assert_no_error(error);
    return values;
}

static void infer(QcGraph *body) {
    g_autoptr(GError) error = NULL;
    qc_graph_infer(body, &error);
    assert_no_error(error);
}

void test_case_finish(TestCase *test, int value, QcDtype dtype) {
    if (dtype != QC_UNDEFINED) {
        g_autoptr(QcFrame) values = evaluate(test);
        double levels = qc_format(dtype)->max - qc_format(dtype)->min;
        double scale = MAX(qc_tensor_max_abs(values->at[value]), 0.5) * 1.5 / levels;
        int integers = qc_graph_add_value(test->body, "y");
        QcQparams qparams = {dtype, (float)scale, (int32_t)(qc_format(dtype)->min + floor(levels * 0.4) + 1)};
        qc_qparams_add_node(test->body, "QuantizeLinear", qparams, value, integers);
        value = integers;
    }
    qc_graph_mark_output(test->body, value);
    infer(test->body);
}

static bool convolves(const TestLayer *layer) {
    return g_str_has_prefix(layer->op, "Conv");
}

static void randomize_axis(TestLayer *layer, QcRandom *random, int axis) {
    bool transposed = strcmp(layer->op, "ConvTranspose") == 0;
    layer->kernel[axis] = layer->rank == 3 ? PICK(random, 1, 2, 3) : PICK(random, 1, 1, 2, 3, 3, 4, 5);
    layer->stride[axis] = PICK(random, 1, 1, 2, 2, 3);
    layer->dilation[axis] = PICK(random, 1, 1, 1, 2, 3);
    int64_t reach = (layer->kernel[axis] - 1) * layer->dilation[axis] + 1;
    for (int side = 0; side < 2; side++)
        layer->pads[side][axis] = qc_random_int(random, 0, qc_random_int(random, 0, 7) ? reach / 2 : reach);
    int64_t pads = layer->pads[0][axis] + layer->pads[1][axis], most = layer->rank == 1   ? 40
                                                                       : layer->rank == 2 ? 7
                                                                                          : 2;
    int64_t least =
        transposed ? (pads - reach + layer->stride[axis]) / layer->stride[axis] + 1 : reach - pads;
    layer->size[axis] = MAX(least, 1) + qc_random_int(random, 0, most);
    layer->output_padding[axis] = transposed ? qc_random_int(random, 0, layer->stride[axis] - 1) : 0;
}

TestLayer test_layer_random(QcRandom *random) {
    static const char *const OPS[] = {"Conv",          "Conv", "Conv",  "ConvTranspose",
                                      "ConvTranspose", "Gemm", "MatMul"};
    static const char *const ACTIVATIONS[] = {NULL, "Relu", "Clip", "LeakyRelu"};
    TestLayer layer = {OPS[qc_random_int(random, 0, G_N_ELEMENTS(OPS) - 1)]};
    layer.rank = (int)(convolves(&layer) ? PICK(random, 1, 2, 2, 3) : PICK(random, 0, 1, 2));
    layer.batch = PICK(random, 1, 2, 3);
    layer.groups = convolves(&layer) ? PICK(random, 1, 1, 1, 2, 3, 9) : 1;
    layer.ins = layer.groups == 9 ? 1 : PICK(random, 1, 2, 3, 4, 8, 13, 16, 20);
    layer.outs = layer.groups == 9 ? PICK(random, 1, 1, 2) : PICK(random, 1, 3, 4, 8, 16, 19);
    layer.outs = qc_random_int(random, 0, 3) ? layer.outs : layer.ins;
    for (int axis = 0; axis < 3; axis++)
        randomize_axis(&layer, random, axis);
    layer.transpose_input = PICK(random, 0, 0, 1);
    layer.transpose_weight = PICK(random, 0, 1);
    layer.bias = PICK(random, 0, 1, 1);
    layer.residual = PICK(random, 0, 0, 1);
    layer.activation = ACTIVATIONS[PICK(random, 0, 1, 2, 3)];
    layer.per_channel = PICK(random, 0, 1, 1);
    return layer;
}

TestLayer test_layer_conv(int64_t ins, int64_t outs, int64_t size, int64_t kernel) {
    return (TestLayer){"Conv",
                       2,
                       1,
                       1,
                       ins,
                       outs,
                       {size, size},
                       {kernel, kernel},
                       {1, 1},
                       {1, 1},
                       {{kernel / 2, kernel / 2}, {kernel / 2, kernel / 2}},
                       .bias = true,
                       .largest_weight = 63,
                       .per_channel = true};
}

static QcShape input_shape(const TestLayer *layer) {
    if (strcmp(layer->op, "Gemm") == 0)
        return layer->transpose_input ? QC_SHAPE(layer->ins, layer->size[0])
                                      : QC_SHAPE(layer->size[0], layer->ins);
    QcShape shape = {
        layer->rank + 2,
        {layer->batch, layer->groups * layer->ins, layer->size[0], layer->size[1], layer->size[2]}};
    if (!convolves(layer)) {
        shape.dims[1] = layer->size[1];
        shape.dims[shape.rank - 1] = layer->ins;
    }
    return shape;
}

static QcShape weight_shape(const TestLayer *layer) {
    if (!convolves(layer)) {
        bool transposed = layer->transpose_weight && strcmp(layer->op, "Gemm") == 0;
        return transposed ? QC_SHAPE(layer->outs, layer->ins) : QC_SHAPE(layer->ins, layer->outs);
    }
    bool transposed = strcmp(layer->op, "ConvTranspose") == 0;
    return (QcShape){layer->rank + 2,
                     {layer->groups * (transposed ? layer->ins : layer->outs),
                      transposed ? layer->outs : layer->ins, layer->kernel[0], layer->kernel[1],
                      layer->kernel[2]}};
}

static int add_weight(QcGraph *body, const TestLayer *layer, QcRandom *random) {
    QcShape shape = weight_shape(layer);
    double deviation =
        1 / sqrt((double)qc_shape_product(shape, 0, shape.rank) / (double)(layer->groups * layer->outs));
    if (layer->weight == QC_UNDEFINED)
        return qc_graph_add_constant(body, "w", qc_random_tensor(random, shape, 0, deviation));
    bool first =
        strcmp(layer->op, "Conv") == 0 || (strcmp(layer->op, "Gemm") == 0 && layer->transpose_weight);
    QcShape slices = layer->per_channel ? QC_SHAPE(shape.dims[!first]) : QC_SCALAR;
    double middle = layer->weight == QC_U8 ? 128 : 0, spread = layer->weight_zero_points ? 127 : 0;
    int stored = qc_graph_add_constant(body, "w",
                                       random_integers(random, layer->weight, shape,
                                                       middle - layer->largest_weight - 1,
                                                       middle + layer->largest_weight));
    double step = deviation / layer->largest_weight;
    int scale = qc_graph_add_constant(body, "w_scale", qc_random_tensor(random, slices, step, step / 4));
    int zero = qc_graph_add_constant(
        body, "w_zero", random_integers(random, layer->weight, slices, middle - spread, middle + spread));
    QcNode *node = qc_graph_apply(body, "DequantizeLinear", "w_real", QC_IDS(stored, scale, zero));
    qc_node_set_int(node, "axis", !first);
    return node->outputs[0];
}

/* The scale of an integer bias has nothing to do with the other scales. */
static int add_bias(QcGraph *body, const TestLayer *layer, QcRandom *random) {
    QcShape shape = QC_SHAPE(layer->groups * layer->outs);
    if (layer->weight == QC_UNDEFINED || PICK(random, 0, 0, 1))
        return qc_graph_add_constant(body, "b", qc_random_tensor(random, shape, 0.1, 0.3));
    int stored = qc_graph_add_constant(body, "b", random_integers(random, QC_I32, shape, -5000, 5000));
    int scale = qc_graph_add_constant(body, "b_scale", qc_random_tensor(random, shape, 1e-4, 2e-5));
    QcNode *node = qc_graph_apply(body, "DequantizeLinear", "b_real", QC_IDS(stored, scale));
    qc_node_set_int(node, "axis", 0);
    return node->outputs[0];
}

static void set_attributes(QcNode *core, const TestLayer *layer) {
    if (qc_node_is(core, "Gemm")) {
        qc_node_set_int(core, "transA", layer->transpose_input);
        qc_node_set_int(core, "transB", layer->transpose_weight);
    }
    if (!convolves(layer))
        return;
    int64_t pads[6];
    for (int i = 0; i < 2 * layer->rank; i++)
        pads[i] = layer->pads[i / layer->rank][i % layer->rank];
    qc_node_set_int(core, "group", layer->groups);
    qc_node_set_ints(core, "strides", layer->stride, layer->rank);
    qc_node_set_ints(core, "dilations", layer->dilation, layer->rank);
    qc_node_set_ints(core, "pads", pads, 2 * layer->rank);
    if (qc_node_is(core, "ConvTranspose"))
        qc_node_set_ints(core, "output_padding", layer->output_padding, layer->rank);
}

static int add_either_way(QcGraph *body, QcRandom *random, int a, int b) {
    bool swapped = PICK(random, 0, 1);
    return qc_graph_apply(body, "Add", "sum", QC_IDS(swapped ? b : a, swapped ? a : b))->outputs[0];
}

static int add_activation(QcGraph *body, const char *op, int value) {
    if (strcmp(op, "Clip") == 0) {
        int low = qc_graph_add_constant(body, "low", qc_tensor_scalar(QC_F32, -0.3));
        int high = qc_graph_add_constant(body, "high", qc_tensor_scalar(QC_F32, 1.1));
        return qc_graph_apply(body, op, "activated", QC_IDS(value, low, high))->outputs[0];
    }
    QcNode *node = qc_graph_apply(body, op, "activated", QC_IDS(value));
    if (qc_node_is(node, "LeakyRelu"))
        qc_node_set_float(node, "alpha", 0.2);
    return node->outputs[0];
}

TestCase test_layer_build(const TestLayer *layer, QcRandom *random) {
    TestCase test = test_case_new();
    QcGraph *body = test.body;
    int operands[3];
    operands[0] =
        test_case_input(&test, random, input_shape(layer), test_random_qparams(random, layer->input));
    operands[1] = add_weight(body, layer, random);
    operands[2] = layer->bias ? add_bias(body, layer, random) : QC_NONE;
    bool adds_bias = layer->bias && strcmp(layer->op, "MatMul") == 0;
    QcNode *core = qc_graph_apply(body, layer->op, "core", operands, layer->bias && !adds_bias ? 3 : 2);
    set_attributes(core, layer);
    int value = adds_bias ? add_either_way(body, random, core->outputs[0], operands[2]) : core->outputs[0];
    if (layer->residual) {
        infer(body);
        QcQparams qparams = test_random_qparams(random, layer->input);
        value = add_either_way(body, random, value,
                               test_case_input(&test, random, body->values[value]->shape, qparams));
    }
    test_case_finish(&test, layer->activation ? add_activation(body, layer->activation, value) : value,
                     layer->output);
    return test;
}

const char *test_layer_text(const TestLayer *layer) {
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "%s %s by %s, %s %s -> %s,%s%s %s", layer->op,
                    qc_shape_text(input_shape(layer)).text, qc_shape_text(weight_shape(layer)).text,
                    qc_format(layer->input)->name, qc_format(layer->weight)->name,
                    qc_format(layer->output)->name, layer->bias ? " bias" : "",
                    layer->residual ? " residual" : "", layer->activation ? layer->activation : "linear");
    for (int i = 0; convolves(layer) && i < layer->rank; i++)
        g_string_append_printf(
            text, "; stride %" PRId64 " dilation %" PRId64 " pads %" PRId64 ",%" PRId64 "+%" PRId64,
            layer->stride[i], layer->dilation[i], layer->pads[0][i], layer->pads[1][i],
            layer->output_padding[i]);
    return g_intern_string(text->str);
}

QcTensor *test_kernel_run(QcKernel *kernel, const TestCase *test) {
    g_autoptr(GError) error = NULL;
    QcTensor *output = NULL;
    bool ok = kernel->run(kernel, test->inputs->at, &output, &error);
    assert_no_error(error);
    assert_true(ok);
    assert_int_equal(output->dtype, test->body->values[test->body->outputs[0]]->dtype);
    return output;
}

bool test_output_matches(const TestCase *test, const QcTensor *output, double tolerance) {
    g_autoptr(QcFrame) values = evaluate(test);
    const QcTensor *exact = values->at[test->body->outputs[0]];
    const QcNode *last = qc_graph_producer(test->body, test->body->outputs[0]);
    assert_string_equal(qc_shape_text(output->shape).text, qc_shape_text(exact->shape).text);
    QcQparams qparams;
    bool rounds = qc_node_is(last, "QuantizeLinear") && qc_qparams_of_node(test->body, last, &qparams);
    double allowed =
        rounds ? 0 : MAX(tolerance, qc_format(output->dtype)->epsilon) * qc_tensor_max_abs(exact);
    for (size_t i = 0; i < exact->count; i++) {
        double actual = qc_tensor_get(output, i), expected = qc_tensor_get(exact, i);
        if (actual == expected || fabs(actual - expected) <= allowed || (isnan(actual) && isnan(expected)))
            continue;
        double level =
            rounds ? qc_tensor_get(values->at[last->inputs[0]], i) / qparams.scale + qparams.zero_point
                   : expected;
        if (rounds && fabs(actual - level) <= 0.5 + tolerance)
            continue;
        print_error("element %zu is %.9g, and should be %.9g\n", i, actual, level);
        return false;
    }
    return true;
}

const char *test_kernel_check(QcKernelMaker maker, const TestCase *test, double tolerance,
                              const char *label) {
    g_autoptr(QcKernel) kernel = maker(test->body);
    g_autoptr(QcTensor) output = NULL;
    g_autoptr(GError) error = NULL;
    if (!kernel->run(kernel, test->inputs->at, &output, &error) ||
        !test_output_matches(test, output, tolerance))
        fail_msg("%s on %s %s", label, kernel->implementation, error ? error->message : "");
    assert_int_equal(output->dtype, test->body->values[test->body->outputs[0]]->dtype);
    return kernel->implementation;
}

static const QcValue *value_named(const TestCase *test, const char *name) {
    int value = qc_graph_find_value(test->body, name);
    assert_int_not_equal(value, QC_NONE);
    return test->body->values[value];
}

QcTensor *test_case_constant(const TestCase *test, const char *name) {
    return value_named(test, name)->constant;
}

QcNode *test_case_node(const TestCase *test, const char *name) {
    return test->body->nodes[value_named(test, name)->producer];
}

void test_fill(QcTensor *tensor, double value) {
    for (size_t i = 0; i < tensor->count; i++)
        qc_tensor_set(tensor, i, value);
}
