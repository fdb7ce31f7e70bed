/* qcheck merge */
#include "harness/night/merge.h"

#include "harness/cli/command.h"
#include "reports/render/summary.h"

static int merge_main(const QcCommand *command, char **argv, GError **error) {
    g_autofree char *out = NULL;
    const GOptionEntry entries[] = {
        {"out", 0, 0, G_OPTION_ARG_FILENAME, &out, "Where to write the summary (default: the first folder)",
         "DIR"},
        {0},
    };
    g_auto(GStrv) folders = qc_command_parse(command, argv, entries, NULL, error);
    g_autoptr(GArray) outcomes = folders ? qc_merge_shards(folders, out ? out : folders[0], error) : NULL;
    return outcomes ? qc_outcomes_status(outcomes) : QC_EXIT_COULD_NOT_RUN;
}

const QcCommand QC_MERGE_COMMAND = {
    "merge",
    "DIR...",
    "Join a night's shards into one table, one junit.xml and one exit status",
    "  qcheck merge tonight\n  qcheck merge part-1 part-2 --out tonight",
    1,
    G_MAXINT,
    merge_main,
};
