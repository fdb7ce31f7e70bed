/* Takes a few samples, chosen by what they showed, down the ladder, and onto the bench. */
#pragma once

#include "harness/run/chooser.h"
#include "harness/verdict/bench.h"

/* `size` is how many samples may go together. */
bool qc_replay_samples(QcCheck *check, const QcChooser *chooser, int64_t size, QcBench *bench,
                       GError **error);
