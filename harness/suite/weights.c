/* Loads a suite's model, and binds its parameters by name. */
#include "harness/suite/weights.h"

#include "harness/data/roles.h"
#include "harness/data/suggest.h"
#include "reference/onnx.h"
#include "reference/passes.h"

enum { MOST_LISTED = 8 };

static char *list_of(GPtrArray *names) {
    g_ptr_array_add(names, NULL);
    return qc_name_list((const char *const *)names->pdata, MOST_LISTED);
}

/* Checkpoints often carry a wrapper's prefix, such as "module.". */
static char *hint_for(const QcArchive *archive, const char *missing) {
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (int i = 0; i < qc_archive_count(archive); i++) {
        char *name = qc_archive_info(archive, i)->name;
        if (g_str_has_suffix(name, missing))
            return g_strdup_printf("it has '%s', so take the prefix off its names", name);
        g_ptr_array_add(names, name);
    }
    g_autofree char *list = list_of(names);
    return g_strdup_printf("arrays bind by name, and it holds %s", list);
}

static bool check_names(const QcGraph *graph, const QcArchive *archive, GError **error) {
    g_autoptr(GArray) wanted = qc_parameter_values(graph);
    g_autoptr(GPtrArray) missing = g_ptr_array_new(), misshapen = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < wanted->len; i++) {
        const QcValue *value = graph->values[g_array_index(wanted, int, i)];
        if (qc_archive_find(archive, value->name) == QC_NONE)
            g_ptr_array_add(missing, value->name);
    }
    for (int id = 0; id < graph->n_values; id++) {
        const QcValue *value = graph->values[id];
        int array = value->producer == QC_NONE ? qc_archive_find(archive, value->name) : QC_NONE;
        if (array == QC_NONE || (graph->n_inputs > 0 && id == graph->inputs[0]))
            continue;
        const QcArrayInfo *info = qc_archive_info(archive, array);
        if (!qc_shape_equal(info->shape, value->shape) ||
            qc_dtype_is_float(info->dtype) != qc_dtype_is_float(value->dtype))
            g_ptr_array_add(misshapen,
                            g_strdup_printf("%s (%s %s, not %s %s)", value->name,
                                            qc_format(info->dtype)->name, qc_shape_text(info->shape).text,
                                            qc_format(value->dtype)->name, qc_shape_text(value->shape).text));
    }
    g_autoptr(GString) text = g_string_new(NULL);
    if (misshapen->len) {
        g_autofree char *list = list_of(misshapen);
        g_string_append_printf(text, "these arrays do not fit the model: %s", list);
    }
    if (missing->len) {
        g_autofree char *hint = hint_for(archive, missing->pdata[0]), *list = list_of(missing);
        g_string_append_printf(text, "%sthese parameters are missing: %s; %s", text->len ? "; " : "", list,
                               hint);
    }
    return text->len == 0 || qc_fail(error, "%s", text->str);
}

static QcFrame *weights_of_file(const QcGraph *graph, const char *path, GError **error) {
    g_autoptr(QcArchive) archive = qc_archive_open(path, error);
    if (!archive)
        return NULL;
    if (!check_names(graph, archive, error)) {
        g_prefix_error(error, "%s: ", path);
        return NULL;
    }
    g_autoptr(QcFrame) weights = qc_frame_new(graph->n_values);
    for (int array = 0; array < qc_archive_count(archive); array++) {
        int id = qc_graph_find_value(graph, qc_archive_info(archive, array)->name);
        if (id == QC_NONE || graph->values[id]->producer != QC_NONE ||
            (graph->n_inputs > 0 && id == graph->inputs[0]))
            continue;
        g_autoptr(QcTensor) stored = qc_archive_read(archive, array, error);
        if (!stored)
            return NULL;
        qc_frame_take(weights, id, qc_tensor_cast(stored, graph->values[id]->dtype));
    }
    return g_steal_pointer(&weights);
}

static bool is_given(const QcWeightsSpec *spec) {
    return spec->seeded || spec->path || spec->url;
}

bool qc_weights_bind(QcGraph *graph, const QcWeightsSpec *spec, GError **error) {
    if (!is_given(spec))
        return true;
    g_autofree char *path = spec->url ? qc_download(spec->url, spec->sha256, error) : g_strdup(spec->path);
    g_autoptr(QcFrame) weights = spec->seeded ? qc_weights_seeded(graph, spec->seed, error)
                                 : path       ? weights_of_file(graph, path, error)
                                              : NULL;
    if (!weights)
        return false;
    /* All inputs leave in one pass: one at a time would take quadratic time. */
    int kept = 0, bound = 0;
    for (int i = 0; i < graph->n_inputs; i++)
        if (!weights->at[graph->inputs[i]])
            graph->inputs[kept++] = graph->inputs[i];
    graph->n_inputs = kept;
    for (int id = 0; id < weights->count; id++) {
        if (weights->at[id])
            qc_graph_set_constant(graph, id, qc_tensor_ref(weights->at[id]));
        bound += weights->at[id] != NULL;
    }
    return bound > 0 || spec->seeded || qc_fail(error, "%s: none of its arrays is named in the model", path);
}

bool qc_suite_gives_weights(const QcSuite *suite) {
    return is_given(&suite->weights);
}

QcConditions qc_suite_conditions(const QcSuite *suite) {
    return (QcConditions){qc_data_switches_on, suite->inputs ? suite->inputs : suite->calibration};
}

QcGraph *qc_suite_load_model(const QcSuite *suite, GError **error) {
    if (!suite->model) {
        qc_fail(error, "%s: no model is given", suite->name);
        return NULL;
    }
    g_autoptr(QcGraph) graph = qc_onnx_load_switched(suite->model, qc_suite_conditions(suite), error);
    if (!graph || !qc_weights_bind(graph, &suite->weights, error))
        return NULL;
    QcGraph *folded = qc_graph_fold(graph, error);
    if (!folded)
        g_prefix_error(error, "%s: ", suite->model);
    return folded;
}
