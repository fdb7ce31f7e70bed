#include "reference/kernels/onednn/primitive.h"

#include <string.h>

typedef struct {
    int rank;
    dnnl_dims_t dims, strides;
} Axes;

static Axes dense_axes(QcShape shape) {
    Axes axes = {shape.rank};
    for (int axis = 0; axis < shape.rank; axis++) {
        axes.dims[axis] = shape.dims[axis];
        axes.strides[axis] = (dnnl_dim_t)qc_shape_product(shape, axis + 1, shape.rank);
    }
    return axes;
}

static Axes swap_axes(Axes axes, int first) {
    Axes swapped = axes;
    for (int i = 0; i < 2; i++) {
        swapped.dims[first + i] = axes.dims[first + 1 - i];
        swapped.strides[first + i] = axes.strides[first + 1 - i];
    }
    return swapped;
}

static QcShape with_rank(QcShape shape, int rank) {
    QcShape result = {rank};
    for (int axis = 0; axis < rank; axis++)
        result.dims[axis] = axis < rank - shape.rank ? 1 : shape.dims[axis - (rank - shape.rank)];
    return result;
}

/* With one matrix of weights, all other axes of the input count as rows. */
static Axes matrix_axes(const QcProduct *product, QcShape shape, bool transposed) {
    if (transposed)
        return swap_axes(dense_axes(shape), 0);
    if (product->weight.rank > 2)
        return dense_axes(with_rank(shape, product->output.rank));
    return dense_axes(
        QC_SHAPE((int64_t)qc_shape_product(shape, 0, shape.rank - 1), shape.dims[shape.rank - 1]));
}

/* oneDNN orders a filter's axes as groups, output channels, input channels and taps. */
static Axes weight_axes(const QcProduct *product) {
    if (!product->convolves)
        return matrix_axes(product, product->weight, product->transpose_weight);
    int64_t groups = product->convolution.groups;
    QcShape shape = with_rank(product->weight, product->weight.rank + (groups > 1));
    if (groups > 1) {
        shape.dims[0] = groups;
        shape.dims[1] /= groups;
    }
    return product->convolution.transposed ? swap_axes(dense_axes(shape), groups > 1) : dense_axes(shape);
}

static QcDnnDesc *strided(Axes axes, QcDtype dtype) {
    return qc_dnn_desc_strided(axes.rank, axes.dims, dtype, axes.strides);
}

static QcDnnDesc *tagged(Axes axes, QcDtype dtype, dnnl_format_tag_t tag) {
    return qc_dnn_desc_tagged(axes.rank, axes.dims, dtype, tag);
}

static QcDtype weight_dtype(const QcDnnRecipe *recipe) {
    return recipe->input == QC_F32 ? QC_F32 : QC_I8;
}

QcDnnDesc *qc_primitive_plain_weights(const QcProduct *product, const QcDnnRecipe *recipe) {
    return strided(weight_axes(product), weight_dtype(recipe));
}

const QcDnnDesc *qc_primitive_desc(const QcPrimitive *primitive, dnnl_query_t what) {
    return dnnl_primitive_desc_query_md(primitive->description, what, 0);
}

enum { ALL_CHANNELS = 0 };
static const struct {
    size_t block;
    dnnl_format_tag_t tags[3]; /* by spatial rank */
} LAYOUTS[] = {
    {ALL_CHANNELS, {dnnl_nwc, dnnl_nhwc, dnnl_ndhwc}},
    {1, {dnnl_ncw, dnnl_nchw, dnnl_ncdhw}},
    {8, {dnnl_nCw8c, dnnl_nChw8c, dnnl_nCdhw8c}},
    {16, {dnnl_nCw16c, dnnl_nChw16c, dnnl_nCdhw16c}},
};

static bool recognise_layout(const QcDnnDesc *chosen, QcShape shape, QcDtype dtype, QcLayout *layout) {
    for (size_t i = 0; i < G_N_ELEMENTS(LAYOUTS); i++) {
        g_autoptr(QcDnnDesc) desc = tagged(dense_axes(shape), dtype, LAYOUTS[i].tags[shape.rank - 3]);
        if (!desc || !dnnl_memory_desc_equal(desc, chosen))
            continue;
        size_t block = LAYOUTS[i].block == ALL_CHANNELS ? (size_t)shape.dims[1] : LAYOUTS[i].block;
        *layout = (QcLayout){shape.dims[0], shape.dims[1], qc_shape_product(shape, 2, shape.rank), block,
                             qc_dtype_size(dtype)};
        return true;
    }
    return false;
}

static bool describe_convolution(QcPrimitive *self, const QcProduct *product, const QcDnnRecipe *recipe,
                                 const QcDnnDesc *bias, dnnl_format_tag_t tag) {
    g_autoptr(QcDnnDesc) input = tagged(dense_axes(product->input), recipe->input, tag);
    g_autoptr(QcDnnDesc) output = tagged(dense_axes(product->output), recipe->output, tag);
    /* Plain weights would select the reference kernel. */
    g_autoptr(QcDnnDesc) weight = tagged(weight_axes(product), weight_dtype(recipe), dnnl_format_tag_any);
    qc_primitive_clear(self);
    self->description = qc_dnn_describe(product, recipe, (QcDnnOperands){input, weight, bias, output});
    return self->description &&
           recognise_layout(qc_primitive_desc(self, dnnl_query_src_md), product->input, recipe->input,
                            &self->input) &&
           recognise_layout(qc_primitive_desc(self, dnnl_query_dst_md), product->output, recipe->output,
                            &self->output);
}

static bool describe_matrix_product(QcPrimitive *self, const QcProduct *product, const QcDnnRecipe *recipe,
                                    const QcDnnDesc *bias) {
    g_autoptr(QcDnnDesc) input =
        strided(matrix_axes(product, product->input, product->transpose_input), recipe->input);
    g_autoptr(QcDnnDesc) output = strided(matrix_axes(product, product->output, false), recipe->output);
    g_autoptr(QcDnnDesc) weight = qc_primitive_plain_weights(product, recipe);
    self->description = qc_dnn_describe(product, recipe, (QcDnnOperands){input, weight, bias, output});
    self->input = (QcLayout){1, 1, qc_shape_product(product->input, 0, product->input.rank), 1,
                             qc_dtype_size(recipe->input)};
    self->output = (QcLayout){1, 1, product->outer * product->channels, 1, qc_dtype_size(recipe->output)};
    return self->description != NULL;
}

static bool describe(QcPrimitive *self, const QcProduct *product, const QcDnnRecipe *recipe) {
    g_autoptr(QcDnnDesc) bias = recipe->scales ? qc_dnn_bias_desc(product) : NULL;
    if (!product->convolves)
        return describe_matrix_product(self, product, recipe, bias);
    return (recipe->input == QC_F32 &&
            describe_convolution(self, product, recipe, bias, dnnl_format_tag_any)) ||
           describe_convolution(self, product, recipe, bias, LAYOUTS[0].tags[product->input.rank - 3]);
}

/* In 2.6.3 and 3.13.4 the int8 ConvTranspose can give wrong values in outputs that no tap reaches: those that
 * output_padding adds past the end, and those that a stride longer than the kernel skips. */
static bool has_unreached_outputs(const QcProduct *product, const QcDnnRecipe *recipe) {
    const QcConvolution *geometry = &product->convolution;
    for (int axis = 0; recipe->input == QC_U8 && geometry->transposed && axis < 3; axis++)
        if (geometry->pad_after[axis] < 0 || geometry->kernel[axis] < geometry->stride[axis])
            return true;
    return false;
}

/* For a strided 1x1 filter, each thread gathers its pixels into a buffer. With such a depth, 2.6.3 and 3.1
 * now and then give wrong values, and only on several threads. */
static bool races_while_gathering(const QcProduct *product, const QcDnnRecipe *recipe) {
    const int64_t *stride = product->convolution.stride;
    return recipe->input == QC_U8 && product->convolves && product->taps == 1 && product->depth % 16 != 0 &&
           stride[0] * stride[1] * stride[2] > 1;
}

bool qc_dnn_is_unoptimised(const char *implementation) {
    return strstr(implementation, "ref") != NULL;
}

static bool name_implementation(QcPrimitive *self, const QcProduct *product, const QcDnnRecipe *recipe) {
    const char *name;
    if (dnnl_primitive_desc_query(self->description, dnnl_query_impl_info_str, 0, &name) != dnnl_success)
        return false;
    g_autofree char *prefixed = g_strconcat("onednn:", name, NULL);
    self->implementation = g_intern_string(prefixed);
    bool slower_than_float = qc_dnn_is_unoptimised(name) || (product->convolves && strstr(name, "gemm"));
    return recipe->input == QC_F32 || !slower_than_float;
}

bool qc_primitive_init(QcPrimitive *primitive, const QcProduct *product, const QcDnnRecipe *recipe) {
    *primitive = (QcPrimitive){0};
    if (!has_unreached_outputs(product, recipe) && !races_while_gathering(product, recipe) &&
        describe(primitive, product, recipe) && name_implementation(primitive, product, recipe) &&
        dnnl_primitive_create(&primitive->primitive, primitive->description) == dnnl_success)
        return true;
    qc_primitive_clear(primitive);
    return false;
}

void qc_primitive_clear(QcPrimitive *primitive) {
    if (primitive->primitive)
        dnnl_primitive_destroy(primitive->primitive);
    if (primitive->description)
        dnnl_primitive_desc_destroy(primitive->description);
    *primitive = (QcPrimitive){0};
}
