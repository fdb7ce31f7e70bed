/* A node of the source that the subject does without. */
#pragma once

#include "harness/ladder/bounds/form.h"

/* Holds if the source, with one node skipped, computes what the subject does. */
bool qc_explain_lost_node(const QcForm *form);
