/* The cache of primitives and packed weights, the shared scratch memory, and one call from end to end. */
#include "reference/kernels/onednn/dnn.h"

#include <omp.h>
#include <string.h>

#include "reference/kernels/onednn/primitive.h"
#include "reference/tensor/simd.h"

enum { MAX_SHAPES = 6 };

typedef struct {
    QcShape input, weight;
    int threads;           /* oneDNN sizes its work for them */
    QcPrimitive primitive; /* zeroed if the shape was refused */
    QcTensor *weights;     /* as the primitive reads them */
} Entry;

struct QcDnn {
    QcDnnRecipe recipe;
    int count;
    Entry *entries[MAX_SHAPES]; /* the most recently used comes first */
};

typedef enum { SCRATCH_INPUT, SCRATCH_OUTPUT, SCRATCH_ONEDNN, SCRATCH_BIAS, SCRATCH_COUNT } ScratchUse;
static QcTensor *scratch[SCRATCH_COUNT];
static int instances;

/* Some kernels load whole vectors at the end of a buffer. */
static QcTensor *new_buffer(size_t bytes) {
    enum { SLACK = 64 };
    return qc_tensor_empty(QC_U8, QC_SHAPE((int64_t)(bytes + SLACK)));
}

static void *borrow_scratch(ScratchUse use, size_t bytes) {
    static size_t capacity[SCRATCH_COUNT];
    if (!scratch[use] || capacity[use] < bytes) {
        qc_tensor_unref(scratch[use]);
        scratch[use] = new_buffer(bytes);
        capacity[use] = bytes;
    }
    return scratch[use]->data;
}

QcDnn *qc_dnn_new(const QcDnnRecipe *recipe) {
    QcDnn *dnn = g_new0(QcDnn, 1);
    dnn->recipe = *recipe;
    instances++;
    return dnn;
}

static void free_entry(Entry *entry) {
    qc_primitive_clear(&entry->primitive);
    qc_tensor_unref(entry->weights);
    g_free(entry);
}

void qc_dnn_free(QcDnn *dnn) {
    if (!dnn)
        return;
    for (int i = 0; i < dnn->count; i++)
        free_entry(dnn->entries[i]);
    g_free(dnn);
    if (--instances == 0)
        for (int use = 0; use < SCRATCH_COUNT; use++)
            g_clear_pointer(&scratch[use], qc_tensor_unref);
}

static bool reorder(const QcDnnDesc *from, const void *source, const QcDnnDesc *to, void *target) {
    dnnl_engine_t engine = qc_dnn_engine();
    QcPrimitive copy = {0};
    bool ok = from &&
              dnnl_reorder_primitive_desc_create(&copy.description, from, engine, to, engine, NULL) ==
                  dnnl_success &&
              dnnl_primitive_create(&copy.primitive, copy.description) == dnnl_success;
    if (ok) {
        QcDnnArguments arguments = {0};
        qc_dnn_bind(&arguments, DNNL_ARG_FROM, from, source);
        qc_dnn_bind(&arguments, DNNL_ARG_TO, to, target);
        ok = qc_dnn_execute(copy.primitive, &arguments);
    }
    qc_primitive_clear(&copy);
    return ok;
}

static QcTensor *pack_weights(const QcDnn *dnn, const Entry *entry, const QcProduct *product,
                              const QcTensor *weights) {
    if (!product->convolves)
        return qc_tensor_ref(weights);
    const QcDnnDesc *wanted = qc_primitive_desc(&entry->primitive, dnnl_query_weights_md);
    g_autoptr(QcDnnDesc) plain = qc_primitive_plain_weights(product, &dnn->recipe);
    g_autoptr(QcTensor) packed = new_buffer(dnnl_memory_desc_get_size(wanted));
    return reorder(plain, weights->data, wanted, packed->data) ? g_steal_pointer(&packed) : NULL;
}

static QcTensor *constant_weights(const QcDnn *dnn, const Entry *entry, const QcProduct *product) {
    const QcDnnDesc *wanted = qc_primitive_desc(&entry->primitive, dnnl_query_weights_md);
    for (int i = 0; i < dnn->count; i++) {
        const Entry *other = dnn->entries[i];
        if (other->weights &&
            dnnl_memory_desc_equal(wanted, qc_primitive_desc(&other->primitive, dnnl_query_weights_md)))
            return qc_tensor_ref(other->weights);
    }
    g_autoptr(QcTensor) weights = dnn->recipe.weights(dnn->recipe.context);
    return pack_weights(dnn, entry, product, weights);
}

static const char *execute(const QcDnn *dnn, const Entry *entry, const QcProduct *product,
                           const QcDnnCall *call);

/* Some versions, such as 2.6.3, 3.1 and 3.7, get the input's zero point wrong for some depthwise filters. So
 * each is tried on an input that is all zero point, whose sums must be 0. */
static bool loses_zero_point(const QcDnn *dnn, const QcProduct *product) {
    enum { ZERO_POINT = 101, WEIGHTS_PERIOD = 61 };
    if (!dnn->recipe.has_input_zero_point || product->convolution.groups <= 1 || product->depth != 1)
        return false;
    QcDnn probe = {{QC_U8, QC_I32, .has_input_zero_point = true}};
    QcProduct one = *product;
    one.input.dims[0] = one.output.dims[0] = one.outer = 1;
    Entry entry = {0};
    g_autoptr(QcTensor) input = qc_tensor_empty(QC_U8, one.input),
                        weight = qc_tensor_empty(QC_I8, one.weight),
                        sums = qc_tensor_empty(QC_I32, one.output);
    memset(input->data, ZERO_POINT, input->count);
    for (size_t i = 0; i < weight->count; i++)
        ((int8_t *)weight->data)[i] = (int8_t)(1 + i % WEIGHTS_PERIOD);
    bool ran = qc_primitive_init(&entry.primitive, &one, &probe.recipe) &&
               execute(&probe, &entry, &one, &(QcDnnCall){input, weight, NULL, ZERO_POINT, sums});
    qc_primitive_clear(&entry.primitive);
    return !ran || qc_tensor_max_abs(sums) != 0;
}

static Entry *new_entry(const QcDnn *dnn, const QcProduct *product) {
    Entry *entry = g_new(Entry, 1);
    *entry = (Entry){product->input, product->weight, omp_get_max_threads()};
    if (!loses_zero_point(dnn, product) && qc_primitive_init(&entry->primitive, product, &dnn->recipe) &&
        dnn->recipe.weights)
        entry->weights = constant_weights(dnn, entry, product);
    return entry;
}

static bool serves(const Entry *entry, const QcProduct *product) {
    return qc_shape_equal(entry->input, product->input) && qc_shape_equal(entry->weight, product->weight) &&
           entry->threads == omp_get_max_threads();
}

static const Entry *entry_for(QcDnn *dnn, const QcProduct *product) {
    int place = 0;
    while (place < dnn->count && !serves(dnn->entries[place], product))
        place++;
    Entry *entry = place < dnn->count ? dnn->entries[place] : new_entry(dnn, product);
    if (place == MAX_SHAPES)
        free_entry(dnn->entries[--place]);
    else if (place == dnn->count)
        dnn->count++;
    memmove(dnn->entries + 1, dnn->entries, place * sizeof(Entry *));
    return dnn->entries[0] = entry;
}

static uint8_t flip_of(const QcTensor *tensor) {
    return tensor->dtype == QC_I8 ? 0x80 : 0;
}

static bool is_usable_in_place(QcLayout layout, const QcTensor *tensor) {
    return layout.block == 1 && !flip_of(tensor);
}

static const void *place_input(QcLayout layout, const QcTensor *input) {
    if (is_usable_in_place(layout, input))
        return input->data;
    void *packed = borrow_scratch(SCRATCH_INPUT, qc_layout_bytes(layout));
    qc_layout_pack(layout, input->data, packed, flip_of(input));
    return packed;
}

/* A residual waits in the output's memory, where oneDNN's sum step finds it. */
static void *place_output(QcLayout layout, const QcDnnCall *call) {
    void *target = is_usable_in_place(layout, call->output)
                       ? call->output->data
                       : borrow_scratch(SCRATCH_OUTPUT, qc_layout_bytes(layout));
    if (call->residual)
        qc_layout_pack(layout, call->residual->data, target, flip_of(call->residual));
    return target;
}

static void deliver_output(QcLayout layout, const QcProduct *product, const void *computed,
                           const QcDnnCall *call) {
    QcSpanHook hook = call->hook;
    qc_layout_unpack(layout, computed, call->output->data, flip_of(call->output),
                     product->convolves ? hook : (QcSpanHook){0});
    if (product->convolves || !hook.call)
        return;
#pragma omp parallel for if (call->output->count > QC_PARALLEL_ELEMENTS)
    for (int64_t row = 0; row < product->outer; row++)
        hook.call(hook.context, row * product->channels, product->channels);
}

static const char *execute(const QcDnn *dnn, const Entry *entry, const QcProduct *product,
                           const QcDnnCall *call) {
    const QcPrimitive *primitive = &entry->primitive;
    if (!primitive->primitive)
        return NULL;
    g_autoptr(QcTensor) weights =
        dnn->recipe.weights ? qc_tensor_ref(entry->weights) : pack_weights(dnn, entry, product, call->weight);
    if (!weights)
        return NULL;
    const QcDnnDesc *workspace = qc_primitive_desc(primitive, dnnl_query_scratchpad_md);
    size_t workspace_bytes = workspace ? dnnl_memory_desc_get_size(workspace) : 0;
    void *output = place_output(primitive->output, call);

    QcDnnArguments arguments = {0};
    qc_dnn_bind(&arguments, DNNL_ARG_SRC, qc_primitive_desc(primitive, dnnl_query_src_md),
                place_input(primitive->input, call->input));
    qc_dnn_bind(&arguments, DNNL_ARG_WEIGHTS, qc_primitive_desc(primitive, dnnl_query_weights_md),
                weights->data);
    qc_dnn_bind(&arguments, DNNL_ARG_DST, qc_primitive_desc(primitive, dnnl_query_dst_md), output);
    if (workspace_bytes > 0)
        qc_dnn_bind(&arguments, DNNL_ARG_SCRATCHPAD, workspace,
                    borrow_scratch(SCRATCH_ONEDNN, workspace_bytes));
    qc_dnn_bind_quantization(&arguments, &dnn->recipe, product, &call->input_zero_point,
                             borrow_scratch(SCRATCH_BIAS, product->channels * sizeof(float)));
    if (!qc_dnn_execute(primitive->primitive, &arguments))
        return NULL;
    deliver_output(primitive->output, product, output, call);
    return primitive->implementation;
}

const char *qc_dnn_run(QcDnn *dnn, const QcProduct *product, const QcDnnCall *call) {
    return execute(dnn, entry_for(dnn, product), product, call);
}
