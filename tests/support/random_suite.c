/* Random healthy suites: convolutional nets of 1 to 3 dimensions and MLPs, with every kind of qconfig. */
#include "reference/tensor/random.h"
#include "tests/support/sweep.h"

typedef struct {
    int id, channels, size; /* every spatial axis has that size */
} Tensor;

typedef struct {
    QcRandom random;
    GString *parameters, *nodes;
    int dims; /* spatial axes; 0 once flat */
    int next_id;
} Model;

static int pick(Model *model, int low, int high) {
    return (int)qc_random_int(&model->random, low, high);
}

static const char *choose(Model *model, const char *options) {
    g_auto(GStrv) words = g_strsplit(options, "|", -1);
    return g_intern_string(words[pick(model, 0, (int)g_strv_length(words) - 1)]);
}

/* "3,3,3" */
static const char *repeated(int value, int count) {
    g_autoptr(GString) text = g_string_new(NULL);
    for (int i = 0; i < count; i++)
        g_string_append_printf(text, "%s%d", i ? "," : "", value);
    return g_intern_string(text->str);
}

G_GNUC_PRINTF(2, 3) static int add_parameter(Model *model, const char *shape, ...) {
    va_list arguments;
    va_start(arguments, shape);
    g_string_append(model->parameters, ",\n  float[");
    g_string_append_vprintf(model->parameters, shape, arguments);
    g_string_append_printf(model->parameters, "] t%d", model->next_id);
    va_end(arguments);
    return model->next_id++;
}

G_GNUC_PRINTF(3, 4) static Tensor add_node(Model *model, Tensor like, const char *call, ...) {
    va_list arguments;
    va_start(arguments, call);
    g_string_append_printf(model->nodes, "  t%d = ", like.id = model->next_id++);
    g_string_append_vprintf(model->nodes, call, arguments);
    g_string_append_c(model->nodes, '\n');
    va_end(arguments);
    return like;
}

static const char *maybe_bias(Model *model, int channels) {
    g_autofree char *operand =
        pick(model, 0, 1) ? g_strdup_printf(", t%d", add_parameter(model, "%d", channels)) : g_strdup("");
    return g_intern_string(operand);
}

static Tensor maybe_norm(Model *model, Tensor x) {
    if (pick(model, 0, 2) == 0)
        return x;
    int first = model->next_id;
    for (int i = 0; i < 4; i++)
        add_parameter(model, "%d", x.channels);
    return add_node(model, x, "BatchNormalization <epsilon = %s> (t%d, t%d, t%d, t%d, t%d)",
                    choose(model, "0.00001|0.001"), x.id, first, first + 1, first + 2, first + 3);
}

static Tensor maybe_activation(Model *model, Tensor x) {
    const char *op =
        choose(model, "||Relu|Relu|Relu|Clip|LeakyRelu <alpha = 0.2>|LeakyRelu|HardSwish|Tanh|Elu");
    return *op ? add_node(model, x, "%s (t%d%s)", op, x.id, g_str_equal(op, "Clip") ? ", zero, six" : "") : x;
}

static Tensor convolution(Model *model, Tensor x, int channels, bool keep_size) {
    int groups = x.channels % 2 == 0 && channels % 2 == 0 && pick(model, 0, 3) == 0 ? 2 : 1;
    groups = x.channels == channels && pick(model, 0, 3) == 0 ? channels : groups;
    int kernel = 1 + 2 * pick(model, 0, 1), dilation = x.size > 4 ? pick(model, 1, 2) : 1,
        stride = keep_size || x.size < 6 ? 1 : pick(model, 1, 2);
    const char *bias = maybe_bias(model, channels);
    int weight =
        add_parameter(model, "%d,%d,%s", channels, x.channels / groups, repeated(kernel, model->dims));
    return add_node(model, (Tensor){0, channels, (x.size - 1) / stride + 1},
                    "Conv <group = %d, pads = [%s], dilations = [%s], strides = [%s]> (t%d, t%d%s)", groups,
                    repeated(kernel / 2 * dilation, 2 * model->dims), repeated(dilation, model->dims),
                    repeated(stride, model->dims), x.id, weight, bias);
}

static Tensor linear(Model *model, Tensor x, int channels) {
    Tensor y = {0, channels, 0};
    int transposed = pick(model, 0, 1),
        weight = add_parameter(model, "%d,%d", transposed ? channels : x.channels,
                               transposed ? x.channels : channels);
    if (transposed || pick(model, 0, 2) == 0)
        return add_node(model, y, "Gemm <transB = %d, alpha = %s> (t%d, t%d%s)", transposed,
                        choose(model, "1.0|1.0|1.0|0.5"), x.id, weight, maybe_bias(model, channels));
    y = add_node(model, y, "MatMul (t%d, t%d)", x.id, weight);
    return pick(model, 0, 3)
               ? add_node(model, y, "Add (t%d, t%d)", y.id, add_parameter(model, "%d", channels))
               : y;
}

static Tensor layer(Model *model, Tensor x, int channels, bool keep_size) {
    return maybe_norm(model,
                      model->dims ? convolution(model, x, channels, keep_size) : linear(model, x, channels));
}

static Tensor shared_weight(Model *model, Tensor x) {
    int weight = add_parameter(model, "%d,%d%s%s", x.channels, x.channels, model->dims ? "," : "",
                               repeated(1, model->dims));
    for (int use = 0; use < 2; use++)
        x = maybe_activation(model,
                             maybe_norm(model, add_node(model, x, "%s (t%d, t%d)",
                                                        model->dims ? "Conv" : "MatMul", x.id, weight)));
    return x;
}

static Tensor resample(Model *model, Tensor x) {
    if (x.size >= 6)
        return add_node(model, (Tensor){0, x.channels, (x.size - 1) / 2 + 1},
                        "%s <kernel_shape = [%s], strides = [%s], pads = [%s]> (t%d)",
                        choose(model, "MaxPool|AveragePool"), repeated(3, model->dims),
                        repeated(2, model->dims), repeated(1, 2 * model->dims), x.id);
    int channels = 4 * pick(model, 1, 3), kernel = pick(model, 2, 3);
    const char *bias = maybe_bias(model, channels);
    int weight = add_parameter(model, "%d,%d,%s", x.channels, channels, repeated(kernel, model->dims));
    Tensor y =
        add_node(model, (Tensor){0, channels, 2 * x.size + kernel - 2},
                 "ConvTranspose <strides = [%s]> (t%d, t%d%s)", repeated(2, model->dims), x.id, weight, bias);
    return maybe_activation(model, maybe_norm(model, y));
}

static Tensor block(Model *model, Tensor x) {
    Tensor branch;
    switch (pick(model, 0, model->dims ? 7 : 5)) {
    case 0:
        branch = layer(model, maybe_activation(model, layer(model, x, x.channels, true)), x.channels, true);
        return maybe_activation(
            model, add_node(model, x, "%s (t%d, t%d)", choose(model, "Add|Add|Add|Sub"), branch.id, x.id));
    case 1:
        branch = maybe_activation(model, layer(model, x, pick(model, 4, 9), true));
        return add_node(model, (Tensor){0, x.channels + branch.channels, x.size},
                        "Concat <axis = 1> (t%d, t%d)", x.id, branch.id);
    case 2:
        branch = layer(model, x, x.channels, true);
        branch = add_node(model, x, "%s (t%d)", choose(model, "Sigmoid|HardSigmoid"), branch.id);
        return add_node(model, x, "Mul (t%d, t%d)", x.id, branch.id);
    case 3:
        return shared_weight(model, x);
    case 6:
    case 7:
        return resample(model, x);
    default:
        return maybe_activation(model, layer(model, x, pick(model, 4, 17), false));
    }
}

static char *model_text(Model *model, int *last_id) {
    model->dims = choose(model, "0|1|2|2|2|3")[0] - '0';
    int dims = model->dims, size = dims == 3 ? pick(model, 4, 6) : pick(model, 6, 13);
    Tensor input = {model->next_id++, pick(model, dims ? 1 : 8, dims ? 8 : 24), size};
    Tensor x = maybe_activation(model, layer(model, input, pick(model, 4, 16), false));
    for (int blocks = pick(model, 1, 4); blocks > 0; blocks--)
        x = block(model, x);
    Tensor features = x;
    if (dims > 0 && pick(model, 0, 1)) {
        x = add_node(model, x, "GlobalAveragePool (t%d)", x.id);
        x = add_node(model, x, "Flatten (t%d)", x.id);
        x = linear(model, x, pick(model, 2, 10));
        x = pick(model, 0, 2) ? x : add_node(model, x, "Softmax (t%d)", x.id);
    }
    g_autofree char *second = x.id != features.id && pick(model, 0, 2) == 0
                                  ? g_strdup_printf(", float[] t%d", features.id)
                                  : g_strdup("");
    *last_id = x.id;
    return g_strdup_printf(
        "<ir_version: 10, opset_import: [\"\": 21]>\nrandom (float[batch,%d%s%s] t0%s)\n=> (float[] t%d%s)\n"
        "<float zero = {0}, float six = {6}> {\n%s}\n",
        input.channels, dims ? "," : "", repeated(size, dims), model->parameters->str, x.id, second,
        model->nodes->str);
}

static void append_scheme(GString *text, Model *model, bool weight) {
    const char *observer = choose(model, weight ? "minmax|minmax|moving_average|histogram|percentile"
                                                : "minmax|moving_average|histogram|percentile");
    const char *dtype = choose(model, weight ? "int8|int8|int8|uint8" : "uint8|uint8|int8");
    const char *bits = choose(model, "7|8");
    const char *symmetric = choose(model, weight ? "true|true|false" : "true|false|false");
    g_string_append_printf(text,
                           "    %s: {observer: %s, dtype: %s, bits: %s, symmetric: %s, per_channel: %s}\n",
                           weight ? "weight" : "activation", observer, dtype, bits, symmetric,
                           weight ? choose(model, "true|false") : "false");
}

static char *suite_text(Model *model, int seed, int last_id) {
    GString *text = g_string_new(NULL);
    g_string_append_printf(text,
                           "model: model.onnxtxt\nweights: {seed: %d}\ncalibration: {seed: 1, samples: "
                           "32}\ninputs: {seed: 2, samples: 12}\n"
                           "backend: %s\nqconfig:\n  global:",
                           seed, seed % 2 ? "onednn" : "exact");
    if (pick(model, 0, 1)) {
        g_string_append_printf(text, " %s\n", choose(model, "default|fbgemm|x86|onednn|qnnpack"));
    } else {
        g_string_append_c(text, '\n');
        append_scheme(text, model, false);
        append_scheme(text, model, true);
    }
    if (pick(model, 0, 5) == 0)
        g_string_append_printf(text, "  float_from: [t%d]\n", last_id);
    return g_string_free(text, FALSE);
}

static void write_file(const char *folder, const char *name, char *text) {
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_assert(g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_NONE, 0666, NULL));
    g_free(text);
}

void test_write_random_suite(const char *folder, int seed) {
    g_autoptr(GString) parameters = g_string_new(NULL);
    g_autoptr(GString) nodes = g_string_new(NULL);
    Model model = {qc_random_new(seed, "suite"), parameters, nodes};
    int last_id = 0;
    g_mkdir_with_parents(folder, 0777);
    write_file(folder, "model.onnxtxt", model_text(&model, &last_id));
    write_file(folder, "suite.yaml", suite_text(&model, seed, last_id));
}
