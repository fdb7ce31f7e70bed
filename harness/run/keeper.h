/* Which whole tensors go into the log. Unless the user says how many samples to keep, the log has a budget. A
 * model that would pass it has one sample logged: its outputs, the nodes with findings, and a few more. */
#pragma once

#include "harness/ladder/check/check.h"
#include "harness/run/run_folder.h"
#include "reports/stats/gauge.h"

typedef struct {
    QcCheck *check;
    QcRunFolder *folder; /* or NULL */
    int64_t samples;     /* the first so many are logged */
    bool *chosen;        /* by node; NULL for all */
    double room;         /* in bytes, that is left for the nodes with findings */
} QcKeeper;

QcKeeper qc_keeper_new(QcCheck *check, QcRunFolder *folder);
void qc_keeper_clear(QcKeeper *keeper);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcKeeper, qc_keeper_clear)
double qc_keeper_least_bytes(const QcKeeper *keeper); /* those of the floats, which hardly compress */

bool qc_keeper_log(const QcKeeper *keeper, const QcNodeCheck *node, const char *lane, const QcBatch *batch,
                   int64_t number, const QcTensor *tensor, QcQparams qparams, GError **error);
/* Once the findings are known: runs the first batch again for those that the log lacks, and notes what it
 * left out. */
bool qc_keeper_finish(QcKeeper *keeper, const QcGauge *gauge, GError **error);
