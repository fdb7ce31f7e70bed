/* A real runtime, in a child process that speaks the protocol of docs/runners.md. One child opens many models
 * in turn. If it dies, the next qc_runtime_open starts another. */
#pragma once

#include "reference/graph/graph.h"

/* What the runtime did wrong. Any error of QC_ERROR is instead ours or the user's, as a missing package
 * is. */
#define QC_RUNTIME_ERROR (qc_runtime_error_quark())
GQuark qc_runtime_error_quark(void);

typedef enum {
    QC_RUNTIME_REFUSED, /* it answered with an error, and lives on */
    QC_RUNTIME_CRASHED,
    QC_RUNTIME_HUNG,
    QC_RUNTIME_GARBLED, /* its answer breaks the protocol */
} QcRuntimeFailure;

typedef struct QcRuntime QcRuntime;

/* From NAME[:OPTION=VALUE,...] or cmd:PROGRAM[,OPTION=VALUE,...]. It starts nothing yet. */
QcRuntime *qc_runtime_new(const char *text, GError **error);
void qc_runtime_free(QcRuntime *runtime); /* ends the child, and all that it started */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcRuntime, qc_runtime_free)

bool qc_runtime_names_a_program(const char *text); /* which only the user may do, never a file */

bool qc_runtime_start(QcRuntime *runtime, GError **error); /* unless it runs already */
const char *qc_runtime_text(const QcRuntime *runtime);     /* as it was given */
const char *qc_runtime_title(const QcRuntime *runtime);    /* "ONNX Runtime 1.26.0", once it has started */
/* A Python program that runs a test case's folder with no qcheck; or NULL. */
const char *qc_runtime_script(const QcRuntime *runtime);
const char *qc_runtime_option(const QcRuntime *runtime, const char *key); /* or NULL */
const char *qc_runtime_scratch(const QcRuntime *runtime);                 /* a folder that goes with it */
void qc_runtime_set_patience(QcRuntime *runtime, double seconds);         /* unless `timeout=` is given */
int qc_runtime_opened(const QcRuntime *runtime);                          /* how many models so far */

/* What is switched off, beside what the option `off=` names. All zero is the runtime as it is deployed. */
typedef struct {
    const char *const *off; /* ends with NULL; may be NULL */
    bool unoptimized;       /* everything that can be, named or not */
} QcSwitches;

/* Every output of the file comes back from a run, so a tap is an output that was added to a copy. */
bool qc_runtime_open(QcRuntime *runtime, const char *path, QcSwitches switches, GError **error);
/* The line with which a user sets the switches of the open model; or NULL. */
const char *qc_runtime_workaround(const QcRuntime *runtime);
/* Only the names of the inputs and outputs of `graph` count. Both frames are in its order. */
QcFrame *qc_runtime_run(QcRuntime *runtime, const QcGraph *graph, const QcFrame *inputs, GError **error);
/* The names that `off` takes. */
GStrv qc_runtime_optimizers(QcRuntime *runtime, GError **error);
