/* Seeded numbers that are the same on every machine and in every release: SplitMix64, and no libm. */
#pragma once

#include "reference/tensor/tensor.h"

typedef struct {
    uint64_t state;
} QcRandom;

/* Each name has its own stream, so adding a tensor to a model leaves the others as they were. */
QcRandom qc_random_new(uint64_t seed, const char *name);
uint64_t qc_random_bits(QcRandom *random);
int64_t qc_random_int(QcRandom *random, int64_t low, int64_t high); /* both included */
double qc_random_uniform(QcRandom *random, double low, double high);
double qc_random_normal(QcRandom *random); /* bell-shaped, with mean 0, variance 1 and tails to 3.46 */
QcTensor *qc_random_tensor(QcRandom *random, QcShape shape, double mean, double deviation); /* float32 */
