/* The steps of the ladder. */
#pragma once

#include "harness/ladder/bounds/probe.h"

/* form.c */
void qc_judge_forms(const QcProbe *probe);

/* harm.c: makes a poor choice an error if it destroys its tensor, and the outputs show it. */
bool qc_weigh_poor_choices(QcCheck *check, GError **error);

/* sift.c */
bool qc_reads_marked(const QcCheck *check, const QcNodeCheck *node, const bool *marks); /* by segment */
void qc_sift_findings(QcCheck *check);
void qc_merge_shared_ranges(QcCheck *check, const QcCause *cause);
