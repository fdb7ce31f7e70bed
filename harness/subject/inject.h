/* Plants a fault in the subject. A fault damages a pass's result from outside, or swaps in a faulty
 * comparison or kernel. Only the pipeline calls these functions, and it keeps no trace, so no detector can
 * know. */
#pragma once

#include <stdio.h>

#include "harness/subject.h"

typedef enum {
    QC_BEFORE_FUSING,
    QC_WHILE_FUSING,
    QC_AFTER_FUSING,
    QC_AFTER_OBSERVING,
    QC_AFTER_CALIBRATING,
    QC_AFTER_CONVERTING,
    QC_AFTER_LOWERING,
} QcMoment;

/* A group or a graph input, in the graph of the fault's moment. */
typedef struct {
    QcPipeline *pipeline;
    QcGraph *graph;
    int first, end; /* its nodes; none for an input */
    int output;
} QcSite;

typedef struct {
    const char *name;
    const char *cause; /* that a run should then find */
    QcMoment moment;
    bool (*plant)(const QcSite *site); /* false, with nothing changed, if the fault does not fit there */
    const char *description;
} QcFaultKind;

extern const QcFaultKind QC_FAULTS[]; /* ends with an empty row */
void qc_faults_print(FILE *stream);

typedef struct QcFault QcFault;

/* FAULT@NODE, or FAULT for the first node that it fits. The other functions accept NULL for no fault. */
QcFault *qc_fault_new(const char *text, const QcPipeline *pipeline, GError **error);
void qc_fault_free(QcFault *fault);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcFault, qc_fault_free)

bool qc_fault_strikes_at(const QcFault *fault, QcMoment moment);
void qc_fault_strike(QcFault *fault, QcMoment moment, QcPipeline *pipeline);
bool qc_fault_refuses_fusion(QcFault *fault, const QcGraph *source, const QcMatch *match);
/* Fails, as QC_ERROR_UNSUPPORTED, if its moment came and it fitted nowhere. */
bool qc_fault_check_planted(const QcFault *fault, GError **error);
