/* The fusion and quantization rungs, on one replay. */
#pragma once

#include "harness/ladder/bounds/probe.h"

void qc_judge_forms(const QcProbe *probe);
