/* The `allow` key: findings that the user knows of, and accepts. */
#include <string.h>

#include "harness/verdict.h"

const QcCause QC_ALLOW_UNUSED = {
    "allow-unused",
    "any",
    QC_REMARK,
    "an entry of `allow` matches no finding",
    "What it accepted is gone, or its glob is misspelt. Left in place, it would accept that fault if it came "
    "back.",
    "remove the entry",
};

bool qc_allow_validate(char *const *entries, GError **error) {
    for (; entries && *entries; entries++) {
        g_autofree char *cause = g_strndup(*entries, strcspn(*entries, "@"));
        if (!qc_cause_find(cause))
            return qc_fail(error, "allow: there is no cause '%s'; `qcheck explain` lists them", cause);
        if (g_str_has_suffix(*entries, "@"))
            return qc_fail(error, "allow: expected CAUSE or CAUSE@GLOB, not '%s'", *entries);
    }
    return true;
}

static bool matches(const char *entry, const QcFinding *finding) {
    g_auto(GStrv) halves = g_strsplit(entry, "@", 2);
    bool here = !halves[1] || (finding->tensor && g_pattern_match_simple(halves[1], finding->tensor));
    for (char **node = finding->nodes; !here && *node; node++)
        here = g_pattern_match_simple(halves[1], *node);
    return here && g_str_equal(halves[0], finding->cause);
}

void qc_allow_apply(char *const *entries, QcResult *result) {
    for (; entries && *entries; entries++) {
        bool used = false;
        for (guint i = 0; i < result->findings->len; i++) {
            QcFinding *finding = result->findings->pdata[i];
            if (matches(*entries, finding))
                used = finding->allowed = finding->expected = true;
        }
        if (!used)
            qc_report_general(result, &QC_ALLOW_UNUSED, "`allow` lists %s, and the run has no such finding",
                              *entries);
    }
}
