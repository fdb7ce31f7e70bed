/* Checks on the activation quantizers that need no samples. */
#include <math.h>

#include "harness/ladder/causes/detectors.h"

const QcCause QC_QPARAMS_MISMATCH = {
    "qparams-mismatch",
    "quantization",
    QC_MISTAKE,
    "the writer and a reader of one integer tensor disagree on its scale or zero point",
    "An integer tensor means nothing without its qparams. The node that wrote this one and a node that reads "
    "it hold different ones, so the reader sees values that are scaled or shifted. The finding is at the "
    "writer.",
    "give the reader the writer's scale and zero point, or requantize between them",
};

const QcCause QC_UNCALIBRATED = {
    "uncalibrated",
    "quantization",
    QC_MISTAKE,
    "a scale is the default of 1, zero, negative or not finite",
    "An observer that never saw data leaves a scale of 1, and one that saw an infinity leaves an infinite "
    "scale. A scale of 1 is reported only if it does not suit the data.",
    "run calibration data through this tensor's observer before converting",
};

bool qc_scale_is_usable(double scale) {
    return scale > 0 && isfinite(scale);
}

bool qc_scale_is_default(const QcCheck *check, double scale) {
    int powers = 0, exponent = 0;
    for (int n = 0; scale == 1 && n < check->n_nodes; n++) {
        double other = check->nodes[n].output.qparams.scale;
        powers += other == 1 ? 0 : frexp(other, &exponent) == 0.5 ? 1 : -1;
    }
    return scale == 1 && powers <= 0;
}

static void check_scale(QcCheck *check, QcNodeCheck *node, QcQparams qparams) {
    if (qc_scale_is_usable(qparams.scale) || qc_reported(node, &QC_UNCALIBRATED))
        return;
    /* What only moves integers inherits their scale. */
    for (guint i = 0; node && i < node->segment->inputs->len; i++) {
        const QcNodeCheck *input = qc_check_input_node(check, node, i);
        if (input && !qc_scale_is_usable(input->segment->view.qparams.scale))
            return;
    }
    QcObservation *seen = qc_report(check, node, &QC_UNCALIBRATED, "the tensor's scale is %g", qparams.scale);
    qc_detail(seen, "a scale must be positive and finite");
    if (isinf(qparams.scale))
        qc_help(seen, "the observer saw an infinity, as an attention mask holds; leave this tensor float");
}

static void check_reader(QcCheck *check, const QcNode *reader, int index, QcQparams read) {
    const QcGraph *graph = check->pipeline->lowered;
    QcQparams written = qc_written_qparams(graph, reader->inputs[0]);
    QcNodeCheck *writer = qc_check_owner_of(check, reader->inputs[0]);
    bool same = written.zero_point == read.zero_point &&
                fabs(written.scale - read.scale) <= 4 * qc_format(QC_F32)->epsilon * written.scale;
    if (written.dtype == QC_UNDEFINED || !qc_scale_is_usable(written.scale) || same)
        return;
    int segment = check->pairing->of_step[check->pipeline->plan->step_of_node[index]];
    QcNodeCheck *misled = segment == QC_NONE ? NULL : &check->nodes[segment];
    if (misled)
        misled->misled = true;
    if (qc_reported(writer, &QC_QPARAMS_MISMATCH) || qc_reported(writer, &QC_UNCALIBRATED))
        return;
    if (!qc_scale_is_usable(read.scale)) {
        check_scale(check, writer, read);
        return;
    }
    QcObservation *seen = qc_report(check, writer, &QC_QPARAMS_MISMATCH,
                                    "the tensor is read with another %s than it was written with",
                                    written.zero_point != read.zero_point ? "zero point" : "scale");
    qc_detail(seen, "written with scale %.6g and zero point %d; read with %.6g and %d", written.scale,
              written.zero_point, read.scale, read.zero_point);
    if (misled && misled != writer) {
        qc_detail(seen, "the reader is '%s' (%s)", misled->segment->tensor, misled->ops);
        seen->reader = misled;
        json_object_set_new(seen->account->evidence, "reader", json_string(misled->segment->tensor));
    }
    qc_figure(seen, "written_scale", written.scale);
    qc_figure(seen, "written_zero_point", written.zero_point);
    qc_figure(seen, "read_scale", read.scale);
    qc_figure(seen, "read_zero_point", read.zero_point);
}

void qc_check_qparams(QcCheck *check) {
    const QcGraph *graph = check->pipeline->lowered;
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        QcQparams qparams;
        if (!qc_qparams_of_node(graph, node, &qparams))
            continue;
        if (qc_node_is(node, "QuantizeLinear"))
            check_scale(check, qc_check_writer_of(check, node->outputs[0]), qparams);
        else
            check_reader(check, node, n, qparams);
    }
}
