/* A night: several suites, each in a process of its own, held against their baselines. Its folder is red from
 * the start, and turns green only as suites pass, so it tells the truth whenever the night is cut off. */
#pragma once

#include <stdio.h>

#include "reports/render/summary.h"

typedef struct {
    const char *suite, *out, *baseline; /* the last may be NULL */
    const void *context;
} QcSuiteRun;

typedef struct {
    char *const *paths; /* suites, models and folders of suites */
    const char *out;
    const char *shard;    /* "I/N", or NULL */
    const char *baseline; /* a folder of earlier runs, or NULL */
    bool owns_baseline;   /* no other shard has those runs, and there may be none yet */
    GStrv accept;         /* globs of the suites that are not held to the baseline; may be NULL */
    double seconds;       /* for each suite; 0 for no limit */
    /* Runs one suite, and stores its run. Is given a QcSuiteRun with the context below. */
    int (*run)(const void *suite_run, GError **error);
    const void *context;
} QcNight;

/* Prints the summary, and gives the QcSuiteOutcomes; NULL if no suite could be started. */
GArray *qc_night_play(const QcNight *night, GError **error);
bool qc_night_accepts(const QcNight *night, const char *suite);

/* The names of the suites that have a run in this folder, or were meant to. */
GPtrArray *qc_night_suites_in(const char *folder);
