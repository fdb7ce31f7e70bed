#include "harness/run/replay.h"

#include "harness/ladder.h"
#include "harness/run/rows.h"
#include "reports/render/terminal.h"
#include "reports/store/text.h"

enum { MIN_REPLAYED = 2, REPLAYED_IF_SMALL = 8, SMALL_MODEL_PARAMETERS = 1000000 };

/* A fault in an attention is explained from the tensors that went into it. */
static size_t slack_for(const QcPass *pass) {
    return pass->gauge->sequences.attention == QC_NONE ? 0 : 32 << 20;
}

typedef struct {
    QcPass pass;
    const QcChooser *chooser;
    QcBench *bench;
    int cut; /* nodes, in the pass that cut most */
} Replay;

static int samples_to_replay(const QcCheck *check, int64_t usual_size) {
    const QcGraph *graph = check->pipeline->source;
    size_t parameters = 0;
    for (int value = 0; value < graph->n_values; value++)
        parameters += graph->values[value]->constant ? graph->values[value]->constant->count : 0;
    if (check->job->workload.is_heavy)
        return 1;
    return parameters < SMALL_MODEL_PARAMETERS ? (int)CLAMP(usual_size, MIN_REPLAYED, REPLAYED_IF_SMALL)
                                               : MIN_REPLAYED;
}

/* Says whether some rows were enough. */
static bool descend_node(QcPass *pass, QcNodeCheck *node, const QcFrame *floats) {
    g_autoptr(QcTensor) actual = qc_pass_shadow(pass, node->segment, floats, NULL);
    g_auto(QcRowCut) cut = actual ? qc_cut_rows(pass, node->segment, floats, actual) : (QcRowCut){0};
    qc_ladder_descend(pass->check, node, cut.rows ? cut.floats : floats, cut.rows,
                      actual ? pass->shadow : NULL, cut.rows ? cut.actual : actual);
    return cut.rows != NULL;
}

/* At every node; or, for an `odd` sample, at those whose error stands out on it. */
static bool descend(Replay *replay, int64_t odd, GError **error) {
    QcCheck *check = replay->pass.check;
    int cut = 0;
    for (int n = 0; n < check->n_nodes; n++) {
        QcNodeCheck *node = &check->nodes[n];
        if (!node->segment->unchanged && (odd == QC_NONE || qc_chooser_odd_for(replay->chooser, n) == odd)) {
            const QcFrame *floats = qc_pass_reach(&replay->pass, node->segment, error);
            if (!floats)
                return false;
            cut += descend_node(&replay->pass, node, floats);
        }
        qc_pass_leave(&replay->pass, node->segment);
        qc_progress_show("replaying", n + 1, check->n_nodes);
    }
    replay->cut = MAX(replay->cut, cut);
    return true;
}

/* Each of the bench's trials is a run, so a heavy model gives it only its first tokens. */
static bool add_to_bench(Replay *replay, GError **error) {
    QcCheck *check = replay->pass.check;
    const QcBatch *batch = &replay->pass.batch;
    g_autoptr(QcFrame) brief =
        check->job->workload.is_heavy ? qc_first_tokens(check->pipeline->reference, batch->inputs) : NULL;
    g_autoptr(QcFrame) values = brief ? qc_plan_run(check->pipeline->reference_plan, brief->at,
                                                    (QcRunOptions){.keep_all = true}, NULL)
                                      : NULL;
    const QcFrame *floats = values ? values : qc_pass_finish(&replay->pass, error);
    if (floats)
        qc_bench_add(replay->bench, floats, batch);
    replay->bench->tokens = values ? QC_BRIEF_TOKENS : 0;
    check->result->samples_replayed += batch->samples;
    return floats != NULL;
}

/* Of the steps of decoding, the last has the longest cache. */
static bool replay_batch(Replay *replay, int64_t odd, GError **error) {
    int64_t steps = replay->pass.check->job->suite->decode;
    if (!qc_pass_begin(&replay->pass, slack_for(&replay->pass), error) || !descend(replay, odd, error) ||
        (odd == QC_NONE && !add_to_bench(replay, error)))
        return false;
    for (int64_t step = 0; step < steps; step++)
        if (!qc_pass_decode(&replay->pass, slack_for(&replay->pass), error))
            return false;
    return steps == 0 || descend(replay, odd, error);
}

static bool replay_all(Replay *replay, const GArray *chosen, int64_t size, bool odd, GError **error) {
    QcPass *pass = &replay->pass;
    for (int64_t done = 0; done < chosen->len; done += pass->batch.samples) {
        const int64_t *next = &g_array_index(chosen, int64_t, done);
        bool replayed = qc_dataset_gather(pass->check->job->inputs, next, MIN(size, chosen->len - done),
                                          &pass->batch, error) &&
                        replay_batch(replay, odd ? *next : QC_NONE, error);
        qc_pass_end(pass);
        if (!replayed)
            return false;
    }
    return true;
}

bool qc_replay_samples(QcCheck *check, const QcChooser *chooser, int64_t size, QcBench *bench,
                       GError **error) {
    int64_t usual_size = 0;
    if (!qc_batch_size(check->job->inputs, &usual_size, error))
        return false;
    int count = samples_to_replay(check, usual_size);
    g_autoptr(GArray) common = qc_chooser_common(chooser, count);
    g_autoptr(GArray) odd = qc_chooser_odd(chooser, common, count);
    if (common->len != 1 || g_array_index(common, int64_t, 0) != bench->landmarked)
        g_clear_pointer(&bench->landmarks, qc_landmarks_free);
    Replay replay = {{check, bench->gauge}, chooser, bench};
    if (!replay_all(&replay, common, size, false, error) || !replay_all(&replay, odd, 1, true, error))
        return false;
    if (replay.cut > 0)
        g_ptr_array_add(
            check->result->notes,
            g_strdup_printf(
                "the model is large, so the replay of %d node%s took %d rows: those with the extreme inputs "
                "and the largest errors, and others evenly spread; every parameter was compared",
                replay.cut, qc_plural(replay.cut), QC_REPLAYED_ROWS));
    return true;
}
