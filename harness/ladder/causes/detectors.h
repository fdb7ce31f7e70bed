/* The detectors that the rungs call. */
#pragma once

#include "harness/ladder/bounds/form.h"

/* config.c */
void qc_check_rules(QcCheck *check);
void qc_check_fusion_missed(QcCheck *check, QcNodeCheck *node);

/* qparams.c */
void qc_check_qparams(QcCheck *check);
bool qc_scale_is_usable(double scale);

/* ranges.c */
bool qc_destroys(double impact);
void qc_quantizer_see(QcQuantizerUse *use, const QcTensor *real);
QcQuantizerUse *qc_inner_quantizer(QcNodeCheck *node, const char *name,
                                   QcQparams qparams); /* adds a new one */
/* Whether the node is no worse for its inner ranges that start at 0, as when they stand for ReLUs. */
bool qc_floors_are_harmless(const QcProbe *probe);
void qc_note_inner_quantizers(QcNodeCheck *node, const QcGraph *body, const QcFrame *values, int own_output,
                              bool harmless_floors);
void qc_check_ranges(QcCheck *check, QcNodeCheck *node);

/* varying.c */
void qc_check_varying_quantizers(const QcProbe *probe);

/* The graph's input for a tensor of the reference, which is added if it has none (structure.c). */
int qc_input_named(QcGraph *graph, const QcValue *wanted);

/* Each of these reports what it can confirm, and says whether it did. */
bool qc_explain_structure(const QcForm *form);       /* structure.c */
bool qc_explain_weights(const QcForm *form);         /* weights.c */
bool qc_explain_bias(const QcForm *form);            /* bias.c */
void qc_explain_constant(const QcForm *form);        /* constants.c */
bool qc_check_bias_scale(const QcForm *form);        /* bias.c */
void qc_check_weight_collapse(const QcForm *form);   /* collapse.c */
void qc_check_constant_collapse(const QcForm *form); /* collapse.c */
void qc_check_vacuous_norm(const QcForm *form);      /* vacuous.c */

/* Input scale times weight scale, and the bias's own scale, if the bias is stored as int32. */
bool qc_bias_scales(const QcForm *form, int64_t channel, double *product, double *declared);

void qc_check_non_finite(QcCheck *check);
void qc_check_vacuous_output(QcCheck *check, QcNodeCheck *node);
