/* The state of a match by values, and the searches for one unit's counterpart (searches.c). */
#pragma once

#include <math.h>

#include "harness/pairing.h"
#include "harness/pairing/units.h"

enum { QC_SURE_DB = 30, QC_LIKELY_DB = 18, QC_CLEARLY_BETTER_DB = 6 };
enum { QC_MAX_NEARBY = 64, QC_MAX_BASES = 4 };

/* What is known of one of the candidate's tensors. */
typedef struct {
    int twin;          /* the reference's value, or QC_NONE */
    bool by_structure; /* so that its readers are fed the twin */
    double score;
    int bases[QC_MAX_BASES]; /* the nearest matched tensors behind it, in the reference */
    int n_bases;
} QcTwin;

typedef struct {
    QcUnits ours, theirs; /* the reference, and the candidate without quantizers */
    QcFrame *floats, *values;
    QcTwin *tensors;
    int *claimant;  /* by value of the reference */
    bool *done;     /* by node of the candidate */
    GArray *recent; /* values of the reference, as they were matched */
} QcMatching;

typedef struct {
    int index; /* of a unit's head, or of a value */
    double score;
} QcChoice;

#define QC_NO_CHOICE ((QcChoice){QC_NONE, -INFINITY})

/* `head` is a unit of the candidate, and `output` one of its values. */
bool qc_run_unit(QcMatching *matching, int head);

/* The free unit of its kind that reads the twins of its operands. */
QcChoice qc_find_by_structure(const QcMatching *matching, int head, const GArray *operands);
/* The nearby value of the reference that is most like it. */
QcChoice qc_find_by_value(const QcMatching *matching, int output);
/* A free unit whose values it gives when fed that unit's inputs. */
QcChoice qc_find_by_rewiring(QcMatching *matching, int head, const GArray *operands);
/* Whether a few more of the candidate's nodes come clearly nearer to the reference's value than `so_far`. */
bool qc_comes_nearer_later(QcMatching *matching, int output, int ours, double so_far);
