#include "harness/trial/oracle.h"

#include <math.h>

#include "harness/ladder/bounds/probe.h"
#include "harness/verdict.h"
#include "quantized/import.h"
#include "quantized/kernels.h"
#include "quantized/passes.h"
#include "reference/passes.h"
#include "reference/tensor/random.h"

/* As on the kernel rung: in steps, how near a tie a value may go either way; and in epsilons, what a float32
 * kernel may add to a result, and a polynomial to one near 0. */
static const double TIE_WINDOW = 4e-3, OF_RESULT = 64, OF_POLYNOMIAL = 8;
static const double TERMS_COVERED = 256; /* by OF_RESULT; a longer sum errs more, as the root of its length */
static const double FOR_NAN = 1e3;

/* What a runtime may do to a layer's operand that the file leaves float. */
typedef enum { AS_IT_IS, STORED_COARSER, QUANTIZED_WHOLE, QUANTIZED_BY_ROW } Liberty;

struct QcOracle {
    QcGraph *graph, *lowered;
    QcPlan *exact;
    const QcFormat *precision;

    /* Made when the first variant is asked for. An Identity stands before each operand that has a liberty. */
    QcGraph *loose;
    QcPlan *plan;
    Liberty *liberties; /* by value */
    bool *is_data;
};

QcOracle *qc_oracle_new(QcStated model, const char *precision, GError **error) {
    g_autoptr(QcGraph) meaning = qc_stated_meaning(model, error);
    g_autoptr(QcGraph) folded = meaning ? qc_graph_fold(meaning, error) : NULL;
    QcGraph *graph = folded ? qc_qdq_import(folded, error) : NULL;
    if (!graph)
        return NULL;
    QcOracle *oracle = g_new0(QcOracle, 1);
    oracle->graph = graph;
    oracle->lowered = qc_lower(graph);
    oracle->exact = qc_plan_new(oracle->lowered, qc_kernel_exact);
    oracle->precision = precision ? qc_format_named(precision) : QC_WORKING_FORMAT;
    return oracle;
}

void qc_oracle_free(QcOracle *oracle) {
    if (!oracle)
        return;
    qc_plan_free(oracle->plan);
    qc_plan_free(oracle->exact);
    qc_graph_free(oracle->loose);
    qc_graph_free(oracle->lowered);
    qc_graph_free(oracle->graph);
    g_free(oracle->liberties);
    g_free(oracle->is_data);
    g_free(oracle);
}

const QcGraph *qc_oracle_graph(const QcOracle *oracle) {
    return oracle->graph;
}

static QcFrame *run(const QcPlan *plan, const QcFrame *inputs, QcRunOptions options, GError **error) {
    const QcGraph *graph = plan->graph;
    g_autoptr(QcFrame) values = qc_plan_run(plan, inputs->at, options, error);
    QcFrame *outputs = values ? qc_frame_new(graph->n_outputs) : NULL;
    for (int i = 0; outputs && i < outputs->count; i++) {
        const QcTensor *constant = qc_graph_constant(graph, graph->outputs[i]);
        outputs->at[i] = qc_tensor_ref(constant ? constant : values->at[graph->outputs[i]]);
    }
    return outputs;
}

QcFrame *qc_oracle_exact(const QcOracle *oracle, const QcFrame *inputs, GError **error) {
    return run(oracle->exact, inputs, (QcRunOptions){0}, error);
}

/* To use an integer kernel, runtimes quantize whichever operand of a layer the file has not. */
static Liberty liberty_of(const QcOracle *oracle, const bool *is_data, const QcNode *layer, int operand) {
    const QcGraph *graph = oracle->graph;
    int own = layer->inputs[operand], other = layer->inputs[1 - operand];
    if (!qc_dtype_is_float(graph->values[own]->dtype))
        return AS_IT_IS;
    if (!qc_node_has(qc_graph_producer(graph, own), QC_OP_DEQUANTIZE) &&
        qc_node_has(qc_graph_producer(graph, other), QC_OP_DEQUANTIZE)) {
        if (operand == 1 && !is_data[own])
            return QUANTIZED_WHOLE;
        if (operand == 0 && !is_data[other] && qc_node_has(layer, QC_OP_MATRIX))
            return QUANTIZED_BY_ROW;
    }
    return !is_data[own] && oracle->precision != QC_WORKING_FORMAT ? STORED_COARSER : AS_IT_IS;
}

/* The node that computed a value, past those that only hand on its elements. */
static const QcNode *origin_of(const QcGraph *graph, int value) {
    const QcNode *writer = qc_graph_producer(graph, value);
    while (qc_node_has(writer, QC_OP_MOVER | QC_OP_PICK) && !qc_node_has(writer, QC_OP_JOIN))
        writer = qc_graph_producer(graph, writer->inputs[0]);
    return writer;
}

/* What the runtime computes from parameters alone is rounded too, as long as it is more than moving them. */
static void mark_computed(const QcGraph *graph, bool *varies) {
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        bool computed = false;
        for (int i = 0; i < node->n_inputs && !qc_node_has(node, QC_OP_MEASURE); i++)
            computed |= node->inputs[i] != QC_NONE &&
                        (varies[node->inputs[i]] ||
                         (!qc_node_has(node, QC_OP_MOVER | QC_OP_PICK | QC_OP_CAST | QC_OP_IDENTITY) &&
                          qc_node_has(origin_of(graph, node->inputs[i]), QC_OP_DEQUANTIZE)));
        for (int i = 0; i < node->n_outputs; i++)
            if (node->outputs[i] != QC_NONE)
                varies[node->outputs[i]] |= computed;
    }
}

/* An output that folding has made a constant was computed, and so is no more exact than any other. */
static void loosen_folded_outputs(QcOracle *oracle) {
    QcGraph *loose = oracle->loose;
    for (int i = 0; i < loose->n_outputs; i++) {
        const QcValue *output = loose->values[loose->outputs[i]];
        if (!output->constant || !qc_dtype_is_float(output->dtype))
            continue;
        loose->outputs[i] =
            qc_graph_apply(loose, "Identity", "folded", QC_IDS(loose->outputs[i]))->outputs[0];
        qc_graph_set_type(loose, loose->outputs[i], output);
        oracle->liberties[loose->outputs[i]] = STORED_COARSER;
    }
}

static void loosen(QcOracle *oracle) {
    const QcGraph *graph = oracle->graph;
    QcGraph *loose = oracle->loose = qc_graph_copy_values(graph);
    g_autofree bool *is_data = qc_graph_data_values(graph);
    oracle->liberties = g_new0(Liberty, graph->n_values + 2 * graph->n_nodes + graph->n_outputs + 1);
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        int operands[] = {QC_NONE, QC_NONE};
        for (int i = 0; i < 2 && qc_node_has(node, QC_OP_LAYER); i++) {
            Liberty liberty = liberty_of(oracle, is_data, node, i);
            if (liberty == AS_IT_IS)
                continue;
            operands[i] = qc_graph_apply(loose, "Identity", "operand", QC_IDS(node->inputs[i]))->outputs[0];
            qc_graph_set_type(loose, operands[i], graph->values[node->inputs[i]]);
            oracle->liberties[operands[i]] = liberty;
        }
        QcNode *copy = qc_graph_copy_node(loose, node);
        for (int i = 0; i < 2; i++)
            if (operands[i] != QC_NONE)
                copy->inputs[i] = operands[i];
    }
    loosen_folded_outputs(oracle);
    oracle->is_data = qc_graph_data_values(loose);
    mark_computed(loose, oracle->is_data);
    oracle->plan = qc_plan_new(loose, qc_kernel_float);
}

typedef struct {
    const QcOracle *oracle;
    QcVariant variant;
    QcPassage *passage;
    QcFrame *unrounded; /* by a quantizer's output: what it was given */
} Run;

/* A tensor as doubles that may be changed, with its own stream of noise. */
typedef struct {
    QcTensor *tensor;
    double *at;
    QcRandom random;
    double sign;
} Draft;

static Draft draft_of(const Run *self, const QcTensor *tensor, int stream) {
    QcTensor *wide = qc_tensor_empty(QC_F64, tensor->shape);
    qc_tensor_read(tensor, 0, tensor->count, wide->data);
    uint64_t seed = (uint64_t)self->variant.seed << 32 | (uint32_t)stream;
    return (Draft){wide, wide->data, qc_random_new(seed, "noise"), self->variant.sign};
}

static double noise(Draft *draft) {
    return draft->sign * qc_random_uniform(&draft->random, -1, 1);
}

static void commit(Draft *draft, QcFrame *values, int value) {
    qc_frame_take(values, value, qc_tensor_cast(draft->tensor, values->at[value]->dtype));
    qc_tensor_unref(draft->tensor);
}

/* No rounding changes a sign, and a root or a logarithm must not see it do so. */
static double nudge(double value, double by) {
    return (value + by) * value > 0 ? value + by : 0;
}

/* A quantizer's scale at each element. Of scales by block, the largest stands for all. */
typedef struct {
    const QcTensor *scale;
    size_t inner;
    double largest;
} Steps;

static Steps steps_of(const QcNode *node, const QcFrame *values, QcShape shape) {
    const QcTensor *scale = values->at[node->inputs[1]];
    int axis = (int)qc_node_int(node, "axis", 1);
    bool by_axis = scale->count > 1 && qc_node_int(node, "block_size", 0) == 0;
    return (Steps){
        scale, by_axis ? qc_shape_product(shape, (axis < 0 ? axis + shape.rank : axis) + 1, shape.rank) : 0,
        qc_tensor_max_abs(scale)};
}

static double step_at(Steps steps, size_t index) {
    return steps.inner ? fabs(qc_tensor_get(steps.scale, index / steps.inner % steps.scale->count))
                       : steps.largest;
}

/* A runtime may add a table's error to its rounding. The noise has half the most that they reach together. */
double qc_quantizer_noise(const QcGraph *graph, const QcNode *quantizer) {
    const QcNode *origin = origin_of(graph, quantizer->inputs[0]);
    QcQparams before, after;
    if (qc_node_has(origin, QC_OP_DEQUANTIZE) && qc_qparams_of_node(graph, origin, &before) &&
        qc_qparams_of_node(graph, quantizer, &after) && before.scale == after.scale)
        return 0;
    return qc_node_has(origin, QC_OP_TRANSCENDENTAL | QC_OP_NORM)
               ? (0.5 + QC_POLICY[QC_TABLE_STEPS].value) / 2
               : 0.5;
}

/* ONNX does not say how a Resize of integers rounds, and ONNX Runtime's truncates. */
static double tie_window(const QcGraph *graph, const QcNode *quantizer) {
    const QcNode *origin = origin_of(graph, quantizer->inputs[0]);
    bool blends = qc_node_has(origin, QC_OP_RESAMPLE) &&
                  !g_str_equal(qc_node_string(origin, "mode", "nearest"), "nearest");
    return blends ? 0.5 - TIE_WINDOW : TIE_WINDOW;
}

/* Moves each dequantized value that was not clamped to where the variant would have it. */
static void round_again(Run *self, const QcNode *node, QcFrame *values) {
    const QcGraph *graph = self->oracle->loose;
    const QcNode *quantizer = qc_graph_producer(graph, node->inputs[0]);
    g_autoptr(QcTensor) given = qc_tensor_cast(self->unrounded->at[node->inputs[0]], QC_F64);
    Draft draft = draft_of(self, values->at[node->outputs[0]], node->inputs[0]);
    Steps steps = steps_of(node, values, given->shape);
    double window = tie_window(graph, quantizer), share = qc_quantizer_noise(graph, quantizer);
    for (size_t i = 0; i < given->count; i++) {
        double step = step_at(steps, i), rest = ((const double *)given->data)[i] - draft.at[i];
        bool clamped = !(fabs(rest) <= (0.5 + TIE_WINDOW) * step);
        if (self->variant.kind == QC_TIES)
            draft.at[i] += !clamped && draft.sign * rest > (0.5 - window) * step ? draft.sign * step : 0;
        else
            draft.at[i] += clamped ? 0 : rest;
        if (self->variant.kind == QC_NOISY)
            draft.at[i] = nudge(draft.at[i], share * step * noise(&draft));
    }
    commit(&draft, values, node->outputs[0]);
}

static void quantize_late(const Run *self, QcFrame *values, int value, Liberty liberty) {
    Draft draft = draft_of(self, values->at[value], value);
    size_t count = draft.tensor->count,
           row = liberty == QUANTIZED_BY_ROW ? (size_t)qc_dim_from_end(draft.tensor->shape, 1) : count;
    for (double *first = draft.at; first < draft.at + count; first += row) {
        double largest = 0;
        for (size_t i = 0; i < row; i++)
            largest = fmax(largest, fabs(first[i]));
        for (size_t i = 0; i < row; i++)
            first[i] = nudge(first[i], 0.5 * largest / qc_format(QC_I8)->max * noise(&draft));
    }
    commit(&draft, values, value);
}

/* Masks and counts are exact, and 1 - mask times the lowest float must stay 0. */
static bool is_whole(const Draft *draft) {
    for (size_t i = 0; i < draft->tensor->count; i++)
        if (draft->at[i] != rint(draft->at[i]))
            return false;
    return true;
}

static double terms_of(const QcNode *node, const QcFrame *values, size_t count) {
    const QcTensor *input = node && node->n_inputs > 0 ? values->at[node->inputs[0]] : NULL;
    if (input && qc_node_has(node, QC_OP_NORM | QC_OP_SOFTMAX))
        return (double)qc_shape_product(input->shape, MAX(MIN(2, input->shape.rank - 1), 0),
                                        input->shape.rank);
    return input ? (double)input->count / (double)MAX(count, 1) : 1;
}

/* `node` is NULL for an input, whose noise stands for that of the first sums. */
static void round_floats(const Run *self, const QcNode *node, QcFrame *values, int value) {
    const QcFormat *own = qc_format(values->at[value]->dtype),
                   *stored = qc_format_coarser(own, self->oracle->precision);
    Draft draft = draft_of(self, values->at[value], -1 - value);
    double length = sqrt(fmax(terms_of(node, values, draft.tensor->count) / TERMS_COVERED, 1));
    double relative = qc_rounding_share(stored, OF_RESULT * length, 1), absolute = qc_rounding_floor(own, 1);
    if (qc_node_has(node, QC_OP_LAYER | QC_OP_ANY_NORM | QC_OP_BLEND | QC_OP_RESAMPLE | QC_OP_COSTLY))
        absolute += relative * qc_mean_magnitude(draft.tensor) / 4;
    if (qc_node_has(node, QC_OP_TRANSCENDENTAL | QC_OP_ACTIVATION) && !qc_node_has(node, QC_OP_CLAMP))
        absolute += OF_POLYNOMIAL * QC_WORKING_FORMAT->epsilon;
    for (size_t i = 0, count = is_whole(&draft) && !qc_node_has(node, QC_OP_TRANSCENDENTAL)
                                   ? 0
                                   : draft.tensor->count;
         i < count; i++) {
        double moved = draft.at[i] + (absolute + relative * fabs(draft.at[i])) * noise(&draft);
        draft.at[i] = fabs(moved) <= own->max ? copysign(moved, draft.at[i]) : draft.at[i];
    }
    commit(&draft, values, value);
}

/* What an operator makes of a NaN is up to the runtime. */
static void meet_nans(const Run *self, QcFrame *values, int value) {
    Draft draft = draft_of(self, values->at[value], value);
    for (size_t i = 0; i < draft.tensor->count; i++) {
        self->passage->nan |= isnan(draft.at[i]);
        draft.at[i] = isnan(draft.at[i]) ? draft.sign * FOR_NAN : draft.at[i];
    }
    commit(&draft, values, value);
}

static bool visit(int index, QcFrame *values, void *data, G_GNUC_UNUSED GError **error) {
    Run *self = data;
    const QcOracle *oracle = self->oracle;
    const QcNode *node = oracle->loose->nodes[index];
    bool noisy = self->variant.kind == QC_NOISY;
    for (int i = 0; i < node->n_outputs; i++) {
        int value = node->outputs[i];
        Liberty liberty = value == QC_NONE ? AS_IT_IS : oracle->liberties[value];
        if (value == QC_NONE || !values->at[value] || (!oracle->is_data[value] && liberty == AS_IT_IS))
            continue;
        self->passage->elements += (double)values->at[value]->count;
        if (i == 0 && qc_node_has(node, QC_OP_QUANTIZE))
            qc_frame_take(self->unrounded, value, qc_tensor_ref(values->at[node->inputs[0]]));
        if (!qc_dtype_is_float(values->at[value]->dtype))
            continue;
        if (qc_node_has(node, QC_OP_DEQUANTIZE) && self->unrounded->at[node->inputs[0]])
            round_again(self, node, values);
        if (self->variant.kind == QC_TIES)
            meet_nans(self, values, value);
        if (noisy && liberty >= QUANTIZED_WHOLE)
            quantize_late(self, values, value, liberty);
        if (noisy && !qc_node_has(node, QC_OP_MOVER | QC_OP_PICK | QC_OP_CLAMP))
            round_floats(self, node, values, value);
    }
    return true;
}

QcFrame *qc_oracle_vary(QcOracle *oracle, const QcFrame *inputs, QcVariant variant, QcPassage *passage,
                        GError **error) {
    if (!oracle->loose)
        loosen(oracle);
    g_autoptr(QcFrame) unrounded = qc_frame_new(oracle->loose->n_values);
    g_autoptr(QcFrame) fed = qc_frame_copy(inputs);
    Run self = {oracle, variant, passage, unrounded};
    passage->elements = 0;
    for (int i = 0; variant.kind == QC_NOISY && i < fed->count; i++)
        if (qc_dtype_is_float(fed->at[i]->dtype))
            round_floats(&self, NULL, fed, i);
    return run(oracle->plan, fed, (QcRunOptions){.visit = visit, .data = &self}, error);
}
