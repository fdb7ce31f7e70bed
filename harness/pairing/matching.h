/* The state of a match by values, and the searches for one unit's counterpart (searches.c). */
#pragma once

#include <math.h>

#include "harness/pairing.h"
#include "harness/pairing/units.h"
#include "reference/exec/tape.h"

enum { QC_SURE_DB = 30, QC_LIKELY_DB = 18, QC_CLEARLY_BETTER_DB = 6 };
enum { QC_MAX_NEARBY = 64, QC_MAX_BASES = 4 };

/* What is known of one of the candidate's tensors. */
typedef struct {
    int twin;                /* the reference's value, or QC_NONE */
    bool by_structure;       /* so that its readers are fed the twin */
    bool has_our_parameters; /* up to their rounding, in the layer that writes it */
    double score;
    int bases[QC_MAX_BASES]; /* the nearest matched tensors behind it, in the reference */
    int n_bases;
    int layers; /* with weights, between the bases and this tensor */
} QcTwin;

typedef struct {
    QcGraph *reference, *candidate; /* in canonical order, and without quantizers */
    QcUnits ours, theirs;           /* of those */
    QcPlan *plan;
    QcTape *floats;
    QcFrame *values; /* the candidate's own, until their readers are matched */
    QcTwin *tensors;
    int *claimant;  /* by value of the reference */
    int *held;      /* by value of the candidate: the reference's, which stays on the tape for it */
    bool *done;     /* by node of the candidate */
    GArray *recent; /* values of the reference, as they were matched */
} QcMatching;

/* by_values.c */
QcMatching *qc_matching_new(const QcPipeline *pipeline, const QcFrame *inputs, GError **error);
void qc_matching_free(QcMatching *matching);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcMatching, qc_matching_free)

/* Takes the reference to its outputs, after which the tape knows every shape. */
void qc_matching_run(const QcMatching *matching);
/* Both are lent until the tape settles, and may be NULL. The second is the twin, where readers are fed
 * that. */
const QcTensor *qc_our_tensor(const QcMatching *matching, int value);
const QcTensor *qc_their_tensor(const QcMatching *matching, int value);

typedef struct {
    int index; /* of a unit's head, or of a value */
    double score;
} QcChoice;

#define QC_NO_CHOICE ((QcChoice){QC_NONE, -INFINITY})

/* In dB; far below any other if a tensor is missing or the shapes differ. */
double qc_likeness(const QcTensor *expected, const QcTensor *actual);
/* The data that a Mul or Div by a parameter scales to give this value, if nothing matched it; else
 * QC_NONE. */
int qc_smoothed_value(const QcMatching *matching, int value);

bool qc_differ_only_in_rank(const QcMatching *matching, int ours, int theirs); /* and have as many elements */

/* `head` is a unit of the candidate, and `output` one of its values. */
bool qc_run_unit(QcMatching *matching, int head);

bool qc_unit_is_free(const QcMatching *matching, int our_head); /* nothing has claimed it */
/* Whatever factors its channels were given, a layer keeps the pattern of its weights' signs. */
bool qc_signs_agree(const QcMatching *matching, int head, int our_head);

/* The free unit that is the same on the face of it; or QC_NONE (evident.c). */
int qc_find_evident(const QcMatching *matching, int head);
/* The free unit of its kind that reads the twins of its operands. */
QcChoice qc_find_by_structure(const QcMatching *matching, int head, const GArray *operands);
/* The nearby value of the reference that is most like it. */
QcChoice qc_find_by_value(const QcMatching *matching, int output);
/* A free unit whose values it gives when fed that unit's inputs; or else a layer that it is a rescaled copy
 * of; or else the next layer, if that has its rows in another shape. */
QcChoice qc_find_by_rewiring(QcMatching *matching, int head, const GArray *operands);
/* Whether a few more of the candidate's nodes come clearly nearer to the reference's value than `so_far`. */
bool qc_comes_nearer_later(QcMatching *matching, int output, int ours, double so_far);

/* Takes tensors out of `matches` between which a ReLU has moved. The candidate has its quantizers
 * (clamps.c). */
void qc_unmatch_moved_clamps(const QcGraph *reference, const QcGraph *candidate, const char **matches);
/* The same for tensors that differ in a way that later nodes undo, but for those that `kept` marks among the
 * candidate's values (undone.c). */
void qc_unmatch_undone(const QcMatching *matching, const QcGraph *quantized, const bool *kept,
                       const char **matches);
