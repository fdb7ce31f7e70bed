/* The steps by which another tool's file is paired. */
#include "harness/pairing/rescale.h"

/* A tensor that only the rescaled source has would mean nothing to the user. */
static const char **matches_of(const QcMatching *matching, const QcGraph *model, const QcGraph *quantized) {
    const char **matches = g_new0(const char *, matching->reference->n_values + 1);
    for (int value = 0; value < matching->candidate->n_values; value++) {
        int twin = matching->tensors[value].twin;
        if (twin != QC_NONE && qc_graph_find_value(model, matching->reference->values[twin]->name) != QC_NONE)
            matches[twin] =
                quantized->values[qc_graph_find_value(quantized, matching->candidate->values[value]->name)]
                    ->name;
    }
    return matches;
}

QcPairing *qc_pair_candidate(const QcJob *job, QcPipeline *pipeline, GError **error) {
    enum { FEWEST_SAMPLES = 2, MOST_SAMPLES = 4 };
    int64_t size = 0;
    g_autoptr(QcFrame) drawn =
        qc_batch_size(job->inputs, &size, error)
            ? qc_dataset_draw(job->inputs,
                              job->workload.is_heavy ? 1 : CLAMP(size, FEWEST_SAMPLES, MOST_SAMPLES), error)
            : NULL;
    g_autoptr(QcFrame) brief = drawn && job->workload.is_heavy ? qc_first_tokens(job->model, drawn) : NULL;
    const QcFrame *inputs = brief ? brief : drawn;
    g_autoptr(QcMatching) matching = inputs ? qc_matching_new(pipeline, inputs, error) : NULL;
    if (!matching)
        return NULL;
    g_autofree bool *disputed = g_new0(bool, matching->candidate->n_values + 1);
    QcGraph *rescaled = qc_rescale_source(pipeline->source, matching, disputed, pipeline->adaptations);
    if (rescaled) {
        g_clear_pointer(&matching, qc_matching_free);
        qc_pipeline_rescale(pipeline, job, rescaled);
        if (!(matching = qc_matching_new(pipeline, inputs, error)))
            return NULL;
    }
    g_autofree const char **matches = matches_of(matching, job->model, pipeline->quantized);
    qc_unmatch_moved_clamps(matching->reference, pipeline->quantized, matches);
    qc_unmatch_undone(matching, pipeline->quantized, disputed, matches);
    return qc_pairing_new(pipeline, matches, error);
}
