#include "harness/subject/runtimes/runtime.h"

#include <stdio.h>
#include <string.h>

#include "harness/subject/runtimes/adapters.h"
#include "harness/subject/runtimes/arrays.h"
#include "harness/subject/runtimes/child.h"
#include "harness/suite.h"
#include "reports/store/staging.h"
#include "reports/store/text.h"

enum { PROTOCOL = 1, PATIENCE = 300, LONGEST_MESSAGE = 600 };

static const char *const ADAPTERS[] = {"onnxruntime", "openvino", NULL};

G_DEFINE_QUARK(qcheck_runtime_error, qc_runtime_error)

struct QcRuntime {
    char *text, *scratch, *title, *script, *workaround;
    char *adapter; /* or NULL for a program */
    GStrv argv;
    json_t *options;
    double patience;
    QcChild *child;
    int opened;
};

bool qc_runtime_names_a_program(const char *text) {
    return g_str_has_prefix(text, QC_PROGRAM_PREFIX);
}

static bool read_options(QcRuntime *runtime, const char *text, GError **error) {
    g_auto(GStrv) options = g_strsplit(text, ",", -1);
    for (char **option = options; *option; option++) {
        char *equals = strchr(*option, '=');
        if (!equals || equals == *option || !equals[1])
            return qc_fail(error, "write each option as OPTION=VALUE, not '%s'", *option);
        *equals = '\0';
        json_object_set_new(runtime->options, *option, json_string(equals + 1));
    }
    const char *timeout = qc_runtime_option(runtime, "timeout");
    g_autoptr(QcSuite) suite = qc_suite_new("runtime");
    if (!qc_suite_override(suite, "precision", qc_runtime_option(runtime, "precision"), error))
        return false;
    char *end = NULL;
    runtime->patience = timeout ? g_ascii_strtod(timeout, &end) : PATIENCE;
    return !timeout || (!*end && runtime->patience > 0) ||
           qc_fail(error, "timeout is a number of seconds above 0, not '%s'", timeout);
}

static bool read_text(QcRuntime *runtime, const char *text, GError **error) {
    if (!g_utf8_validate(text, -1, NULL))
        return qc_fail(error, "it is not UTF-8");
    bool is_program = qc_runtime_names_a_program(text);
    const char *start = is_program ? text + strlen(QC_PROGRAM_PREFIX) : text;
    size_t length = strcspn(start, is_program ? "," : ":");
    g_autofree char *head = g_strndup(start, length);
    if (is_program && !g_shell_parse_argv(head, NULL, &runtime->argv, NULL))
        return qc_fail(error, "name a program, as in cmd:./my-runner");
    if (!is_program && !g_strv_contains(ADAPTERS, head))
        return qc_fail(error, "there is no such runtime; choose onnxruntime, openvino or cmd:PROGRAM");
    runtime->adapter = is_program ? NULL : g_steal_pointer(&head);
    return read_options(runtime, start[length] ? start + length + 1 : "", error);
}

QcRuntime *qc_runtime_new(const char *text, GError **error) {
    g_autoptr(QcRuntime) runtime = g_new0(QcRuntime, 1);
    runtime->text = g_strdup(text);
    runtime->options = json_object();
    if (!read_text(runtime, text, error)) {
        g_prefix_error(error, "runtime %s: ", text);
        return NULL;
    }
    runtime->title = g_strdup(runtime->argv ? runtime->argv[0] : runtime->adapter);
    runtime->scratch = g_dir_make_tmp("qcheck-runtime-XXXXXX", error);
    return runtime->scratch ? g_steal_pointer(&runtime) : NULL;
}

void qc_runtime_free(QcRuntime *runtime) {
    if (!runtime)
        return;
    qc_child_free(runtime->child);
    if (runtime->scratch)
        qc_remove_tree(runtime->scratch);
    char *strings[] = {runtime->text,   runtime->scratch,    runtime->title,
                       runtime->script, runtime->workaround, runtime->adapter};
    for (size_t i = 0; i < G_N_ELEMENTS(strings); i++)
        g_free(strings[i]);
    g_strfreev(runtime->argv);
    json_decref(runtime->options);
    g_free(runtime);
}

const char *qc_runtime_text(const QcRuntime *runtime) {
    return runtime->text;
}

const char *qc_runtime_title(const QcRuntime *runtime) {
    return runtime->title;
}

const char *qc_runtime_script(const QcRuntime *runtime) {
    return runtime->script;
}

const char *qc_runtime_option(const QcRuntime *runtime, const char *key) {
    return json_string_value(json_object_get(runtime->options, key));
}

const char *qc_runtime_scratch(const QcRuntime *runtime) {
    return runtime->scratch;
}

void qc_runtime_set_patience(QcRuntime *runtime, double seconds) {
    if (!qc_runtime_option(runtime, "timeout"))
        runtime->patience = seconds;
}

int qc_runtime_opened(const QcRuntime *runtime) {
    return runtime->opened;
}

const char *qc_runtime_workaround(const QcRuntime *runtime) {
    return runtime->workaround;
}

/* Takes the request. */
static json_t *ask(QcRuntime *runtime, json_t *request, GError **error) {
    if (!request) {
        qc_fail(error, "a path or a tensor's name is not UTF-8, which a runtime needs; rename it");
        return NULL;
    }
    json_t *answer = qc_child_ask(runtime->child, request, runtime->patience, error);
    json_decref(request);
    if (!answer)
        g_clear_pointer(&runtime->child, qc_child_free);
    const json_t *refusal = json_object_get(answer, "error");
    if (!refusal)
        return answer;
    const char *whole = json_is_string(refusal) ? json_string_value(refusal) : "an error";
    g_autofree char *start =
        g_strdup_printf("%.*s%s", LONGEST_MESSAGE, whole, strlen(whole) > LONGEST_MESSAGE ? "..." : "");
    g_autofree char *message = qc_text_printable(g_strstrip(g_strdelimit(start, "\n", ' ')));
    g_set_error_literal(error, QC_RUNTIME_ERROR, QC_RUNTIME_REFUSED, message);
    json_decref(answer);
    return NULL;
}

static void keep_string(char **kept, const json_t *answer, const char *key) {
    g_free(*kept);
    *kept = g_strdup(json_string_value(json_object_get(answer, key)));
}

static bool unpack_adapter(QcRuntime *runtime, GError **error) {
    const char *python = g_getenv("QCHECK_PYTHON");
    for (const QcAdapterFile *file = QC_ADAPTER_FILES; file->name; file++) {
        g_autofree char *path = g_build_filename(runtime->scratch, file->name, NULL);
        if (!g_file_set_contents_full(path, (const char *)file->text, -1, G_FILE_SET_CONTENTS_NONE, 0600,
                                      error))
            return false;
    }
    runtime->argv = g_new0(char *, 3);
    runtime->argv[0] = g_strdup(python && *python ? python : "python3");
    runtime->argv[1] = g_strdup_printf("%s/run_%s.py", runtime->scratch, runtime->adapter);
    return true;
}

static bool greet(QcRuntime *runtime, GError **error) {
    g_autoptr(GError) problem = NULL;
    json_t *options = json_copy(runtime->options);
    json_object_del(options, "timeout");
    json_object_del(options, "off");
    json_t *answer =
        ask(runtime, json_pack("{ss si so}", "request", "hello", "protocol", PROTOCOL, "options", options),
            &problem);
    const char *title = json_string_value(json_object_get(answer, "runtime"));
    if (title) {
        g_free(runtime->title);
        runtime->title = qc_text_printable(title);
        keep_string(&runtime->script, answer, "script");
    } else if (answer) {
        g_set_error(error, QC_RUNTIME_ERROR, QC_RUNTIME_GARBLED, "its answer to hello names no `runtime`");
    } else if (g_error_matches(problem, QC_RUNTIME_ERROR, QC_RUNTIME_REFUSED)) {
        qc_fail(error, "runtime %s: %s", runtime->text, problem->message);
    } else {
        g_propagate_error(error, g_steal_pointer(&problem));
    }
    json_decref(answer);
    if (!title)
        g_clear_pointer(&runtime->child, qc_child_free);
    return title != NULL;
}

bool qc_runtime_start(QcRuntime *runtime, GError **error) {
    if (runtime->child)
        return true;
    g_autofree char *log = g_build_filename(runtime->scratch, "stderr", NULL);
    g_autoptr(GError) problem = NULL;
    if (!runtime->argv && !unpack_adapter(runtime, error))
        return false;
    if (!(runtime->child = qc_child_start(runtime->argv, log, &problem)))
        return qc_fail_as(error, QC_ERROR_IO, "runtime %s: %s; %s", runtime->text, problem->message,
                          runtime->adapter ? "set QCHECK_PYTHON to the Python that has this runtime"
                                           : "give the path of a program that can be run");
    return greet(runtime, error);
}

bool qc_runtime_open(QcRuntime *runtime, const char *path, QcSwitches switches, GError **error) {
    if (!qc_runtime_start(runtime, error))
        return false;
    const char *given = qc_runtime_option(runtime, "off");
    g_auto(GStrv) always = g_strsplit(given ? given : "", "+", -1);
    g_autofree char *absolute = g_canonicalize_filename(path, NULL);
    json_t *off = json_array();
    for (char **name = always; *name; name++)
        if (!g_str_equal(*name, "all"))
            json_array_append_new(off, json_string(*name));
    for (const char *const *name = switches.off; name && *name; name++)
        json_array_append_new(off, json_string(*name));
    bool optimize = !switches.unoptimized && !g_strv_contains((const char *const *)always, "all");
    runtime->opened++;
    json_t *answer = ask(
        runtime,
        json_pack("{ss ss so sb}", "request", "open", "model", absolute, "off", off, "optimize", optimize),
        error);
    bool opened = answer != NULL;
    keep_string(&runtime->workaround, answer, "workaround");
    json_decref(answer);
    return opened;
}

static char *array_path(const QcRuntime *runtime, const char *kind, int index) {
    return g_strdup_printf("%s/%s_%d", runtime->scratch, kind, index);
}

static bool list_arrays(const QcRuntime *runtime, const QcGraph *graph, const QcFrame *inputs,
                        json_t *request, GError **error) {
    for (int i = 0; i < graph->n_inputs; i++) {
        g_autofree char *path = array_path(runtime, "input", i);
        json_t *array = qc_array_send(inputs->at[i], graph->values[graph->inputs[i]]->name, path, error);
        if (json_array_append_new(json_object_get(request, "inputs"), array) != 0)
            return false;
    }
    for (int i = 0; i < graph->n_outputs; i++) {
        g_autofree char *path = array_path(runtime, "output", i);
        (void)remove(path); /* or the last run's would pass for this one's */
        json_t *array = json_pack("{ss ss}", "name", graph->values[graph->outputs[i]]->name, "file", path);
        if (json_array_append_new(json_object_get(request, "outputs"), array) != 0)
            return qc_fail(error, "the name of an output is not UTF-8, which a runtime needs; rename it");
    }
    return true;
}

QcFrame *qc_runtime_run(QcRuntime *runtime, const QcGraph *graph, const QcFrame *inputs, GError **error) {
    g_assert(runtime->child);
    json_t *request = json_pack("{ss s[] s[]}", "request", "run", "inputs", "outputs");
    json_t *answer = list_arrays(runtime, graph, inputs, request, error)
                         ? ask(runtime, json_incref(request), error)
                         : NULL;
    QcFrame *outputs = answer ? qc_frame_new(graph->n_outputs) : NULL;
    for (int i = 0; outputs && i < graph->n_outputs; i++) {
        g_autofree char *path = array_path(runtime, "output", i);
        outputs->at[i] = qc_array_receive(json_array_get(json_object_get(answer, "outputs"), (size_t)i),
                                          graph->values[graph->outputs[i]]->name, path, error);
        if (!outputs->at[i])
            g_clear_pointer(&outputs, qc_frame_free);
    }
    json_decref(request);
    json_decref(answer);
    return outputs;
}

GStrv qc_runtime_optimizers(QcRuntime *runtime, GError **error) {
    json_t *answer = qc_runtime_start(runtime, error)
                         ? ask(runtime, json_pack("{ss}", "request", "optimizers"), error)
                         : NULL;
    const json_t *listed = json_object_get(answer, "optimizers");
    GStrv names = answer ? g_new0(char *, json_array_size(listed) + 1) : NULL;
    for (size_t i = 0, count = 0; names && i < json_array_size(listed); i++)
        if (json_is_string(json_array_get(listed, i)))
            names[count++] = g_strdup(json_string_value(json_array_get(listed, i)));
    json_decref(answer);
    return names;
}
