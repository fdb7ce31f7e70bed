/* The fusion and quantization rungs. A form of the node, fused or quantized, must have the source's
 * parameters up to their rounding; and given the source's own parameters, it must compute the same. */
#pragma once

#include "harness/ladder/bounds/affine.h"
#include "harness/ladder/bounds/probe.h"
#include "harness/pairing/units.h"

/* Where some parameters lie further from the source's than rounding allows. */
typedef struct {
    int64_t channels; /* how many have such an element */
    bool *in_channel;
    int64_t worst_channel;
    double difference, allowed; /* at the worst element */
} QcMismatch;

/* A constant outside the layer's arithmetic that differs from its counterpart. */
typedef struct {
    const QcNode *reader;
    int operand;
    QcParameter actual;
    const QcTensor *expected;
    double difference, allowed, sqnr_db;
} QcOddConstant;

/* Of the quantized ones that do not differ, the one that rounding costs most. */
typedef struct {
    const QcNode *reader; /* NULL if there is none */
    int operand;
    double sqnr_db;
} QcCoarseConstant;

typedef struct {
    const QcGraph *form;
    QcAffine *expected, *actual; /* NULL unless both graphs have one layer, of one size */
    QcMismatch weights, biases;
    double weight_signal, weight_noise;
    double typical_folded; /* the mean magnitude of the source's weights, if it computes them from sums */
    /* In the channels that differ: the noise at the nearest steps, and the noise that they have. */
    double nearest_noise, mismatch_noise;
    bool beyond_a_step;   /* some weight is not at one of its two nearest steps */
    double flattest_db;   /* what the worst channel keeps of its weights */
    double clipped_share; /* of weights that lie beyond the integers' ends, and were pinned there */
    int n_odd;
    QcOddConstant odd; /* the first */
    QcCoarseConstant coarsest;
    bool unmatched;         /* a rounded parameter has no counterpart */
    const QcFormat *format; /* the coarsest of the constants that have none */
    GHashTable
        *originals; /* the source's tensor for each rounded constant outside the layer, by its stored one */
    QcGraph *restored; /* the form with the source's parameters */
} QcComparison;

/* compare.c */
QcComparison *qc_compare_parameters(const QcGraph *source, const QcGraph *form);
QcComparison *qc_subject_comparison(QcNodeCheck *node); /* of its bare subject; made once, and lent */
void qc_comparison_free(QcComparison *comparison);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcComparison, qc_comparison_free)
bool qc_parameters_agree(const QcComparison *comparison);
double qc_weight_tolerance(const QcComparison *comparison, int64_t channel, double expected, double step);
/* The node of `graph` that stands where `node` does among the nodes of its kind in `own`; or NULL. */
const QcNode *qc_counterpart(const QcGraph *own, const QcNode *node, const QcGraph *graph);

/* One form on its way down. */
typedef struct {
    const QcProbe *probe;
    const QcGraph *graph; /* without activation quantizers */
    bool is_subject;      /* rather than qcheck's own fused graph */
    QcWindow window;
    QcComparison *comparison;
    bool sound;   /* with the source's parameters, it computes the same */
    double error; /* the energy of its difference from the source */
} QcForm;

/* The rest is form.c. A hypothesis is an edit of the form's graph, which these replay. */
QcResidual qc_form_residual(const QcForm *form, const QcGraph *graph, const QcFormat *format);
/* Whether the edited graph has the source's parameters, and with them computes the same. */
bool qc_form_agrees(const QcForm *form, const QcGraph *edited);
/* For parameters without counterparts: whether the output is as near as their rounding allows. */
bool qc_output_within_rounding(const QcProbe *probe, const QcGraph *graph, QcWindow window);
/* Replays the edit, and adds "<remedy> removes 99.9% of the error". */
void qc_confirm(QcObservation *seen, const QcForm *form, const char *remedy, const QcGraph *edited);
/* The form with other parameters in its layer: [channels, width] weights, or its own if that is NULL. */
QcGraph *qc_form_with_layer(const QcForm *form, const QcTensor *weights, const double *bias);
