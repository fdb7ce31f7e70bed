/* report.html: one file that needs nothing else. */
#pragma once

#include "reports/plots.h"

char *qc_html_report(const QcResult *result, const QcPlots *plots,
                     const char *folder); /* plots may be NULL */
