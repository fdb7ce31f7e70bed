/* Measures by which factors one set of weights differs from another. */
#pragma once

#include <math.h>

#include "harness/pairing/gains.h"

/* The logarithm of a factor, and its standard error: infinite if nothing is known. */
typedef struct {
    double log, error;
} QcEstimate;

#define QC_NO_ESTIMATE ((QcEstimate){0, INFINITY})
#define QC_FACTOR_OF_ONE ((QcEstimate){0, 0})

bool qc_estimates_agree(QcEstimate a, QcEstimate b);
QcEstimate qc_estimate_quotient(QcEstimate a, QcEstimate b);
/* The weighted mean of those that agree with the weighted median. It reorders them. */
QcEstimate qc_estimates_pool(QcEstimate *estimates, size_t count);

/* Whether any weight lies further from ours than rounding puts it. */
bool qc_weights_differ(const QcGains *ours, const QcGains *theirs);
bool qc_biases_agree(const QcGains *ours, const QcGains *theirs);
/* Their weight = our weight * rows[channel] / inputs[input], by least squares. Within a group of the layer,
 * a factor that rows and inputs have in common is left open. */
void qc_fit_factors(const QcGains *ours, const QcGains *theirs, QcEstimate *rows, QcEstimate *inputs);
QcEstimate qc_bias_factor(const QcGains *ours, const QcGains *theirs, int64_t c);
