/* Activation quantizers whose qparams vary: by channel, or by batch, as a dynamic one's do. The forms are
 * compared without them, and no one scale describes them, so they are judged on the values of a replay. */
#include <math.h>

#include "harness/ladder/causes/detectors.h"

/* The quantizer whose integers this dequantizer reads, if the qparams of either vary; else NULL. */
static const QcNode *varying_writer(const QcGraph *graph, const QcNode *reader) {
    const QcNode *writer = qc_graph_producer(graph, qc_node_input(reader, 0));
    QcQparams qparams;
    if (!qc_node_has(reader, QC_OP_DEQUANTIZE) || !qc_node_has(writer, QC_OP_QUANTIZE) ||
        writer->outputs[0] != reader->inputs[0])
        return NULL;
    bool fixed = qc_qparams_of_node(graph, writer, &qparams) && qc_qparams_of_node(graph, reader, &qparams);
    return fixed ? NULL : writer;
}

/* The subject as far as those dequantizers; NULL if it has none. */
static QcGraph *up_to_readers(const QcGraph *subject) {
    g_autoptr(QcGraph) graph = NULL;
    for (int n = 0; n < subject->n_nodes; n++) {
        if (!varying_writer(subject, subject->nodes[n]))
            continue;
        if (!graph) {
            graph = qc_graph_copy(subject);
            graph->n_outputs = 0;
        }
        qc_graph_mark_output(graph, subject->nodes[n]->outputs[0]);
    }
    return graph ? qc_graph_prune(graph) : NULL;
}

static QcParameter as_written(const QcNode *writer, const QcFrame *values) {
    bool dynamic = qc_node_is(writer, "DynamicQuantizeLinear");
    const QcTensor *parts[3] = {values->at[writer->outputs[0]]};
    for (int i = 1; i < 3; i++) {
        int value = !dynamic                ? qc_node_input(writer, i)
                    : i < writer->n_outputs ? writer->outputs[i]
                                            : QC_NONE;
        parts[i] = value == QC_NONE ? NULL : values->at[value];
    }
    int axis = (int)qc_node_int(writer, "axis", 1);
    axis += axis < 0 ? parts[0]->shape.rank : 0;
    bool varies = parts[1] && parts[1]->count > 1;
    return (QcParameter){parts[0], parts[1], parts[2], varies ? axis : QC_NONE,
                         varies ? qc_node_int(writer, "block_size", 0) : 0};
}

static void check_reader(const QcProbe *probe, const QcValue *integers, const QcTensor *meant,
                         const QcTensor *read, double epsilon) {
    double signal = qc_energy(meant), noise = qc_distance(meant, read), allowed = 4 * epsilon;
    if (noise <= allowed * allowed * signal)
        return;
    QcNodeCheck *owner =
        qc_check_owner_of(probe->check, qc_graph_find_value(probe->check->pipeline->lowered, integers->name));
    owner = owner ? owner : probe->node;
    probe->node->misled = true;
    if (qc_reported(owner, &QC_QPARAMS_MISMATCH))
        return;
    QcObservation *seen =
        qc_report(probe->check, owner, &QC_QPARAMS_MISMATCH,
                  "'%s' is read with other qparams than it was written with", integers->name);
    qc_detail(seen, "as it is read, it keeps %.1f dB of what the writer's scale and zero point give",
              qc_sqnr_db(signal, noise));
    qc_figure(seen, "sqnr_db", qc_sqnr_db(signal, noise));
}

static void check_scales(const QcProbe *probe, const QcValue *integers, const QcTensor *scales) {
    for (size_t i = 0; scales && i < scales->count && !qc_reported(probe->node, &QC_UNCALIBRATED); i++)
        if (!qc_scale_is_usable(qc_tensor_get(scales, i)))
            qc_report(probe->check, probe->node, &QC_UNCALIBRATED, "the scale of '%s' is %g in channel %zu",
                      integers->name, qc_tensor_get(scales, i), i);
}

/* The use is described by the widest range that it has had. */
static void note_use(QcQuantizerUse *use, const QcParameter *written, const QcTensor *real,
                     const QcTensor *meant) {
    for (size_t i = 0; i < written->scale->count; i++) {
        double scale = qc_tensor_get(written->scale, i);
        if (qc_scale_is_usable(scale) && (use->qparams.dtype == QC_UNDEFINED || scale > use->qparams.scale))
            use->qparams =
                (QcQparams){written->stored->dtype, scale,
                            written->zero_point ? (int32_t)qc_tensor_get_int(written->zero_point, i) : 0};
    }
    qc_range_stats_add(&use->range, real, QC_UNQUANTIZED);
    int rank = real->shape.rank; /* images have their channels second, and sequences last */
    qc_error_stats_add(&use->error, real, meant, QC_UNQUANTIZED, rank < 2 ? QC_NONE : rank == 3 ? 2 : 1);
    use->signal += qc_energy(real);
    g_autofree double *steps = g_new(double, real->count + 1);
    qc_parameter_read(written, 0, real->count, NULL, steps);
    for (size_t i = 0; i < real->count; i++) {
        double error = fabs(((const double *)real->data)[i] - ((const double *)meant->data)[i]);
        bool clipped = error > 0.501 * steps[i];
        if (!isfinite(error))
            continue;
        use->range.clipped += clipped;
        *(clipped ? &use->range.clip_noise : &use->rounding_noise) += error * error;
    }
}

void qc_check_varying_quantizers(const QcProbe *probe) {
    g_autoptr(QcGraph) graph = up_to_readers(probe->node->segment->subject);
    g_autoptr(QcFrame) values = graph ? qc_replay_values(probe, graph) : NULL;
    g_autoptr(GHashTable) noted = values ? g_hash_table_new(NULL, NULL) : NULL;
    for (int n = 0; values && n < graph->n_nodes; n++) {
        const QcNode *reader = graph->nodes[n], *writer = varying_writer(graph, reader);
        QcParameter written = writer ? as_written(writer, values) : (QcParameter){0};
        if (!writer || !written.scale)
            continue;
        const QcValue *integers = graph->values[writer->outputs[0]];
        g_autoptr(QcTensor) real = qc_tensor_cast(values->at[writer->inputs[0]], QC_F64);
        g_autoptr(QcTensor) read = qc_tensor_cast(values->at[reader->outputs[0]], QC_F64);
        g_autoptr(QcTensor) meant = qc_parameter_real(&written, QC_F64);
        check_scales(probe, integers, qc_graph_constant(graph, qc_node_input(writer, 1)));
        check_scales(probe, integers, qc_graph_constant(graph, reader->inputs[1]));
        check_reader(
            probe, integers, meant, read,
            fmax(qc_format(graph->values[reader->inputs[1]]->dtype)->epsilon, qc_format(QC_F32)->epsilon));
        QcQparams fixed;
        if (!qc_qparams_of_node(graph, writer, &fixed) && g_hash_table_add(noted, (void *)writer))
            note_use(qc_inner_quantizer(probe->node, integers->name, QC_UNQUANTIZED), &written, real, meant);
    }
}
