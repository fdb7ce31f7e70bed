/* Traces ResNet-18 with ordinary C functions, and takes it through quantization:
 *   1. in float it matches the graph of the suite resnet18, whose weights it borrows;
 *   2. observed on 10 batches and quantized, it stays within 2 of float;
 *   3. saved and loaded again, it gives the same bits.
 * It writes resnet18-int8.onnx to the working directory. SUITES_DIR is where the suites are installed. */
#include <math.h>
#include <stdlib.h>

#include <qcheck.h>

enum { SIDE = 224, CALIBRATION_BATCHES = 10 };

typedef struct {
    qcheck_graph *graph;
    qcheck_graph *checkpoint;
    char block[32]; /* "layer1.0.", under which the checkpoint has the current block's parameters */
} Tracer;

static qcheck_value parameter(const Tracer *tracer, const char *layer, const char *role) {
    char name[64], full_name[96];
    (void)snprintf(name, sizeof name, "%s.%s", layer, role);
    (void)snprintf(full_name, sizeof full_name, "%s%s", tracer->block, name);
    const qcheck_value_info *stored =
        qcheck_graph_describe(tracer->checkpoint, qcheck_graph_find(tracer->checkpoint, full_name));
    return qcheck_parameter(tracer->graph, name, stored ? stored->constant : NULL);
}

static qcheck_value conv(const Tracer *tracer, const char *name, qcheck_value x, int pad, int stride) {
    char attributes[96];
    (void)snprintf(attributes, sizeof attributes, "pads = [%d, %d, %d, %d], strides = [%d, %d]", pad, pad,
                   pad, pad, stride, stride);
    qcheck_value inputs[] = {x, parameter(tracer, name, "weight")};
    return qcheck_apply(tracer->graph, name, "Conv", attributes, inputs, 2);
}

static qcheck_value batch_norm(const Tracer *tracer, const char *name, qcheck_value x) {
    qcheck_value inputs[] = {x, parameter(tracer, name, "weight"), parameter(tracer, name, "bias"),
                             parameter(tracer, name, "running_mean"), parameter(tracer, name, "running_var")};
    return qcheck_apply(tracer->graph, name, "BatchNormalization", NULL, inputs, 5);
}

static qcheck_value relu(const Tracer *tracer, const char *name, qcheck_value x) {
    return qcheck_apply(tracer->graph, name, "Relu", NULL, &x, 1);
}

static qcheck_value basic_block(const Tracer *tracer, qcheck_value x, int stride) {
    qcheck_value y = relu(tracer, "relu1", batch_norm(tracer, "bn1", conv(tracer, "conv1", x, 1, stride)));
    y = batch_norm(tracer, "bn2", conv(tracer, "conv2", y, 1, 1));
    if (stride > 1)
        x = batch_norm(tracer, "downsample.1", conv(tracer, "downsample.0", x, 0, stride));
    return relu(tracer, "relu2", qcheck_binary(tracer->graph, "add", "Add", y, x));
}

static qcheck_value stage(Tracer tracer, const char *name, qcheck_value x, int stride) {
    qcheck_scope_begin(tracer.graph, name, QCHECK_TRACE_THROUGH);
    for (int block = 0; block < 2; block++) {
        (void)snprintf(tracer.block, sizeof tracer.block, "%s.%d.", name, block);
        qcheck_scope_begin(tracer.graph, block == 0 ? "0" : "1", QCHECK_TRACE_THROUGH);
        x = basic_block(&tracer, x, block == 0 ? stride : 1);
        qcheck_scope_end(tracer.graph);
    }
    qcheck_scope_end(tracer.graph);
    return x;
}

/* No step needs checking: the graph keeps the first mistake, and reports it when it is used. */
static qcheck_graph *trace_resnet18(qcheck_graph *checkpoint) {
    qcheck_graph *graph = qcheck_graph_new("resnet18");
    Tracer tracer = {graph, checkpoint, ""};
    qcheck_value x = qcheck_input(graph, "image", QCHECK_FLOAT32, 4, (int64_t[]){-1, 3, SIDE, SIDE});
    x = relu(&tracer, "relu1", batch_norm(&tracer, "bn1", conv(&tracer, "conv1", x, 3, 2)));
    x = qcheck_apply(graph, "maxpool", "MaxPool",
                     "kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]", &x, 1);
    x = stage(tracer, "layer1", x, 1);
    x = stage(tracer, "layer2", x, 2);
    x = stage(tracer, "layer3", x, 2);
    x = stage(tracer, "layer4", x, 2);
    x = qcheck_apply(graph, "global_pool", "GlobalAveragePool", NULL, &x, 1);
    x = qcheck_apply(graph, "flatten", "Flatten", NULL, &x, 1);
    qcheck_value inputs[] = {x, parameter(&tracer, "fc", "weight"), parameter(&tracer, "fc", "bias")};
    qcheck_output(graph, "logits", qcheck_apply(graph, "fc", "Gemm", "transB = 1", inputs, 3));
    return graph;
}

/* Uniform noise of variance 1. */
static qcheck_tensor *next_image(qcheck_error **error) {
    static float pixels[3 * SIDE * SIDE];
    static uint32_t state = 1;
    for (size_t i = 0; i < sizeof pixels / sizeof *pixels; i++) {
        state = state * 1664525 + 1013904223;
        pixels[i] = ((float)(state >> 8) / (1 << 23) - 1) * sqrtf(3);
    }
    return qcheck_tensor_new(QCHECK_FLOAT32, 4, (int64_t[]){1, 3, SIDE, SIDE}, pixels, error);
}

static qcheck_graph *quantize(const qcheck_graph *model, qcheck_error **error) {
    qcheck_job *job = qcheck_job_new(model, error);
    for (int batch = 0; batch < CALIBRATION_BATCHES; batch++) {
        qcheck_tensor *image = next_image(error);
        qcheck_job_add(job, "calibration", "image", image, error);
        qcheck_tensor_free(image);
    }
    qcheck_graph *quantized = qcheck_job_graph(job, "quantized", error);
    qcheck_job_free(job);
    return quantized;
}

static bool agree(const char *what, qcheck_graph *a, qcheck_graph *b, float limit, qcheck_error **error) {
    qcheck_tensor *image = next_image(error), *from_a = NULL, *from_b = NULL;
    const qcheck_tensor *inputs[] = {image};
    bool within = qcheck_graph_run(a, inputs, 1, NULL, &from_a, 1, error) &&
                  qcheck_graph_run(b, inputs, 1, NULL, &from_b, 1, error);
    if (within) {
        float worst = 0, largest = 0;
        for (size_t i = 0; i < from_a->count; i++) {
            float logit = ((const float *)from_a->data)[i];
            float difference = fabsf(logit - ((const float *)from_b->data)[i]);
            within &= difference <= limit;
            worst = fmaxf(worst, difference);
            largest = fmaxf(largest, fabsf(logit));
        }
        printf("%s: logits of up to %.3g differ by %.3g, and may by %g\n", what, largest, worst, limit);
    }
    qcheck_tensor_free(image);
    qcheck_tensor_free(from_a);
    qcheck_tensor_free(from_b);
    return within;
}

int main(void) {
    qcheck_error *error = NULL;
    qcheck_job *suite = qcheck_job_open(SUITES_DIR "/resnet18", &error);
    qcheck_graph *original = qcheck_job_graph(suite, "source", &error);
    qcheck_graph *traced = trace_resnet18(original);
    qcheck_graph *quantized = quantize(traced, &error);
    qcheck_graph_save(quantized, "resnet18-int8.onnx", &error);
    qcheck_graph *loaded = qcheck_graph_load("resnet18-int8.onnx", &error);

    bool passed = !error && agree("the suite's graph and the traced one", original, traced, 1e-5F, &error) &&
                  agree("float and int8", traced, quantized, 2, &error) &&
                  agree("saved and loaded", quantized, loaded, 0, &error);
    if (error)
        (void)fprintf(stderr, "error: %s\n", qcheck_error_message(error));

    qcheck_graph_free(loaded);
    qcheck_graph_free(quantized);
    qcheck_graph_free(traced);
    qcheck_graph_free(original);
    qcheck_job_free(suite);
    qcheck_error_free(error);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
