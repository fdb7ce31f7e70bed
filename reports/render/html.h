/* report.html: one file that needs nothing else. */
#pragma once

#include "reports/render/plots.h"

char *qc_html_report(const QcResult *result, const QcPlots *plots,
                     const char *folder); /* plots may be NULL */
