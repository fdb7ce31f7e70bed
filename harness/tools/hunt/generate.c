/* Draws a family, and varies what lies around it: other families, further readers, open axes, quantizers. */
#include "harness/tools/hunt/generate.h"

#include <inttypes.h>
#include <math.h>

#include "harness/tools/hunt/families.h"
#include "harness/tools/hunt/quantize.h"
#include "harness/tools/hunt/restate.h"
#include "reference/kernels/base/eval.h"
#include "reference/ops.h"
#include "reference/passes.h"

static const QcFamily *const TABLES[] = {QC_LAYER_FAMILIES, QC_SPELLED_FAMILIES, QC_ALGEBRA_FAMILIES,
                                         QC_LAYOUT_FAMILIES, QC_INTEGER_FAMILIES};

int qc_hunt_family_count(void) {
    int count = 0;
    for (size_t t = 0; t < G_N_ELEMENTS(TABLES); t++)
        for (const QcFamily *family = TABLES[t]; family->name; family++)
            count++;
    return count;
}

static const QcFamily *family_at(int64_t number) {
    int64_t left = number % qc_hunt_family_count();
    for (size_t t = 0;; t++)
        for (const QcFamily *family = TABLES[t]; family->name; family++)
            if (left-- == 0)
                return family;
}

static void add_neighbour(QcSketch *s) {
    if (qc_odds(s, 15))
        s->tip = qc_step_any(s, qc_put_start(s, 2, 5));
    else if (qc_odds(s, 8))
        s->tip = family_at(qc_roll(s, 0, INT32_MAX))->draw(s);
}

/* A rewrite must keep a tensor from the middle of its pattern if something else needs it. */
static void add_reader(QcSketch *s) {
    int value = s->graph->nodes[qc_roll(s, 0, s->graph->n_nodes - 1)]->outputs[0];
    if (s->values->at[value]->dtype == QC_F32 && qc_odds(s, 50))
        value = qc_put(s, QC_IDS(value), "Neg|Relu|Identity");
    if (qc_ids_find(s->graph->outputs, s->graph->n_outputs, value) == QC_NONE)
        qc_graph_mark_output(s->graph, value);
}

static QcFrame *inputs_of(const QcSketch *s, const QcGraph *graph) {
    QcFrame *inputs = qc_frame_new(graph->n_inputs);
    for (int i = 0; i < graph->n_inputs; i++)
        inputs->at[i] = qc_tensor_ref(
            s->values->at[qc_graph_find_value(s->graph, graph->values[graph->inputs[i]]->name)]);
    return inputs;
}

static QcTensor *shaken(const QcTensor *tensor, QcRandom *random, double share) {
    const double ORDINARY = 30; /* what is larger is a mask, and says nothing of its neighbours */
    QcTensor *result = qc_tensor_copy(tensor);
    double terms = fmin(qc_tensor_max_abs(tensor), ORDINARY); /* a small result may be a sum of larger ones */
    for (size_t i = 0; i < tensor->count; i++) {
        double value = qc_tensor_get(tensor, i), shake = share * fmax(fabs(value), terms);
        qc_tensor_set(result, i, value + (qc_random_bits(random) & 1 ? shake : -shake));
    }
    return result;
}

/* Whether the outputs stay put when each result is off by several roundings. They do not where a sum cancels,
 * or a value lies at the edge of a comparison, and there two healthy runtimes may differ. */
static bool is_steady(const QcSketch *s, QcRandom random, double direction) {
    const double SHAKE = 1e-6, MAY_GROW = 100;
    const QcGraph *graph = s->graph;
    g_autoptr(QcFrame) values = qc_frame_copy(s->values);
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        if (!qc_node_eval(node, values, QC_AS_DECLARED, NULL))
            return false;
        const QcTensor *result = values->at[node->outputs[0]];
        if (result->dtype == QC_F32 &&
            !qc_node_has(node, QC_OP_MOVER | QC_OP_PICK | QC_OP_CLAMP | QC_OP_CAST))
            qc_frame_take(values, node->outputs[0], shaken(result, &random, direction * SHAKE));
    }
    for (int i = 0; i < graph->n_outputs; i++) {
        const QcTensor *before = s->values->at[graph->outputs[i]], *after = values->at[graph->outputs[i]];
        double allowed = SHAKE * MAY_GROW * qc_tensor_max_abs(before);
        for (size_t e = 0; e < before->count; e++)
            if (!(fabs(qc_tensor_get(before, e) - qc_tensor_get(after, e)) <= allowed))
                return false;
    }
    return true;
}

static bool is_sound(const QcSketch *s) {
    for (int i = 0; i < s->graph->n_outputs; i++)
        if (!qc_graph_producer(s->graph, s->graph->outputs[i]))
            return false;
    return !s->spoiled && is_steady(s, *s->random, 1) && is_steady(s, *s->random, -1);
}

/* An optimizer knows less about axes of open size, and may assume too much. */
static void open_axes(QcSketch *s, QcGraph *graph) {
    bool all = qc_odds(s, 40);
    for (int i = 0; i < graph->n_inputs; i++) {
        QcShape *shape = &graph->values[graph->inputs[i]]->shape;
        for (int axis = 0; axis < shape->rank; axis++)
            if (axis == 0 || (all && qc_odds(s, 60)))
                shape->dims[axis] = QC_UNKNOWN;
    }
}

static QcDrawn finish(QcSketch *s, const QcFamily *family) {
    g_autoptr(QcGraph) pruned = qc_graph_prune(s->graph);
    g_autoptr(QcGraph) graph =
        qc_graph_extract_run(pruned, 0, pruned->n_nodes, pruned->outputs, pruned->n_outputs);
    if (qc_odds(s, 20))
        open_axes(s, graph);
    g_autoptr(QcGraph) typed = qc_graph_copy(graph);
    bool usable = graph->n_inputs > 0 && qc_graph_infer(typed, NULL);
    for (int i = 0; usable && i < graph->n_outputs; i++) {
        const QcTensor *output =
            s->values->at[qc_graph_find_value(s->graph, graph->values[graph->outputs[i]]->name)];
        QcValue type = *typed->values[typed->outputs[i]];
        if (type.shape.rank == QC_UNKNOWN)
            type.shape = qc_shape_filled(output->shape.rank, QC_UNKNOWN);
        qc_graph_set_type(graph, graph->outputs[i], &(QcValue){.dtype = output->dtype, .shape = type.shape});
    }
    if (!usable)
        return (QcDrawn){0};
    int64_t opset = (int64_t)qc_pick(s, "12|13|13|17|17|18|19|21|21|21|22|23");
    QcGraph *stated = qc_restate(graph, opset);
    return (QcDrawn){stated ? stated : qc_graph_copy(graph), stated ? opset : QC_OPSET, inputs_of(s, graph),
                     family->name};
}

static QcDrawn attempt(QcRandom *random, const QcFamily *family) {
    g_autoptr(QcSketch) s = qc_sketch_new(random);
    add_neighbour(s);
    s->tip = family->draw(s);
    add_neighbour(s);
    /* Many rewrites leave alone a node that writes an output. */
    if (s->values->at[s->tip]->dtype == QC_F32 && qc_odds(s, 40))
        s->tip = qc_put(s, QC_IDS(s->tip), "Neg");
    qc_graph_mark_output(s->graph, s->tip);
    if (s->graph->n_nodes > 1 && qc_odds(s, 20))
        add_reader(s);
    if (!is_sound(s))
        return (QcDrawn){0};
    if (!qc_odds(s, family->quantized) || !qc_sketch_can_quantize(s))
        return finish(s, family);
    g_autoptr(QcSketch) quantized = qc_sketch_quantize(s);
    if (!quantized->spoiled && qc_odds(quantized, 15))
        add_reader(quantized);
    return quantized->spoiled ? (QcDrawn){0} : finish(quantized, family);
}

QcDrawn qc_hunt_draw(uint64_t seed, int64_t number) {
    g_autofree char *stream = g_strdup_printf("hunt %" PRId64, number);
    QcRandom random = qc_random_new(seed, stream);
    QcDrawn drawn = {0};
    while (!drawn.graph)
        drawn = attempt(&random, family_at(number));
    return drawn;
}

void qc_drawn_clear(QcDrawn *drawn) {
    g_clear_pointer(&drawn->graph, qc_graph_free);
    g_clear_pointer(&drawn->inputs, qc_frame_free);
}
