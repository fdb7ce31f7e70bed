#include "harness/run/environment.h"

#include <hdf5.h>
#include <omp.h>
#include <string.h>
#include <sys/resource.h>

#include "reports/store/checksum.h"

static void set_text(json_t *object, const char *key, const char *text) {
    g_autofree char *valid = text ? g_utf8_make_valid(text, -1) : NULL;
    if (valid)
        json_object_set_new(object, key, json_string(valid));
}

static char *cpu_field(const char *cpuinfo, const char *key) {
    const char *line = cpuinfo ? strstr(cpuinfo, key) : NULL, *colon = line ? strchr(line, ':') : NULL;
    return colon ? g_strstrip(g_strndup(colon + 1, strcspn(colon + 1, "\n"))) : NULL;
}

/* Only the features that choose an int8 kernel. */
static void describe_cpu(json_t *environment) {
    static const char *const RELEVANT[] = {"sse4_1",   "avx",         "avx2",     "fma",      "avx512f",
                                           "avx512bw", "avx512_vnni", "avx_vnni", "amx_int8", "asimd",
                                           "asimddp",  "i8mm",        "sve"};
    g_autofree char *cpuinfo = NULL;
    g_file_get_contents("/proc/cpuinfo", &cpuinfo, NULL, NULL);
    g_autofree char *name = cpu_field(cpuinfo, "model name");
    g_autofree char *flags =
        cpu_field(cpuinfo, cpuinfo && strstr(cpuinfo, "\nflags") ? "\nflags" : "\nFeatures");
    g_auto(GStrv) present = g_strsplit(flags ? flags : "", " ", -1);
    json_t *features = json_array();
    for (size_t i = 0; i < G_N_ELEMENTS(RELEVANT); i++)
        if (g_strv_contains((const char *const *)present, RELEVANT[i]))
            json_array_append_new(features, json_string(RELEVANT[i]));
    set_text(environment, "cpu", name ? name : "unknown");
    json_object_set_new(environment, "cpu_features", features);
}

static json_t *describe_seeds(const QcSuite *suite) {
    json_t *seeds = json_object();
    if (suite->weights.seeded)
        json_object_set_new(seeds, "weights", json_integer((json_int_t)suite->weights.seed));
    if (suite->calibration && !suite->calibration->path)
        json_object_set_new(seeds, "calibration", json_integer((json_int_t)suite->calibration->seed));
    if (suite->inputs && !suite->inputs->path)
        json_object_set_new(seeds, "inputs", json_integer((json_int_t)suite->inputs->seed));
    return seeds;
}

static char *checksum_of(const json_t *setting) {
    g_autofree char *text = json_dumps(setting, JSON_ENCODE_ANY | JSON_SORT_KEYS);
    return text ? qc_bytes_sha256(text, strlen(text)) : NULL;
}

/* A seed gives the same samples forever. */
static char *checksum_of_data(QcDataset *data, const json_t *setting) {
    return !data ? NULL : qc_dataset_is_seeded(data) ? checksum_of(setting) : qc_dataset_checksum(data);
}

void qc_describe_data(const QcJob *job, json_t *environment) {
    g_autoptr(json_t) settings = qc_suite_to_json(job->suite);
    g_autofree char *inputs = checksum_of_data(
                        job->inputs,
                        json_object_get(settings, job->suite->inputs ? "inputs" : "calibration")),
                    *calibration =
                        checksum_of_data(job->calibration, json_object_get(settings, "calibration")),
                    *preprocess = checksum_of(json_object_get(settings, "preprocess"));
    set_text(environment, "inputs_checksum", inputs);
    set_text(environment, "calibration_checksum", calibration);
    set_text(environment, "preprocess_checksum", preprocess);
}

static void *hash_file(void *path) {
    enum {
        LOWEST_PRIORITY = 19
    }; /* on Linux, of this thread alone: it takes the time that the others leave */
    (void)setpriority(PRIO_PROCESS, 0, LOWEST_PRIORITY);
    return qc_file_sha256(path);
}

GThread *qc_hash_model(const QcJob *job) {
    return g_thread_new("sha256", hash_file, job->suite->model);
}

void qc_describe_environment(const QcJob *job, const char *backend, const char *sha256, QcResult *result) {
    const QcSuite *suite = job->suite;
    json_t *environment = result->environment, *seeds = describe_seeds(suite);
    g_autofree char *hdf5 = g_strdup_printf("%d.%d.%d", H5_VERS_MAJOR, H5_VERS_MINOR, H5_VERS_RELEASE);
    const char *const texts[][2] = {
        {"qcheck", QCHECK_VERSION},
        {"onednn", qc_onednn_version()},
        {"hdf5", hdf5},
        {"isa", qc_onednn_isa()},
        {"command", job->command ? job->command : ""},
        {"model", suite->model},
        {"model_sha256", sha256},
        {"backend", backend},
        {"candidate", suite->candidate},
        {"recorded", suite->recorded},
        {"precision", suite->precision},
        {"inject", suite->inject},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        set_text(environment, texts[i][0], texts[i][1]);
    qc_describe_data(job, environment);
    describe_cpu(environment);
    json_object_set_new(environment, "threads", json_integer(omp_get_max_threads()));
    result->synthetic = json_object_size(seeds) > 0;
    json_object_set_new(environment, "seeds", seeds);
    json_decref(result->settings);
    result->settings = qc_suite_to_json(suite);
}
