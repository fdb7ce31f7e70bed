#include "harness/verdict/culprits.h"

#include <math.h>

#include "harness/ladder/bounds/form.h"
#include "quantized/passes.h"
#include "reference/kernels/base/layer.h"

/* What the layer's stored weights would be if they had not been rounded. */
static QcTensor *original_weights(const QcNodeCheck *node, const QcComparison *comparison) {
    /* A sound fused form has them folded already, so they need no copy. */
    bool is_folded = node->segment->fused && node->row->rungs[QC_RUNG_FUSION] == QC_RUNG_HELD;
    g_autoptr(QcAffine) fused = is_folded ? qc_affine_new(node->segment->fused, true) : NULL;
    const QcAffine *actual = comparison->actual, *expected = fused ? fused : comparison->expected;
    bool as_stored = !expected->weight.scale && expected->rows.run == actual->rows.run &&
                     expected->rows.per_group == actual->rows.per_group;
    for (int64_t c = 0; c < actual->channels; c++)
        as_stored &= actual->gain[c] == expected->gain[c];
    if (as_stored)
        return qc_tensor_reshape(expected->weight.stored, actual->weight.stored->shape);
    QcTensor *weights = qc_tensor_empty(QC_F32, actual->weight.stored->shape);
    g_autofree double *row = g_new(double, actual->width);
    for (int64_t c = 0; c < actual->channels; c++) {
        qc_affine_rows(comparison->expected, c, 1, row, NULL);
        for (int64_t i = 0; i < actual->width; i++)
            ((float *)weights->data)[qc_rows_index(&actual->rows, c, i)] =
                actual->gain[c] == 0 ? 0 : (float)(row[i] / actual->gain[c]);
    }
    return weights;
}

/* The bias is added after the layer, as it stands. */
static QcTensor *original_bias(const QcComparison *comparison) {
    const QcAffine *actual = comparison->actual;
    if (!actual->stored_bias.stored || actual->stored_bias.stored->count != (size_t)actual->channels)
        return NULL;
    QcTensor *bias = qc_parameter_real(&actual->stored_bias, QC_F64);
    for (int64_t c = 0; c < actual->channels; c++)
        ((double *)bias->data)[c] += comparison->expected->bias[c] - actual->bias[c];
    return bias;
}

typedef struct {
    QcCulprits *culprits;
    GHashTable *holders; /* by stored tensor: the values that have it as reals */
    QcReaders *readers;
} Parameters;

static bool is_rounded(const QcCulprits *culprits, const QcParameter *parameter) {
    return parameter->scale ? parameter->stored->dtype != QC_I32
                            : culprits->has_casts && qc_is_narrow_float(parameter->stored->dtype);
}

/* Gives its culprit; or QC_NONE if the graph lacks it, or it has one already. */
static int add_weight(const Parameters *all, const QcNodeCheck *node, const QcTensor *stored,
                      const QcTensor *original) {
    QcCulprits *culprits = all->culprits;
    const GArray *values = g_hash_table_lookup(all->holders, stored);
    if (!values || qc_culprit_of(culprits, g_array_index(values, int, 0)) != QC_NONE)
        return QC_NONE;
    for (guint i = 0; i < values->len; i++) {
        int value = g_array_index(values, int, i), writer = culprits->graph->values[value]->producer;
        QcCulpritRole *role = writer == QC_NONE ? NULL : &culprits->roles[writer];
        if (role)
            *role =
                (QcCulpritRole){culprits->count, node,
                                .original = qc_tensor_cast(original, culprits->graph->values[value]->dtype)};
        else
            culprits->values[value] = (QcCulpritValue){culprits->count, qc_tensor_cast(original, QC_F32)};
    }
    culprits->at[culprits->count] = (QcCulprit){node, QC_CULPRIT_WEIGHTS};
    return culprits->count++;
}

/* A bias that was corrected for the rounded weights would be wrong without them. Where something was
 * observed, it may be a fault instead, which undoing the weights must not hide. */
static void attach_bias(const Parameters *all, const QcNodeCheck *node, const QcAffine *layer,
                        const QcTensor *bias, int culprit) {
    const GArray *values = g_hash_table_lookup(all->holders, layer->stored_bias.stored);
    bool plain = node->seen->len == 0 && culprit != QC_NONE && values && values->len == 1;
    for (int64_t c = 0; plain && c < layer->channels; c++)
        plain = layer->gain[c] == 1;
    int value = plain ? g_array_index(values, int, 0) : QC_NONE;
    if (plain && qc_readers_sole(all->readers, value) != QC_NONE &&
        qc_culprit_of(all->culprits, value) == QC_NONE)
        all->culprits->values[value] = (QcCulpritValue){culprit, qc_tensor_cast(bias, QC_F32)};
}

static void add_layer(const Parameters *all, const QcNodeCheck *node, const QcComparison *comparison) {
    const QcAffine *layer = comparison->actual;
    g_autoptr(QcTensor) weights =
        is_rounded(all->culprits, &layer->weight) ? original_weights(node, comparison) : NULL;
    g_autoptr(QcTensor) bias = original_bias(comparison);
    int culprit = weights ? add_weight(all, node, layer->weight.stored, weights) : QC_NONE;
    if (bias && layer->stored_bias.scale && is_rounded(all->culprits, &layer->stored_bias))
        add_weight(all, node, layer->stored_bias.stored, bias);
    else if (bias)
        attach_bias(all, node, layer, bias, culprit);
}

static void find_weights(QcCulprits *culprits, const QcCheck *check) {
    const QcGraph *graph = culprits->graph;
    g_autoptr(GHashTable) holders = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
    g_autoptr(QcReaders) readers = qc_readers_new(graph);
    for (int value = 0; value < graph->n_values; value++) {
        QcParameter parameter;
        if (!qc_real_parameter_of(graph, value, &parameter))
            continue;

        if (!g_hash_table_contains(holders, parameter.stored))
            g_hash_table_insert(holders, (void *)parameter.stored, g_array_new(FALSE, FALSE, sizeof(int)));
        g_array_append_val(g_hash_table_lookup(holders, parameter.stored), value);
    }
    Parameters all = {culprits, holders, readers};
    for (QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++) {
        if (node->segment->unchanged)
            continue;
        const QcGraph *bare = node->segment->bare;
        const QcComparison *comparison = qc_subject_comparison(node);
        if (comparison->actual)
            add_layer(&all, node, comparison);
        for (int value = 0; value < bare->n_values; value++)
            if (g_hash_table_contains(comparison->originals, bare->values[value]->constant))
                add_weight(&all, node, bare->values[value]->constant,
                           g_hash_table_lookup(comparison->originals, bare->values[value]->constant));
    }
}

static int count_clamps(const QcGraph *graph, QcActivation *last) {
    int count = 0;
    for (int n = 0; n < graph->n_nodes; n++)
        count += qc_node_has(graph->nodes[n], QC_OP_CLAMP) && qc_activation_of(graph, graph->nodes[n], last);
    return count;
}

/* A tool drops a ReLU or a Clip that the range makes idle, so it must come back when the range goes. */
static void find_implied_limits(QcCulpritRole *role, QcQparams qparams) {
    QcActivation limits, other;
    if (count_clamps(role->owner->segment->source, &limits) >
            count_clamps(role->owner->segment->bare, &other) &&
        qc_qparams_low(qparams) >= limits.low - qparams.scale / 2 &&
        qc_qparams_high(qparams) <= limits.high + qparams.scale) {
        role->low = limits.low;
        role->high = limits.high;
    }
}

/* Joins quantizer `n` to those with its qparams from which `value` was only picked, moved or averaged. */
static void join_upstream(const QcGraph *graph, int *parent, int n, QcQparams qparams, int value, int depth) {
    const QcNode *writer = qc_graph_producer(graph, value);
    QcQparams earlier;
    if (qc_node_has(writer, QC_OP_DEQUANTIZE)) {
        int quantizer = graph->values[writer->inputs[0]]->producer;
        if (quantizer != QC_NONE && parent[quantizer] != QC_NONE &&
            qc_qparams_of_node(graph, graph->nodes[quantizer], &earlier) &&
            qc_qparams_equal(earlier, qparams))
            qc_sets_join(parent, n, quantizer);
    } else if (depth > 0 && qc_node_has(writer, QC_OP_MOVER | QC_OP_PICK | QC_OP_BLEND | QC_OP_CLAMP)) {
        for (int i = 0; i < (qc_node_has(writer, QC_OP_JOIN) ? writer->n_inputs : 1); i++)
            join_upstream(graph, parent, n, qparams, writer->inputs[i], depth - 1);
    }
}

static void find_quantizers(QcCulprits *culprits, const QcCheck *check) {
    enum { FURTHEST = 4 };
    const QcGraph *graph = culprits->graph;
    g_autofree int *parent = qc_ids_new(graph->n_nodes), *first_reader = qc_ids_new(graph->n_values),
                   *culprit_of = qc_ids_new(graph->n_nodes);
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        QcCulpritRole *role = &culprits->roles[n];
        QcQparams qparams;
        if (!qc_node_has(node, QC_OP_QUANTIZE) || !(role->owner = qc_culprits_owner(check, node)))
            continue;
        int *first = &first_reader[node->inputs[0]];
        parent[n] = *first = *first == QC_NONE ? n : *first;
        if (qc_qparams_of_node(graph, node, &qparams)) {
            find_implied_limits(role, qparams);
            join_upstream(graph, parent, n, qparams, node->inputs[0], FURTHEST);
        }
    }
    for (int n = 0; n < graph->n_nodes; n++) {
        int *culprit = parent[n] == QC_NONE ? NULL : &culprit_of[qc_set_of(parent, n)];
        if (culprit && *culprit == QC_NONE)
            culprits->at[ *culprit = culprits->count++] = (QcCulprit){culprits->roles[n].owner};
        if (culprit) {
            culprits->roles[n].culprit = *culprit;
            culprits->at[*culprit].last = culprits->roles[n].owner;
        }
    }
}

const QcNodeCheck *qc_culprits_owner(const QcCheck *check, const QcNode *node) {
    const QcPipeline *pipeline = check->pipeline;
    const char *name =
        node->outputs[0] == QC_NONE ? NULL : pipeline->quantized->values[node->outputs[0]]->name;
    return name ? qc_check_writer_of(check, qc_graph_find_value(pipeline->lowered, name)) : NULL;
}

QcCulprits *qc_culprits_new(const QcCheck *check) {
    const QcGraph *graph = check->pipeline->quantized;
    QcCulprits *culprits = g_new(QcCulprits, 1);
    *culprits =
        (QcCulprits){graph, 0, g_new(QcCulprit, graph->n_nodes + graph->n_values + 1),
                     g_new(QcCulpritRole, graph->n_nodes + 1), g_new(QcCulpritValue, graph->n_values + 1)};
    for (int value = 0; value < graph->n_values; value++)
        culprits->values[value] = (QcCulpritValue){QC_NONE};
    for (int n = 0; n < graph->n_nodes; n++)
        culprits->roles[n] = (QcCulpritRole){QC_NONE, .low = -INFINITY, .high = INFINITY};
    find_quantizers(culprits, check);
    qc_find_casts(culprits, check);
    find_weights(culprits, check);
    return culprits;
}

void qc_culprits_free(QcCulprits *culprits) {
    for (int n = 0; n < culprits->graph->n_nodes; n++)
        qc_tensor_unref(culprits->roles[n].original);
    for (int value = 0; value < culprits->graph->n_values; value++)
        qc_tensor_unref(culprits->values[value].original);
    g_free(culprits->values);
    g_free(culprits->roles);
    g_free(culprits->at);
    g_free(culprits);
}

int qc_culprit_of(const QcCulprits *culprits, int value) {
    const QcGraph *graph = culprits->graph;
    const QcNode *writer = qc_graph_producer(graph, value);
    if (value == QC_NONE)
        return QC_NONE;
    if (!qc_node_has(writer, QC_OP_DEQUANTIZE))
        return culprits->values[value].culprit;
    int quantizer = graph->values[writer->inputs[0]]->producer,
        culprit = culprits->roles[quantizer == QC_NONE ? graph->values[value]->producer : quantizer].culprit;
    return culprit == QC_NONE ? culprits->values[value].culprit : culprit;
}

const char *qc_culprit_kind(const QcCulprit *culprit) {
    return (const char *[]){"quantizer", "weights", "cast"}[culprit->kind];
}

const char *qc_culprits_noun(const QcCulprits *culprits) {
    bool quantizers = false;
    for (int c = 0; c < culprits->count; c++)
        quantizers |= culprits->at[c].kind == QC_CULPRIT_QUANTIZER;
    return !culprits->has_casts ? "quantizers and weights"
           : quantizers         ? "quantizers, casts and weights"
                                : "casts and weights";
}

char *qc_culprit_text(const QcCulprit *culprit) {
    if (culprit->kind == QC_CULPRIT_CAST)
        return g_strdup_printf("the cast of '%s' to float16", culprit->node->segment->tensor);
    if (culprit->last && culprit->last != culprit->node)
        return g_strdup_printf("the range that is shared from '%s' to '%s'", culprit->node->segment->tensor,
                               culprit->last->segment->tensor);
    return g_strdup_printf("the %s of '%s'", qc_culprit_kind(culprit), culprit->node->segment->tensor);
}

static int add_limit(QcGraph *graph, int like, double limit) {
    return isfinite(limit)
               ? qc_graph_add_constant(graph, "limit", qc_tensor_scalar(graph->values[like]->dtype, limit))
               : QC_NONE;
}

QcGraph *qc_culprits_undo(const QcCulprits *culprits, const bool *undone, bool to_run) {
    const QcGraph *old = culprits->graph;
    g_autoptr(QcGraph) graph = qc_graph_copy_values(old);
    g_autofree int *restored = qc_ids_new(old->n_nodes); /* by quantizer: what its first dequantizer became */
    for (int value = 0; value < old->n_values; value++) {
        const QcCulpritValue *parameter = &culprits->values[value];
        if (parameter->original && undone[parameter->culprit])
            qc_value_hold(graph->values[value],
                          qc_tensor_cast(parameter->original, old->values[value]->dtype));
    }
    for (int n = 0; n < old->n_nodes; n++) {
        const QcNode *node = old->nodes[n];
        int writer = qc_node_has(node, QC_OP_DEQUANTIZE) ? old->values[node->inputs[0]]->producer : QC_NONE;
        const QcCulpritRole *role = &culprits->roles[writer == QC_NONE ? n : writer];
        bool goes = role->culprit != QC_NONE && undone[role->culprit];
        if (qc_graph_constant(graph, node->outputs[0]))
            continue;
        if (goes && role->original) {
            qc_value_hold(graph->values[node->outputs[0]], qc_tensor_ref(role->original));
        } else if (goes && writer != QC_NONE && restored[writer] != QC_NONE) {
            qc_graph_add_node(graph, "Identity", node->name, &restored[writer], 1, node->outputs, 1);
        } else if (goes && writer != QC_NONE) {
            restored[writer] = node->outputs[0];
            int real = old->nodes[writer]->inputs[0],
                operands[] = {real, add_limit(graph, real, role->low), add_limit(graph, real, role->high)};
            int count = operands[2] != QC_NONE ? 3 : operands[1] != QC_NONE ? 2 : 1;
            qc_graph_add_node(graph, count > 1 ? "Clip" : "Identity", node->name, operands, count,
                              node->outputs, 1);
        } else {
            qc_graph_copy_node(graph, node);
        }
    }
    g_autoptr(QcGraph) widened = culprits->has_casts ? qc_undo_casts(culprits, graph, undone, to_run) : NULL;
    g_autoptr(QcGraph) finished = qc_graph_finish(widened ? widened : graph);
    return to_run ? qc_lower(finished) : g_steal_pointer(&finished);
}
