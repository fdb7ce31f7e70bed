/* Two small graphs written as text, and checked as a model and its candidate. */
#pragma once

#include "reference/tensor/random.h"
#include "tests/support/candidate.h"

/* Folded. Every input but the first is a parameter, with values that follow from its name. */
QcGraph *test_seeded_graph(const char *format, ...) G_GNUC_PRINTF(1, 2);
QcGraph *test_as_file(const QcGraph *graph); /* a copy without the labels of fusion */
/* qcheck's own QDQ form of it, with a weight scale for each channel. */
QcGraph *test_quantized(const QcGraph *graph);
/* The nodes in another running order. Values keep their ids. */
QcGraph *test_shuffled(const QcGraph *graph, QcRandom *random);
/* A job on seeded samples, which a seed other than 0 shuffles. `candidate` may be NULL. */
QcJob *test_twins_job(const QcGraph *model, const QcGraph *candidate, uint64_t shuffle);

/* Asserts the errors, as test_errors gives them or without their causes, and the tensors that have a row
 * unless those are NULL. It frees the candidate, and gives the notes. */
const char *test_expect(const QcGraph *model, QcGraph *candidate, const char *errors, const char *rows);
