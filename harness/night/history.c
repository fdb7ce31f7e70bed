#include "harness/night/history.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "harness/data/files.h"
#include "harness/tools/diff.h"
#include "harness/verdict/baseline.h"
#include "reports/render/nights.h"
#include "reports/render/show.h"
#include "reports/store/result_json.h"
#include "reports/store/staging.h"
#include "reports/store/text.h"

enum { COULD_NOT_RUN = 2, MOST_BYTES = 1 << 30, NAMED_ERRORS = 3 };

typedef struct {
    const QcHistory *options;
    char *baselines, *runs; /* folders; the second is tonight's */
    json_t *nights;         /* the lines of history.jsonl */
    json_t *tonight;        /* the last of them; lent */
    int lock;
} History;

static void clear_history(History *history) {
    g_free(history->baselines);
    g_free(history->runs);
    json_decref(history->nights);
    if (history->lock >= 0)
        close(history->lock);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(History, clear_history)

static char *path_in(const History *history, const char *name) {
    return g_build_filename(history->options->folder, name, NULL);
}

static bool is_plain(const char *name) {
    return name && g_regex_match_simple("^\\w[\\w.+-]*$", name, G_REGEX_DOLLAR_ENDONLY, 0);
}

static const char *name_of(const json_t *night) {
    return json_string_value(json_object_get(night, "night"));
}

static bool take_lock(History *history, GError **error) {
    const char *folder = history->options->folder;
    g_autofree char *lock = path_in(history, ".lock");
    if (g_mkdir_with_parents(folder, 0777) == 0 && (history->lock = qc_lock_file(lock, false)) >= 0)
        return true;
    return qc_fail_as(error, QC_ERROR_IO, "%s: %s, or choose another --history", folder,
                      errno == EAGAIN ? "another night is running there; wait for it"
                                      : "qcheck cannot write there; fix that");
}

static bool read_nights(History *history, GError **error) {
    g_autofree char *path = path_in(history, "history.jsonl");
    g_autofree char *text =
        g_file_test(path, G_FILE_TEST_EXISTS) ? qc_file_text(path, MOST_BYTES, error) : g_strdup("");
    g_auto(GStrv) lines = text ? g_strsplit(g_strchomp(text), "\n", -1) : NULL;
    for (int i = 0; lines && lines[i]; i++) {
        json_t *night = json_loads(lines[i], 0, NULL);
        json_array_append_new(history->nights, night);
        if (!name_of(night) || !json_is_object(json_object_get(night, "suites")))
            return qc_fail(error, "%s:%d: this line is damaged; remove it", path, i + 1);
    }
    return lines != NULL;
}

static char *runs_of(const History *history, const char *night) {
    return g_build_filename(history->options->folder, "nights", night, NULL);
}

static bool is_taken(const History *history, const char *name) {
    g_autofree char *runs = runs_of(history, name);
    for (size_t i = 0; i < json_array_size(history->nights); i++)
        if (g_str_equal(name_of(json_array_get(history->nights, i)), name))
            return true;
    return g_file_test(runs, G_FILE_TEST_EXISTS);
}

static bool begin_night(History *history, GError **error) {
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *time = g_date_time_format(now, "%Y-%m-%d-%H%M");
    g_autoptr(GString) name = g_string_new(history->options->name ? history->options->name : time);
    if (!g_utf8_validate(name->str, -1, NULL) || !is_plain(name->str))
        return qc_fail(error, "--name takes letters, digits and . + - _");
    while (is_taken(history, name->str))
        g_string_append_c(name, '+');
    history->runs = runs_of(history, name->str);
    history->tonight = json_pack("{ss si s{}}", "night", name->str, "status", COULD_NOT_RUN, "suites");
    return json_array_append_new(history->nights, history->tonight) == 0;
}

static bool replace(const History *history, const char *name, const char *text, GError **error) {
    g_autofree char *path = path_in(history, name);
    return g_file_set_contents_full(
        path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE, 0666, error);
}

/* An earlier night's plots must not pass for tonight's. */
static bool write_summary(const History *history, const json_t *changes, GError **error) {
    g_autofree char *summary = qc_nights_summary(history->nights, changes),
                    *plots = path_in(history, "trends.svg");
    unlink(plots);
    return replace(history, "summary.md", summary, error);
}

static bool write_nights(const History *history, GError **error) {
    g_autoptr(GString) lines = g_string_new(NULL);
    for (size_t i = 0; i < json_array_size(history->nights); i++) {
        g_autofree char *line = json_dumps(json_array_get(history->nights, i), JSON_ENSURE_ASCII);
        g_string_append_printf(lines, "%s\n", line);
    }
    return replace(history, "history.jsonl", lines->str, error);
}

static void draw_trends(const History *history) {
    g_autoptr(GError) problem = NULL;
    g_autofree char *svg = qc_nights_trends(history->nights, &problem);
    if (svg)
        replace(history, "trends.svg", svg, &problem);
    if (problem)
        (void)fprintf(stderr, "note: there is no trends.svg: %s\n", problem->message);
}

/* With a NULL run, the baseline is removed. */
static bool pin(const char *run, const char *baseline, GError **error) {
    static const char *const NAMES[] = {"result.json", "activations.h5", NULL};
    g_autoptr(QcStaging) staging = qc_staging_open(baseline, (QcFileSet){QC_RUN_FILES, NAMES}, error);
    for (int i = 0; staging && run && NAMES[i]; i++)
        if (!qc_staging_copy(staging, run, NAMES[i], error))
            return false;
    return staging && qc_staging_commit(staging, error);
}

static char *why_of(const QcSuiteOutcome *outcome) {
    const QcResult *result = outcome->result;
    g_autoptr(GString) errors = g_string_new(NULL);
    for (guint i = 0, named = 0; result && i < result->findings->len && named < NAMED_ERRORS; i++) {
        const QcFinding *finding = result->findings->pdata[i];
        if (finding->severity == QC_SEVERITY_ERROR && !finding->expected)
            g_string_append_printf(errors, "%s%s%s%s", named++ ? "; " : "", finding->cause,
                                   finding->tensor ? " at " : "", finding->tensor ? finding->tensor : "");
    }
    return g_strdup(!result                                  ? outcome->error
                    : !errors->len && result->verdict_reason ? result->verdict_reason
                                                             : errors->str);
}

static json_t *entry_of(const QcSuiteOutcome *outcome, const QcResult *baseline, const char *why) {
    const QcResult *result = outcome->result;
    double node_db = NAN;
    for (guint i = 0; result && i < result->nodes->len; i++)
        node_db =
            fmin(node_db, qc_error_stats_sqnr_db(&((const QcNodeResult *)result->nodes->pdata[i])->shadow));
    return json_pack("{ss so so so so so}", "verdict", qc_outcome_verdict(outcome), "why", qc_json_text(why),
                     "output_db", qc_json_real(qc_lowest_output_db(result)), "node_db", qc_json_real(node_db),
                     "seconds", qc_json_real(result ? result->seconds : NAN), "baseline_db",
                     qc_json_real(qc_lowest_output_db(baseline)));
}

/* The command that tells what changed, and what it prints. */
static json_t *change_of(const char *baseline, const char *run) {
    g_autofree char *text = NULL, *shown_baseline = qc_text_shell(baseline), *shown_run = qc_text_shell(run);
    g_autoptr(GError) problem = NULL;
    size_t length = 0;
    bool differ = false;
    FILE *stream = open_memstream(&text, &length);
    if (!stream)
        return NULL;
    (void)fprintf(stream, "$ qcheck %s%s %s\n", baseline ? "diff " : "show", baseline ? shown_baseline : "",
                  shown_run);
    if (baseline ? !qc_diff(stream, &(QcDiffOptions){baseline, run}, &differ, &problem)
                 : !qc_show_run(stream, run, false, &problem))
        (void)fprintf(stream, "error: %s\n", problem->message);
    (void)fclose(stream);
    return qc_json_text(text);
}

static bool record_suite(const History *history, const QcNight *night, const QcSuiteOutcome *outcome,
                         json_t *changes, GError **error) {
    g_autofree char *folder = g_build_filename(history->baselines, outcome->name, NULL),
                    *name = qc_text_valid(outcome->name), *printable = qc_text_printable(outcome->name);
    g_autoptr(QcResult) baseline = qc_result_load_bare(folder, NULL);
    bool accepted = qc_night_accepts(night, outcome->name),
         passed = outcome->result && outcome->result->verdict == QC_VERDICT_PASS;
    bool renews = passed && (!baseline || accepted || qc_baseline_is_outgrown(baseline, outcome->result));
    g_autofree char *why =
        !renews ? why_of(outcome) : g_strdup(baseline ? "now the baseline" : "its first baseline");
    json_object_set_new(json_object_get(history->tonight, "suites"), name, entry_of(outcome, baseline, why));
    if (outcome->result && outcome->result->verdict == QC_VERDICT_FAIL)
        json_object_set_new(changes, name, change_of(baseline ? folder : NULL, outcome->folder));
    if (accepted)
        printf("%s: %s\n", printable,
               passed ? "accepted as the baseline" : "not accepted, as it did not pass");
    return !renews || pin(outcome->folder, folder, error);
}

static bool retire_accepted(const History *history, const QcNight *night, GError **error) {
    g_autoptr(GPtrArray) suites = qc_night_suites_in(history->baselines);
    for (guint i = 0; i < suites->len; i++) {
        g_autofree char *name = qc_text_valid(suites->pdata[i]),
                        *printable = qc_text_printable(suites->pdata[i]),
                        *folder = g_build_filename(history->baselines, suites->pdata[i], NULL);
        if (json_object_get(json_object_get(history->tonight, "suites"), name) ||
            !qc_night_accepts(night, suites->pdata[i]))
            continue;
        if (!pin(NULL, folder, error))
            return false;
        rmdir(folder);
        printf("%s: retired\n", printable);
    }
    return true;
}

static void remove_old_runs(const History *history) {
    for (size_t i = 0; i + history->options->kept_nights < json_array_size(history->nights); i++) {
        const char *name = name_of(json_array_get(history->nights, i));
        g_autofree char *runs = runs_of(history, name);
        if (is_plain(name))
            qc_remove_tree(runs);
    }
}

static int play(History *history, QcNight night, json_t *changes, GError **error) {
    night.out = history->runs;
    night.baseline = history->baselines;
    night.owns_baseline = true;
    g_autoptr(GArray) outcomes = qc_night_play(&night, error);
    for (guint i = 0; outcomes && i < outcomes->len; i++)
        if (!record_suite(history, &night, &g_array_index(outcomes, QcSuiteOutcome, i), changes, error))
            return COULD_NOT_RUN;
    return outcomes && retire_accepted(history, &night, error) ? qc_outcomes_status(outcomes) : COULD_NOT_RUN;
}

int qc_history_add_night(const QcHistory *options, const QcNight *night, GError **error) {
    g_auto(History) history = {options, g_build_filename(options->folder, "baseline", NULL),
                               .nights = json_array(), .lock = -1};
    g_autoptr(json_t) changes = json_object();
    g_autoptr(GError) problem = NULL;
    if (!take_lock(&history, error))
        return COULD_NOT_RUN;
    g_autofree char *summary = path_in(&history, "summary.md");
    unlink(summary);
    /* The night stands as broken until it has ended otherwise. */
    if (!read_nights(&history, error) || !begin_night(&history, error) || !write_nights(&history, error) ||
        !write_summary(&history, changes, error))
        return COULD_NOT_RUN;
    int status = night ? play(&history, *night, changes, &problem) : COULD_NOT_RUN;
    json_object_set_new(history.tonight, "status", json_integer(status));
    if (!write_nights(&history, error) || !write_summary(&history, changes, error))
        return COULD_NOT_RUN;
    draw_trends(&history);
    remove_old_runs(&history);
    printf("summary: %s\n", summary);
    if (problem)
        g_propagate_error(error, g_steal_pointer(&problem));
    return status;
}
