/* The executor. A plan cuts a graph into steps, one for each group or lone node, and gives each a kernel. */
#pragma once

#include "reference/kernels.h"

typedef struct {
    const char *op; /* the group's, or the lone node's */
    QcGraph *body;
    int *inputs, *outputs; /* the whole graph's ids for the body's inputs and outputs */
    QcKernel *kernel;
} QcStep;

typedef struct {
    const QcGraph *graph; /* borrowed */
    int n_steps;
    QcStep *steps;
    int *step_of_node;
    int *last_reader; /* by value: the step after which it can go, or QC_NONE */
} QcPlan;

QcPlan *qc_plan_new(const QcGraph *graph, QcKernelMaker make_kernel);
/* Frees the weights that its kernels have packed. They pack them again if the plan runs again. */
void qc_plan_renew_kernels(QcPlan *plan, QcKernelMaker make_kernel);
void qc_plan_free(QcPlan *plan);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcPlan, qc_plan_free)

int qc_plan_writer(const QcPlan *plan, int value); /* the step that gives the value out, or QC_NONE */

/* `values` is a frame of the whole graph. */
QcFrame *qc_step_inputs(const QcStep *step, const QcFrame *values);
bool qc_step_run(const QcStep *step, QcFrame *values, GError **error);

typedef struct {
    bool keep_all; /* otherwise a tensor goes after its last reader, and only the outputs remain */
    /* Called after each step, while its inputs are still there. It may replace the step's outputs. */
    bool (*visit)(int step, QcFrame *values, void *data, GError **error);
    void *data;
} QcRunOptions;

QcFrame *qc_plan_run(const QcPlan *plan, QcTensor *const *inputs, QcRunOptions options, GError **error);
