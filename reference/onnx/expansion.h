/* Spells one node as several. The nodes that a rule adds are named "<node>/<Op>", except the one that does
 * the real work, which keeps the node's name. A missing operand passes through as QC_NONE, for
 * qc_graph_infer to report. */
#pragma once

#include "reference/graph/graph.h"

typedef struct {
    QcGraph *graph;     /* under construction, with the value ids of the graph that `node` is in */
    const QcNode *node; /* the one being replaced */
    int64_t opset;
    int inferred; /* how many of the graph's nodes qc_expand_type has been through */
    GError **error;
    bool lacks_type; /* the error is only that a type is not known, as after an unsupported operator */
} QcExpansion;

/* A rule appends the replacement, or sets the error. It applies from opset `since` up to, but not at,
 * `until`. A table of rules ends with an empty row. */
typedef struct {
    const char *ops;
    bool (*expand)(QcExpansion *e);
    int since, until; /* an `until` of 0 is no bound */
} QcExpansionRule;

extern const QcExpansionRule QC_OPSET_RULES[], QC_RUNTIME_RULES[], QC_ATTENTION_RULES[],
    QC_GROUP_ATTENTION_RULES[], QC_ROTARY_RULES[], QC_SELECT_RULES[], QC_BLOCK_RULES[];

int qc_expand_input(const QcExpansion *e, int index);
int qc_expand_output(const QcExpansion *e, int index); /* QC_NONE past the end */
/* The value, with its dtype and shape inferred as far as they can be. */
const QcValue *qc_expand_type(QcExpansion *e, int value);
/* Its rank, or QC_UNKNOWN and an error. */
int qc_expand_rank(QcExpansion *e, int value);
int64_t qc_expand_width(QcExpansion *e, int value); /* of its last axis, or QC_UNKNOWN */
/* These refuse the node: because `what` is not known of the value; if an attribute besides `names` asks for
 * anything; and if it has more outputs than `count`. */
bool qc_expand_lacks(QcExpansion *e, const char *what, int value);
bool qc_expand_knows(QcExpansion *e, const char *names);
bool qc_expand_has_outputs(QcExpansion *e, int count);

/* With QC_NONE as `output`, these write a new value. */
QcNode *qc_expand_node(QcExpansion *e, const char *op, int output, const int *inputs, int n_inputs);
QcNode *qc_expand_core(QcExpansion *e, const char *op, int output, const int *inputs, int n_inputs);
int qc_expand_apply(QcExpansion *e, const char *op, const int *inputs, int n_inputs);
void qc_expand_copy_attributes(const QcExpansion *e, QcNode *node,
                               const char *names); /* separated by spaces */

int qc_expand_constant(QcExpansion *e, const char *role, QcTensor *tensor); /* takes the reference */
int qc_expand_ints(QcExpansion *e, const int64_t *values, int count);
#define QC_INTS(...) (const int64_t[]){__VA_ARGS__}, (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))
int qc_expand_scalar(QcExpansion *e, double number, int like); /* with the dtype of the value `like` */
int qc_expand_cast(QcExpansion *e, int value, QcDtype dtype, int output);
int qc_expand_transpose(QcExpansion *e, int value, int output, const int64_t *order, int rank);
int qc_expand_concat(QcExpansion *e, int axis, int output, const int *inputs, int n_inputs);
int qc_expand_unsqueeze(QcExpansion *e, int value, const int64_t *axes, int count);
int qc_expand_slice_last(QcExpansion *e, int value, int64_t start, int64_t end);
int qc_expand_pad_last(QcExpansion *e, int value, int length, double filler); /* up to the value `length` */
/* Scalars of int64, and the numbers from 0 up to a dimension. */
int qc_expand_index(QcExpansion *e, int64_t number);
int qc_expand_dimension(QcExpansion *e, int value, int axis);
int qc_expand_positions(QcExpansion *e, int value, int axis);
/* `axis` counts only if there is more than one scale. */
int qc_expand_dequantize(QcExpansion *e, int integers, int scale, int zero_point, int axis);
/* Of an int32 bias, whose scale is the input's times the weight's. QC_NONE gives QC_NONE. */
int qc_expand_dequantize_bias(QcExpansion *e, int bias, int input_scale, int weight_scale);

/* The operand of a matrix product, as ONNX Runtime takes it: the scale and the zero point run along the last
 * axis, or else broadcast. */
int qc_expand_dequantize_matrix(QcExpansion *e, int integers, int scale, int zero_point);

/* Shared by the opset's rules and ONNX Runtime's (opsets.c). Both give the output. */
int qc_expand_flat_softmax(QcExpansion *e, const char *op, int input, int64_t axis, int output);
int qc_expand_rms_norm(QcExpansion *e, int input, int scale, double epsilon, int output);
