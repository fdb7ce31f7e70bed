#include "reference/tensor/random.h"

QcRandom qc_random_new(uint64_t seed, const char *name) {
    QcRandom random = {seed};
    for (const char *letter = name; *letter; letter++)
        random.state = qc_random_bits(&random) ^ (unsigned char)*letter;
    random.state = qc_random_bits(&random);
    return random;
}

uint64_t qc_random_bits(QcRandom *random) {
    uint64_t bits = random->state += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

int64_t qc_random_int(QcRandom *random, int64_t low, int64_t high) {
    uint64_t span = (uint64_t)high - (uint64_t)low + 1, bits = qc_random_bits(random);
    return (int64_t)((uint64_t)low + (span ? bits % span : bits));
}

double qc_random_uniform(QcRandom *random, double low, double high) {
    return low + (high - low) * ((double)(qc_random_bits(random) >> 11) * 0x1p-53);
}

/* The sum of four uniform 16-bit numbers. */
double qc_random_normal(QcRandom *random) {
    uint64_t bits = qc_random_bits(random);
    int sum = (int)((bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48));
    return (sum - 2 * 0xffff) * (1.7320508075688772 / 65536);
}

QcTensor *qc_random_tensor(QcRandom *random, QcShape shape, double mean, double deviation) {
    QcTensor *tensor = qc_tensor_empty(QC_F32, shape);
    float *values = tensor->data;
    for (size_t i = 0; i < tensor->count; i++)
        values[i] = (float)(mean + deviation * qc_random_normal(random));
    return tensor;
}
