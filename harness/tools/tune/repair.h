/* The repair of another tool's file: some of its culprits are undone, and the rest stays as it was. */
#pragma once

#include "harness/subject/pipeline/interface.h"
#include "harness/tools/tune/common.h"
#include "harness/verdict/bench.h"

QcTuneOutcome qc_repair(const QcJob *job, const QcTarget *target, const char *out, FILE *stream,
                        GError **error);

/* What undoing one culprit entails. */
typedef struct {
    bool fixed;    /* it cannot be undone */
    int companion; /* the culprit that must go with it, unless `unless` goes; both may be QC_NONE */
    int unless;
    GArray *segments; /* that write or read what it rounds, and so compute in float without it */
    double alone_db;  /* of the worst output, with nothing else rounded; NAN until it is ranked */
    double harm;      /* by which it is ranked */
} QcUndoing;

/* How a graph does on some samples. Free with g_free. */
typedef struct {
    QcTop1 top1;
    QcPartSums parts[];
} QcRepairScore;

typedef struct {
    const QcJob *job;
    const QcTarget *target;
    QcResult *start; /* the run of the candidate */
    QcPipeline *pipeline;
    QcPairing *pairing;
    QcEnd *inputs, *outputs; /* how the candidate's file holds the model's */
    QcResult *rows;          /* the check's own */
    QcCheck *check;
    QcGauge *gauge;
    QcBench bench; /* has the samples to rank on */
    const QcCulprits *culprits;
    QcUndoing *undoings; /* by culprit */
    int classifier;      /* the output that holds class scores, or QC_NONE */

    int64_t batch_size, tuning_samples; /* the rest confirm */
    GArray *batches;                    /* those that it tunes on */
    int trials, rounds;

    double *floor_db; /* by part: what the tuning samples must reach */
    double min_int8;  /* in percent */
    bool weighed;     /* each culprit has its `harm` */
    bool *undone;     /* by culprit: the best found */

    QcRepairScore *tuning_start, *tuned; /* on the tuning samples */
    QcRepairScore *before, *after;       /* on the unseen ones */
    QcResult *result;                    /* the run of the file that was written */
    bool met;
    GError *error; /* the first; once set, trials do nothing */
} QcRepair;

/* repair_undoings.c */
void qc_find_undoings(QcRepair *repair);
bool *qc_with_companions(const QcRepair *repair, const bool *chosen);
bool *qc_floated_segments(const QcRepair *repair, const bool *undone);
double qc_repair_int8_percent(const QcRepair *repair, const bool *undone);

/* repair_trial.c. These give false or NULL with repair->error set. */
bool qc_repair_load_samples(QcRepair *repair);
QcRepairScore *qc_repair_try(QcRepair *repair, const bool *undone);
QcRepairScore *qc_repair_try_unseen(QcRepair *repair, const bool *undone);

/* repair_search.c */
const char *qc_repair_output_name(const QcRepair *repair, int part);
double qc_part_target_db(const QcRepair *repair, int part, const QcRepairScore *start); /* or -INFINITY */
bool qc_repair_meets_floors(const QcRepair *repair, const QcRepairScore *score);
bool qc_repair_search(QcRepair *repair); /* sets `undone` and `tuned` */

/* repair_file.c */
QcGraph *qc_repaired_graph(const QcRepair *repair, GError **error);

/* repair_report.c */
bool qc_write_repair(const QcRepair *repair, QcStaging *folder, GError **error); /* beside quantized.onnx */
void qc_print_repair(FILE *stream, const QcRepair *repair, const char *out);
