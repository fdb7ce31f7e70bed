/* A hypothesis about a kernel is an edit: a wrong way to run one node. Each kind of edit is a function and a
 * row. It changes a copy of the node, its operands or its result, and says in words what it did. */
#pragma once

#include "harness/ladder/bounds/affine.h"
#include "harness/ladder/check/check.h"

typedef struct QcSpot QcSpot;

typedef struct {
    const QcCause *cause;        /* as a rule */
    bool (*apply)(QcSpot *spot); /* false if this variant does not apply to the node */
    int variants;
    QcTraits where; /* the operators that it may apply to; 0 for any */
} QcEditKind;

/* A tensor that was computed before the step; lent. */
typedef struct {
    const char *name;
    const QcTensor *tensor;
    QcQparams qparams;
} QcEarlier;

typedef struct {
    const QcEditKind *kind; /* NULL for no edit */
    int variant;
    const QcNode *node;    /* the one node that it applies to; or NULL, and then */
    const char *op;        /* the one operator; or NULL */
    const double *numbers; /* fitted ones. 0 is about no change, and 1 a large one. NULL for zeros */
    bool smooth;           /* quantizers clamp and do not round, so that numbers can be fitted */

    bool any_shape; /* the result is not cut to the shape that the model gives it */

    /* What the step's own body does not show; each may be NULL. */
    const QcAffine *fold;  /* the float model's layer, if it has a BatchNorm */
    const GArray *earlier; /* of QcEarlier, the latest first */
    const QcGraph *whole;  /* the graph that the step is a part of */
} QcEdit;

/* What an edit tells of itself. */
typedef struct {
    const QcCause *cause;
    char words[256];
    const char *doubt; /* another cause that would give the same numbers; or NULL */
    int n_numbers;
    int axis; /* of the result, if number i acts on channel i % channels alone; else QC_NONE */
} QcStory;

/* Fills in `values`, a frame of the body, in double. Those that it has already are kept, up to the edited
 * node. False if the body cannot run, or the edit applied to no node. `story` may be NULL. */
bool qc_edit_replay(const QcGraph *body, QcFrame *values, const QcEdit *edit, QcStory *story);
bool qc_edit_may_apply(const QcEdit *edit, const QcNode *node);

/* Each list ends in an empty row, and has the likelier and the simpler edits first. */
extern const QcEditKind QC_STRUCTURE_EDITS[], QC_ATTRIBUTE_EDITS[], QC_PARAMETER_EDITS[], QC_QPARAM_EDITS[],
    QC_FITTED_STRUCTURE_EDITS[], QC_FITTED_ATTRIBUTE_EDITS[], QC_FITTED_PARAMETER_EDITS[],
    QC_FITTED_QPARAM_EDITS[], QC_CHANNEL_EDITS[];

/* The rest is for the edits themselves. */
struct QcSpot {
    const QcEdit *edit;
    int variant;
    const QcGraph *body;
    const QcNode *original;
    QcFrame *values;
    QcGraph *scratch;
    QcNode *node;      /* a copy, to be changed */
    QcFrame *operands; /* floats are in double */
    QcFrame *results;  /* empty until the node has run */
    QcStory *story;
};

/* Runs the node as it is now, unless it has run. Lends its first result, or gives NULL. */
const QcTensor *qc_spot_run(QcSpot *spot);
bool qc_spot_gives(QcSpot *spot, QcTensor *result);             /* these two take the tensor, */
bool qc_spot_reads(QcSpot *spot, int index, QcTensor *tensor);  /* and give false for NULL */
const QcTensor *qc_spot_operand(const QcSpot *spot, int index); /* NULL if omitted */
bool qc_spot_has_parameter(const QcSpot *spot, int index);
bool qc_spot_says(QcSpot *spot, const char *format, ...) G_GNUC_PRINTF(2, 3); /* true */
double qc_spot_number(QcSpot *spot);
/* The next fitted numbers, as base + unit * number, laid along an axis of that shape. */
QcTensor *qc_spot_numbers(QcSpot *spot, QcShape shape, int axis, double base, double unit);
/* One more operator, with default attributes. Takes `b` and `c`, which may be NULL. NULL if it fails. */
QcTensor *qc_spot_compute(QcSpot *spot, const char *op, const QcTensor *a, QcTensor *b, QcTensor *c);
bool qc_spot_scales(QcSpot *spot, int index, QcTensor *factors); /* multiplies an operand; takes them */
/* A window's padding along each spatial axis, first before and then after. False if it is not known. */
bool qc_spot_pads(const QcSpot *spot, int64_t *pads);
bool qc_spot_pads_with(QcSpot *spot, const char *mode, double filler);
/* The BatchNorm's gain to some power, along an axis of the layer's weight; NULL if it does not fit there. */
QcTensor *qc_spot_gain(const QcSpot *spot, int axis, double power);
int qc_spot_weight_axis(const QcSpot *spot);

static inline QcTensor *qc_real(double value) {
    return qc_tensor_scalar(QC_F64, value);
}
