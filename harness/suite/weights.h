/* Where a model's parameters come from. Each source gives a frame by value id, NULL where it has nothing. */
#pragma once

#include "harness/suite.h"

QcFrame *qc_weights_seeded(const QcGraph *graph, uint64_t seed, GError **error);
/* The path of the file in the user's cache, fetched first if it is not there whole. */
char *qc_download(const char *url, const char *sha256, GError **error);
/* Makes the parameters constants of the graph, in place. */
bool qc_weights_bind(QcGraph *graph, const QcWeightsSpec *spec, GError **error);
