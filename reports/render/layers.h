/* The repeated layers of a long model, known by the numbers in its names: "/model/layers.12/mlp/up". */
#pragma once

#include "reports/store/result.h"

#define QC_ROWS_IN_FULL 60 /* a longer table is shown by layer, or else by its worst rows */

typedef struct {
    char *name;
    bool repeated;               /* false for the rows before and after the layers */
    GArray *rows;                /* of guint, in graph order */
    const QcNodeResult *worst;   /* by its own error */
    double cumulative_db;        /* at its last row */
    double shadow_db, weight_db; /* the lowest of its rows */
    const QcFinding *finding;    /* the gravest */
} QcLayerRows;

/* Of QcLayerRows. Each row is in one; or there are none, if the model is short or has no such layers. */
GPtrArray *qc_result_layers(const QcResult *result);
const char *qc_layer_worst_name(const QcLayerRows *layer); /* without the layer's own name */
