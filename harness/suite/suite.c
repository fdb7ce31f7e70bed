/* A suite's top-level keys, from suite.yaml, from flags and from JSON: all three go through read_key. */
#include "harness/suite.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "harness/data/files.h"
#include "harness/data/preprocess.h"
#include "harness/suite/keys.h"

enum { FORMAT = 1, DEFAULT_KEEP = 2, MOST_STEPS = 4096, LARGEST_BATCH = 65536 };

static const char *const KEYS[] = {"format",     "model",   "weights", "inputs",    "calibration", "labels",
                                   "preprocess", "qconfig", "backend", "candidate", "recorded",    "inject",
                                   "leaf",       "keep",    "allow",   "expect",    "precision",   "runtime",
                                   "mask",       "decode",  "batch",   "classes",   "expected",    NULL};

QcSuite *qc_suite_new(const char *name) {
    QcSuite *suite = g_new0(QcSuite, 1);
    suite->name = g_strdup(name);
    suite->keep = DEFAULT_KEEP;
    suite->rules = qc_rules_new();
    qc_read_rules(NULL, suite->rules, NULL);
    qc_expectations_init(&suite->expect);
    return suite;
}

static void clear_weights(QcWeightsSpec *weights) {
    g_free(weights->path);
    g_free(weights->url);
    g_free(weights->sha256);
    *weights = (QcWeightsSpec){0};
}

void qc_suite_free(QcSuite *suite) {
    if (!suite)
        return;
    char *texts[] = {suite->name,    suite->model,   suite->candidate, suite->recorded,
                     suite->labels,  suite->backend, suite->inject,    suite->precision,
                     suite->runtime, suite->mask,    suite->classes,   suite->expected};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_free(texts[i]);
    clear_weights(&suite->weights);
    qc_data_spec_free(suite->inputs);
    qc_data_spec_free(suite->calibration);
    qc_preprocess_free(suite->preprocess);
    g_clear_pointer(&suite->rules, g_ptr_array_unref);
    g_strfreev(suite->leaf);
    g_strfreev(suite->allow);
    qc_expectations_clear(&suite->expect);
    g_free(suite);
}

static bool read_data(const QcSetting *setting, const char *folder, QcDataSpec **spec, GError **error) {
    qc_data_spec_free(*spec);
    *spec = setting ? g_new0(QcDataSpec, 1) : NULL;
    return !setting || qc_read_data(setting, folder, *spec, error);
}

static bool read_name(const QcSetting *setting, const char *const *choices, char **name, GError **error) {
    const char *text = NULL;
    int index = 0;
    if (!qc_setting_text(setting, &text, error) ||
        (choices && !qc_setting_choice(setting, choices, &index, error)))
        return false;
    g_free(*name);
    *name = g_strdup(text);
    return true;
}

static bool read_keep(const QcSetting *setting, QcSuite *suite, GError **error) {
    if (!setting)
        suite->keep = DEFAULT_KEEP;
    else if (g_strcmp0(setting->text, "all") == 0)
        suite->keep = QC_KEEP_ALL;
    else if (!qc_setting_int(setting, 0, INT64_MAX, &suite->keep, NULL))
        return qc_setting_fail(setting, error, "expected a number of samples, or all");
    suite->keep_is_given = setting != NULL;
    return true;
}

static bool read_count(const QcSetting *setting, int64_t least, int64_t most, int64_t *count,
                       GError **error) {
    *count = 0;
    return qc_setting_int(setting, least, most, count, error);
}

static bool read_preprocess(const QcSetting *setting, QcPreprocess **preprocess, GError **error) {
    qc_preprocess_free(*preprocess);
    *preprocess = setting ? qc_preprocess_new() : NULL;
    return !setting || qc_read_preprocess(setting, *preprocess, error);
}

/* Replaces what the suite has under that key. With nothing written, the key is absent. */
static bool read_key(QcSuite *suite, const char *key, const QcSetting *written, const char *folder,
                     GError **error) {
    const QcSetting *setting = written && written->kind != QC_SETTING_NULL ? written : NULL;
    if (g_str_equal(key, "model"))
        return qc_read_path(setting, folder, &suite->model, error);
    if (g_str_equal(key, "candidate"))
        return qc_read_path(setting, folder, &suite->candidate, error);
    if (g_str_equal(key, "recorded"))
        return qc_read_path(setting, folder, &suite->recorded, error);
    if (g_str_equal(key, "expected"))
        return qc_read_path(setting, folder, &suite->expected, error);
    if (g_str_equal(key, "labels"))
        return qc_read_path(setting, folder, &suite->labels, error);
    if (g_str_equal(key, "classes"))
        return qc_read_path(setting, folder, &suite->classes, error);
    if (g_str_equal(key, "inputs"))
        return read_data(setting, folder, &suite->inputs, error);
    if (g_str_equal(key, "calibration"))
        return read_data(setting, folder, &suite->calibration, error);
    if (g_str_equal(key, "preprocess"))
        return read_preprocess(setting, &suite->preprocess, error);
    if (g_str_equal(key, "backend"))
        return read_name(setting, QC_NAMES("exact", "onednn"), &suite->backend, error);
    if (g_str_equal(key, "precision"))
        return read_name(setting, QC_NAMES("float32", "tf32", "float16", "bfloat16"), &suite->precision,
                         error);
    if (g_str_equal(key, "runtime"))
        return read_name(setting, NULL, &suite->runtime, error);
    if (g_str_equal(key, "inject"))
        return read_name(setting, NULL, &suite->inject, error);
    if (g_str_equal(key, "mask"))
        return read_name(setting, NULL, &suite->mask, error);
    if (g_str_equal(key, "decode"))
        return read_count(setting, 0, MOST_STEPS, &suite->decode, error);
    if (g_str_equal(key, "batch"))
        return read_count(setting, 1, LARGEST_BATCH, &suite->batch, error);
    if (g_str_equal(key, "keep"))
        return read_keep(setting, suite, error);
    if (g_str_equal(key, "expect"))
        return qc_read_expectations(setting, &suite->expect, error);
    if (g_str_equal(key, "leaf") || g_str_equal(key, "allow")) {
        GStrv *list = g_str_equal(key, "leaf") ? &suite->leaf : &suite->allow;
        g_clear_pointer(list, g_strfreev);
        return qc_setting_texts(setting, list, error);
    }
    if (g_str_equal(key, "weights")) {
        clear_weights(&suite->weights);
        return qc_read_weights(setting, folder, &suite->weights, error);
    }
    if (g_str_equal(key, "qconfig")) {
        g_ptr_array_set_size(suite->rules, 0);
        return qc_read_rules(written, suite->rules, error);
    }
    g_assert(g_str_equal(key, "format"));
    return true;
}

/* Comes first, since a newer format may have keys that this version lacks. */
static bool check_format(const QcSetting *root, GError **error) {
    const QcSetting *setting = qc_setting_get(root, "format");
    int64_t format = FORMAT;
    if (!qc_setting_int(setting, 1, INT64_MAX, &format, error))
        return false;
    if (format > FORMAT)
        return qc_setting_fail(setting, error,
                               "format %s is newer than this qcheck, which reads format %d; upgrade qcheck",
                               setting->text, FORMAT);
    return true;
}

static QcSuite *read_suite(const QcSetting *root, const char *name, const char *folder, GError **error) {
    if (!check_format(root, error) || !qc_setting_map(root, KEYS, error))
        return NULL;
    g_autoptr(QcSuite) suite = qc_suite_new(name);
    for (int i = 0; i < qc_setting_count(root); i++)
        if (!read_key(suite, qc_setting_at(root, i)->key, qc_setting_at(root, i), folder, error))
            return NULL;
    return g_steal_pointer(&suite);
}

static bool names_a_program(const QcSuite *suite) {
    return suite && suite->runtime && g_str_has_prefix(suite->runtime, QC_PROGRAM_PREFIX);
}

char *qc_suite_name(const char *path) {
    g_autofree char *whole = g_canonicalize_filename(path, NULL), *folder = g_path_get_dirname(whole);
    if (g_str_has_suffix(whole, "/suite.yaml") || g_str_has_suffix(whole, "/suite.yml"))
        return g_path_get_basename(folder);
    char *name = g_path_get_basename(whole), *dot = strrchr(name, '.');
    if (dot && strspn(name, ".") < (size_t)(dot - name) && !g_file_test(path, G_FILE_TEST_IS_DIR))
        *dot = '\0';
    return name;
}

static QcSuite *open_suite_file(const char *path, GError **error) {
    g_autoptr(QcSetting) root = qc_setting_of_file(path, error);
    g_autofree char *folder = g_path_get_dirname(path), *name = qc_suite_name(path);
    if (root && root->kind == QC_SETTING_NULL) {
        qc_fail(error, "%s: the file holds no settings; add a line such as `model: model.onnx`", path);
        return NULL;
    }
    g_autoptr(QcSuite) suite = root ? read_suite(root, name, folder, error) : NULL;
    if (names_a_program(suite)) {
        qc_fail(error,
                "%s: a suite may not start a program; remove its `runtime`, and pass --runtime cmd:PROGRAM",
                path);
        return NULL;
    }
    if (suite && !suite->model) {
        qc_fail(error, "%s: the key `model` is missing; add a line such as `model: model.onnx`", path);
        return NULL;
    }
    return g_steal_pointer(&suite);
}

QcSuite *qc_suite_open(const char *path, GError **error) {
    if (access(path, F_OK) != 0) {
        qc_file_fail(path, errno, error);
        return NULL;
    }
    if (g_file_test(path, G_FILE_TEST_IS_DIR)) {
        g_autofree char *file = g_build_filename(path, "suite.yaml", NULL);
        return open_suite_file(file, error);
    }
    if (qc_file_has_ending(path, ".yaml .yml"))
        return open_suite_file(path, error);
    g_autofree char *name = qc_suite_name(path);
    QcSuite *suite = qc_suite_new(name);
    suite->model = g_strdup(path);
    return suite;
}

QcSuite *qc_suite_from_json(const json_t *settings, const char *name, GError **error) {
    g_autoptr(QcSetting) root = qc_setting_of_json(settings, name, error);
    QcSuite *suite = root ? read_suite(root, name, NULL, error) : NULL;
    if (names_a_program(suite))
        g_clear_pointer(&suite->runtime, g_free);
    return suite;
}

/* A flag holds a plain value, YAML, or for the two keys that are long, the name of a YAML file. */
static QcSetting *flag_setting(const char *key, const char *value, GError **error) {
    g_autofree char *flag = g_strconcat("--", key, NULL);
    bool is_file = g_file_test(value, G_FILE_TEST_EXISTS) && !g_file_test(value, G_FILE_TEST_IS_DIR);
    bool is_long = g_str_equal(key, "qconfig") || g_str_equal(key, "preprocess");
    if (is_long && !g_strv_contains(QC_PRESET_NAMES, value) &&
        (is_file || qc_file_has_ending(value, ".yaml .yml .json"))) {
        g_autoptr(QcSetting) root = qc_setting_of_file(value, error);
        if (root && root->kind == QC_SETTING_NULL && root->line == 0) {
            qc_setting_error(root, error, "the file holds no settings");
            return NULL;
        }
        return g_steal_pointer(&root);
    }
    if (is_long && value[0] != '{' && !strchr(value, '\n') && strstr(value, ": ") && strchr(value, ',')) {
        g_autofree char *braced = g_strconcat("{", value, "}", NULL);
        return qc_setting_of_yaml(braced, flag, error);
    }
    bool is_yaml = (is_long && *value) || g_str_equal(value, "null") || value[0] == '{' ||
                   (value[0] == '[' && (g_str_equal(key, "leaf") || g_str_equal(key, "allow")));
    return is_yaml && !is_file ? qc_setting_of_yaml(value, flag, error) : qc_setting_of_text(value, flag);
}

static bool is_seeded(const QcDataSpec *spec) {
    return spec && !spec->path;
}

/* The suite's labels belong to the data that it named. */
static void follow_labelled_data(QcSuite *suite, const char *old_path, QcDataSpec *data) {
    if (!old_path || !suite->labels || suite->flagged.labels)
        return;
    if (data && data->path && qc_data_same_source(data->path, old_path))
        data->range_moved = !qc_data_same_range(data->path, old_path);
    else
        g_clear_pointer(&suite->labels, g_free);
}

/* Noise is a stand-in for real data, so real data for one of the two replaces the suite's noise in both:
 * ranges calibrated on noise say nothing about photos, and the reverse. */
static void follow_data_flag(QcSuite *suite, const char *key, const char *old_inputs) {
    if (g_str_equal(key, "labels")) {
        suite->flagged.labels = true;
        if (suite->inputs)
            suite->inputs->range_moved = false;
        if (suite->calibration)
            suite->calibration->range_moved = false;
    } else if (g_str_equal(key, "inputs")) {
        const char *path = suite->inputs ? suite->inputs->path : NULL;
        suite->flagged.inputs = true;
        if (path && is_seeded(suite->calibration) && !suite->flagged.calibration)
            g_clear_pointer(&suite->calibration, qc_data_spec_free);
        follow_labelled_data(suite, old_inputs, suite->inputs);
    } else if (g_str_equal(key, "calibration")) {
        suite->flagged.calibration = true;
        if (!suite->inputs) /* then the calibration data serves as the inputs */
            follow_labelled_data(suite, old_inputs, suite->calibration);
        if (suite->calibration && suite->calibration->path && is_seeded(suite->inputs) &&
            !suite->flagged.inputs) {
            qc_data_spec_free(suite->inputs);
            suite->inputs = g_new0(QcDataSpec, 1);
            suite->inputs->path = g_strdup(suite->calibration->path);
        }
    }
}

bool qc_suite_override(QcSuite *suite, const char *key, const char *value, GError **error) {
    if (g_str_equal(key, "min-sqnr"))
        return qc_override_min_sqnr(&suite->expect, value, error);
    if (!g_strv_contains(KEYS, key) || g_str_equal(key, "format") || g_str_equal(key, "expect"))
        return qc_fail(error, "there is no flag --%s", key);
    g_autoptr(QcSetting) root = value ? flag_setting(key, value, error) : NULL;
    if (value && !root)
        return false;
    const QcSetting *under_key = qc_setting_find(root, key), *written = under_key ? under_key : root;
    if (under_key && (!check_format(root, error) || !qc_setting_map(root, KEYS, error)))
        return false;
    const QcDataSpec *labelled = suite->inputs ? suite->inputs : suite->calibration;
    g_autofree char *old_inputs = g_strdup(labelled ? labelled->path : NULL);
    /* A mistake must show before the suite changes: with its rules half read, it would quantize nothing. */
    g_autoptr(QcSuite) trial = qc_suite_new(suite->name);
    if (!read_key(trial, key, written, NULL, error) || !read_key(suite, key, written, NULL, error))
        return false;
    follow_data_flag(suite, key, old_inputs);
    return true;
}

static json_t *list_json(GStrv texts) {
    json_t *list = texts ? json_array() : NULL;
    for (; texts && *texts; texts++)
        json_array_append_new(list, json_string(*texts));
    return list;
}

static void put_path(json_t *json, const char *key, const char *path) {
    json_object_set_new(json, key, path ? qc_path_json(path) : NULL);
}

/* A key whose value is NULL is left out. */
json_t *qc_suite_to_json(const QcSuite *suite) {
    json_t *json = json_pack("{si}", "format", FORMAT);
    put_path(json, "model", suite->model);
    json_object_set_new(json, "weights", qc_weights_json(&suite->weights));
    json_object_set_new(json, "inputs", suite->inputs ? qc_data_json(suite->inputs) : NULL);
    json_object_set_new(json, "calibration", suite->calibration ? qc_data_json(suite->calibration) : NULL);
    put_path(json, "labels", suite->labels);
    put_path(json, "classes", suite->classes);
    json_object_set_new(json, "preprocess", suite->preprocess ? qc_preprocess_json(suite->preprocess) : NULL);
    json_object_set_new(json, "qconfig", qc_rules_json(suite->rules));
    json_object_set_new(json, "backend", json_string(suite->backend));
    put_path(json, "candidate", suite->candidate);
    put_path(json, "recorded", suite->recorded);
    put_path(json, "expected", suite->expected);
    json_object_set_new(json, "precision", json_string(suite->precision));
    json_object_set_new(json, "runtime", json_string(suite->runtime));
    json_object_set_new(json, "inject", json_string(suite->inject));
    json_object_set_new(json, "mask", json_string(suite->mask));
    json_object_set_new(json, "decode", suite->decode ? json_integer(suite->decode) : NULL);
    json_object_set_new(json, "batch", suite->batch ? json_integer(suite->batch) : NULL);
    json_object_set_new(json, "leaf", list_json(suite->leaf));
    json_object_set_new(json, "allow", list_json(suite->allow));
    json_object_set_new(json, "keep",
                        suite->keep == QC_KEEP_ALL ? json_string("all") : json_integer(suite->keep));
    json_object_set_new(json, "expect", qc_expectations_json(&suite->expect));
    return json;
}
