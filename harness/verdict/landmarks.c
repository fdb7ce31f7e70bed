#include "harness/verdict/landmarks.h"

static const size_t ROOM = 48 << 20;

typedef struct {
    const char *name; /* in the subject */
    QcTensor *own, *expected;
} Landmark;

struct QcLandmarks {
    const QcGraph *subject;
    bool *points;
    GArray *kept;
    size_t bytes;
};

static void clear_landmark(void *pointer) {
    qc_tensor_unref(((Landmark *)pointer)->own);
    qc_tensor_unref(((Landmark *)pointer)->expected);
}

static size_t bytes_of(const Landmark *landmark) {
    return qc_tensor_bytes(landmark->own) + (landmark->expected ? qc_tensor_bytes(landmark->expected) : 0);
}

QcLandmarks *qc_landmarks_new(const QcPlan *subject) {
    QcLandmarks landmarks = {subject->graph, qc_starting_points(subject),
                             g_array_new(FALSE, FALSE, sizeof(Landmark))};
    g_array_set_clear_func(landmarks.kept, clear_landmark);
    return g_memdup2(&landmarks, sizeof landmarks);
}

void qc_landmarks_free(QcLandmarks *landmarks) {
    g_array_unref(landmarks->kept);
    g_free(landmarks->points);
    g_free(landmarks);
}

void qc_landmarks_see(QcLandmarks *landmarks, const QcSegment *segment, const QcTensor *expected,
                      const QcTensor *own) {
    if (!landmarks->points[segment->subject_value])
        return;
    bool is_held_alike = segment->view.rank == 0 && own->dtype == expected->dtype &&
                         qc_shape_equal(own->shape, expected->shape);
    Landmark landmark = {landmarks->subject->values[segment->subject_value]->name, qc_tensor_ref(own),
                         is_held_alike ? qc_tensor_ref(expected) : NULL};
    g_array_append_val(landmarks->kept, landmark);
    /* The earliest go, since they spare the least work. */
    for (landmarks->bytes += bytes_of(&landmark); landmarks->bytes > ROOM;
         g_array_remove_index(landmarks->kept, 0))
        landmarks->bytes -= bytes_of(&g_array_index(landmarks->kept, Landmark, 0));
}

typedef enum { BY_UNDONE = 1, BY_KEPT = 2 } Reached;

static int reach_of(int culprit, const bool *undone) {
    return culprit == QC_NONE ? 0 : undone[culprit] ? BY_UNDONE : BY_KEPT;
}

/* By value of the culprits' graph: which kinds of them lie behind it. */
static int *trace(const QcCulprits *culprits, const bool *undone) {
    const QcGraph *graph = culprits->graph;
    int *reached = g_new(int, graph->n_values + 1);
    for (int value = 0; value < graph->n_values; value++)
        reached[value] = reach_of(culprits->values[value].culprit, undone);
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        int behind = reach_of(culprits->roles[n].culprit, undone);
        for (int i = 0; i < node->n_inputs; i++)
            behind |= node->inputs[i] == QC_NONE ? 0 : reached[node->inputs[i]];
        for (int i = 0; i < node->n_outputs; i++)
            if (node->outputs[i] != QC_NONE)
                reached[node->outputs[i]] |= behind;
    }
    return reached;
}

void qc_landmarks_give(const QcLandmarks *landmarks, const QcCulprits *culprits, const bool *undone,
                       const QcGraph *trial, QcRerun *rerun) {
    g_autofree int *reached = trace(culprits, undone);
    for (guint i = 0; i < landmarks->kept->len; i++) {
        const Landmark *landmark = &g_array_index(landmarks->kept, Landmark, i);
        int value = qc_graph_find_value(culprits->graph, landmark->name),
            same = qc_graph_find_value(trial, landmark->name);
        if (value == QC_NONE || same == QC_NONE)
            continue;
        const QcTensor *known = !(reached[value] & BY_UNDONE) ? landmark->own
                                : !(reached[value] & BY_KEPT) ? landmark->expected
                                                              : NULL;
        if (known)
            qc_rerun_give(rerun, 0, same, known);
    }
}
