/* Graph-mode quantization: observe, calibrate, convert, lower. */
#pragma once

#include "quantized/config/observer.h"
#include "quantized/passes/assignment.h"
#include "reference/exec/plan.h"

#define QC_OBSERVE_OP "qcheck.Observe"

/* Tensors that share their qparams share a slot. */
typedef struct {
    QcObserver *observer; /* NULL when the operator fixes the qparams */
    QcQparams qparams;    /* the fixed ones, or the observer's once collected */
} QcSlot;

typedef struct {
    QcGraph
        *graph; /* with a QC_OBSERVE_OP after each tensor to be quantized; its attribute `slot` says which */
    GArray *slots;
    GHashTable *qconfigs; /* of the nodes that will be quantized, by name */
} QcObserved;

QcObserved *qc_observe(const QcGraph *fused, const QcAssignment *assignment, const QcBackend *backend);
void qc_observed_free(QcObserved *observed);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcObserved, qc_observed_free)
QcSlot *qc_observed_slot(const QcObserved *observed, const QcNode *node); /* NULL unless it is an observer */

/* Shows each observer the tensors of one batch. The plan is of observed->graph. */
bool qc_calibrate(QcObserved *observed, const QcPlan *plan, QcTensor *const *inputs, GError **error);
/* Stores every observer's qparams in its slot. Comes before qc_convert, which reads only the slots. */
void qc_collect_qparams(QcObserved *observed);
/* Standard QDQ, with no observer left. A tensor `t` becomes `t_quantized` and `t_dequantized`. */
QcGraph *qc_convert(const QcObserved *observed);
QcScheme qc_weight_scheme(const QcQconfig *qconfig, const QcNode *layer); /* that it gives the layer */

/* Gives each group of a QDQ graph its own DequantizeLinear nodes and its QuantizeLinear, so that it runs
 * from integers to integers. */
QcGraph *qc_lower(const QcGraph *quantized);

/* The float graph inside a QDQ one: no quantizers on activations and no casts between floats, but the same
 * parameters. With `keep_floors`, a quantizer that cannot go below 0 leaves a Relu, unless it is an input's
 * or the output's. Values keep their names. */
QcGraph *qc_strip_quantizers(const QcGraph *graph, bool keep_floors);
bool qc_has_inner_floor(const QcGraph *graph); /* whether `keep_floors` makes a difference */
bool qc_is_float_cast(const QcGraph *graph, const QcNode *node);
