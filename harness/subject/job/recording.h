/* Tensors that some other runtime computed, by name: from a file, or handed over in memory. */
#pragma once

#include "harness/data.h"
#include "harness/subject/job/dumped.h"

typedef struct QcRecording QcRecording;

/* The graphs tell which tensors a folder's files may be named after; the second may be NULL. */
QcRecording *qc_recording_open(const char *path, const QcGraph *model, const QcGraph *candidate,
                               GError **error);
QcRecording *qc_recording_new(void);
void qc_recording_add(QcRecording *recording, const char *name, const QcTensor *tensor);
void qc_recording_free(QcRecording *recording);

const char *qc_recording_place(const QcRecording *recording); /* for messages */
const GPtrArray *qc_recording_names(const QcRecording *recording);
/* Whether every tensor has the samples along its first axis, so that any run of them can be cut out. */
bool qc_recording_splits(const QcRecording *recording, int64_t samples);
/* The samples that went through the device together, as its files tell; or 0. */
int64_t qc_recording_batch(const QcRecording *recording, int64_t samples);

/* From now on, the tensors that qc_adopt_layout listed in `turned` are read in their new layout. */
void qc_recording_turn(QcRecording *recording, GHashTable *turned);

QcTensor *qc_recording_read(QcRecording *recording, const char *name, QcRecordedPart wanted, GError **error);
