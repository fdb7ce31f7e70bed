#include "harness/run/keeper.h"

#include "harness/run/leaves.h"
#include "harness/run/outputs.h"
#include "harness/run/pass.h"
#include "reference/passes/caches.h"

/* In MiB. The tensors get what the statistics leave, less a margin for sizes that only a run can tell. */
enum { BUDGET = 256, MARGIN = 24, FOR_OTHERS = 16 };
static const double MEBIBYTE = 1 << 20, BYTES_OF_A_GROUP = 6 << 10;

static double elements_of(const QcCheck *check, const QcNodeCheck *node) {
    return qc_workload_elements(&check->job->workload, check->job->model, node->segment->tensor);
}

/* Of one sample, in every lane. */
static double bytes_of(const QcCheck *check, const QcNodeCheck *node) {
    double lanes = node->is_recorded ? 3 : 2;
    return elements_of(check, node) *
           (sizeof(float) + lanes * (double)qc_dtype_size(node->segment->view.dtype));
}

static double bytes_of_statistics(const QcCheck *check, const QcNodeCheck *node) {
    QcShape shape = check->pipeline->reference->values[node->segment->reference_value]->shape;
    int64_t channels = shape.rank < 2 ? 0 : MAX(shape.dims[shape.rank == 4 ? 1 : shape.rank - 1], 0);
    return BYTES_OF_A_GROUP + 2.0 * QC_CHANNEL_SUMS * sizeof(double) * (double)channels;
}

static bool afford(QcKeeper *keeper, const QcNodeCheck *node, double *room) {
    double bytes = node ? bytes_of(keeper->check, node) : 0;
    if (!node || keeper->chosen[node->segment->index] || bytes == 0 || bytes > *room)
        return false;
    *room -= bytes;
    return keeper->chosen[node->segment->index] = true;
}

QcKeeper qc_keeper_new(QcCheck *check, QcRunFolder *folder) {
    const QcSuite *suite = check->job->suite;
    const QcGraph *graph = check->pipeline->reference;
    QcKeeper keeper = {check, folder, folder ? suite->keep : 0, .room = (BUDGET - MARGIN) * MEBIBYTE};
    double all = 0, samples = (double)MIN(keeper.samples, qc_dataset_count(check->job->inputs));
    for (const QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++) {
        all += samples * bytes_of(check, node);
        keeper.room -= bytes_of_statistics(check, node);
    }
    if (!folder || suite->keep_is_given || all <= keeper.room)
        return keeper;
    keeper.samples = 1;
    if (all / samples <= keeper.room)
        return keeper;
    keeper.chosen = g_new0(bool, check->n_nodes + 1);
    g_autoptr(GArray) caches = qc_graph_caches(graph);
    for (int i = 0; i < graph->n_outputs; i++)
        if (!qc_cache_at_output(caches, i))
            afford(&keeper, qc_check_node_of(check, graph->values[graph->outputs[i]]->name), &keeper.room);
    double spare = MIN(FOR_OTHERS * MEBIBYTE, keeper.room / 4);
    keeper.room -= spare;
    for (const QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++)
        if (!node->segment->unchanged)
            afford(&keeper, node, &spare);
    return keeper;
}

void qc_keeper_clear(QcKeeper *keeper) {
    g_free(keeper->chosen);
}

double qc_keeper_least_bytes(const QcKeeper *keeper) {
    const QcCheck *check = keeper->check;
    double elements = 0;
    for (int n = 0; n < check->n_nodes; n++)
        if ((!keeper->chosen || keeper->chosen[n]) && !qc_leaves_hide(check, &check->nodes[n], "float"))
            elements += elements_of(check, &check->nodes[n]);
    return elements * sizeof(float) * (double)MIN(keeper->samples, qc_dataset_count(check->job->inputs));
}

bool qc_keeper_log(const QcKeeper *keeper, const QcNodeCheck *node, const char *lane, const QcBatch *batch,
                   int64_t number, const QcTensor *tensor, QcQparams qparams, GError **error) {
    if ((keeper->chosen && !keeper->chosen[node->segment->index]) ||
        qc_leaves_hide(keeper->check, node, lane))
        return true;
    g_autoptr(QcTensor) trimmed = qc_batch_trim(batch, tensor);
    return qc_run_folder_log(keeper->folder, node->segment->tensor, lane, number, trimmed, qparams, error);
}

/* A subject that cannot run has only the float lane. */
static bool log_node(const QcKeeper *keeper, QcPass *pass, const QcNodeCheck *node, GError **error) {
    const QcSegment *segment = node->segment;
    const QcFrame *floats = qc_pass_reach(pass, segment, error);
    g_autoptr(QcTensor) shadow = floats ? qc_pass_shadow(pass, segment, floats, NULL) : NULL;
    const QcTensor *held =
        floats ? qc_tape_get(qc_check_own_tape(pass->check), segment->subject_value, NULL) : NULL;
    g_autoptr(QcTensor) own = held ? qc_view_align(&segment->view, held) : NULL;
    return floats &&
           qc_keeper_log(keeper, node, "float", &pass->batch, 0, floats->at[segment->reference_value],
                         QC_UNQUANTIZED, error) &&
           (!shadow ||
            qc_keeper_log(keeper, node, "shadow", &pass->batch, 0, shadow, segment->view.qparams, error)) &&
           (!own ||
            qc_keeper_log(keeper, node, "quantized", &pass->batch, 0, own, segment->view.qparams, error));
}

static bool log_late(const QcKeeper *keeper, const QcGauge *gauge, const bool *late, GError **error) {
    QcCheck *check = keeper->check;
    QcPass pass = {check, gauge};
    bool logged = qc_dataset_read(check->job->inputs, 0, check->result->samples_kept, &pass.batch, error) &&
                  qc_pass_begin(&pass, 0, error);
    for (int n = 0; logged && n < check->n_nodes; n++) {
        logged = !late[n] || log_node(keeper, &pass, &check->nodes[n], error);
        qc_pass_leave(&pass, check->nodes[n].segment);
    }
    qc_pass_end(&pass);
    return logged;
}

bool qc_keeper_finish(QcKeeper *keeper, const QcGauge *gauge, GError **error) {
    QcCheck *check = keeper->check;
    QcResult *result = check->result;
    if (!keeper->folder || keeper->samples == check->job->suite->keep)
        return true;
    g_autofree bool *late = g_new0(bool, check->n_nodes + 1);
    bool any = false;
    int count = 0;
    for (QcSeverity severity = QC_SEVERITY_ERROR; keeper->chosen && severity < QC_SEVERITY_NOTE; severity++) {
        for (guint i = 0; i < result->findings->len; i++) {
            const QcFinding *finding = result->findings->pdata[i];
            const QcNodeCheck *node = finding->tensor ? qc_check_node_of(check, finding->tensor) : NULL;
            if (finding->severity == severity && afford(keeper, node, &keeper->room))
                any = late[node->segment->index] = true;
        }
    }
    for (int n = 0; n < check->n_nodes; n++)
        count += !keeper->chosen || keeper->chosen[n];
    g_ptr_array_add(result->notes, g_strdup_printf("to stay within %d MiB, the log has the whole tensors of "
                                                   "%d of the %d nodes, for the first sample; "
                                                   "--keep N logs every node for N samples",
                                                   BUDGET, count, check->n_nodes));
    return !any || log_late(keeper, gauge, late, error);
}
