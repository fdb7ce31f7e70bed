/* Inputs on which a change of structure shows, whatever the samples hold. */
#include <math.h>

#include "harness/ladder/bounds/probe.h"
#include "reference/tensor/random.h"
#include "reference/tensor/simd.h"

static const double MASK_CONSTANT = 1e4; /* larger numbers mark positions, and are no limits */

/* The largest number at which the graph may bend or branch. */
static double largest_limit(const QcGraph *graph) {
    double limit = 0;
    for (int n = 0; n < graph->n_nodes; n++) {
        for (int i = 0;
             !qc_node_has(graph->nodes[n], QC_OP_ARITHMETIC | QC_OP_QDQ) && i < graph->nodes[n]->n_inputs;
             i++) {
            const QcTensor *constant = qc_graph_constant(graph, graph->nodes[n]->inputs[i]);
            if (constant && constant->count == 1 && qc_dtype_is_float(constant->dtype) &&
                qc_tensor_max_abs(constant) < MASK_CONSTANT)
                limit = fmax(limit, qc_tensor_max_abs(constant));
        }
    }
    return limit;
}

/* After an activation or a pool, a tool may rely on the values' range. After a layer, any value can come. */
static QcWindow span_of(const QcProbe *probe, int value, const QcRangeStats *seen, double limit) {
    const QcGraph *reference = probe->check->pipeline->reference;
    const QcNode *writer = qc_graph_producer(reference, value);
    bool is_free = !writer || qc_node_has(writer, QC_OP_LAYER | QC_OP_ANY_NORM) ||
                   (qc_node_has(writer, QC_OP_ARITHMETIC) && seen->min < 0 && seen->max > 0);
    double reach = 1.5 * fmax(fmax(-seen->min, seen->max), limit);
    QcWindow span = is_free ? (QcWindow){-reach, reach} : (QcWindow){seen->min, seen->max};
    const QcNodeCheck *node = qc_check_node_of(probe->check, reference->values[value]->name);
    QcWindow held = qc_window_of(node ? node->segment->view.qparams : QC_UNQUANTIZED);
    return (QcWindow){fmax(span.low, held.low), fmin(span.high, held.high)};
}

/* A mask has two values, and means nothing with others. */
static bool is_mask(const QcTensor *tensor, const QcRangeStats *seen) {
    bool two_values = true;
    for (size_t i = 0; two_values && i < tensor->count; i++)
        two_values = qc_tensor_get(tensor, i) == seen->min || qc_tensor_get(tensor, i) == seen->max;
    return two_values || seen->infinities > 0 || fmax(-seen->min, seen->max) >= MASK_CONSTANT;
}

QcFrame *qc_probe_inputs(const QcProbe *probe, const QcGraph *form) {
    const QcGraph *source = probe->node->segment->source;
    QcFrame *floats = qc_frame_copy(probe->floats);
    double limit = fmax(largest_limit(source), largest_limit(form));
    QcRandom random = qc_random_new(1, "probe");
    for (int i = 0; i < source->n_inputs; i++) {
        int value =
            qc_graph_find_value(probe->check->pipeline->reference, source->values[source->inputs[i]]->name);
        const QcTensor *real = probe->floats->at[value];
        QcRangeStats seen = {0};
        if (qc_dtype_is_float(real->dtype))
            qc_range_stats_add(&seen, real, QC_UNQUANTIZED);
        if (seen.count == 0 || is_mask(real, &seen))
            continue;
        QcWindow span = span_of(probe, value, &seen, limit);
        QcTensor *made = qc_tensor_empty(real->dtype, real->shape);
        span.high = fmax(span.high, span.low);
        for (size_t first = 0; first < made->count; first += QC_CHUNK) {
            double values[QC_CHUNK];
            size_t count = MIN((size_t)QC_CHUNK, made->count - first);
            for (size_t e = 0; e < count; e++)
                values[e] = qc_random_uniform(&random, span.low, span.high);
            qc_tensor_write(made, first, count, values);
        }
        qc_frame_take(floats, value, made);
    }
    return floats;
}
