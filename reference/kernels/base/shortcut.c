#include "reference/kernels/base/shortcut.h"

static bool run(QcKernel *kernel, QcTensor *const *inputs, QcTensor **outputs, GError **error) {
    QcShortcut *self = (QcShortcut *)kernel;
    GError *failure = NULL;
    kernel->slow_fallback = false;
    outputs[0] = self->attempt(self, inputs, &failure);
    if (failure) {
        g_propagate_error(error, failure);
        return false;
    }
    if (outputs[0])
        return true;
    bool ok = self->fallback->run(self->fallback, inputs, outputs, error);
    kernel->implementation = self->fallback->implementation;
    kernel->slow_fallback = self->fallback->slow_fallback;
    return ok;
}

static void free_shortcut(QcKernel *kernel) {
    QcShortcut *self = (QcShortcut *)kernel;
    if (self->clear)
        self->clear(self);
    qc_kernel_free(self->fallback);
    g_free(self);
}

QcKernel *qc_shortcut_init(QcShortcut *shortcut, QcAttempt attempt, void (*clear)(QcShortcut *shortcut),
                           QcKernel *fallback) {
    *shortcut = (QcShortcut){{run, free_shortcut, "plain"}, attempt, clear, fallback};
    return &shortcut->kernel;
}
