/* A quick first look at two large matrices that store their channels as columns. Reading those by channel
 * jumps all over memory, so this goes through them as they are stored. */
#pragma once

#include "reference/graph/parameter.h"

typedef struct {
    double signal, noise;
    bool is_close; /* each weight is at its nearest step, or pinned within a step at the end of a block's
                      range */
} QcColumn;

/* By channel; NULL if they are not both stored so. `relative` is allowed beside the steps. */
QcColumn *qc_compare_columns(const QcRows *ours, const QcRows *theirs, double relative);
