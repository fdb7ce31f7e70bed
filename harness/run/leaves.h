/* Leaves: scopes that are reported as one unit. The ladder still judges the nodes inside them one by one,
 * since a quiet fault would drown in the rounding noise of a whole leaf. What changes is the view: a leaf is
 * shadowed from its own inputs, and has a row and a log entry only for each tensor that leaves it. */
#pragma once

#include "harness/ladder/check/check.h"
#include "harness/run/run_folder.h"

QcLeaves *qc_leaves_new(const QcCheck *check, GError **error);
void qc_leaves_free(QcLeaves *leaves);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcLeaves, qc_leaves_free)

/* The rest do nothing for a check without leaves. */

/* Whether this lane of a node stays out of the log. */
bool qc_leaves_hide(const QcCheck *check, const QcNodeCheck *node, const char *lane);
/* Runs each leaf on the reference's tensors of batch number `number`. `folder` may be NULL. */
bool qc_leaves_shadow(const QcCheck *check, const QcFrame *floats, const QcBatch *batch, QcRunFolder *folder,
                      int64_t number, GError **error);
/* Moves rows and findings to the leaves' outputs. It comes last, as it frees the rows of inner nodes. */
void qc_leaves_merge_rows(const QcCheck *check);
