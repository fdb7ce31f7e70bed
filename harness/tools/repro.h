/* Turns a finding into the smallest suite that still shows it. */
#pragma once

#include "reports/store/result.h"

/* `choice` is a number from 1, CAUSE, CAUSE@NAME or @NAME; NULL takes the first finding that is at a node. */
const QcFinding *qc_repro_choose(const QcResult *run, const char *choice, GError **error);

typedef struct {
    bool reproduced; /* the suite was run, and gave the cause again; otherwise nothing is written */
    int attempts;
    int nodes; /* of the float model in the suite */
    int64_t sample;
    bool frozen;          /* the fault is in the files, and qcheck's own passes take no part */
    char *cause, *tensor; /* as a runtime gave them again; else NULL. The caller frees them */
} QcReproduction;

/* Needs the files that the run had. `runtime`, unless it is NULL, takes the place of the run's. */
bool qc_repro(const QcResult *run, const QcFinding *finding, const char *runtime, const char *out,
              QcReproduction *made, GError **error);
/* Points the settings of the run at `place` to where its files are now, if they have moved (moved.c). */
void qc_repro_find_files(QcResult *run, const char *place);
