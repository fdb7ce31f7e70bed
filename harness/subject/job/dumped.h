/* A recorded tensor from a folder of dumps, which has a file for each sample, for each batch, or for all. */
#pragma once

#include "harness/data/dumps.h"

typedef struct {
    int64_t batch, first, count, total; /* that batch holds samples `first` to `first + count` of `total` */
    /* What the model computes for it. Raw files have that shape, and the first type that fits their size. */
    QcShape shape;
    QcDtype dtypes[3];
} QcRecordedPart;

QcTensor *qc_dumped_read(const QcDumped *dumped, const QcRecordedPart *part, GError **error);
bool qc_dumped_splits(const QcDumped *dumped, int64_t samples); /* as qc_recording_splits */
