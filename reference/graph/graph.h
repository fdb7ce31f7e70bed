/* The one graph form that every stage uses: plain ONNX operators at opset QC_OPSET, in flat arrays by id.
 *
 * Invariants, which qc_graph_verify checks: nodes stand in running order; a value is a graph input, a
 * constant or the output of exactly one node; value names are unique; a group's nodes are adjacent.
 *
 * Fusion adds no operators. It folds parameters and labels a run of nodes as one group, which an executor
 * may hand to a single kernel. So each stage can be saved as standard ONNX, and replayed node by node. */
#pragma once

#include "reference/tensor/tensor.h"

#define QC_OPSET 21
#define QC_NONE (-1) /* no value, node or group; also an omitted optional input or output */

typedef enum {
    QC_ATTR_INT,
    QC_ATTR_FLOAT,
    QC_ATTR_STRING,
    QC_ATTR_TENSOR,
    QC_ATTR_INTS,
    QC_ATTR_FLOATS
} QcAttrKind;

typedef struct {
    char *name;
    QcAttrKind kind;
    char *text;       /* of a string */
    QcTensor *tensor; /* of every other kind: int64 for integers, float32 for floats */
} QcAttribute;

/* The value that an input must have, because the graph holds only the branch of an If that it takes. */
typedef enum { QC_NOT_PINNED, QC_PINNED_FALSE, QC_PINNED_TRUE } QcPin;

typedef struct {
    char *name;
    QcDtype dtype;                      /* QC_UNDEFINED until declared or inferred */
    QcShape shape;                      /* the rank and each dimension may be QC_UNKNOWN */
    const char *dim_names[QC_MAX_RANK]; /* of symbolic dimensions, or NULL; among the graph's `words` */
    QcTensor *constant;
    int producer; /* a node, or QC_NONE */
    QcPin pin;
} QcValue;

typedef struct {
    char *name;
    /* Interned if the operator table has it, else among `words`. A domain is a prefix: "qcheck.Observe". */
    const char *op;
    int n_inputs, n_outputs, n_attributes;
    int *inputs, *outputs;
    QcAttribute *attributes;
    GStrv sources;        /* names of the source nodes that this one stands for; at first, its own */
    int group;            /* or QC_NONE */
    const char *group_op; /* interned, such as "ConvReLU" */
} QcNode;

typedef struct {
    char *name;
    char *producer; /* the tool that wrote its file, as far as that says; passes do not keep it */
    int n_values, n_nodes, n_inputs, n_outputs;
    QcValue **values;
    QcNode **nodes;
    int *inputs, *outputs;
    GHashTable *value_ids; /* by name */
    /* Names from a file, which interning would never free. One copy of each, so they compare by address. */
    GStringChunk *words;
} QcGraph;

/* Building (graph.c). */
QcGraph *qc_graph_new(const char *name);
void qc_graph_free(QcGraph *graph);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcGraph, qc_graph_free)

int qc_graph_find_value(const QcGraph *graph, const char *name);
/* A name that is taken gets a suffix. */
int qc_graph_add_value(QcGraph *graph, const char *name);
int qc_graph_add_constant(QcGraph *graph, const char *name, QcTensor *tensor); /* takes the reference */
int qc_graph_add_input(QcGraph *graph, const char *name, QcDtype dtype, QcShape shape);
/* Gives a value the dtype, shape, dim_names and pin of `type`, which may belong to another graph. */
void qc_graph_set_type(QcGraph *graph, int value, const QcValue *type);
void qc_graph_mark_input(QcGraph *graph, int value);
void qc_graph_mark_output(QcGraph *graph, int value);
/* Takes the reference. A graph input stops being one. */
void qc_graph_set_constant(QcGraph *graph, int value, QcTensor *tensor);
/* The same for a value that is known to be no input, in constant time. */
void qc_value_hold(QcValue *value, QcTensor *tensor);
void qc_graph_rename_value(QcGraph *graph, int value, const char *name);
/* With a NULL or empty name, the node is named after its first output. */
QcNode *qc_graph_add_node(QcGraph *graph, const char *op, const char *name, const int *inputs, int n_inputs,
                          const int *outputs, int n_outputs);
/* Adds a node with one new output, which shares its name:
 *   QcNode *relu = qc_graph_apply(graph, "Relu", "y", QC_IDS(x)); */
QcNode *qc_graph_apply(QcGraph *graph, const char *op, const char *name, const int *inputs, int n_inputs);
#define QC_IDS(...) (const int[]){__VA_ARGS__}, (int)(sizeof((int[]){__VA_ARGS__}) / sizeof(int))

/* One past the group or lone node that starts at `first`. */
int qc_graph_group_end(const QcGraph *graph, int first);
const QcNode *qc_graph_producer(const QcGraph *graph, int value);   /* both accept QC_NONE, */
const QcTensor *qc_graph_constant(const QcGraph *graph, int value); /* and may give NULL */

/* Nodes and their attributes (node.c). A getter gives the fallback if the attribute is of another kind. */
void qc_node_free(QcNode *node);
bool qc_node_is(const QcNode *node, const char *op);      /* false for NULL */
bool qc_node_is_any(const QcNode *node, const char *ops); /* ops are separated by spaces */
int qc_node_input(const QcNode *node, int index);         /* QC_NONE past the end */
void qc_node_set_input(QcNode *node, int index, int value);
const QcAttribute *qc_node_attribute(const QcNode *node, const char *name);
int64_t qc_node_int(const QcNode *node, const char *name, int64_t fallback);
double qc_node_float(const QcNode *node, const char *name, double fallback);
const char *qc_node_string(const QcNode *node, const char *name, const char *fallback);
const int64_t *qc_node_ints(const QcNode *node, const char *name, int *count); /* NULL and 0 if absent */
void qc_node_set_int(QcNode *node, const char *name, int64_t value);
void qc_node_set_float(QcNode *node, const char *name, double value);
void qc_node_set_string(QcNode *node, const char *name, const char *value);
void qc_node_set_ints(QcNode *node, const char *name, const int64_t *values, int count);
void qc_node_set_tensor(QcNode *node, const char *name, QcAttrKind kind, QcTensor *tensor); /* takes it */
void qc_node_copy_attribute(QcNode *node, const QcAttribute *attribute);
void qc_node_copy_attributes(QcNode *node, const QcNode *from);
void qc_node_remove_attribute(QcNode *node, const char *name);
bool qc_attribute_equal(const QcAttribute *a, const QcAttribute *b); /* either may be NULL */
bool qc_nodes_are_set_alike(const QcNode *a, const QcNode *b); /* one operator, with the same attributes */
bool qc_nodes_do_the_same(const QcNode *a, const QcNode *b);   /* given the same operands */
void qc_node_add_sources(QcNode *node, const QcNode *absorbed);

/* Rewriting (rewrite.c). A pass starts from qc_graph_copy_values, which keeps every value id and the
 * graph's inputs and outputs, appends the nodes that it wants, and ends with qc_graph_prune. */
QcGraph *qc_graph_copy_values(const QcGraph *graph);
int *qc_ids_new(int count);                         /* all QC_NONE */
int qc_ids_find(const int *ids, int count, int id); /* its first place, or QC_NONE */
void qc_ids_sort(GArray *ids);
/* Sets of ids, in an array that holds for each id another of its set. The lowest id stands for a set. */
int qc_set_of(int *sets, int id);
int qc_sets_join(int *sets, int a, int b);
/* Each id through a table; QC_NONE stays. */
int *qc_ids_translate(const int *values, int count, const int *table);
QcNode *qc_graph_copy_node(QcGraph *graph, const QcNode *node); /* appends it, with the same value ids */
QcGraph *qc_graph_copy(const QcGraph *graph);
/* Without the nodes and values that no output needs; ids change, and inputs stay. */
QcGraph *qc_graph_prune(const QcGraph *graph);
/* Prunes the result of a pass, and asserts that it verifies. */
QcGraph *qc_graph_finish(const QcGraph *graph);
/* Makes a node write another value. */
void qc_graph_redirect_output(QcGraph *graph, int node, int index, int value);
/* Appends all of `part`, its inputs read from `inputs`. Gives the new id of each of the part's values. */
int *qc_graph_inline(QcGraph *graph, const QcGraph *part, const int *inputs);
/* The given nodes, in running order, as a graph of their own with the same value names. What they read
 * from outside becomes its inputs, in order of first use. Costs time in proportion to the part. */
QcGraph *qc_graph_extract(const QcGraph *graph, const int *nodes, int n_nodes, const int *outputs,
                          int n_outputs);
QcGraph *qc_graph_extract_run(const QcGraph *graph, int first, int end, const int *outputs, int n_outputs);

/* Who reads each value. A node that reads a value twice is listed twice. */
typedef struct {
    int *first, *nodes; /* the readers of v are nodes[first[v]] to nodes[first[v + 1] - 1] */
    bool *is_output;
} QcReaders;

QcReaders *qc_readers_new(const QcGraph *graph);
void qc_readers_free(QcReaders *readers);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcReaders, qc_readers_free)
int qc_readers_count(const QcReaders *readers, int value);
int qc_readers_sole(const QcReaders *readers, int value); /* QC_NONE for 0 or 2 readers, or a graph output */
bool qc_readers_reach(const QcReaders *readers, int value, int end); /* node `end` or later, or the outputs */

/* The invariants above (verify.c). */
bool qc_graph_verify(const QcGraph *graph, GError **error);
