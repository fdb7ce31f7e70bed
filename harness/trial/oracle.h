/* What a file means: its outputs in exact arithmetic, and in the other ways that rounding may go. */
#pragma once

#include "reference/exec/plan.h"
#include "reference/onnx.h"

typedef struct QcOracle QcOracle;

/* `precision` is the float format that the runtime is declared to compute in; NULL for the file's own. */
QcOracle *qc_oracle_new(QcStated model, const char *precision, GError **error);
void qc_oracle_free(QcOracle *oracle);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcOracle, qc_oracle_free)
const QcGraph *qc_oracle_graph(const QcOracle *oracle); /* folded, in QDQ form */

QcFrame *qc_oracle_exact(const QcOracle *oracle, const QcFrame *inputs, GError **error);

typedef enum {
    QC_UNROUNDED, /* quantizers only clamp */
    QC_TIES,      /* they round, with every tie going one way */
    QC_NOISY,     /* every rounding is replaced by random noise of its size */
} QcVariantKind;

typedef struct {
    QcVariantKind kind;
    int sign; /* of the ties, or of the noise: 1 or -1 */
    int seed;
} QcVariant;

double qc_quantizer_noise(const QcGraph *graph, const QcNode *quantizer); /* its amplitude, in steps */

/* What a run met on its way. */
typedef struct {
    double elements;
    bool nan;
} QcPassage;

QcFrame *qc_oracle_vary(QcOracle *oracle, const QcFrame *inputs, QcVariant variant, QcPassage *passage,
                        GError **error);
