/* qcheck explain */
#include <stdio.h>
#include <string.h>

#include "harness/cli/command.h"

#include "harness/subject/inject.h"
#include "harness/verdict.h"

enum { WIDTH = 96 };

static void print_wrapped(const char *opening, const char *text) {
    g_auto(GStrv) words = g_strsplit(text, " ", -1);
    size_t indent = strlen(opening), column = indent;
    (void)fputs(opening, stdout);
    for (char **word = words; *word; word++) {
        if (column + strlen(*word) >= WIDTH) {
            printf("\n%*s", (int)indent, "");
            column = indent;
        }
        column += (size_t)printf("%s%s", column > indent ? " " : "", *word);
    }
    putchar('\n');
}

static void explain(const QcCause *cause) {
    printf("%s[%s]: %s\nstage: %s\n\n", qc_severity_name(qc_usual_severity(cause)), cause->id, cause->summary,
           cause->stage);
    print_wrapped("", cause->explanation);
    putchar('\n');
    print_wrapped("help: ", cause->help);
    for (const QcFaultKind *kind = QC_FAULTS; kind->name; kind++)
        if (g_str_equal(kind->cause, cause->id))
            printf("see it with --inject %s: %s\n", kind->name, kind->description);
}

static int explain_main(const QcCommand *command, char **argv, GError **error) {
    g_auto(GStrv) ids = qc_command_parse(command, argv, NULL, NULL, error);
    if (!ids)
        return QC_EXIT_COULD_NOT_RUN;
    if (g_strcmp0(ids[0], "policy") == 0) {
        for (const QcThreshold *threshold = QC_POLICY; threshold < QC_POLICY + QC_POLICY_COUNT; threshold++)
            printf("%-22s %-5g %s\n", threshold->name, threshold->value, threshold->reason);
        return QC_EXIT_PASS;
    }
    if (ids[0] && !qc_cause_find(ids[0]))
        return qc_fail(error, "there is no cause '%s'; `qcheck explain` lists them", ids[0]);
    if (ids[0])
        explain(qc_cause_find(ids[0]));
    for (const QcCause *const *cause = QC_CAUSES; !ids[0] && *cause; cause++)
        printf("%-23s %-13s %-8s %s\n", (*cause)->id, (*cause)->stage,
               qc_severity_name(qc_usual_severity(*cause)), (*cause)->summary);
    return QC_EXIT_PASS;
}

const QcCommand QC_EXPLAIN_COMMAND = {
    "explain",
    "[CAUSE|policy]",
    "List the causes of findings, describe one, or show the thresholds",
    "  qcheck explain bias-mismatch",
    0,
    1,
    explain_main,
};
