/* A small network, and the means to check edited copies of it as another tool's work. */
#pragma once

#include "harness/subject.h"
#include "harness/subject/job/job.h"
#include "tests/support/testing.h"

/* x -> c1 n1 r1 -> c2 r2 -> c3 -> sum (with r1) -> swish -> pool -> flat -> y. Layer NAME has NAME.w and
 * NAME.b. */
QcJob *test_candidate_job(void);
/* Its float model, or qcheck's own QDQ form of it, as loaded from a saved file. */
QcGraph *test_candidate_graph(QcStage stage);

QcNode *test_node_named(const QcGraph *graph, const char *name);
/* Multiplies each slice of a constant along `axis` by factor^(1 + slice % 3). */
void test_scale_slices(QcGraph *graph, const char *constant, int axis, double factor);
void test_erase_names(QcGraph *graph);

/* Both may be NULL. It takes the recording. */
QcResult *test_check(const QcGraph *candidate, QcRecording *recording, GError **error);
const char *test_errors(const QcResult *result); /* as "cause@tensor cause@tensor"; lent */
const char *test_notes(const QcResult *result);  /* one on each line; lent */
