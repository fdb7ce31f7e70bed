/* What goes wrong with weights that are packed, or that have a scale for each block. */
#include <math.h>

#include "harness/ladder/causes/detectors.h"

enum { RUN = 16 }; /* the shortest block that tools make */

/* The form with the codes of each byte in reverse order, where a byte holds neighbours along that axis. */
static QcGraph *with_bytes_reversed(const QcForm *form, int axis) {
    const QcAffine *layer = form->comparison->actual;
    const QcTensor *stored = layer->weight.stored;
    bool is_flat = axis == stored->shape.rank - 1; /* then a byte may straddle two rows */
    size_t per_byte = 8 / qc_format(stored->dtype)->bits,
           stride = qc_shape_product(stored->shape, axis + 1, stored->shape.rank),
           length = is_flat ? stored->count : (size_t)stored->shape.dims[axis];
    QcTensor *codes = qc_tensor_empty(stored->dtype, stored->shape);
    for (size_t i = 0; i < stored->count; i++) {
        size_t along = i / stride % length, other = along ^ (per_byte - 1);
        qc_tensor_set(codes, i, qc_tensor_get(stored, other < length ? i + (other - along) * stride : i));
    }
    QcGraph *edited = qc_graph_copy(form->graph);
    edited->nodes[edited->values[layer->core->inputs[1]]->producer]->inputs[0] =
        qc_graph_add_constant(edited, "reversed", codes);
    return edited;
}

static bool explain_packing(const QcForm *form) {
    const QcParameter *weight = &form->comparison->actual->weight;
    for (int axis = 0; qc_dtype_is_packed(weight->stored->dtype) && axis < weight->stored->shape.rank;
         axis++) {
        g_autoptr(QcGraph) edited = with_bytes_reversed(form, axis);
        if (!qc_form_agrees(form, edited))
            continue;
        QcObservation *seen = qc_report(form->probe->check, form->probe->node, &QC_WEIGHT_LAYOUT,
                                        "the codes within each byte are swapped");
        qc_describe_mismatch(seen, form, &form->comparison->weights);
        qc_help(seen, "pack the first code into the lowest bits of a byte");
        qc_confirm(seen, form, "swapping them back", edited);
        return true;
    }
    return false;
}

typedef struct {
    double residual, rounding; /* that the lines leave, and that rounding to their slopes would */
    /* Of the runs that have a block before, their own, or one after: how many, and how far its scale is from
     * their slope. */
    double runs[3], misfit[3];
} Fit;

/* Replaces `weights` by the straight line from the codes to them, and gives its slope. */
static double fit_run(const double *codes, double *weights, int64_t count, Fit *fit) {
    double x = 0, y = 0, xx = 0, xy = 0, n = (double)count;
    for (int64_t i = 0; i < count; i++)
        x += codes[i], y += weights[i], xx += codes[i] * codes[i], xy += codes[i] * weights[i];
    double spread = n * xx - x * x, slope = spread > 0 ? (n * xy - x * y) / spread : 0;
    for (int64_t i = 0; i < count; i++) {
        double fitted = slope * (codes[i] - x / n) + y / n;
        fit->residual += pow(weights[i] - fitted, 2);
        fit->rounding += slope * slope / 12;
        weights[i] = fitted;
    }
    return slope;
}

static void fit_row(const QcComparison *comparison, int64_t channel, double *weights, Fit *fit) {
    const QcAffine *layer = comparison->actual;
    QcRows codes = layer->rows;
    codes.parameter = (QcParameter){layer->weight.stored, .axis = QC_NONE};
    g_autofree double *row = g_new0(double, 2 * layer->width);
    double *steps = row + layer->width;
    qc_rows_read(&codes, channel, 1, row, NULL);
    qc_affine_rows(layer, channel, 1, NULL, steps);
    qc_affine_rows(comparison->expected, channel, 1, weights, NULL);
    for (int64_t first = 0; first < layer->width; first += RUN) {
        double step = fabs(fit_run(row + first, weights + first, MIN(RUN, layer->width - first), fit));
        for (int shift = 0; shift < 3; shift++) {
            int64_t at = first + (shift - 1) * layer->weight.block;
            if (at < 0 || at >= layer->width)
                continue;
            fit->runs[shift]++;
            fit->misfit[shift] += fabs(steps[at] - step) / (steps[at] + step + G_MINDOUBLE);
        }
    }
}

/* A run's slope is known to a few percent, and the scales of two blocks differ by more. */
static const char *describe_grids(const Fit *fit) {
    static const char *const WORDS[] = {
        "the weight's scales stand one block early",
        "the weight's zero points are wrong or ignored, or its scales have lost their signs",
        "the weight's scales stand one block late"};
    for (int i = 0; i < 3; i++) {
        int shift = (i + 1) % 3;
        if (fit->misfit[shift] < 0.02 * fit->runs[shift])
            return WORDS[shift];
    }
    return "the weight's scales are not those of its blocks, as with another block size";
}

static bool explain_grids(const QcForm *form) {
    const QcComparison *comparison = form->comparison;
    const QcAffine *layer = comparison->actual;
    if (layer->weight.block < RUN ||
        layer->weight.axis == qc_layer_weight_axis(layer->core, layer->weight.stored->shape.rank))
        return false;
    g_autoptr(QcTensor) weights = qc_tensor_empty(QC_F64, QC_SHAPE(layer->channels, layer->width));
    Fit fit = {0};
    for (int64_t c = 0; c < layer->channels; c++) {
        double *row = (double *)weights->data + c * layer->width;
        if (comparison->weights.in_channel[c])
            fit_row(comparison, c, row, &fit);
        else
            qc_affine_rows(layer, c, 1, row, NULL);
    }
    /* Codes that were rounded to nearest leave the noise of rounding, or a little more where they are
     * pinned. */
    if (!(fit.residual < 1.5 * fit.rounding))
        return false;
    QcObservation *seen =
        qc_report(form->probe->check, form->probe->node, &QC_WEIGHT_QPARAMS, "%s", describe_grids(&fit));
    qc_describe_mismatch(seen, form, &comparison->weights);
    g_autoptr(QcGraph) edited = qc_form_with_layer(form, weights, comparison->expected->bias);
    qc_confirm(seen, form, "giving the same codes other scales and zero points", edited);
    return true;
}

/* Tuning, as by GPTQ, moves many weights by a step, and is not worth the search. */
static bool is_scrambled(const QcComparison *comparison) {
    return comparison->mismatch_noise > 4 * comparison->nearest_noise;
}

bool qc_explain_blocks(const QcForm *form) {
    const QcComparison *comparison = form->comparison;
    return comparison->actual && comparison->actual->weight.scale && comparison->beyond_a_step &&
           (explain_grids(form) || (is_scrambled(comparison) && explain_packing(form)));
}
