/* Chooses the float kernel for a body. */
#include "reference/kernels.h"

#include "reference/kernels/base/shortcut.h"
#include "reference/kernels/float/functions.h"
#include "reference/kernels/float/layer.h"
#include "reference/kernels/float/max_pool.h"

void qc_kernel_free(QcKernel *kernel) {
    if (kernel)
        kernel->free(kernel);
}

typedef struct {
    QcShortcut base;
    const QcNode *node;
} MaxPool;

static QcTensor *attempt_max_pool(QcShortcut *shortcut, QcTensor *const *inputs,
                                  G_GNUC_UNUSED GError **error) {
    shortcut->kernel.implementation = "plain:pool";
    return qc_max_pool(((MaxPool *)shortcut)->node, inputs[0]);
}

static QcKernel *heavy_node(const QcGraph *part) {
    if (!qc_node_is(part->nodes[0], "MaxPool"))
        return qc_kernel_float_product(part);
    MaxPool *self = g_new(MaxPool, 1);
    self->node = part->nodes[0];
    return qc_shortcut_init(&self->base, attempt_max_pool, NULL, qc_kernel_plain(part));
}

QcKernel *qc_kernel_float(const QcGraph *body) {
    QcKernel *kernel = qc_kernel_float_layer(body);
    kernel = kernel ? kernel : qc_kernel_float_function(body);
    return kernel ? kernel : qc_kernel_stepwise(body, QC_AS_DECLARED, heavy_node);
}
