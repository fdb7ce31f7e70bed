/* A kernel runs one group, given as a graph of its own (its body), and keeps what it prepared: packed
 * weights, and primitives for the shapes that it has met. */
#pragma once

#include "reference/graph/graph.h"

typedef struct QcKernel QcKernel;
struct QcKernel {
    /* Inputs and outputs are in the body's order, and in the model's own layout. */
    bool (*run)(QcKernel *kernel, QcTensor *const *inputs, QcTensor **outputs, GError **error);
    void (*free)(QcKernel *kernel);
    /* Both describe the last run. Fast paths of our own are named "plain:" and their kind. */
    const char *implementation; /* static or interned: "plain", or "onednn:" and oneDNN's name for it */
    bool slow_fallback;         /* a heavy operator ran far below the speed of an optimised kernel */
};

/* Never fails: whatever it cannot speed up runs on the plain kernels. The body must outlive the kernel. */
typedef QcKernel *(*QcKernelMaker)(const QcGraph *body);

void qc_kernel_free(QcKernel *kernel); /* accepts NULL */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcKernel, qc_kernel_free)

QcKernel *qc_kernel_plain(const QcGraph *body);
/* oneDNN's f32 kernels for the heavy operators, with sampled elements checked against the plain ones. */
QcKernel *qc_kernel_float(const QcGraph *body);

const char *qc_onednn_version(void); /* "2.6.3" */
const char *qc_onednn_isa(void);     /* the instruction set that it uses here, such as "avx2" */
