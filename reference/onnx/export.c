/* From a graph to a model, and to a file that appears whole or not at all. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "reference/graph/qparams.h"
#include "reference/onnx.h"
#include "reference/onnx/model.h"
#include "reference/onnx/signatures.h"
#include "reference/ops.h"
#include "reference/passes.h"

char *qc_op_domain(const char *op) {
    const char *dot = strrchr(op, '.');
    return g_strndup(op, dot ? (size_t)(dot - op) : 0);
}

const char *qc_op_type(const char *op) {
    const char *dot = strrchr(op, '.');
    return dot ? dot + 1 : op;
}

static void collect_domains(const QcGraph *graph, GHashTable *seen, GPtrArray *domains) {
    for (int n = 0; n < graph->n_nodes; n++) {
        g_autofree char *domain = qc_op_domain(graph->nodes[n]->op);
        if (*domain && !g_hash_table_contains(seen, domain)) {
            g_hash_table_add(seen, domain);
            g_ptr_array_add(domains, g_steal_pointer(&domain));
        }
    }
}

GPtrArray *qc_model_domains(const QcModel *model) {
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    GPtrArray *domains = g_ptr_array_new_with_free_func(g_free);
    collect_domains(model->main->graph, seen, domains);
    for (guint i = 0; i < model->functions->len; i++)
        collect_domains(((const QcBody *)model->functions->pdata[i])->graph, seen, domains);
    return domains;
}

/* A runtime that is only as new as the opset refuses any later version of the format. */
int qc_model_ir_version(const QcModel *model) {
    static const int64_t FIRST_OPSETS[] = {[5] = 10, 11, 12, 15, 19, 21, 23, 24, 25}; /* by version */
    int64_t opset = model->main->opset ? model->main->opset : QC_OPSET;
    int version = G_N_ELEMENTS(FIRST_OPSETS) - 1;
    while (version > 4 && opset < FIRST_OPSETS[version])
        version--;
    return version;
}

static const char *group_op(const QcNode *node) {
    return node->group_op ? node->group_op : "Group";
}

/* Without repeats, and without the conversions that quantizing added around the source nodes. */
static GStrv group_sources(const QcGraph *graph, int first, int end) {
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    GPtrArray *names = g_ptr_array_new();
    for (int pass = 0; pass < 2 && names->len == 0; pass++)
        for (int n = first; n < end; n++)
            for (char **name = graph->nodes[n]->sources; name && *name; name++)
                if ((pass == 1 || !qc_node_has(graph->nodes[n], QC_OP_QDQ | QC_OP_IDENTITY)) &&
                    g_hash_table_add(seen, *name))
                    g_ptr_array_add(names, g_strdup(*name));
    g_ptr_array_add(names, NULL);
    return (GStrv)g_ptr_array_free(names, FALSE);
}

char *qc_group_heading(const QcGraph *graph, int node) {
    int group = graph->nodes[node]->group;
    if (group == QC_NONE || (node > 0 && graph->nodes[node - 1]->group == group))
        return NULL;
    g_auto(GStrv) sources = group_sources(graph, node, qc_graph_group_end(graph, node));
    g_autofree char *joined = g_strjoinv(", ", sources);
    return g_strconcat(group_op(graph->nodes[node]), ": ", joined, NULL);
}

/* Groups as functions. */

typedef struct {
    const QcGraph *graph;
    const QcReaders *readers;
    QcModel *model;
    GHashTable *ops;   /* the op of each function, by its group_op and text */
    GHashTable *names; /* how many functions each group_op has */
} Outliner;

static GArray *group_outputs(const Outliner *outliner, int first, int end) {
    GArray *outputs = g_array_new(FALSE, FALSE, sizeof(int));
    for (int n = first; n < end; n++) {
        const QcNode *node = outliner->graph->nodes[n];
        for (int i = 0; i < node->n_outputs; i++)
            if (node->outputs[i] != QC_NONE &&
                ((n == end - 1 && i == 0) || qc_readers_reach(outliner->readers, node->outputs[i], end)))
                g_array_append_val(outputs, node->outputs[i]);
    }
    return outputs;
}

/* The part with plain names, so that like groups print alike. `arguments` receives what it reads. */
static QcBody *function_of(const QcGraph *graph, const QcGraph *part, GArray *arguments) {
    QcBody *function = qc_body_new();
    for (int id = 0, locals = 0; id < part->n_values; id++) {
        bool is_argument = part->values[id]->producer == QC_NONE;
        g_autofree char *name =
            is_argument ? g_strdup_printf("x%u", arguments->len) : g_strdup_printf("t%d", locals++);
        qc_graph_add_value(function->graph, name);
        if (is_argument) {
            qc_graph_mark_input(function->graph, id);
            g_array_append_vals(arguments, &(int){qc_graph_find_value(graph, part->values[id]->name)}, 1);
        }
    }
    for (int n = 0; n < part->n_nodes; n++) {
        const QcNode *node = part->nodes[n];
        QcNode *copy = qc_graph_add_node(function->graph, node->op, NULL, node->inputs, node->n_inputs,
                                         node->outputs, node->n_outputs);
        qc_node_copy_attributes(copy, node);
    }
    for (int i = 0; i < part->n_outputs; i++)
        qc_graph_mark_output(function->graph, part->outputs[i]);
    return function;
}

/* Takes the function, and gives its op or that of an equal one. */
static const char *define(Outliner *outliner, const char *wanted, QcBody *function) {
    g_autoptr(QcBody) owned = function;
    g_autofree char *base = g_strcanon(g_strdup(wanted), G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS, '_');
    g_autoptr(GString) text = g_string_new(base);
    qc_body_print(function, text);
    const char *known = g_hash_table_lookup(outliner->ops, text->str);
    if (known)
        return known;
    int count = GPOINTER_TO_INT(g_hash_table_lookup(outliner->names, base)) + 1;
    g_hash_table_insert(outliner->names, g_strdup(base), GINT_TO_POINTER(count));
    bool plain = count == 1 && !strchr(base, '_') && strcmp(base, "Observe") != 0;
    g_autofree char *op =
        plain ? g_strconcat("qcheck.", base, NULL) : g_strdup_printf("qcheck.%s_%d", base, count);
    qc_body_set_name(function, op);
    g_hash_table_insert(outliner->ops, g_strdup(text->str), function->graph->name);
    g_ptr_array_add(outliner->model->functions, g_steal_pointer(&owned));
    return function->graph->name;
}

static void add_call(Outliner *outliner, int first, int end) {
    const QcGraph *graph = outliner->graph;
    g_autoptr(GArray) outputs = group_outputs(outliner, first, end);
    g_autoptr(GArray) arguments = g_array_new(FALSE, FALSE, sizeof(int));
    g_autoptr(QcGraph) part =
        qc_graph_extract_run(graph, first, end, (int *)outputs->data, (int)outputs->len);
    const char *op = define(outliner, group_op(graph->nodes[first]), function_of(graph, part, arguments));
    GStrv sources = group_sources(graph, first, end);
    QcNode *call = qc_graph_add_node(outliner->model->main->graph, op, sources[0], (int *)arguments->data,
                                     (int)arguments->len, (int *)outputs->data, (int)outputs->len);
    g_strfreev(call->sources);
    call->sources = sources;
    call->group = graph->nodes[first]->group;
    call->group_op = graph->nodes[first]->group_op;
}

/* No standard operator takes zero points between the levels, so such weights are written as floats. */
static void add_node(QcGraph *written, const QcGraph *graph, const QcNode *node) {
    QcParameter weight;
    if (qc_node_has(node, QC_OP_DEQUANTIZE) && qc_parameter_of(graph, node->outputs[0], &weight) &&
        weight.zero_point && qc_dtype_is_float(weight.zero_point->dtype) &&
        weight.zero_point->dtype != weight.stored->dtype)
        qc_value_hold(written->values[node->outputs[0]], qc_parameter_real(&weight, weight.scale->dtype));
    else
        qc_graph_copy_node(written, node);
}

static void add_nodes(QcModel *model, const QcGraph *graph, bool groups_as_functions) {
    g_autoptr(QcReaders) readers = qc_readers_new(graph);
    g_autoptr(GHashTable) ops = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Outliner outliner = {graph, readers, model, ops, names};
    for (int n = 0, end = 0; n < graph->n_nodes; n = end) {
        bool is_call = groups_as_functions && graph->nodes[n]->group != QC_NONE;
        end = is_call ? qc_graph_group_end(graph, n) : n + 1;
        if (is_call)
            add_call(&outliner, n, end);
        else
            add_node(model->main->graph, graph, graph->nodes[n]);
    }
}

/* Other runtimes run an observer as the identity that it is; our own loader keeps the node. */
static void define_observe(QcModel *model, const QcGraph *graph) {
    QcBody *function = NULL;
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        if (!qc_node_is(node, "qcheck.Observe"))
            continue;
        if (!function) {
            function = qc_body_new();
            qc_body_set_name(function, node->op);
            int input = qc_graph_add_input(function->graph, "x", QC_UNDEFINED, (QcShape){QC_UNKNOWN});
            qc_graph_mark_output(function->graph,
                                 qc_graph_apply(function->graph, "Identity", "y", QC_IDS(input))->outputs[0]);
            g_ptr_array_add(model->functions, function);
        }
        qc_node_copy_attributes(function->defaults, node);
    }
}

/* The format wants a type on each output. */
static void type_outputs(QcGraph *written, const QcGraph *graph) {
    g_autoptr(QcGraph) inferred = NULL;
    for (int i = 0; i < graph->n_outputs; i++) {
        QcValue *output = written->values[graph->outputs[i]];
        if (output->dtype != QC_UNDEFINED && output->shape.rank != QC_UNKNOWN)
            continue;
        if (!inferred) {
            inferred = qc_graph_copy(graph);
            qc_graph_infer(inferred, NULL);
        }
        output->dtype = inferred->values[graph->outputs[i]]->dtype;
        output->shape = inferred->values[graph->outputs[i]]->shape;
    }
}

static void drop_unread_constants(QcGraph *graph) {
    g_autoptr(QcReaders) readers = qc_readers_new(graph);
    for (int id = 0; id < graph->n_values; id++)
        if (qc_readers_count(readers, id) == 0 && !readers->is_output[id])
            g_clear_pointer(&graph->values[id]->constant, qc_tensor_unref);
}

static QcGraph *with_levels_clipped(const QcGraph *graph) {
    QcGraph *plain = qc_graph_copy_values(graph);
    for (int n = 0; n < graph->n_nodes; n++) {
        QcNode *node = qc_graph_copy_node(plain, graph->nodes[n]);
        QcQparams qparams;
        if (!qc_node_attribute(node, QC_LEVELS) || !qc_qparams_of_node(plain, node, &qparams))
            continue;
        QcFormat integers = qc_qparams_integers(qparams);
        int narrow = node->outputs[0], wide = qc_graph_add_value(plain, "unclipped"),
            low = qc_graph_add_constant(plain, "lowest", qc_tensor_scalar(qparams.dtype, integers.min)),
            high = qc_graph_add_constant(plain, "highest", qc_tensor_scalar(qparams.dtype, integers.max));
        qc_node_remove_attribute(node, QC_LEVELS);
        qc_graph_redirect_output(plain, plain->n_nodes - 1, 0, wide);
        QcNode *clip = qc_graph_add_node(plain, "Clip", NULL, QC_IDS(wide, low, high), &narrow, 1);
        clip->group = node->group;
        clip->group_op = node->group_op;
    }
    return plain;
}

static QcModel *model_of(const QcGraph *ours, bool groups_as_functions) {
    g_autoptr(QcGraph) graph = with_levels_clipped(ours);
    QcModel *model = qc_model_new();
    qc_graph_free(model->main->graph);
    QcGraph *written = model->main->graph = qc_graph_copy_values(graph);
    if (!written->name || !*written->name)
        qc_body_set_name(model->main, "graph");
    add_nodes(model, graph, groups_as_functions);
    define_observe(model, graph);
    type_outputs(written, graph);
    drop_unread_constants(written);
    qc_graph_name_nodes_uniquely(written);
    /* Later opsets add types, and change nothing that we write. */
    model->main->opset = QC_OPSET;
    for (int id = 0; id < graph->n_values; id++)
        model->main->opset = MAX(model->main->opset, qc_dtype_first_opset(graph->values[id]->dtype));
    return model;
}

char *qc_onnx_print(const QcGraph *graph, QcOnnxStyle style) {
    g_autoptr(QcModel) model = model_of(graph, style.groups_as_functions);
    return g_string_free(qc_model_print(model, style.elide_weights), FALSE);
}

static bool write_file(const char *path, const GString *bytes, bool is_binary, GError **error) {
    g_autoptr(GError) failure = NULL;
    if (is_binary && bytes->len > INT32_MAX)
        return qc_fail_as(error, QC_ERROR_LIMIT,
                          "%s: the file would be past the binary form's limit of 2 GiB", path);
    if (g_file_test(path, G_FILE_TEST_EXISTS) && !g_file_test(path, G_FILE_TEST_IS_REGULAR))
        return qc_fail_as(error, QC_ERROR_IO, "%s: this is a folder or a device; give the path of a file",
                          path);
    return g_file_set_contents_full(path, bytes->str, (gssize)bytes->len,
                                    G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE, 0666,
                                    &failure) ||
           qc_fail_as(error, QC_ERROR_IO, "%s: cannot write the file: %s", path, failure->message);
}

static bool needs_external_data(const QcGraph *graph) {
    const size_t ROOM = INT32_MAX - (64 << 20); /* the rest is for nodes and names */
    size_t bytes = 0;
    for (int id = 0; id < graph->n_values; id++)
        bytes += graph->values[id]->constant ? qc_tensor_bytes(graph->values[id]->constant) : 0;
    return bytes > ROOM;
}

/* The data takes its name last, so that a failure before then leaves an older pair of files whole. */
static bool save_with_external_data(const QcModel *model, const char *path, GError **error) {
    g_autofree char *data = g_strconcat(path, QC_EXTERNAL_SUFFIX, NULL), *name = g_path_get_basename(data),
                    *draft = g_strconcat(data, ".XXXXXX", NULL);
    int descriptor = g_mkstemp_full(draft, O_WRONLY | O_CLOEXEC, 0666);
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    if (!file)
        return qc_fail_as(error, QC_ERROR_IO, "%s: cannot write the file: %s", data, g_strerror(errno));
    g_autoptr(GString) bytes = qc_model_pack(model, &(QcDataFile){file, name});
    bool whole = fflush(file) == 0 && !ferror(file) && fsync(descriptor) == 0;
    whole &= fclose(file) == 0;
    if (whole && !write_file(path, bytes, true, error)) {
        (void)remove(draft);
        return false;
    }
    if (whole && rename(draft, data) == 0)
        return true;
    qc_fail_as(error, QC_ERROR_IO, "%s: cannot write the file: %s", data, g_strerror(errno));
    (void)remove(draft);
    return false;
}

static bool save_binary(const QcModel *model, const char *path, bool external_data, GError **error) {
    if (external_data || needs_external_data(model->main->graph))
        return save_with_external_data(model, path, error);
    g_autoptr(GString) bytes = qc_model_pack(model, NULL);
    return write_file(path, bytes, true, error);
}

bool qc_onnx_save(const QcGraph *graph, const char *path, QcOnnxStyle style, GError **error) {
    g_autoptr(QcModel) model = model_of(graph, style.groups_as_functions);
    if (!g_str_has_suffix(path, ".onnxtxt"))
        return save_binary(model, path, style.external_data, error);
    g_autoptr(GString) text = qc_model_print(model, style.elide_weights);
    return write_file(path, text, false, error);
}

bool qc_stated_save(QcStated stated, const char *path, GError **error) {
    g_autoptr(QcModel) model = model_of(stated.graph, false);
    model->main->opset = stated.opset;
    return save_binary(model, path, false, error);
}

bool qc_onnx_save_tensor(const QcTensor *tensor, const char *name, const char *path, GError **error) {
    g_autoptr(GString) bytes = qc_tensor_pack(tensor, name);
    return write_file(path, bytes, true, error);
}
