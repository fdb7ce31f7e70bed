/* The two sweeps that measure the ladder: planted faults, which it must name, and healthy graphs, in which it
 * must find nothing. The tests run a slice of each, and qcheck-sweep runs them whole. */
#pragma once

#include "harness/subject/job/job.h"

typedef struct {
    const char *suite_path;
    const char *inject; /* FAULT@TENSOR */
    const char *cause, *tensor;
    const QcResult *result;
} TestPlant;

typedef struct {
    const char *only; /* one fault; NULL for all */
    int stride;       /* takes every so many of the places at which a fault is tried */
    bool verbose;     /* prints every miss */
    void (*visit)(const TestPlant *plant,
                  void *data); /* for each plant that changed something; may be NULL */
    void *data;

    int planted, unchanged;      /* a plant that changes no figure and gives no finding is counted apart */
    int quiet;                   /* of those planted: moved the outputs by less than 3 dB */
    int right_node, right_cause; /* of the first finding, in a run with the right verdict */
    int passed;                  /* a bug must fail; a poor choice may pass, if the outputs stay usable */
    int extra_errors;            /* plants that gave more than one error */
} TestSweep;

/* Plants each fault at each node that it fits, and adds to the counts. The suite's `expect` is set aside. */
void test_sweep_faults(TestSweep *sweep, const char *path, QcSuite *suite);
/* The slice that the tests run, over shipped suites. */
void test_sweep_quick_slice(TestSweep *sweep);

typedef struct {
    int graphs, nodes;
    int failed;    /* an error other than those below, or no run at all */
    int saturated; /* on oneDNN, with 8-bit weights, on a CPU that does */
    int inconclusive;
    int ruined; /* rightly in error, as quantization left too little of their outputs */
} TestHealth;

/* Runs the random suites of these seeds, and prints each failure with the folder that holds it. */
void test_sweep_healthy(TestHealth *health, const char *folder, int first_seed, int count);
/* Writes a suite with a random model, qconfig and backend. */
void test_write_random_suite(const char *folder, int seed);
