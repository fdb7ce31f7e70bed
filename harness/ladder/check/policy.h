/* The thresholds that are a matter of policy, and follow from no arithmetic. Their values and reasons stand
 * in one table, in harness/verdict/policy.c. */
#pragma once

typedef enum {
    QC_RUINED_DB,
    QC_DEGRADED_DB,
    QC_FLAT_SHARE,
    QC_TOKEN_AGREEMENT,
    QC_TOKEN_DIVERGENCE,
    QC_LITTLE_RISE,
    QC_LITTLE_CHANNEL_RISE,
    QC_CORRECTED_RISE,
    QC_STRAY_BIAS,
    QC_MOST_LAYERS,
    QC_TUNED_SHARE,
    QC_REROUNDING_NOISE,
    QC_PATTERN_GAIN,
    QC_POOR_DB,
    QC_FLATTENED_DB,
    QC_FELT_SHARE,
    QC_COLLAPSE_DB,
    QC_LOST_SIGN_DB,
    QC_ABSORBED_RISE,
    QC_ARITHMETIC_STEPS,
    QC_TABLE_STEPS,
    QC_STRETCH_NOISE,
    QC_STRETCH_CHANNEL_NOISE,
    QC_RUNTIME_SCATTER,
    QC_RUNTIME_REACH,
    QC_LEFT_SHARE,
    QC_EMULATION_FIT,
    QC_PRECISION_NOISE,
    QC_EXPORT_DB,
    QC_EXPORT_GAP_DB,
    QC_POLICY_COUNT
} QcThresholdId;

typedef struct {
    const char *name;
    double value;
    const char *reason;
} QcThreshold;
