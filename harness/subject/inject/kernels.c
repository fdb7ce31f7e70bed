/* Faulty kernels. They share no arithmetic with the replays that must recognise them, except for the model of
 * saturation, which is tested against real hardware. */
#include <math.h>

#include "harness/subject/inject/plants.h"
#include "quantized/kernels/saturation.h"
#include "reference/kernels/base/eval.h"

typedef enum { SATURATE, PAD_WITH_ZERO, WRAP, TRUNCATE } Flaw;

typedef struct {
    QcKernel kernel;
    Flaw flaw;
    QcGraph *body;
    QcQparams output;
    QcLayer layer;
    QcSaturation *saturation;
} FaultyKernel;

static QcTensor *requantize(const FaultyKernel *faulty, const QcTensor *real) {
    QcQparams qparams = faulty->output;
    QcTensor *output = qc_tensor_empty(qparams.dtype, real->shape);
    for (size_t i = 0; i < real->count; i++) {
        double steps = qc_tensor_get(real, i) / qparams.scale;
        double level = (faulty->flaw == TRUNCATE ? floor(steps + 1e-9) : rint(steps)) + qparams.zero_point;
        if (faulty->flaw == WRAP && fabs(level) < INT32_MAX)
            ((uint8_t *)output->data)[i] = (uint8_t)(int32_t)level;
        else
            qc_tensor_set(output, i, level);
    }
    return output;
}

static bool run_faulty(QcKernel *kernel, QcTensor *const *inputs, QcTensor **outputs, GError **error) {
    const FaultyKernel *faulty = (FaultyKernel *)kernel;
    const QcGraph *body = faulty->body;
    g_autoptr(QcFrame) values = qc_graph_bind(body, inputs);
    for (int n = 0; n < body->n_nodes - 1; n++) {
        if (!qc_node_eval(body->nodes[n], values, QC_IN_DOUBLE, error))
            return false;
        g_autoptr(QcTensor) lost =
            faulty->saturation && body->nodes[n] == faulty->layer.core
                ? qc_saturation_error(faulty->saturation, inputs[faulty->layer.input], QC_PAIRS_BY_CHANNEL)
                : NULL;
        for (size_t i = 0; lost && i < lost->count; i++)
            ((double *)values->at[body->nodes[n]->outputs[0]]->data)[i] += qc_tensor_get(lost, i);
    }
    outputs[0] = requantize(faulty, values->at[body->nodes[body->n_nodes - 1]->inputs[0]]);
    return true;
}

static void free_faulty(QcKernel *kernel) {
    FaultyKernel *faulty = (FaultyKernel *)kernel;
    g_clear_pointer(&faulty->saturation, qc_saturation_free);
    qc_graph_free(faulty->body);
    g_free(faulty);
}

/* Pads the integers themselves, before they are dequantized. NULL if that would change nothing. */
static QcGraph *pad_integers(const QcGraph *body) {
    QcLayer layer;
    int count = 0;
    const int64_t *pads = qc_layer_of(body, &layer) && qc_node_is(layer.core, "Conv")
                              ? qc_node_ints(layer.core, "pads", &count)
                              : NULL;
    if (!pads || layer.input_qparams.zero_point == 0)
        return NULL;
    g_autoptr(QcTensor) widths = qc_tensor_zeros(QC_I64, QC_SHAPE(count + 4));
    for (int i = 0; i < count; i++)
        qc_tensor_set(widths, i + (i < count / 2 ? 2 : 4), (double)pads[i]);
    if (qc_tensor_max_abs(widths) == 0)
        return NULL;
    QcGraph *padded = qc_graph_copy_values(body);
    int amounts = qc_graph_add_constant(padded, "widths", g_steal_pointer(&widths));
    int integers =
        qc_graph_apply(padded, "Pad", "padded", QC_IDS(body->inputs[layer.input], amounts))->outputs[0];
    for (int n = 0; n < body->n_nodes; n++) {
        QcNode *node = qc_graph_copy_node(padded, body->nodes[n]);
        if (node->outputs[0] == layer.core->inputs[0])
            node->inputs[0] = integers;
        if (body->nodes[n] == layer.core)
            qc_node_remove_attribute(node, "pads");
    }
    return padded;
}

static bool swap_kernel(const QcSite *site, Flaw flaw) {
    if (site->first == site->end)
        return false;
    QcStep *step = &site->pipeline->plan->steps[site->pipeline->plan->step_of_node[site->first]];
    const QcNode *last = step->body->nodes[step->body->n_nodes - 1];
    QcQparams output;
    if (step->body->n_outputs != 1 || !qc_node_is(last, "QuantizeLinear") ||
        !qc_qparams_of_node(step->body, last, &output))
        return false;
    FaultyKernel *faulty = g_new(FaultyKernel, 1);
    *faulty = (FaultyKernel){{run_faulty, free_faulty, "plain"},
                             flaw,
                             flaw == PAD_WITH_ZERO ? pad_integers(step->body) : qc_graph_copy(step->body),
                             output};
    if (flaw == SATURATE && qc_layer_of(faulty->body, &faulty->layer))
        faulty->saturation = qc_saturation_new(&faulty->layer);
    bool fits = faulty->body && (flaw != SATURATE || faulty->saturation);
    QcKernel *unused = fits ? step->kernel : &faulty->kernel;
    step->kernel = fits ? &faulty->kernel : step->kernel;
    unused->free(unused);
    return fits;
}

bool qc_plant_saturation(const QcSite *site) {
    return swap_kernel(site, SATURATE);
}

bool qc_plant_zero_padding(const QcSite *site) {
    return swap_kernel(site, PAD_WITH_ZERO);
}

bool qc_plant_wraparound(const QcSite *site) {
    return swap_kernel(site, WRAP);
}

bool qc_plant_truncation(const QcSite *site) {
    return swap_kernel(site, TRUNCATE);
}
