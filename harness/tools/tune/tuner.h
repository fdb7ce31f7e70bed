/* The inside of a tuning run. A unit is a fused group or a lone node, which takes one qconfig; a quantizer is
 * one source of noise: a layer's weights, or the tensors that share an activation range. */
#pragma once

#include "harness/subject.h"
#include "harness/tools/tune/common.h"
#include "reports/stats/padding.h"

typedef struct {
    int first, end; /* its nodes in the fused graph */
    const char *tensor;
    GPtrArray *patterns; /* a name rule for each source node; NULL if no glob singles them out */
    QcQconfig start;
    bool weighted;
    double multiply_adds, elements; /* per sample */
    bool saturates;                 /* with 8-bit weights, on some CPU */
    bool saturated; /* here, in the confirming run, so that not even the start's 8 bits may stay */
} QcUnit;

/* What a unit gets. A configuration is an array of these, by unit. */
typedef struct {
    bool is_float;
    QcQconfig qconfig;
} QcChoice;

/* One way to set a quantizer. */
typedef struct {
    QcScheme scheme;
    QcQparams qparams; /* of an activation */
    QcGraph *body;     /* of a layer: its float group, with the weights rounded */
    QcKernel *kernel;
    double own_noise; /* in the shadow pass, at the node itself */
    bool wanted;      /* the next qc_measure_effects fills in `effect` */
    double *effect;   /* by output: noise over signal, with only this quantizer in the float model */
} QcOption;

enum { QC_MAX_OPTIONS = 5 };

typedef struct {
    const char *tensor;
    int layer;      /* the unit whose weights these are, or QC_NONE */
    GArray *values; /* otherwise, its tensors in the fused graph */
    GArray *units;  /* all of which must be float for it to go */
    GArray *owners; /* the units whose qconfig sets it */
    int n_options;
    QcOption options[QC_MAX_OPTIONS]; /* the first is the start */
} QcQuantizer;

/* How a configuration does, end to end. Free with g_free. */
typedef struct {
    QcTop1 top1;
    struct {
        double signal, noise;
    } outputs[];
} QcScore;

typedef struct {
    QcBatch batch;
    int64_t first;
    QcFrame *outputs; /* of the float model */
    QcPadding padding;
} QcSamples;

typedef struct {
    const QcJob *job;
    const QcTarget *target;
    QcPipeline *start;
    int n_units, n_quantizers, n_outputs;
    QcUnit *units;
    GHashTable *unit_of_node; /* by source name, plus 1 */
    QcQuantizer *quantizers;  /* activations by slot, then weights, then an empty one */
    double multiply_adds;     /* of the whole model */
    int classifier;           /* the output that holds class scores, or QC_NONE */
    QcSequences sequences;

    GArray *samples;           /* of QcSamples: those that it tunes on, which are the first of the inputs */
    int64_t tuning_samples;    /* the rest confirm */
    GPtrArray *unseen_outputs; /* of the float model, by batch, as far as they fit in memory */
    size_t unseen_bytes;
    GHashTable *calibrated; /* QcQparams, by scheme and tensors */
    int trials;

    QcChoice *choices;
    QcScore *score;     /* of `choices`, on the tuning samples */
    double *floor_db;   /* by output: what that score must reach */
    double min_int8;    /* in percent */
    GPtrArray *floated; /* each step that left units in float, as a GArray of them */
    GError *error;      /* the first; once set, trials do nothing */
} QcTuner;

/* units.c */
void qc_find_units(QcTuner *tuner);
void qc_count_work(QcTuner *tuner, const QcFrame *floats, int64_t rows);
void qc_find_quantizers(QcTuner *tuner);
int qc_unit_of(const QcTuner *tuner, const char *node); /* or QC_NONE */
QcChoice *qc_start_choices(const QcTuner *tuner);
GPtrArray *qc_choices_rules(const QcTuner *tuner, const QcChoice *choices);
double qc_int8_percent(const QcTuner *tuner, const QcChoice *choices);
bool qc_keeps_enough_int8(const QcTuner *tuner, const QcChoice *choices);

/* trial.c. These give false or NULL with tuner->error set. */
bool qc_load_tuning_samples(QcTuner *tuner);
/* Of one output, without its padding; a wrong shape or a value that is not finite is infinite noise. */
QcErrorStats qc_output_error(const QcTuner *tuner, const QcSamples *samples, int output,
                             const QcTensor *actual);
GArray *qc_calibrated_slots(QcTuner *tuner, const QcChoice *choices); /* QcQparams, by slot */
/* On the tuning samples and the backend's kernels. With `watch`, it marks the units that saturate. */
QcScore *qc_try(QcTuner *tuner, const QcChoice *choices, bool watch);
QcScore *qc_try_unseen(QcTuner *tuner, const QcPlan *plan, bool watch);
QcScore *qc_score_sum(const QcTuner *tuner, const QcScore *a, const QcScore *b);
double qc_score_db(const QcScore *score, int output);

/* ranking.c */
bool qc_shadow_options(QcTuner *tuner);
bool qc_measure_effects(QcTuner *tuner);
/* The option that `choices` give it; NULL if it is gone, as its units are float. */
const QcOption *qc_option_in(const QcQuantizer *quantizer, const QcChoice *choices);
double qc_option_effect(const QcQuantizer *quantizer, const QcOption *option, int output);
double *qc_total_effects(const QcTuner *tuner, const QcChoice *choices); /* by output */
double qc_start_share(const QcTuner *tuner, const QcQuantizer *quantizer,
                      const double *totals); /* the largest over the outputs */

/* schemes.c: the changes that cost nothing at run time. */
void qc_improve_schemes(QcTuner *tuner);
bool qc_avoid_saturation(QcTuner *tuner); /* says whether that changed a choice */
bool qc_proposes_8_bits(const QcTuner *tuner, int unit);

/* floats.c */
bool qc_meets_floors(const QcTuner *tuner, const QcScore *score);
void qc_adopt(QcTuner *tuner, const QcChoice *choices, QcScore *score); /* takes the score */
void qc_leave_nodes_float(QcTuner *tuner);

/* The configuration as `qcheck run` sees it. */
typedef struct {
    QcSuite suite; /* borrows all but its rules */
    QcJob job;     /* likewise */
    QcPipeline *pipeline;
    QcScore *before, *after; /* on the unseen samples */
    QcScore *start;          /* on all samples */
    QcResult *result;
    int rounds;
    bool met;
} QcConfirmation;

/* report.c */
double qc_output_target_db(const QcTuner *tuner, int output,
                           double start_db); /* -INFINITY if there is none */
bool qc_write_tuning(const QcTuner *tuner, const QcConfirmation *confirmed, QcStaging *folder,
                     GError **error);
void qc_print_tuning(FILE *stream, const QcTuner *tuner, const QcConfirmation *confirmed, const char *out);
