/* libqcheck: trace a graph with ordinary C functions, run it, quantize it, and check it or your own kernels.
 * The manual is library.md.
 *
 * Errors    A call that takes `error` fails by giving NULL, false or 0, and stores the reason there unless
 *           `error` is NULL. While *error holds one, such calls fail and do nothing, so they may be chained.
 * Memory    Free what comes through a pointer that is not const. What is const is lent by its owner, and
 *           lasts as long. Arguments need not outlive a call. Freeing NULL does nothing.
 * Threads   Call the library from one thread at a time.
 * Growth    Only the library makes the structs below. Later versions may add members at their ends, dtypes,
 *           scope kinds, and words such as keys, stages and causes. The verdicts stay these four. */
#ifndef QCHECK_H
#define QCHECK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

const char *qcheck_version(void);

typedef struct qcheck_error qcheck_error;
const char *qcheck_error_message(const qcheck_error *error); /* "" for NULL */
void qcheck_error_free(qcheck_error *error);

/* Tensors: dense, row-major and immutable. */

/* Numbered as in ONNX. */
typedef enum qcheck_dtype {
    QCHECK_NO_DTYPE = 0,
    QCHECK_FLOAT32 = 1,
    QCHECK_UINT8 = 2,
    QCHECK_INT8 = 3,
    QCHECK_UINT16 = 4,
    QCHECK_INT16 = 5,
    QCHECK_INT32 = 6,
    QCHECK_INT64 = 7,
    QCHECK_BOOL = 9,
    QCHECK_FLOAT16 = 10,
    QCHECK_FLOAT64 = 11,
    QCHECK_UINT32 = 12,
    QCHECK_UINT64 = 13,
    QCHECK_DTYPE_RESERVED = 0x7fffffff /* no dtype: it makes room for later ones, also in C++ */
} qcheck_dtype;

typedef struct qcheck_tensor {
    qcheck_dtype dtype;
    int rank;
    const int64_t *dims;
    size_t count;
    const void *data;
    const void *internal; /* by this, a tensor that a caller filled in or copied is refused */
} qcheck_tensor;

/* Copies the data. */
qcheck_tensor *qcheck_tensor_new(qcheck_dtype dtype, int rank, const int64_t *dims, const void *data,
                                 qcheck_error **error);
void qcheck_tensor_free(qcheck_tensor *tensor);

/* Graphs. Tracing may go on at any time, also in a graph that was loaded, run or quantized. */

typedef struct qcheck_graph qcheck_graph;
/* A symbolic tensor of one graph. It needs no freeing. NULL is no value, or an omitted optional input. */
typedef const struct qcheck_value_handle *qcheck_value;

qcheck_graph *qcheck_graph_new(const char *name);
qcheck_graph *qcheck_graph_load(const char *path, qcheck_error **error); /* ONNX, binary or text */
bool qcheck_graph_save(const qcheck_graph *graph, const char *path, qcheck_error **error);
void qcheck_graph_free(qcheck_graph *graph);

/* `inputs` are in the graph's order. results[i] receives the value called names[i]; with NULL for `names`,
 * the results are the graph's outputs. */
bool qcheck_graph_run(qcheck_graph *graph, const qcheck_tensor *const *inputs, int n_inputs,
                      const char *const *names, qcheck_tensor **results, int n_results, qcheck_error **error);

typedef struct qcheck_value_info {
    const char *name;
    qcheck_dtype dtype;
    int rank; /* this and each dimension is -1 if only a run can tell */
    const int64_t *dims;
    const qcheck_tensor *constant; /* of a parameter; else NULL */
} qcheck_value_info;

/* These give NULL where there is none. */
qcheck_value qcheck_graph_find(const qcheck_graph *graph, const char *full_name);
qcheck_value qcheck_graph_input(const qcheck_graph *graph, int index);
qcheck_value qcheck_graph_output(const qcheck_graph *graph, int index);
const qcheck_value_info *qcheck_graph_describe(qcheck_graph *graph, qcheck_value value);

/* Tracing. The first mistake stays with the graph: later steps do nothing and give NULL, and running, saving
 * or checking the graph fails with it. Taking the error, which is NULL if there is none, lets tracing go
 * on. */
qcheck_error *qcheck_graph_take_error(qcheck_graph *graph);

qcheck_value qcheck_input(qcheck_graph *graph, const char *name, qcheck_dtype dtype, int rank,
                          const int64_t *dims); /* -1 for a size that may vary */
qcheck_value qcheck_parameter(qcheck_graph *graph, const char *name, const qcheck_tensor *tensor);
/* A number for either side of an operator. It takes the type of the other operand. */
qcheck_value qcheck_scalar(qcheck_graph *graph, double number);
void qcheck_output(qcheck_graph *graph, const char *name, qcheck_value value); /* NULL keeps its name */
void qcheck_clear_outputs(qcheck_graph *graph);

/* Applies an ONNX operator of opset 21, or qcheck.FloorDiv, qcheck.ShiftLeft, qcheck.ShiftRight or
 * qcheck.MaxWithIndex. `attributes` is NULL, or ONNX text such as "pads = [1, 1, 1, 1], group = 2".
 * A NULL name is made up. A name that is taken would be a second write to that value, and is refused. */
qcheck_value qcheck_apply(qcheck_graph *graph, const char *name, const char *op, const char *attributes,
                          const qcheck_value *inputs, int n_inputs);
bool qcheck_apply_many(qcheck_graph *graph, const char *const *names, const char *op, const char *attributes,
                       const qcheck_value *inputs, int n_inputs, qcheck_value *outputs, int n_outputs);
qcheck_value qcheck_binary(qcheck_graph *graph, const char *name, const char *op, qcheck_value a,
                           qcheck_value b);

/* Scopes nest, and prefix the names of parameters and results: "layer1.0.conv1". A leaf is one unit: nothing
 * fuses across its boundary, and it is compared there. */
typedef enum qcheck_scope_kind { QCHECK_TRACE_THROUGH = 0, QCHECK_LEAF = 1 } qcheck_scope_kind;
void qcheck_scope_begin(qcheck_graph *graph, const char *name, qcheck_scope_kind kind);
void qcheck_scope_end(qcheck_graph *graph);

typedef struct qcheck_node {
    const char *name, *op, *scope; /* the name is the full one; the outermost scope is "" */
    const char *attributes;
    int n_inputs;
    const qcheck_value *inputs;
} qcheck_node;

/* Sees each node before it is added, for the length of the call. Gives NULL to accept it, or the reason to
 * refuse it, which is copied. */
typedef const char *(*qcheck_hook)(qcheck_graph *graph, const qcheck_node *node, void *data);
void qcheck_graph_set_hook(qcheck_graph *graph, qcheck_hook hook, void *data);

/* Jobs: a model with its data and settings, as `qcheck run` takes them. */

typedef struct qcheck_job qcheck_job;
typedef struct qcheck_result qcheck_result;

qcheck_job *qcheck_job_new(const qcheck_graph *model, qcheck_error **error); /* of the graph as it is now */
qcheck_job *qcheck_job_open(const char *path, qcheck_error **error);         /* a suite, or a model file */
void qcheck_job_free(qcheck_job *job);

/* A flag of `qcheck run`, without its dashes: "qconfig", "backend", "inputs", "out" and so on. A NULL
 * value restores the default. A failure leaves the job as it was. */
bool qcheck_job_set(qcheck_job *job, const char *key, const char *value, qcheck_error **error);
/* Appends a batch of one named tensor to "calibration", "inputs" or "recorded". */
bool qcheck_job_add(qcheck_job *job, const char *key, const char *name, const qcheck_tensor *batch,
                    qcheck_error **error);
bool qcheck_job_set_candidate(qcheck_job *job, const qcheck_graph *candidate, qcheck_error **error);

/* The model at the stage "source", "fused" or "quantized". The last observes the calibration batches. */
qcheck_graph *qcheck_job_graph(qcheck_job *job, const char *stage, qcheck_error **error);
/* As `qcheck eval`. Gives the number of samples, or 0 on failure. */
int64_t qcheck_job_eval(qcheck_job *job, const char *path, bool every_tensor, qcheck_error **error);
/* As `qcheck run`. To find a fault is no failure of this call. */
qcheck_result *qcheck_job_check(qcheck_job *job, qcheck_error **error);
/* What the latest of those three calls had to say, such as that it transposed the data. It lasts until the
 * next of them. NULL past the last note. */
const char *qcheck_job_note(const qcheck_job *job, int index);

/* Results. */

/* The exit codes of `qcheck run`. */
typedef enum qcheck_verdict {
    QCHECK_PASS = 0,
    QCHECK_FAIL = 1,
    QCHECK_COULD_NOT_RUN = 2, /* the verdict of NULL */
    QCHECK_INCONCLUSIVE = 3
} qcheck_verdict;

typedef struct qcheck_finding {
    const char *cause, *severity, *stage; /* such as "padding-value", "error", "kernel" */
    const char *tensor;                   /* or NULL */
    const char *const *nodes;             /* ends with NULL */
    const char *message, *help;
} qcheck_finding;

qcheck_verdict qcheck_result_verdict(const qcheck_result *result);
/* The gravest comes first. NULL past the last. */
const qcheck_finding *qcheck_result_finding(const qcheck_result *result, int index);
/* A number of result.json, such as "shadow_sqnr_db" or "loss.clipping_db" of a tensor, or "coverage.fused" of
 * NULL. NaN if there is none. */
double qcheck_result_figure(const qcheck_result *result, const char *tensor, const char *key);
void qcheck_result_print(const qcheck_result *result, FILE *stream);
void qcheck_result_free(qcheck_result *result);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
