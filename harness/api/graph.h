/* A graph as the library's callers hold it, and the steps that tracing is made of. */
#pragma once

#include "harness/api/private.h"

typedef struct QcPrepared QcPrepared;

struct qcheck_graph {
    QcGraph *inside;
    uint32_t serial;     /* part of each of its values' handles */
    GError *mistake;     /* the first one in tracing */
    GPtrArray *scopes;   /* the full names of those that are open, outermost first */
    GPtrArray *leaves;   /* full names */
    GHashTable *infos;   /* by value: what qcheck_graph_describe has lent */
    GHashTable *numbers; /* the values that qcheck_scalar made, which have no type of their own */
    qcheck_hook hook;
    void *hook_data;
    bool in_hook;
    QcPrepared *prepared; /* for the last run */
};

/* Handles, and whole graphs (graph.c). */
qcheck_graph *qc_api_graph(QcGraph *inside, char *const *leaves); /* takes the graph */
qcheck_value qc_api_handle(const qcheck_graph *graph, int value);
int qc_api_value(const qcheck_graph *graph, qcheck_value handle); /* QC_NONE unless it is this graph's */
bool qc_api_graph_is_sound(const qcheck_graph *graph, GError **error);
/* A verified copy with only what the outputs need. */
QcGraph *qc_api_graph_finished(const qcheck_graph *graph, GError **error);

void qc_prepared_free(QcPrepared *prepared);

/* Tracing (trace.c). A mistake goes to the graph, after which these do nothing, and give QC_NONE or false. */
typedef struct {
    const char *op, *attributes;
    const int *inputs;
    int n_inputs;
    char *const *names; /* full ones, by output; NULL for one to be made up */
    int *outputs;
    int n_outputs;
} QcApplication;

bool qc_trace_ready(qcheck_graph *graph); /* whether a step may begin */
const char *qc_trace_scope(const qcheck_graph *graph);
bool qc_trace_name_is_free(qcheck_graph *graph, const char *full_name);
char *qc_trace_made_up_name(const qcheck_graph *graph, const char *stem);
char *qc_trace_full_name(const qcheck_graph *graph, const char *name);
int qc_trace_constant(qcheck_graph *graph, QcTensor *tensor);              /* takes the reference */
bool qc_trace_node(qcheck_graph *graph, const QcApplication *application); /* node.c */

/* Operators that ONNX lacks, spelled in those that it has (composites.c). */
typedef struct {
    const char *op;
    int n_inputs, n_outputs;
    void (*trace)(qcheck_graph *graph, const QcApplication *application);
} QcComposite;
const QcComposite *qc_composite_find(const char *op);

/* Sets a node's attributes from ONNX text, and refuses those that its operator lacks (attributes.c). */
bool qc_attributes_parse(QcNode *node, const char *text, GError **error);
