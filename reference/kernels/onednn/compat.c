/* oneDNN 2.6 computes post((sum + bias) * scale) with scales fixed at creation, and 3.x computes
 * post(sum * scale + bias) with scales given at execution. This file hides that, and the renamed calls. */
#include "reference/kernels/onednn/compat.h"

#include <float.h>
#include <math.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <string.h>

#include "reference/kernels.h"
#include "reference/tensor/simd.h"

const char *qc_onednn_version(void) {
    const dnnl_version_t *version = dnnl_version();
    g_autofree char *text = g_strdup_printf("%d.%d.%d", version->major, version->minor, version->patch);
    return g_intern_string(text);
}

const char *qc_onednn_isa(void) {
    const char *name = dnnl_cpu_isa2str(dnnl_get_effective_cpu_isa());
    return g_str_has_prefix(name, "cpu_isa_") ? name + strlen("cpu_isa_") : name;
}

QcVectors qc_cpu_vectors(void) {
#ifdef __x86_64__
    /* Each of oneDNN's instruction sets has the bits of all that it includes. */
    dnnl_cpu_isa_t isa = dnnl_get_effective_cpu_isa();
    if ((isa & dnnl_cpu_isa_avx512_core) == dnnl_cpu_isa_avx512_core)
        return QC_AVX512;
    if ((isa & dnnl_cpu_isa_avx2) == dnnl_cpu_isa_avx2 && __builtin_cpu_supports("fma"))
        return QC_AVX2;
#endif
    return QC_PORTABLE;
}

dnnl_engine_t qc_dnn_engine(void) {
    static dnnl_engine_t engine;
    if (!engine && dnnl_engine_create(&engine, dnnl_cpu, 0) != dnnl_success)
        engine = NULL;
    return engine;
}

static dnnl_data_type_t data_type(QcDtype dtype) {
    return dtype == QC_U8 ? dnnl_u8 : dtype == QC_I8 ? dnnl_s8 : dtype == QC_I32 ? dnnl_s32 : dnnl_f32;
}

/* A convolution's geometry in oneDNN's terms, which count a dilation from 0. */
typedef struct {
    dnnl_dims_t strides, gaps, before, after;
} Window;

static Window window_of(const QcConvolution *geometry) {
    Window window = {0};
    for (int i = 0; i < geometry->spatial_rank; i++) {
        int axis = 3 - geometry->spatial_rank + i;
        window.strides[i] = geometry->stride[axis];
        window.gaps[i] = geometry->dilation[axis] - 1;
        window.before[i] = geometry->pad_before[axis];
        window.after[i] = geometry->pad_after[axis];
    }
    return window;
}

static void bind_vector(QcDnnArguments *arguments, int role, QcDtype dtype, dnnl_dim_t count,
                        const void *data) {
    g_autoptr(QcDnnDesc) desc = qc_dnn_desc_tagged(1, (dnnl_dims_t){count}, dtype, dnnl_a);
    qc_dnn_bind(arguments, role, desc, data);
}

#if DNNL_VERSION_MAJOR >= 3

QcDnnDesc *qc_dnn_desc_tagged(int rank, const dnnl_dim_t *dims, QcDtype dtype, dnnl_format_tag_t tag) {
    QcDnnDesc *desc = NULL;
    return dnnl_memory_desc_create_with_tag(&desc, rank, dims, data_type(dtype), tag) ? NULL : desc;
}

QcDnnDesc *qc_dnn_desc_strided(int rank, const dnnl_dim_t *dims, QcDtype dtype, const dnnl_dim_t *strides) {
    QcDnnDesc *desc = NULL;
    return dnnl_memory_desc_create_with_strides(&desc, rank, dims, data_type(dtype), strides) ? NULL : desc;
}

void qc_dnn_desc_free(QcDnnDesc *desc) {
    if (desc)
        dnnl_memory_desc_destroy(desc);
}

static bool append_sum(dnnl_post_ops_t steps, float scale) {
    return dnnl_post_ops_append_sum(steps, scale, 0, dnnl_data_type_undef) == dnnl_success;
}

static bool append_function(dnnl_post_ops_t steps, dnnl_alg_kind_t kind, float alpha, float beta) {
    return dnnl_post_ops_append_eltwise(steps, kind, alpha, beta) == dnnl_success;
}

static bool declare_zero_point(dnnl_primitive_attr_t attributes) {
    return dnnl_primitive_attr_set_zero_points_mask(attributes, DNNL_ARG_SRC, 0) == dnnl_success;
}

static bool declare_scales(dnnl_primitive_attr_t attributes, const QcProduct *product,
                           G_GNUC_UNUSED const float *scales) {
    int mask = !product->convolves ? 2 : product->convolution.groups > 1 ? 3 : 1;
    return dnnl_primitive_attr_set_scales_mask(attributes, DNNL_ARG_WEIGHTS, mask) == dnnl_success;
}

static const float *bind_scales(QcDnnArguments *arguments, const QcDnnRecipe *recipe, int64_t channels,
                                G_GNUC_UNUSED float *spare) {
    bind_vector(arguments, DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, QC_F32, channels, recipe->scales);
    return recipe->bias;
}

static dnnl_status_t create(dnnl_primitive_desc_t *result, const QcProduct *product, QcDnnOperands o,
                            dnnl_primitive_attr_t attributes) {
    dnnl_engine_t engine = qc_dnn_engine();
    if (!product->convolves)
        return dnnl_matmul_primitive_desc_create(result, engine, o.input, o.weight, o.bias, o.output,
                                                 attributes);
    Window w = window_of(&product->convolution);
    if (product->convolution.transposed)
        return dnnl_deconvolution_forward_primitive_desc_create(
            result, engine, dnnl_forward_inference, dnnl_deconvolution_direct, o.input, o.weight, o.bias,
            o.output, w.strides, w.gaps, w.before, w.after, attributes);
    return dnnl_convolution_forward_primitive_desc_create(
        result, engine, dnnl_forward_inference, dnnl_convolution_direct, o.input, o.weight, o.bias, o.output,
        w.strides, w.gaps, w.before, w.after, attributes);
}

#else

QcDnnDesc *qc_dnn_desc_tagged(int rank, const dnnl_dim_t *dims, QcDtype dtype, dnnl_format_tag_t tag) {
    QcDnnDesc desc;
    return dnnl_memory_desc_init_by_tag(&desc, rank, dims, data_type(dtype), tag)
               ? NULL
               : g_memdup2(&desc, sizeof desc);
}

QcDnnDesc *qc_dnn_desc_strided(int rank, const dnnl_dim_t *dims, QcDtype dtype, const dnnl_dim_t *strides) {
    QcDnnDesc desc;
    return dnnl_memory_desc_init_by_strides(&desc, rank, dims, data_type(dtype), strides)
               ? NULL
               : g_memdup2(&desc, sizeof desc);
}

void qc_dnn_desc_free(QcDnnDesc *desc) {
    g_free(desc);
}

static bool append_sum(dnnl_post_ops_t steps, float scale) {
    return dnnl_post_ops_append_sum(steps, scale) == dnnl_success;
}

static bool append_function(dnnl_post_ops_t steps, dnnl_alg_kind_t kind, float alpha, float beta) {
    return dnnl_post_ops_append_eltwise(steps, 1, kind, alpha, beta) == dnnl_success;
}

static bool declare_zero_point(dnnl_primitive_attr_t attributes) {
    const int32_t at_execution = DNNL_RUNTIME_S32_VAL;
    return dnnl_primitive_attr_set_zero_points(attributes, DNNL_ARG_SRC, 1, 0, &at_execution) == dnnl_success;
}

static bool declare_scales(dnnl_primitive_attr_t attributes, const QcProduct *product, const float *scales) {
    return dnnl_primitive_attr_set_output_scales(attributes, product->channels, 2, scales) == dnnl_success;
}

static const float *bind_scales(G_GNUC_UNUSED QcDnnArguments *arguments, const QcDnnRecipe *recipe,
                                int64_t channels, float *spare) {
    for (int64_t channel = 0; channel < channels; channel++)
        spare[channel] = recipe->bias[channel] / recipe->scales[channel];
    return spare;
}

static dnnl_status_t create(dnnl_primitive_desc_t *result, const QcProduct *product, QcDnnOperands o,
                            dnnl_primitive_attr_t attributes) {
    union {
        dnnl_matmul_desc_t matmul;
        dnnl_convolution_desc_t convolution;
    } operation;
    Window w = window_of(&product->convolution);
    dnnl_status_t status;
    if (!product->convolves)
        status = dnnl_matmul_desc_init(&operation.matmul, o.input, o.weight, o.bias, o.output);
    else if (product->convolution.transposed)
        status = dnnl_dilated_deconvolution_forward_desc_init(
            &operation.convolution, dnnl_forward_inference, dnnl_deconvolution_direct, o.input, o.weight,
            o.bias, o.output, w.strides, w.gaps, w.before, w.after);
    else
        status = dnnl_dilated_convolution_forward_desc_init(
            &operation.convolution, dnnl_forward_inference, dnnl_convolution_direct, o.input, o.weight,
            o.bias, o.output, w.strides, w.gaps, w.before, w.after);
    return status ? status
                  : dnnl_primitive_desc_create(result, &operation, attributes, qc_dnn_engine(), NULL);
}

#endif

static bool append_steps(dnnl_post_ops_t steps, const QcDnnRecipe *recipe) {
    QcActivation activation = recipe->activation;
    bool relu = activation.low == 0 && activation.high == INFINITY;
    bool clips = !relu && (activation.low > -INFINITY || activation.high < INFINITY);
    float low = (float)CLAMP(activation.low, -FLT_MAX, FLT_MAX),
          high = (float)CLAMP(activation.high, -FLT_MAX, FLT_MAX);
    return (!recipe->has_residual || append_sum(steps, recipe->residual_scale)) &&
           (activation.slope == 1 || append_function(steps, dnnl_eltwise_relu, (float)activation.slope, 0)) &&
           (!relu || append_function(steps, dnnl_eltwise_relu, 0, 0)) &&
           (!clips || append_function(steps, dnnl_eltwise_clip, low, high)) &&
           (!recipe->output_zero_point ||
            append_function(steps, dnnl_eltwise_linear, 1, (float)recipe->output_zero_point));
}

static bool declare_requantization(dnnl_primitive_attr_t attributes, const QcProduct *product,
                                   const QcDnnRecipe *recipe) {
    dnnl_post_ops_t steps;
    if (!declare_scales(attributes, product, recipe->scales) || dnnl_post_ops_create(&steps) != dnnl_success)
        return false;
    bool ok =
        append_steps(steps, recipe) && dnnl_primitive_attr_set_post_ops(attributes, steps) == dnnl_success;
    dnnl_post_ops_destroy(steps);
    return ok;
}

dnnl_primitive_desc_t qc_dnn_describe(const QcProduct *product, const QcDnnRecipe *recipe,
                                      QcDnnOperands operands) {
    dnnl_primitive_attr_t attributes;
    if (!operands.input || !operands.weight || !operands.output ||
        dnnl_primitive_attr_create(&attributes) != dnnl_success)
        return NULL;
    dnnl_primitive_desc_t result = NULL;
    /* Strict, or an environment variable could turn float32 into bfloat16. */
    bool ok =
        dnnl_primitive_attr_set_fpmath_mode(attributes, dnnl_fpmath_mode_strict) == dnnl_success &&
        dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user) == dnnl_success &&
        (!recipe->has_input_zero_point || declare_zero_point(attributes)) &&
        (!recipe->scales || declare_requantization(attributes, product, recipe)) &&
        create(&result, product, operands, attributes) == dnnl_success;
    dnnl_primitive_attr_destroy(attributes);
    return ok ? result : NULL;
}

void qc_dnn_bind(QcDnnArguments *arguments, int role, const QcDnnDesc *desc, const void *data) {
    g_assert(arguments->count < (int)G_N_ELEMENTS(arguments->at));
    dnnl_memory_t memory;
    if (desc && dnnl_memory_create(&memory, desc, qc_dnn_engine(), (void *)data) == dnnl_success)
        arguments->at[arguments->count++] = (dnnl_exec_arg_t){role, memory};
    else
        arguments->failed = true;
}

void qc_dnn_bind_quantization(QcDnnArguments *arguments, const QcDnnRecipe *recipe, const QcProduct *product,
                              const int32_t *zero_point, float *spare) {
    if (recipe->has_input_zero_point)
        bind_vector(arguments, DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC, QC_I32, 1, zero_point);
    if (!recipe->scales)
        return;
    const float *bias = bind_scales(arguments, recipe, product->channels, spare);
    g_autoptr(QcDnnDesc) desc = qc_dnn_bias_desc(product);
    qc_dnn_bind(arguments, DNNL_ARG_BIAS, desc, bias);
}

QcDnnDesc *qc_dnn_bias_desc(const QcProduct *product) {
    dnnl_dims_t vector = {product->channels}, row = {1, product->channels};
    return product->convolves ? qc_dnn_desc_tagged(1, vector, QC_F32, dnnl_a)
                              : qc_dnn_desc_tagged(2, row, QC_F32, dnnl_ab);
}

bool qc_dnn_execute(dnnl_primitive_t primitive, QcDnnArguments *arguments) {
    static dnnl_stream_t stream;
    if (!stream && dnnl_stream_create(&stream, qc_dnn_engine(), dnnl_stream_default_flags) != dnnl_success)
        stream = NULL;
    bool ok = stream && !arguments->failed &&
              dnnl_primitive_execute(primitive, stream, arguments->count, arguments->at) == dnnl_success &&
              dnnl_stream_wait(stream) == dnnl_success;
    while (arguments->count > 0)
        dnnl_memory_destroy(arguments->at[--arguments->count].memory);
    return ok;
}
