/* The detectors that the ladder calls, other than those of a node's form and of its kernel. */
#pragma once

#include "harness/ladder/probe.h"

/* config.c */
void qc_check_rules(QcCheck *check);
void qc_check_fusion_missed(QcCheck *check, QcNodeCheck *node);

/* qparams.c */
void qc_check_qparams(QcCheck *check);
bool qc_scale_is_usable(double scale);

/* loss.c. `unrounded` is the exact value that the node's last quantizer was given, and `actual` its output.
 */
void qc_itemise_loss(const QcProbe *probe, const QcTensor *unrounded, const QcTensor *actual);
void qc_publish_loss(QcNodeCheck *node);

/* ranges.c */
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

/* harm.c: makes a poor choice an error if it destroys its tensor, and the outputs show it. */
bool qc_destroys(double impact);
bool qc_weigh_poor_choices(QcCheck *check, GError **error);

/* non_finite.c, vacuous.c, sift.c */
void qc_check_non_finite(QcCheck *check);
void qc_check_vacuous_output(QcCheck *check, QcNodeCheck *node);
bool qc_reads_marked(const QcCheck *check, const QcNodeCheck *node, const bool *marks); /* by segment */
void qc_sift_findings(QcCheck *check);
void qc_merge_shared_ranges(QcCheck *check, const QcCause *cause);
