/* The nightly job: a folder that keeps each suite's baseline, the last nights' runs and a line for every
 * night. docs/nightly.md lists its files. */
#pragma once

#include "harness/night/night.h"

typedef struct {
    const char *folder;
    const char *name; /* of tonight; NULL for the time */
    int kept_nights;
} QcHistory;

/* Plays the night in that folder, against its baselines, and gives the exit status. With a NULL night, it
 * notes one that could not begin. */
int qc_history_add_night(const QcHistory *options, const QcNight *night, GError **error);
