/* junit.xml: a test suite per run, with a case for the verdict and one per node. */
#pragma once

#include "reports/render/summary.h"

char *qc_junit_render(const QcSuiteOutcome *outcomes, int count);
