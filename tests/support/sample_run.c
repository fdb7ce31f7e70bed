#include "tests/support/sample_run.h"

#include <math.h>
#include <stdlib.h>

#include "harness/run.h"
#include "reference/tensor/random.h"
#include "reports/store/log_reader.h"
#include "tests/support/testing.h"

enum { PLANE = SAMPLE_SIDE * SAMPLE_SIDE, FAULTY_LAYER = 2, FAULTY_CHANNEL = 5 };

/* A 1x1 convolution. */
static QcTensor *apply_layer(const QcTensor *input, int layer, double shift, double jitter) {
    QcRandom weights = qc_random_new(layer, "weights"), noise = qc_random_new(layer, "jitter");
    g_autoptr(QcTensor) matrix =
        qc_random_tensor(&weights, QC_SHAPE(SAMPLE_CHANNELS, SAMPLE_CHANNELS), 0, 0.35);
    QcTensor *output = qc_tensor_empty(QC_F32, input->shape);
    const float *x = input->data, *w = matrix->data;
    for (size_t i = 0; i < output->count; i++) {
        size_t channel = i / PLANE % SAMPLE_CHANNELS, first = i - channel * PLANE;
        double sum = 0.1 + (layer == FAULTY_LAYER && channel == FAULTY_CHANNEL ? shift : 0);
        for (size_t k = 0; k < SAMPLE_CHANNELS; k++)
            sum += w[channel * SAMPLE_CHANNELS + k] * x[first + k * PLANE];
        ((float *)output->data)[i] = (float)(sum + jitter * qc_random_normal(&noise));
    }
    return output;
}

static void describe_node(QcNodeResult *node, int layer, SampleOptions options) {
    node->op = g_strdup("ConvReLU");
    g_autofree char *sources = g_strdup_printf("conv%d relu%d", layer, layer);
    node->nodes = g_strsplit(sources, " ", -1);
    node->qconfig = g_strdup("default");
    node->kernel = g_strdup("plain");
    node->quantized = node->fused = node->checked = true;
    node->shape = QC_SHAPE(SAMPLE_BATCH, SAMPLE_CHANNELS, SAMPLE_SIDE, SAMPLE_SIDE);
    node->channel_axis = 1;
    node->input_dtype = QC_U8;
    node->qparams = (QcQparams){QC_U8, (float)(0.04 * (1 + options.jitter)), 121};
    node->multiply_adds = PLANE * SAMPLE_CHANNELS * SAMPLE_CHANNELS;
    node->weight_sqnr_db = 41.5;
    node->loss = (QcLoss){40, 50, 40, 200, NAN, 200, NAN};
}

static QcTensor *quantized_layer(const QcTensor *integers, QcQparams from, const QcNodeResult *node,
                                 int layer, SampleOptions options) {
    g_autoptr(QcTensor) input = qc_dequantize(integers, from, QC_F32);
    g_autoptr(QcTensor) real =
        apply_layer(input, layer, options.float_shift + options.bias_steps * node->qparams.scale, 0);
    return qc_quantize(real, node->qparams);
}

static void log_run(QcRunFolder *folder, const QcNodeResult *node, const char *run, int batch,
                    const QcTensor *values) {
    g_autoptr(GError) error = NULL;
    if (folder)
        qc_run_folder_log(folder, node->tensor, run, batch, values,
                          values->dtype == QC_F32 ? QC_UNQUANTIZED : node->qparams, &error);
    assert_no_error(error);
}

static void replace(QcTensor **held, QcTensor *tensor) {
    qc_tensor_unref(*held);
    *held = tensor;
}

static void run_batch(QcResult *result, QcRunFolder *folder, int batch, SampleOptions options) {
    QcRandom random = qc_random_new(options.data_seed * 100 + batch, "data");
    const QcNodeResult *first = result->nodes->pdata[0];
    QcQparams from = first->qparams;
    g_autoptr(QcTensor) real = qc_random_tensor(&random, first->shape, 0, 1);
    g_autoptr(QcTensor) integers = qc_quantize(real, from);
    qc_range_stats_add(&((QcInputResult *)result->inputs->pdata[0])->range, real, QC_UNQUANTIZED);
    assert_true(!folder || qc_run_folder_log_input(folder, "image", batch, real, NULL));
    for (int layer = 0; layer < (int)result->nodes->len; layer++) {
        QcNodeResult *node = result->nodes->pdata[layer];
        g_autoptr(QcTensor) fresh = qc_quantize(real, from);
        g_autoptr(QcTensor) shadow = quantized_layer(fresh, from, node, layer, options);
        replace(&integers, quantized_layer(integers, from, node, layer, options));
        replace(&real, apply_layer(real, layer, options.float_shift, options.jitter));
        qc_error_stats_add(&node->cumulative, real, integers, node->qparams, 1);
        qc_error_stats_add(&node->shadow, real, shadow, node->qparams, 1);
        qc_range_stats_add(&node->range, real, node->qparams);
        log_run(folder, node, "float", batch, real);
        log_run(folder, node, "quantized", batch, integers);
        log_run(folder, node, "shadow", batch, shadow);
    }
    qc_error_stats_add(&((QcOutputResult *)result->outputs->pdata[0])->error, real, integers, from, 1);
}

QcResult *sample_result(SampleOptions options, QcRunFolder *folder) {
    QcResult *result = qc_result_new("chain");
    json_object_set_new(result->environment, "backend", json_string("exact"));
    json_object_set_new(result->environment, "threads", json_integer(options.jitter != 0 ? 1 : 2));
    result->samples = result->samples_kept = SAMPLE_BATCH * SAMPLE_BATCHES;
    result->synthetic = true;
    QcNodeResult *node = NULL;
    for (int layer = 0; layer < (options.layers ? options.layers : 4); layer++) {
        g_autofree char *name = g_strdup_printf("layer%d", layer);
        const char *input = node ? node->tensor : "image";
        node = qc_result_add_node(result, layer == FAULTY_LAYER && options.name ? options.name : name);
        node->inputs = g_strdupv((char *[]){(char *)input, NULL});
        describe_node(node, layer, options);
    }
    qc_result_add_input(result, "image")->picture = qc_tensor_zeros(QC_U8, QC_SHAPE(4, 6, 3));
    qc_result_add_output(result, node ? node->tensor : "");
    for (int batch = 0; batch < SAMPLE_BATCHES; batch++)
        run_batch(result, folder, batch, options);
    return result;
}

const char *sample_store(const char *name, SampleOptions options) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcRunFolder) folder = qc_run_folder_open(test_path(name), &error);
    assert_no_error(error);
    g_autoptr(QcResult) result = sample_result(options, folder);
    qc_run_folder_commit(folder, result, &error);
    assert_no_error(error);
    return test_path(name);
}

void sample_assert_stored(const char *folder, const char *suite) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcResult) result = qc_result_load(folder, &error);
    assert_no_error(error);
    qc_log_free(qc_log_open(folder, result, &error));
    assert_no_error(error);
    assert_string_equal(result->suite, suite);
}

QcFinding *sample_finding(QcResult *result, const char *cause, QcSeverity severity, const char *tensor) {
    QcFinding *finding = qc_finding_new(cause, severity, "fusion");
    finding->tensor = g_strdup(tensor);
    finding->message = g_strdup("the folded bias is missing");
    g_ptr_array_add(result->findings, finding);
    return finding;
}

FILE *capture_start(Capture *capture) {
    capture->stream = open_memstream(&capture->text, &capture->length);
    return capture->stream;
}

char *capture_end(Capture *capture) {
    assert_int_equal(fclose(capture->stream), 0);
    char *text = g_strdup(capture->text);
    free(capture->text);
    return text;
}

char *sample_read(const char *folder, const char *name) {
    g_autofree char *path = g_build_filename(folder, name, NULL);
    char *text = NULL;
    assert_true(g_file_get_contents(path, &text, NULL, NULL));
    return text;
}

void sample_hide_gnuplot(void) {
    g_setenv("PATH", test_path("no-programs"), TRUE);
}
