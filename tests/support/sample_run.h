/* A stored run of a small chain of layers, computed here by plain loops, for the tests of whatever reads
 * runs. */
#pragma once

#include <stdio.h>

#include "harness/run/run_folder.h"

enum { SAMPLE_CHANNELS = 8, SAMPLE_SIDE = 12, SAMPLE_BATCH = 2, SAMPLE_BATCHES = 3 };

/* Every awkward thing that a name can hold. */
#define HOSTILE_NAME "../`touch x`\"'</script><script>alert(1)</script>&\n\033[31m%2F\xff"

typedef struct {
    int layers;         /* 4 if 0 */
    const char *name;   /* of layer 2's tensor; the others are layer0, layer1, ... */
    double jitter;      /* relative error in every float value, as from another order of summing */
    double bias_steps;  /* added to channel 5 of layer 2, in the quantized runs only */
    double float_shift; /* the same in all runs, as from other weights */
    uint64_t data_seed;
} SampleOptions;

/* Logs every batch into the folder, if there is one. */
QcResult *sample_result(SampleOptions options, QcRunFolder *folder);
const char *sample_store(const char *name, SampleOptions options); /* in the scratch folder; gives the path */
void sample_assert_stored(const char *folder, const char *suite);  /* its result and its log both open */
QcFinding *sample_finding(QcResult *result, const char *cause, QcSeverity severity, const char *tensor);

/* Gathers what is printed to a stream. */
typedef struct {
    FILE *stream;
    char *text;
    size_t length;
} Capture;
FILE *capture_start(Capture *capture);
char *capture_end(Capture *capture); /* free with g_free */

char *sample_read(const char *folder, const char *name);
void sample_hide_gnuplot(void); /* saves the time of plots in tests that do not look at them */
