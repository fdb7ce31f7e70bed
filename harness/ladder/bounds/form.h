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
    double difference, allowed;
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
    double clipped_share; /* of weights that lie beyond the integers' ends, and were pinned there */
    int n_odd;
    QcOddConstant odd; /* the first */
    QcCoarseConstant coarsest;
    bool unmatched;         /* a rounded parameter has no counterpart */
    const QcFormat *format; /* the coarsest of the constants that have none */
    QcGraph *restored;      /* the form with the source's parameters */
} QcComparison;

/* compare.c */
QcComparison *qc_compare_parameters(const QcGraph *source, const QcGraph *form);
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
    double before, after; /* the energy of its error, as it is and with the source's parameters */
} QcForm;

/* form.c */
QcResidual qc_form_residual(const QcForm *form, const QcGraph *graph, const QcFormat *format);
bool qc_form_agrees(const QcForm *form, const QcGraph *edited);

/* excuses.c */
bool qc_output_within_rounding(const QcProbe *probe, const QcGraph *graph, QcWindow window);

/* A layer's changed parameters, seen as bias correction or adaptive rounding. */
typedef struct {
    bool excused;
    bool rerounded; /* each weight is at one of its two nearest steps, with no trend */
    bool slight;    /* no worse than tuning that was fitted to other samples can be */
    double cost_db; /* against plain rounding; NAN if the changes are not of that kind */
} QcTuning;
QcTuning qc_judge_tuning(const QcForm *form);
/* Tuning can fail on one layer's samples. Where most layers gain by it, slight losses become warnings. */
void qc_excuse_tuned_file(QcCheck *check);
