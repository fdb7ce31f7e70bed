/* Replays a stretch with an edit. Only the edited steps and those after them run again. */
#include "harness/ladder/recorded/stretch.h"
#include "harness/ladder/rungs/kernel.h"
#include "reference/kernels/base/eval.h"

QcHypothesis qc_hypothesis(QcEdit edit, int scope) {
    return (QcHypothesis){edit, scope, .blamed = QC_NONE, .left = INFINITY};
}

static void charge(const QcStretch *stretch, const QcStep *step, const QcFrame *values, bool in_double) {
    const QcGraph *body = step->body;
    const QcTensor *output = body->n_outputs ? values->at[step->outputs[0]] : NULL;
    double elements = output ? (double)output->count : 0, weights = 0, products = 0;
    for (int n = 0; n < body->n_nodes; n++) {
        QcParameter weight;
        if (!qc_node_has(body->nodes[n], QC_OP_LAYER) ||
            !qc_parameter_of(body, body->nodes[n]->inputs[1], &weight))
            continue;
        QcShape shape = weight.stored->shape;
        weights += (double)weight.stored->count;
        products += elements * (double)weight.stored->count /
                    (double)MAX(shape.dims[MAX(qc_layer_weight_axis(body->nodes[n], shape.rank), 0)], 1);
    }
    stretch->recorded->work_left -= in_double
                                        ? products / 4 + 8 * weights + (4 * elements + 5e3) * body->n_nodes
                                        : products / 32 + weights / 4 + elements + 5e3;
}

/* What was recorded stays, though a step of the stretch may compute it too. */
static void put(const QcStretch *stretch, QcFrame *values, int value, QcTensor *tensor) {
    if (stretch->recorded->replaced[value] && value != stretch->tap->value)
        qc_tensor_unref(tensor);
    else
        qc_frame_take(values, value, tensor);
}

static bool run_step(const QcStretch *stretch, const QcStep *step, QcFrame *values, bool smooth) {
    g_autoptr(QcFrame) inputs = qc_step_inputs(step, values);
    g_autoptr(QcFrame) results = smooth ? qc_quirk_replay(step, inputs, &(QcEdit){.smooth = true}, NULL)
                                        : qc_frame_new(step->body->n_outputs);
    if (smooth ? !results : !step->kernel->run(step->kernel, inputs->at, results->at, NULL))
        return false;
    for (int i = 0; i < step->body->n_outputs; i++)
        put(stretch, values, step->outputs[i],
            qc_tensor_ref(results->at[smooth ? step->body->outputs[i] : i]));
    charge(stretch, step, values, smooth);
    return true;
}

bool qc_stretch_run(const QcStretch *stretch, QcFrame *values, bool smooth) {
    for (int s = 0; s < stretch->n_steps; s++)
        if (!run_step(stretch, stretch->steps[s], values, smooth))
            return false;
    return true;
}

static GArray *list_earlier(const QcStretch *stretch, const QcStep *step, const QcFrame *values) {
    enum { MOST = 16 };
    const QcGraph *graph = stretch->recorded->graph;
    GArray *list = g_array_new(FALSE, FALSE, sizeof(QcEarlier));

    for (ptrdiff_t s = step - stretch->recorded->plan->steps - 1; s >= 0 && list->len < MOST; s--) {
        const QcStep *before = &stretch->recorded->plan->steps[s];
        int value = before->body->n_outputs ? before->outputs[0] : QC_NONE;
        const QcTensor *tensor = value == QC_NONE ? NULL : values->at[value];
        if (!tensor || qc_ids_find(step->inputs, step->body->n_inputs, value) != QC_NONE)
            continue;
        QcEarlier earlier = {graph->values[value]->name, tensor, qc_written_qparams(graph, value)};
        g_array_append_val(list, earlier);
    }
    return list;
}

/* Many edits are tried at one step in a row, and all start from its unedited values. */
static const QcFrame *inner_values(const QcStretch *stretch, QcSpecimen *sample, int index, bool smooth) {
    const QcStep *step = stretch->steps[index];
    if (sample->step != index) {
        sample->step = index;
        g_clear_pointer(&sample->inner[0], qc_frame_free);
        g_clear_pointer(&sample->inner[1], qc_frame_free);
        g_clear_pointer(&sample->earlier, g_array_unref);
        sample->earlier = list_earlier(stretch, step, sample->values[0]);
    }
    if (!sample->inner[smooth]) {
        g_autoptr(QcFrame) inputs = qc_step_inputs(step, sample->values[smooth]);
        sample->inner[smooth] = qc_quirk_replay(step, inputs, &(QcEdit){.smooth = smooth}, NULL);
        charge(stretch, step, sample->values[0], true);
    }
    return sample->inner[smooth];
}

static bool is_in_scope(const QcStretch *stretch, const QcHypothesis *guess, int index) {
    const QcStep *step = stretch->steps[index];
    bool in_scope = guess->scope == QC_EVERY_KERNEL  ? !qc_node_is(step->body->nodes[0], "QuantizeLinear")
                    : guess->scope == QC_EVERY_LAYER ? qc_count_layers(step->body) > 0
                                                     : guess->scope == QC_EVERY_STEP || guess->scope == index;
    for (int n = 0; in_scope && stretch->recorded->is_data[step->outputs[0]] && n < step->body->n_nodes; n++)
        if (qc_edit_may_apply(&guess->edit, step->body->nodes[n]))
            return true;
    return false;
}

/* Where every element is a tie, as when GELU adds 127.5 steps, truncation is a fair way to break them. */
static void note_change(const QcStretch *stretch, QcHypothesis *guess, int index, const QcKernelCase *change,
                        const QcFrame *unedited) {
    guess->changed = true;
    guess->beyond_layers |= qc_count_layers(change->step->body) == 0;
    if (guess->edit.smooth ||
        (guess->blamed != QC_NONE && (!qc_quirk_is_legal(stretch->steps[guess->blamed], guess->story.cause) ||
                                      qc_quirk_is_legal(change->step, guess->story.cause))))
        return;
    bool may_tie = !qc_dtype_is_float(change->actual->dtype);
    g_autoptr(QcFrame) exact = may_tie && !unedited ? qc_exact_replay(change->step, change->inputs) : NULL;
    unedited = exact ? exact : unedited;
    if (!may_tie || !unedited || !qc_differs_only_at_ties(change, unedited))
        guess->blamed = index;
}

/* `values` has the step's outputs as they are without the edit. */
static void edit_step(const QcStretch *stretch, QcSpecimen *sample, QcHypothesis *guess, int index,
                      QcFrame *values) {
    const QcStep *step = stretch->steps[index];
    bool smooth = guess->edit.smooth && stretch->quantizes;
    const QcFrame *unedited = guess->scope == index ? inner_values(stretch, sample, index, smooth) : NULL;
    g_autoptr(QcFrame) inputs = qc_step_inputs(step, values);
    g_autoptr(QcFrame) inner = unedited ? qc_frame_copy(unedited) : qc_graph_bind(step->body, inputs->at);
    QcEdit edit = guess->edit;
    edit.fold = stretch->folds[index];
    edit.whole = stretch->recorded->plan->graph;
    edit.earlier = unedited ? sample->earlier : NULL;
    bool applied = qc_edit_replay(step->body, inner, &edit, &guess->story);
    if (applied || !unedited)
        charge(stretch, step, values, true);
    for (int i = 0; applied && i < step->body->n_outputs; i++) {
        const QcTensor *result = inner->at[step->body->outputs[i]], *before = values->at[step->outputs[i]];
        if (!before || (unedited && qc_tensor_equal(result, unedited->at[step->body->outputs[i]])))
            continue;
        g_autoptr(QcTensor) output = qc_tensor_cast(result, before->dtype);
        if (qc_tensor_equal(output, before))
            continue;
        for (size_t e = 0;
             !qc_dtype_is_float(before->dtype) && output->count == before->count && e < output->count; e++)
            guess->reach = fmax(guess->reach, fabs(qc_tensor_get(output, e) - qc_tensor_get(before, e)));
        note_change(stretch, guess, index, &(QcKernelCase){step, inputs, i, output}, unedited);
        put(stretch, values, step->outputs[i], qc_tensor_ref(output));
    }
}

QcTensor *qc_hypothesis_output(const QcStretch *stretch, QcSpecimen *sample, QcHypothesis *guess) {
    bool smooth = guess->edit.smooth && stretch->quantizes;
    if (!sample->values[smooth]) {
        g_autoptr(QcFrame) values = qc_frame_copy(sample->values[0]);
        if (!qc_stretch_run(stretch, values, true))
            return NULL;
        sample->values[smooth] = g_steal_pointer(&values);
    }
    const QcFrame *base = sample->values[smooth];
    g_autoptr(QcFrame) values = qc_frame_copy(base);
    for (int s = MAX(guess->scope, 0); s < stretch->n_steps; s++) {
        const QcStep *step = stretch->steps[s];
        bool stale = false;
        for (int i = 0; i < step->body->n_inputs; i++)
            stale |= values->at[step->inputs[i]] != base->at[step->inputs[i]];
        if (stale && !run_step(stretch, step, values, smooth))
            return NULL;
        if (is_in_scope(stretch, guess, s))
            edit_step(stretch, sample, guess, s, values);
    }
    const QcTensor *output = values->at[stretch->tap->value];
    return qc_shape_equal(output->shape, sample->recorded->shape) ? qc_tensor_cast(output, QC_F64) : NULL;
}

void qc_hypothesis_measure(const QcStretch *stretch, QcHypothesis *guess) {
    guess->left = 0;
    for (guint i = 0; i < stretch->samples->len && isfinite(guess->left); i++) {
        QcSpecimen *sample = stretch->samples->pdata[i];
        g_autoptr(QcTensor) output = qc_hypothesis_output(stretch, sample, guess);
        guess->left += qc_gaps(output, sample->recorded);
    }
    guess->left = guess->changed ? guess->left : INFINITY;
}

QcNodeCheck *qc_hypothesis_node(const QcStretch *stretch, const QcHypothesis *guess) {
    return qc_recorded_node_of(stretch->recorded, stretch->steps[guess->blamed]->outputs[0]);
}
