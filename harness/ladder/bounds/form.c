#include "harness/ladder/bounds/form.h"

QcResidual qc_form_residual(const QcForm *form, const QcGraph *graph, const QcFormat *format) {
    g_autoptr(QcTensor) output = qc_replay(form->probe, graph, NULL);
    return qc_residual(form->probe, output, form->window, format);
}

bool qc_form_agrees(const QcForm *form, const QcGraph *edited) {
    g_autoptr(QcComparison) comparison = qc_compare_parameters(form->probe->node->segment->source, edited);
    if (comparison->unmatched)
        return qc_output_within_rounding(form->probe, edited, form->window);
    return qc_parameters_agree(comparison) &&
           qc_form_residual(form, comparison->restored, comparison->format).agrees;
}
