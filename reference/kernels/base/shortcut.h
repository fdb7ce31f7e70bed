/* The base of every specialised kernel: a fast way to one output, and a general kernel for the inputs that
 * the fast way declines. Malformed operands are declined too, so that the plain kernels word the error. */
#pragma once

#include "reference/kernels.h"

typedef struct QcShortcut QcShortcut;
/* Gives the output; or NULL with an error; or NULL alone, to decline. */
typedef QcTensor *(*QcAttempt)(QcShortcut *shortcut, QcTensor *const *inputs, GError **error);

struct QcShortcut {
    QcKernel kernel;
    QcAttempt attempt;
    void (*clear)(QcShortcut *shortcut); /* may be NULL */
    QcKernel *fallback;
};

/* `shortcut` opens a block from g_malloc. The kernel owns that block and the fallback. */
QcKernel *qc_shortcut_init(QcShortcut *shortcut, QcAttempt attempt, void (*clear)(QcShortcut *shortcut),
                           QcKernel *fallback);
