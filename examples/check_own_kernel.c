/* Checks an int8 convolution of our own. qcheck gets the float layer, the quantized layer that the kernel is
 * meant to compute, and what the kernel gave. One version pads with 0 where it should pad with the input's
 * zero point: qcheck must name that mistake, and pass the other version. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <qcheck.h>

enum { SAMPLES = 4, CHANNELS = 8, SIDE = 12, TAPS = 3, ZERO_POINT = 128 };
static const float INPUT_SCALE = 1.0F / 127, WEIGHT_SCALE = 0.25F / 63, OUTPUT_SCALE = 4.0F / 127;
static const int64_t IMAGE_DIMS[] = {SAMPLES, CHANNELS, SIDE, SIDE};
static const int64_t WEIGHT_DIMS[] = {CHANNELS, CHANNELS, TAPS, TAPS};
static const char PADS[] = "pads = [1, 1, 1, 1]";

enum { IMAGE_SIZE = SAMPLES * CHANNELS * SIDE * SIDE, WEIGHT_SIZE = CHANNELS * CHANNELS * TAPS * TAPS };
static float input[IMAGE_SIZE], weights[WEIGHT_SIZE];
static uint8_t input_levels[IMAGE_SIZE];
static int8_t weight_levels[WEIGHT_SIZE];

/* The kernel under test. */

static int32_t accumulate(int sample, int filter, int row, int column, uint8_t padding) {
    int32_t sum = 0;
    for (int channel = 0; channel < CHANNELS; channel++) {
        for (int tap = 0; tap < TAPS * TAPS; tap++) {
            int y = row + tap / TAPS - 1, x = column + tap % TAPS - 1;
            bool inside = y >= 0 && y < SIDE && x >= 0 && x < SIDE;
            int level =
                inside ? input_levels[((sample * CHANNELS + channel) * SIDE + y) * SIDE + x] : padding;
            sum += (level - ZERO_POINT) * weight_levels[(filter * CHANNELS + channel) * TAPS * TAPS + tap];
        }
    }
    return sum;
}

static void convolve(uint8_t padding, uint8_t *output) {
    for (int i = 0; i < IMAGE_SIZE; i++) {
        int plane = i / (SIDE * SIDE);
        int32_t sum = accumulate(plane / CHANNELS, plane % CHANNELS, i / SIDE % SIDE, i % SIDE, padding);
        float level = rintf((float)sum * (INPUT_SCALE * WEIGHT_SCALE / OUTPUT_SCALE)) + ZERO_POINT;
        output[i] = (uint8_t)fminf(fmaxf(level, 0), 255);
    }
}

/* The test. */

static float noise(void) {
    static uint32_t state = 1;
    state = state * 1664525 + 1013904223;
    return (float)(state >> 8) / (1 << 23) - 1;
}

static void make_data(void) {
    for (int i = 0; i < IMAGE_SIZE; i++) {
        input[i] = noise();
        input_levels[i] = (uint8_t)(rintf(input[i] / INPUT_SCALE) + ZERO_POINT);
    }
    for (int i = 0; i < WEIGHT_SIZE; i++) {
        weights[i] = noise() / 4;
        weight_levels[i] = (int8_t)rintf(weights[i] / WEIGHT_SCALE);
    }
}

static qcheck_value constant(qcheck_graph *graph, qcheck_dtype dtype, int rank, const void *data) {
    qcheck_tensor *tensor = qcheck_tensor_new(dtype, rank, WEIGHT_DIMS, data, NULL);
    qcheck_value value = qcheck_parameter(graph, NULL, tensor);
    qcheck_tensor_free(tensor);
    return value;
}

static qcheck_graph *trace_float_layer(void) {
    qcheck_graph *graph = qcheck_graph_new("own-kernel");
    qcheck_value operands[] = {qcheck_input(graph, "x", QCHECK_FLOAT32, 4, IMAGE_DIMS),
                               constant(graph, QCHECK_FLOAT32, 4, weights)};
    qcheck_output(graph, "y", qcheck_apply(graph, "conv", "Conv", PADS, operands, 2));
    return graph;
}

static qcheck_graph *trace_quantized_layer(void) {
    qcheck_graph *graph = qcheck_graph_new("own-kernel");
    qcheck_value x = qcheck_input(graph, "x", QCHECK_FLOAT32, 4, IMAGE_DIMS);
    qcheck_value zero_point = constant(graph, QCHECK_UINT8, 0, &(uint8_t){ZERO_POINT});
    qcheck_value x_scale = qcheck_scalar(graph, INPUT_SCALE), y_scale = qcheck_scalar(graph, OUTPUT_SCALE);
    x = qcheck_apply(graph, "x_levels", "QuantizeLinear", NULL, (qcheck_value[]){x, x_scale, zero_point}, 3);
    qcheck_value w = constant(graph, QCHECK_INT8, 4, weight_levels),
                 w_scale = qcheck_scalar(graph, WEIGHT_SCALE);
    qcheck_value w_zero_point = constant(graph, QCHECK_INT8, 0, &(int8_t){0});
    qcheck_value operands[] = {x, x_scale, zero_point, w, w_scale, w_zero_point, y_scale, zero_point};
    qcheck_value y = qcheck_apply(graph, "y_levels", "QLinearConv", PADS, operands, 8);
    y = qcheck_apply(graph, "y", "DequantizeLinear", NULL, (qcheck_value[]){y, y_scale, zero_point}, 3);
    qcheck_output(graph, NULL, y);
    return graph;
}

static void add(qcheck_job *job, const char *key, const char *name, qcheck_dtype dtype, const void *data,
                qcheck_error **error) {
    qcheck_tensor *tensor = qcheck_tensor_new(dtype, 4, IMAGE_DIMS, data, error);
    qcheck_job_add(job, key, name, tensor, error);
    qcheck_tensor_free(tensor);
}

static qcheck_result *check_kernel(uint8_t padding) {
    static uint8_t output[IMAGE_SIZE];
    convolve(padding, output);

    qcheck_error *error = NULL;
    qcheck_graph *model = trace_float_layer(), *candidate = trace_quantized_layer();
    qcheck_job *job = qcheck_job_new(model, &error);
    qcheck_job_set_candidate(job, candidate, &error);
    add(job, "inputs", "x", QCHECK_FLOAT32, input, &error);
    add(job, "recorded", "x_levels", QCHECK_UINT8, input_levels, &error);
    add(job, "recorded", "y_levels", QCHECK_UINT8, output, &error);
    qcheck_result *result = qcheck_job_check(job, &error);

    printf("padded with %d: %.1f dB %s\n", padding, qcheck_result_figure(result, "y", "sqnr_db"),
           qcheck_error_message(error));
    const qcheck_finding *finding;
    for (int i = 0; (finding = qcheck_result_finding(result, i)); i++)
        printf("  %s[%s] at %s: %s\n", finding->severity, finding->cause,
               finding->tensor ? finding->tensor : "no tensor", finding->message);
    qcheck_job_free(job);
    qcheck_graph_free(candidate);
    qcheck_graph_free(model);
    qcheck_error_free(error);
    return result;
}

int main(void) {
    make_data();
    qcheck_result *faulty = check_kernel(0), *mended = check_kernel(ZERO_POINT);
    bool as_expected = qcheck_result_verdict(faulty) == QCHECK_FAIL &&
                       strcmp(qcheck_result_finding(faulty, 0)->cause, "padding-value") == 0 &&
                       qcheck_result_verdict(mended) == QCHECK_PASS;
    qcheck_result_free(faulty);
    qcheck_result_free(mended);
    return as_expected ? EXIT_SUCCESS : EXIT_FAILURE;
}
