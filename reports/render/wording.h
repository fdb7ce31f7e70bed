/* The sentences that the terminal, JUnit and HTML share. Each is printable, and ends without a newline. */
#pragma once

#include "reports/store/result.h"

#define QC_SYNTHETIC_NOTE                                                                                    \
    "the data or the weights are synthetic, so these loss figures do not predict accuracy"

/* "22 of 22 nodes checked, 21 quantized; 1 error, 2 warnings" */
char *qc_word_coverage(const QcResult *result);
/* "faithful to the float model; outputs usable: 'y' keeps 31.2 dB". NULL for a run that did not record it. */
char *qc_word_answer(const QcResult *result);
char *qc_word_setup(const QcResult *result);    /* the backend and the samples */
char *qc_word_accuracy(const QcResult *result); /* NULL without a figure */
/* The label of its row. The tensors of a key-value cache share one, so all but one of them give NULL. */
char *qc_word_output(const QcResult *result, const QcOutputResult *output);
char *qc_word_input(const QcResult *result, const QcInputResult *input, char **range);
char *qc_word_sequence_figures(const QcOutputResult *output); /* or NULL */
char *qc_word_range(const QcRangeStats *range); /* "-2.118 to 2.64", and any NaNs or infinities */
char *qc_word_qparams(QcQparams qparams);
const char *
qc_word_type(const QcNodeResult *node); /* "uint8"; or "float", or "mixed" if only inputs are integers */
char *qc_word_worst(int64_t index, double sqnr_db); /* "17 at 3.2 dB" */
/* For the last column of a table: the finding's cause, or what else is amiss. The caller escapes it. */
const char *qc_word_remark(const QcNodeResult *node, const QcFinding *finding);
char *qc_word_json(const json_t *value);       /* a string without its quotes; NULL gives "none" */
char *qc_word_place(const QcFinding *finding); /* "conv1 (Conv + Relu), stage fusion" */
char *qc_word_show_command(const char *folder, const char *tensor);
/* The whole finding, in several lines. Without a folder it has no command to go on with. */
char *qc_word_finding(const QcFinding *finding, const char *folder, bool colour);

/* `text` between the escapes of an SGR style such as "1;31", if `colour`. */
void qc_append_styled(GString *out, bool colour, const char *style, const char *text);
const char *qc_severity_style(QcSeverity severity);
