/* What an operator is: one table row, an `infer` and a `run`.
 *
 * `infer` checks the operands and gives the output shapes. It serves both static inference, where dimensions
 * and contents may be unknown, and every run, where all is known. So `run` may trust what `infer` checked.
 *
 * Here any negative dimension is unknown. QC_UNKNOWN says no more; one below it is a symbol, and equal
 * symbols are equal sizes. An operator that copies a dimension thereby passes its name on. */
#pragma once

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "reference/graph/parameter.h"
#include "reference/ops/traits.h"
#include "reference/tensor/simd.h"

/* No shape has more elements and no window attribute is larger, so their products fit int64. */
#define QC_MAX_ELEMENTS ((int64_t)1 << 40)
#define QC_MAX_WINDOW ((int64_t)1 << 20)

typedef struct {
    QcDtype dtype; /* QC_UNDEFINED if omitted */
    QcShape shape;
    QcTensor *partial; /* static inference only: int64 contents of which some are symbols; lent */
} QcOperand;

typedef struct QcOperator QcOperator;

/* The input arrays may be read up to the signature's length, whatever the node omits. */
typedef struct {
    const QcNode *node;
    const QcOperator *op;
    QcOperand *in, *out;
    QcTensor **x; /* input contents; NULL where omitted or not known yet */
    QcTensor **y; /* results, allocated before `run` if their shape is known; NULL past the node's last */
    const QcParameter *weight; /* of a matrix layer whose x[1] holds only the stored elements; else NULL */
    GError **error;
} QcCall;

/* A signature has a letter per operand. Inputs after '|' are optional, and '*' repeats the last letter.
 *   inputs   a any, n number, f float, z integer, q 8-bit integer, i int32 or int64, b bool
 *            Capitals share one type, T; floats of several widths arrive as the widest.
 *   outputs  T, i int64, b bool, or ? where `infer` sets the dtype
 * While an input's rank is unknown, `infer` is called only if an output is '?'. */
struct QcOperator {
    const char *name, *inputs, *outputs;
    bool (*infer)(QcCall *call);
    bool (*run)(QcCall *call); /* NULL if the result is a view of the first input; skipped if all are empty */
    const void *detail;        /* for operators that share their functions */
    QcTraits traits;
    const char *attributes; /* name:kind, with i, f, s or t for the kind, and I or F for a list */
    int weight_axis;        /* of a layer: where its weight has the output channels, unless transB turns it */
};

#define QC_CONV_ATTRIBUTES "auto_pad:s dilations:I group:i kernel_shape:I pads:I strides:I"

/* Each file's rows, ending in an empty one. */
extern const QcOperator QC_ACTIVATION_OPERATORS[], QC_ARITHMETIC_OPERATORS[], QC_CONVOLUTION_OPERATORS[],
    QC_MATRIX_OPERATORS[], QC_POOL_OPERATORS[], QC_NORMALIZATION_OPERATORS[], QC_SHAPE_OPERATORS[],
    QC_MOVEMENT_OPERATORS[], QC_INDEXING_OPERATORS[], QC_GENERATOR_OPERATORS[], QC_QUANTIZATION_OPERATORS[],
    QC_REDUCTION_OPERATORS[], QC_RESIZE_OPERATORS[], QC_EINSUM_OPERATORS[], QC_SELECTION_OPERATORS[];
extern const QcOperator *const QC_FAMILIES[]; /* all of those, and then NULL */

/* Calls (call.c). */
const QcOperator *qc_operator_find(const char *name);
QcCall *qc_call_new(const QcNode *node, GError **error); /* with every input omitted */
void qc_call_free(QcCall *call);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcCall, qc_call_free)
bool qc_call_infer(QcCall *call); /* errors name the node */
bool qc_call_run(QcCall *call);   /* after qc_call_infer, with all inputs known */

#define qc_reject(call, ...) qc_fail((call)->error, __VA_ARGS__)

static inline bool qc_has_input(const QcCall *call, int index) {
    return call->in[index].dtype != QC_UNDEFINED;
}

/* The input is given, and only a run can tell its contents. */
static inline bool qc_is_pending(const QcCall *call, int index) {
    return qc_has_input(call, index) && !call->x[index];
}

static inline bool qc_replace_result(QcCall *call, QcTensor *result) {
    qc_tensor_unref(call->y[0]);
    call->y[0] = result;
    return true;
}

static inline char *qc_element(const QcTensor *tensor, size_t index) {
    return (char *)tensor->data + index * qc_dtype_size(tensor->dtype);
}

/* Dimensions and axes (dims.c). The checks set the call's error. */
static inline bool qc_dims_differ(int64_t a, int64_t b) {
    return a >= 0 && b >= 0 && a != b;
}

/* A symbol is a whole multiple of a numbered unknown, so `batch` survives being merged with the heads. */
typedef struct {
    int64_t number; /* from 1; 0 in a known dimension, and QC_NONE in QC_UNKNOWN */
    int64_t factor;
} QcMultiple;

QcMultiple qc_multiple_of(int64_t dim);
int64_t qc_dim_of(QcMultiple multiple); /* QC_UNKNOWN if either part is too large to spell */
int64_t qc_dims_product(QcShape shape, int from, int to);
int64_t qc_dims_quotient(int64_t dividend, int64_t divisor); /* QC_UNKNOWN unless it is surely whole */
bool qc_shape_is_known(QcShape shape);
QcShape qc_shape_unknown(int rank);
QcShapeText qc_dims_text(QcShape shape);
bool qc_infer_same(QcCall *call); /* the first output has the first input's shape */
bool qc_check_size(QcShape shape, GError **error);
bool qc_check_rank(QcCall *call, int input, int low, int high);
bool qc_check_new_rank(QcCall *call, int64_t rank);
bool qc_check_count(QcCall *call, int input, int64_t count); /* of elements; passes if omitted or unknown */
bool qc_check_axis(QcCall *call, int64_t given, int rank, int *axis);
bool qc_check_broadcast(QcCall *call, QcShape a, QcShape b, QcShape *result);
bool qc_check_stretch(QcCall *call, int input, QcShape target); /* the input broadcasts to the target */
/* The index of a string attribute among `choices`, which end in NULL; the first is the default. */
bool qc_check_choice(QcCall *call, const char *attribute, const char *const *choices, int *choice);
int qc_axis_of(const QcCall *call, int fallback); /* the checked attribute "axis", on the first input */

typedef struct {
    int count;
    int64_t at[2 * QC_MAX_RANK];
} QcList;

bool qc_list_of_input(QcCall *call, int input, QcList *list); /* empty if omitted */
bool qc_list_of_attribute(QcCall *call, const char *name, QcList *list);
QcList qc_list_of_all_axes(int rank);
bool qc_check_axes(QcCall *call, QcList *axes, int rank); /* distinct; negative ones are resolved */
/* An input that spells a shape, as far as it is known. Its negative numbers are refused. */
bool qc_shape_of_input(QcCall *call, int input, QcShape *shape);

/* In partial contents, an unknown dimension d is stored as QC_PARTIAL_BASE + d. */
#define QC_PARTIAL_BASE (-((int64_t)1 << 62))

static inline int64_t qc_element_of_dim(int64_t dim) {
    return dim < 0 ? QC_PARTIAL_BASE + dim : dim;
}

static inline bool qc_is_symbolic(int64_t element) {
    return element < QC_PARTIAL_BASE && element > QC_PARTIAL_BASE - QC_MAX_ELEMENTS;
}

/* A tensor as [outer, length, inner] around one axis. */
typedef struct {
    size_t outer, length, inner;
} QcLanes;

QcLanes qc_lanes_of(QcShape shape, int axis);
double qc_sum(const double *values, size_t count); /* vectorised, and the same on every CPU */
