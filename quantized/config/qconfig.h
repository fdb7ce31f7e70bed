/* A qconfig says how one node is quantized; rules say which node gets which. Qconfigs are values: every
 * default is filled in when one is made, and two are the same when their fields are. */
#pragma once

#include "reference/graph/graph.h"

typedef enum {
    QC_OBSERVER_MINMAX,
    QC_OBSERVER_MOVING_AVERAGE,
    QC_OBSERVER_HISTOGRAM,
    QC_OBSERVER_PERCENTILE,
    QC_OBSERVER_COUNT,
} QcObserverKind;

extern const char *const QC_OBSERVER_NAMES[QC_OBSERVER_COUNT + 1]; /* as a suite spells them; then NULL */

typedef struct {
    QcObserverKind observer;
    QcDtype dtype; /* uint8 or int8 */
    int bits;      /* 7 or 8 */
    bool symmetric;
    bool per_channel;          /* weights only */
    double percentile;         /* counts for that observer only */
    double averaging_constant; /* likewise, for the moving average */
} QcScheme;

typedef struct {
    QcScheme activation, weight;
} QcQconfig;

extern const char *const QC_PRESET_NAMES[]; /* ends with NULL */
bool qc_qconfig_preset(const char *name, QcQconfig *qconfig);
/* The fields that a spelled-out qconfig leaves unsaid. */
QcQconfig qc_qconfig_defaults(void);

/* NULL stands for float in all of these. */
bool qc_qconfig_equal(const QcQconfig *a, const QcQconfig *b);
bool qc_scheme_equal(const QcScheme *a, const QcScheme *b);
GPtrArray *qc_qconfig_differences(const QcQconfig *a, const QcQconfig *b); /* "weight.bits: 7 against 8" */
char *qc_qconfig_text(const QcQconfig *qconfig); /* one line of YAML that a suite accepts */

typedef enum { QC_RULE_GLOBAL, QC_RULE_OP_TYPE, QC_RULE_NAME, QC_RULE_FLOAT_FROM } QcRuleKind;

extern const char *const QC_RULE_KEYS[]; /* by kind, as a suite spells them */

typedef struct {
    QcRuleKind kind;
    char *pattern;      /* an op type, a glob or a tensor name; NULL for the global rule */
    QcQconfig *qconfig; /* its own copy; NULL leaves float */
} QcRule;

/* Rules are a GPtrArray of QcRule, in the order written. Without a global rule, the rest stays float. */
GPtrArray *qc_rules_new(void);
void qc_rules_add(GPtrArray *rules, QcRuleKind kind, const char *pattern, const QcQconfig *qconfig);
