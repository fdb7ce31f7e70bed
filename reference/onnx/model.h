/* A model as its file states it, which both readers build and both writers take. Its graphs may be unsorted
 * and unverified, and their operators belong to the file's opset. Private to reference/onnx/. */
#pragma once

#include <stdio.h>

#include "reference/onnx.h"

enum {

    QC_NEWEST_OPSET = 29,
    QC_MAX_NODES = 200000, /* also once functions are inlined */
    QC_MAX_VALUES = 500000,
    QC_MAX_ATTRIBUTES = 256, /* of one node */
    QC_MAX_WORD = 1024,  /* bytes in the name of an operator or an axis, which every copy of a node reads */
    QC_MAX_NESTING = 32, /* of function calls, subgraphs and types */
};

/* In a function, `alpha = @slope` is held as the string attribute "@alpha", with the text "slope". */
#define QC_REFERENCE_MARK '@'
/* An If holds each branch as an integer attribute: its index among the model's `branches`. */
#define QC_THEN "then_branch"
#define QC_ELSE "else_branch"

typedef struct {
    QcGraph *graph;   /* of a function, named as the op of its callers: "domain.name[:overload]" */
    int64_t opset;    /* of the default domain; 0 if not stated */
    QcNode *defaults; /* holds a function's default attributes */
} QcBody;

typedef struct {
    QcBody *main;
    GPtrArray *functions, *branches;        /* of QcBody */
    GHashTable *output_types, *inner_types; /* the element types that the main graph declares, by name */
} QcModel;

QcBody *qc_body_new(void);
void qc_body_free(QcBody *body);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcBody, qc_body_free)
QcModel *qc_model_new(void);
void qc_model_free(QcModel *model);
/* Lends a new body for the node's attribute `name`. */
QcBody *qc_model_add_branch(QcModel *model, QcNode *node, const char *name, GError **error);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcModel, qc_model_free)

/* Building by name (model.c). An empty name is an omitted operand. */
char *qc_op_name(const char *domain, const char *op, const char *overload);
void qc_body_set_name(QcBody *body, const char *name);
void qc_body_import(QcBody *body, const char *domain, int64_t version);
QcNode *qc_body_add_node(QcBody *body, const char *op, const char *name, char *const *inputs, size_t n_inputs,
                         char *const *outputs, size_t n_outputs, GError **error);
/* Takes the reference, even on failure. */
bool qc_body_add_initializer(QcBody *body, const char *name, QcTensor *tensor, GError **error);
/* Only the dtype, shape and dim_names of `type` count. */
bool qc_body_add_input(QcBody *body, const char *name, const QcValue *type, GError **error);
bool qc_body_add_output(QcBody *body, const char *name, GError **error);
void qc_declare_type(GHashTable *types, const char *name, int element_type);
void qc_node_set_reference(QcNode *node, const char *name, const char *referred);

/* ONNX's element types, ours and the others, as the text syntax spells them. */
const char *qc_element_type_name(int type);                 /* "unknown" for a number that has none */
int qc_element_type_named(const char *name, size_t length); /* or QC_NONE */
bool qc_element_type_check(int type, GError **error);

/* Where a binary form comes from. */
typedef struct {
    const char *path;     /* for external data; may be NULL */
    const uint8_t *start; /* of the file's bytes in memory; NULL if they are in no file */
    int file;
} QcOrigin;

/* The readers. `path` is the file's, for external data, or NULL. */
QcModel *qc_model_read_text(const char *text, const char *path, GError **error);
QcModel *qc_model_read_binary(const void *bytes, size_t size, QcOrigin origin, GError **error);

typedef struct {
    const char *location, *offset, *length; /* as in the file; each may be NULL */
} QcExternal;

void qc_external_set(QcExternal *external, const char *key, const char *value);
QcTensor *qc_external_read(QcExternal external, const char *path, QcDtype dtype, QcShape shape,
                           GError **error);

/* The steps from a model to a graph. *opsets receives the opset of each node, and is permuted by the sort. */
QcGraph *qc_model_inline(const QcModel *model, QcConditions switches, GArray *opsets, GError **error);
bool qc_graph_sort(QcGraph *graph, GArray *opsets, GError **error);
void qc_graph_name_nodes_uniquely(QcGraph *graph);
bool qc_graph_conforms(const QcGraph *graph, const GArray *opsets, const QcModel *model, GError **error);
QcGraph *qc_graph_upgrade(QcGraph *graph, const GArray *opsets, GError **error); /* spoils `graph` */

/* Writing. */
int qc_model_ir_version(const QcModel *model);
GPtrArray *qc_model_domains(const QcModel *model); /* other than the default one, in order of first use */
char *qc_op_domain(const char *op);                /* empty for the default one */
const char *qc_op_type(const char *op);
/* "ConvReLU: conv1, bn1, relu" for the first node of a group, else NULL. */
char *qc_group_heading(const QcGraph *graph, int node);
void qc_body_print(const QcBody *function, GString *text); /* all that follows its name (write_text.c) */
GString *qc_model_print(const QcModel *model, bool elide_weights);
/* A file beside the model, for its large constants. The caller looks for its errors. */
typedef struct {
    FILE *file;
    const char *name;
} QcDataFile;

GString *qc_model_pack(const QcModel *model, const QcDataFile *external); /* which may be NULL */
GString *qc_tensor_pack(const QcTensor *tensor, const char *name);

/* In text, small floats stand as their bits, and packed elements as their bytes. Gives a view of those. */
QcTensor *qc_tensor_as_in_text(const QcTensor *tensor);

/* The elements that a shape claims, to be held against the file before any memory is reserved. 0 for a shape
 * that qc_tensor_new refuses anyway (model.c). */
size_t qc_claimed_count(QcDtype dtype, QcShape shape);
