#include "harness/night/roll.h"

#include "harness/data/files.h"
#include "harness/run/run_folder.h"
#include "reports/render/junit.h"
#include "reports/store/result_json.h"
#include "reports/store/staging.h"

enum { ROLL, INDEX, JUNIT, FILES };

QcRoll qc_roll_new(void) {
    return (QcRoll){QC_WHOLE_NIGHT, g_ptr_array_new_with_free_func(g_free), qc_outcomes_list_new()};
}

void qc_roll_clear(QcRoll *roll) {
    g_clear_pointer(&roll->all, g_ptr_array_unref);
    g_clear_pointer(&roll->outcomes, g_array_unref);
}

static GStrv file_names(QcShard shard) {
    static const char *const PARTS[FILES][2] = {{"suites", ".json"}, {"index", ".html"}, {"junit", ".xml"}};
    g_autofree char *mark =
        shard.count > 1 ? g_strdup_printf("-%d-of-%d", shard.number, shard.count) : g_strdup("");
    GStrv names = g_new0(char *, FILES + 1);
    for (int file = 0; file < FILES; file++)
        names[file] = g_strconcat(PARTS[file][0], mark, PARTS[file][1], NULL);
    return names;
}

static QcStaging *open_files(const char *folder, GStrv names, GError **error) {
    return qc_staging_open(folder, (QcFileSet){names[ROLL], (const char *const *)names, .wait = true}, error);
}

void qc_roll_add_absent(QcRoll *roll, const char *folder, const char *name, const char *why) {
    QcSuiteOutcome outcome = {g_strdup(name), g_build_filename(folder, name, NULL), .error = g_strdup(why)};
    qc_run_folder_set_aside(outcome.folder, &outcome);
    g_array_append_val(roll->outcomes, outcome);
}

static char *to_json(const QcRoll *roll) {
    json_t *all = json_array(), *suites = json_array();
    for (guint i = 0; i < roll->all->len; i++)
        json_array_append_new(all, qc_json_text(roll->all->pdata[i]));
    for (guint i = 0; i < roll->outcomes->len; i++) {
        const QcSuiteOutcome *outcome = &g_array_index(roll->outcomes, QcSuiteOutcome, i);
        json_array_append_new(suites,
                              json_pack("{so ss so so}", "name", qc_json_text(outcome->name), "verdict",
                                        qc_outcome_verdict(outcome), "run_id",
                                        qc_json_text(outcome->result ? outcome->result->run_id : NULL),
                                        "error", qc_json_text(outcome->error)));
    }
    g_autoptr(json_t) root = json_pack("{si ss so so}", "format", QC_RESULT_FORMAT, "comment", QC_SIGNATURE,
                                       "all", all, "suites", suites);
    return json_dumps(root, JSON_INDENT(1));
}

bool qc_roll_write(const QcRoll *roll, const char *folder, GError **error) {
    const QcSuiteOutcome *outcomes = (const QcSuiteOutcome *)roll->outcomes->data;
    g_auto(GStrv) names = file_names(roll->shard);
    g_autofree char *json = to_json(roll),
                    *index = qc_summary_page(folder, outcomes, (int)roll->outcomes->len),
                    *junit = qc_junit_render(outcomes, (int)roll->outcomes->len);
    g_autoptr(QcStaging) staging = open_files(folder, names, error);
    return staging && qc_staging_write(staging, names[ROLL], json, error) &&
           qc_staging_write(staging, names[INDEX], index, error) &&
           qc_staging_write(staging, names[JUNIT], junit, error) && qc_staging_commit(staging, error);
}

bool qc_roll_finish(QcRoll *roll, const char *folder, GError **error) {
    QcSuiteOutcome *outcomes = (QcSuiteOutcome *)roll->outcomes->data;
    /* Skipping every suite is no pass. A shard cannot tell, as it sees only some. */
    bool all_skipped = roll->shard.count == 1;
    for (guint i = 0; i < roll->outcomes->len; i++)
        all_skipped &= outcomes[i].skipped;
    for (guint i = 0; all_skipped && i < roll->outcomes->len; i++)
        outcomes[i].skipped = false;
    g_auto(GStrv) names = file_names(roll->shard);
    bool written = qc_roll_write(roll, folder, error);
    g_autofree char *index = written ? g_build_filename(folder, names[INDEX], NULL) : NULL;
    qc_summary_print(stdout, outcomes, (int)roll->outcomes->len, index);
    return written;
}

static bool stays_inside(const char *name) {
    return name && !g_regex_match_simple("^$|^/|(^|/)\\.\\.(/|$)", name, G_REGEX_RAW, 0);
}

static bool add_stored(QcRoll *roll, const char *folder, const json_t *suite) {
    const char *name = json_string_value(json_object_get(suite, "name")),
               *id = json_string_value(json_object_get(suite, "run_id")),
               *why = json_string_value(json_object_get(suite, "error"));
    if (!stays_inside(name))
        return false;
    QcSuiteOutcome outcome = {g_strdup(name), g_build_filename(folder, name, NULL)};
    outcome.result = id ? qc_result_load_bare(outcome.folder, NULL) : NULL;
    if (outcome.result && g_strcmp0(outcome.result->run_id, id) != 0)
        g_clear_pointer(&outcome.result, qc_result_free);
    if (!outcome.result)
        outcome.error =
            g_strdup(why ? why : "the run that its shard made is gone; copy each shard's whole folder");
    outcome.skipped = g_strcmp0(json_string_value(json_object_get(suite, "verdict")), "skipped") == 0;
    g_array_append_val(roll->outcomes, outcome);
    return true;
}

bool qc_roll_read(QcRoll *roll, const char *folder, QcShard shard, GError **error) {
    g_auto(GStrv) names = file_names(shard);
    g_autofree char *path = g_build_filename(folder, names[ROLL], NULL);
    g_autoptr(json_t) root = json_load_file(path, 0, NULL);
    const json_t *all = json_object_get(root, "all"), *suites = json_object_get(root, "suites");
    bool whole = json_is_array(all) && json_is_array(suites);
    roll->shard = shard;
    for (size_t i = 0; whole && i < json_array_size(all); i++) {
        const char *name = json_string_value(json_array_get(all, i));
        whole = stays_inside(name);
        g_ptr_array_add(roll->all, g_strdup(name));
    }
    for (size_t i = 0; whole && i < json_array_size(suites); i++)
        whole = add_stored(roll, folder, json_array_get(suites, i));
    return whole || qc_fail(error, "%s is damaged; run that shard again", path);
}

GArray *qc_roll_shards_in(const char *folder) {
    GArray *shards = g_array_new(FALSE, FALSE, sizeof(QcShard));
    g_auto(GStrv) names = qc_folder_names(folder, NULL);
    for (GStrv name = names; name && *name; name++) {
        g_auto(GStrv) parts = g_regex_split_simple("^junit-(\\d+)-of-(\\d+)\\.xml$", *name, G_REGEX_RAW, 0);
        g_autofree char *text = g_strv_length(parts) > 2 ? g_strconcat(parts[1], "/", parts[2], NULL) : NULL;
        QcShard shard = QC_WHOLE_NIGHT;
        if (text ? qc_shard_parse(text, &shard, NULL) : g_str_equal(*name, "index.html"))
            g_array_append_val(shards, shard);
    }
    return shards;
}

bool qc_roll_exists(const char *folder, QcShard shard) {
    g_auto(GStrv) names = file_names(shard);
    g_autofree char *path = g_build_filename(folder, names[ROLL], NULL);
    return g_file_test(path, G_FILE_TEST_EXISTS);
}

void qc_roll_remove(const char *folder, QcShard shard, bool with_summaries) {
    g_auto(GStrv) names = file_names(shard);
    for (int file = INDEX; !with_summaries && file < FILES; file++)
        g_clear_pointer(&names[file], g_free);
    g_autoptr(QcStaging) nothing = open_files(folder, names, NULL);
    if (nothing)
        qc_staging_commit(nothing, NULL);
}

/* A shard that finds its own roll unmerged begins another night, so its siblings' rolls are as old. One of
 * tonight that goes with them is written again after its next suite. */
void qc_roll_clear_others(const char *folder, QcShard shard) {
    g_autoptr(GArray) shards = qc_roll_shards_in(folder);
    bool begins_anew = qc_roll_exists(folder, shard);
    for (guint i = 0; i < shards->len; i++) {
        QcShard other = g_array_index(shards, QcShard, i);
        if (other.count != shard.count || begins_anew)
            qc_roll_remove(folder, other, other.count != shard.count);
    }
}

void qc_roll_revoke(const char *folder, QcShard shard, const char *why) {
    g_autoptr(GArray) shards = qc_roll_shards_in(folder);
    g_auto(QcRoll) earlier = qc_roll_new(), roll = qc_roll_new();
    if (shards->len == 0)
        return;
    if (qc_roll_read(&earlier, folder, shard, NULL))
        for (guint i = 0; i < earlier.outcomes->len; i++)
            qc_roll_add_absent(&roll, folder, g_array_index(earlier.outcomes, QcSuiteOutcome, i).name, why);
    if (roll.outcomes->len == 0)
        g_array_append_val(roll.outcomes, ((QcSuiteOutcome){g_strdup("suites"), .error = g_strdup(why)}));
    roll.shard = shard;
    qc_roll_clear_others(folder, shard);
    qc_roll_write(&roll, folder, NULL);
}
