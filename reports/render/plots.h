/* The report's plots, as SVG. Only numbers reach gnuplot: nodes go by their row, and the page names them. */
#pragma once

#include "reports/store/result.h"

#define QC_WORST_NODES 4 /* how many get plots of their own */

/* In the two plots along the graph, rows -0.5 to n-0.5 lie between these fractions of the width. */
#define QC_PLOT_LEFT 0.07
#define QC_PLOT_RIGHT 0.99

enum {
    QC_PLOT_SQNR,
    QC_PLOT_LOSS,
    QC_PLOT_LAYERS,
    QC_PLOT_POSITIONS,
    QC_PLOT_HISTOGRAM, /* plus the node's rank */
    QC_PLOT_CHANNELS = QC_PLOT_HISTOGRAM + QC_WORST_NODES,
    QC_PLOT_COUNT = QC_PLOT_CHANNELS + QC_WORST_NODES,
};

typedef struct {
    char *svg[QC_PLOT_COUNT]; /* NULL where there is nothing to draw */
} QcPlots;

char *qc_plot_file(int plot); /* within a run's folder */
QcPlots *qc_plots_draw(const QcResult *result, int timeout_ms, GError **error);
void qc_plots_free(QcPlots *plots);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcPlots, qc_plots_free)
