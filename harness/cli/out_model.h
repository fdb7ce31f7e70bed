/* The --out file of `qcheck graph`. */
#pragma once

#include "harness/suite.h"

/* Refuses a path that holds anything but an empty file or a model that qcheck saved, and the suite's own
 * model and candidate whoever saved them. */
bool qc_check_out_model(const QcSuite *suite, const char *path, GError **error);
