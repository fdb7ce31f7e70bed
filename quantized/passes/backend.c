#include "quantized/passes/backend.h"

#include "quantized/kernels.h"

#define WITH_OR_WITHOUT_NORM(layer, ...)                                                                     \
    {{layer, QC_ROLE_BATCH_NORM, __VA_ARGS__}}, {                                                            \
        { layer, __VA_ARGS__ }                                                                               \
    }
#define LAYER_PATTERNS(layer)                                                                                \
    WITH_OR_WITHOUT_NORM(layer, QC_ROLE_RELU), {                                                             \
        { layer, QC_ROLE_BATCH_NORM }                                                                        \
    }
#define PORTABLE_PATTERNS                                                                                    \
    LAYER_PATTERNS(QC_ROLE_CONV), LAYER_PATTERNS(QC_ROLE_CONV_TRANSPOSE), LAYER_PATTERNS(QC_ROLE_LINEAR), {  \
        { QC_ROLE_ADD, QC_ROLE_RELU }                                                                        \
    }

static const QcPattern EXACT_PATTERNS[] = {PORTABLE_PATTERNS, {{QC_ROLE_NONE}}};

static const QcPattern ONEDNN_PATTERNS[] = {
    WITH_OR_WITHOUT_NORM(QC_ROLE_CONV, QC_ROLE_ADD, QC_ROLE_RELU),
    WITH_OR_WITHOUT_NORM(QC_ROLE_CONV, QC_ROLE_ADD),
    WITH_OR_WITHOUT_NORM(QC_ROLE_LINEAR, QC_ROLE_LEAKY_RELU),
    PORTABLE_PATTERNS,
    {{QC_ROLE_NONE}},
};

/* As in PyTorch's graph mode, where averages and a lone ReLU share their input's qparams too. */
static const QcOperatorRule OPERATORS[] = {
    {"Conv ConvTranspose Gemm MatMul Add Sub Mul", QC_OUTPUT_OBSERVED, .every_operand = true},
    {"BatchNormalization InstanceNormalization LayerNormalization GroupNormalization", QC_OUTPUT_OBSERVED},
    {"LeakyRelu PRelu Elu HardSwish", QC_OUTPUT_OBSERVED},
    {"Relu Clip MaxPool GlobalMaxPool AveragePool GlobalAveragePool ReduceMean Resize Pad", QC_OUTPUT_SHARED},
    {"Reshape Flatten Squeeze Unsqueeze Transpose Slice Split DepthToSpace SpaceToDepth", QC_OUTPUT_SHARED},
    {"Concat", QC_OUTPUT_SHARED, .every_operand = true},
    {"Sigmoid HardSigmoid Softmax", QC_OUTPUT_FIXED, .scale = 1.0 / 256, .zero_point = 0},
    {"Tanh", QC_OUTPUT_FIXED, .scale = 2.0 / 256, .zero_point = 128},
    {NULL},
};

static const QcBackend BACKENDS[] = {
    {"exact", EXACT_PATTERNS, OPERATORS, qc_kernel_exact},
    {"onednn", ONEDNN_PATTERNS, OPERATORS, qc_kernel_onednn},
};

const QcBackend *qc_backend_find(const char *name) {
    for (size_t i = 0; i < G_N_ELEMENTS(BACKENDS); i++)
        if (g_str_equal(BACKENDS[i].name, name))
            return &BACKENDS[i];
    return NULL;
}

const QcOperatorRule *qc_backend_rule(const QcBackend *backend, const QcNode *node) {
    for (const QcOperatorRule *rule = backend->operators; rule->ops; rule++)
        if (qc_node_is_any(node, rule->ops))
            return rule;
    return NULL;
}
