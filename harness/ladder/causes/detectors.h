/* The detectors that the rungs call. Each observes, and none judges. */
#pragma once

#include "harness/ladder/bounds/form.h"

/* What needs no samples. */
void qc_check_rules(QcCheck *check);   /* config.c */
void qc_check_qparams(QcCheck *check); /* qparams.c */
bool qc_scale_is_usable(double scale);
/* Whether it is the 1 of an observer that saw nothing, in a file whose scales are not powers of two
 * anyway. */
bool qc_scale_is_default(const QcCheck *check, double scale);
int qc_input_named(QcGraph *graph, const QcValue *wanted);

/* Of a form. Each reports what a replay confirms, and says whether it did. */
bool qc_explain_approximation(const QcForm *form); /* approximation.c */
bool qc_explain_attention(const QcForm *form);     /* attention.c */
bool qc_check_window(const QcForm *form);      /* attention.c; like the next, it needs no sample to show it */
bool qc_check_epsilon(const QcForm *form);     /* epsilon.c */
bool qc_explain_structure(const QcForm *form); /* structure.c */
bool qc_explain_wiring(const QcForm *form);    /* wiring.c */
bool qc_explain_weights(const QcForm *form);   /* weights.c */
bool qc_explain_blocks(const QcForm *form);    /* blocks.c */
bool qc_explain_bias(const QcForm *form);      /* bias.c */
bool qc_explain_constant(const QcForm *form);  /* constants.c */
void qc_check_bias_scale(const QcForm *form);  /* bias.c */
void qc_check_collapse(const QcForm *form);    /* collapse.c */
void qc_check_vacuous_norm(const QcForm *form); /* vacuous.c */
/* Input scale times weight scale, and the bias's own scale, if the bias is stored as int32. */
bool qc_bias_scales(const QcForm *form, int64_t channel, double *product, double *declared);
/* Adds "weights differ in 3 of 8 channels, by up to ...", and those figures. */
void qc_describe_mismatch(QcObservation *seen, const QcForm *form, const QcMismatch *mismatch);

/* Parameters that fit no mistake (moved.c): on each replay, and after the last. */
void qc_observe_moves(const QcForm *form);
void qc_weigh_moves(QcNodeCheck *node);
/* The same for a bias that moved alone (correction.c). `own` has the inputs of the subject's own run. */
void qc_observe_correction(const QcForm *form, const QcFrame *own);
void qc_weigh_correction(QcNodeCheck *node, double usual_noise); /* of one element */

/* Of the activations' quantizers, on each replay (ranges.c, varying.c). */
void qc_quantizer_see(QcQuantizerUse *use, const QcTensor *real);
QcQuantizerUse *qc_inner_quantizer(QcNodeCheck *node, const char *name,
                                   QcQparams qparams); /* adds a new one */
/* Whether the node is no worse for its inner ranges that start at 0, as when they stand for ReLUs. */
bool qc_floors_are_harmless(const QcProbe *probe);
void qc_note_inner_quantizers(QcNodeCheck *node, const QcGraph *body, const QcFrame *values, int own_output,
                              bool harmless_floors);
void qc_check_varying_quantizers(const QcProbe *probe);

/* What needs all samples. */
void qc_check_fusion_missed(QcCheck *check, QcNodeCheck *node);  /* config.c */
void qc_check_ranges(QcCheck *check, QcNodeCheck *node);         /* ranges.c */
void qc_check_vacuous_output(QcCheck *check, QcNodeCheck *node); /* vacuous.c */
void qc_check_vacuous_mask(QcCheck *check);                      /* vacuous.c */
void qc_check_non_finite(QcCheck *check);                        /* non_finite.c */
