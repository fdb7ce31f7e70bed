#include "harness/run/pass.h"

#include "harness/run/decode.h"

static GArray *needs_of(const QcCheck *check, const QcSegment *segment) {
    GArray *values = g_array_append_val(g_array_new(FALSE, FALSE, sizeof(int)), segment->reference_value);
    for (guint i = 0; i < segment->inputs->len; i++)
        g_array_append_val(values, check->pairing->twin[g_array_index(segment->inputs, int, i)]);
    for (guint i = 0; i < segment->reference_steps->len; i++) {
        const QcStep *step =
            &check->pipeline->reference_plan->steps[g_array_index(segment->reference_steps, int, i)];
        g_array_append_vals(values, step->inputs, step->body->n_inputs);
        g_array_append_vals(values, step->outputs, step->body->n_outputs);
    }
    return values;
}

/* The weights of the first attention tell which way round a mask is, and whether tokens look ahead. */
static int telling_attention(const QcSequences *sequences) {
    return sequences->mask != QC_NONE || sequences->tokens != QC_NONE ? sequences->attention : QC_NONE;
}

/* Recordings and leaves are held against the reference after all its segments. */
static GArray *needs_at_the_end(const QcPass *pass) {
    const QcCheck *check = pass->check;
    const QcGraph *graph = check->pipeline->reference;
    GArray *values =
        g_array_append_vals(g_array_new(FALSE, FALSE, sizeof(int)), graph->outputs, graph->n_outputs);
    int attention = telling_attention(&pass->gauge->sequences);
    g_array_append_vals(values, &attention, attention != QC_NONE);
    for (guint j = 0; j < pass->gauge->joins->len; j++) {
        const QcNode *join = graph->nodes[g_array_index(pass->gauge->joins, int, j)];
        for (int i = 0; i < join->n_inputs; i++)
            g_array_append_vals(values, &join->inputs[i], join->inputs[i] != QC_NONE);
    }
    for (int n = 0; n < check->n_nodes; n++)
        if (check->leaves || check->nodes[n].is_recorded)
            g_array_append_val(values, check->nodes[n].segment->reference_value);
    return values;
}

static void for_each(QcTape *tape, GArray *values, void (*act)(QcTape *tape, int value)) {
    for (guint i = 0; i < values->len; i++)
        act(tape, g_array_index(values, int, i));
    g_array_unref(values);
}

static const QcFrame *compute(QcTape *tape, GArray *values, GError **error) {
    g_autoptr(GError) problem = NULL;
    for (guint i = 0; !problem && i < values->len; i++)
        qc_tape_get(tape, g_array_index(values, int, i), &problem);
    g_array_unref(values);
    if (!problem)
        return qc_tape_values(tape);
    g_propagate_error(error, g_steal_pointer(&problem));
    return NULL;
}

bool qc_pass_begin(QcPass *pass, size_t slack, GError **error) {
    QcCheck *check = pass->check;
    QcTape *tape = check->tape = qc_tape_new(check->pipeline->reference_plan, pass->batch.inputs->at, slack);
    pass->shadow = qc_frame_new(check->pipeline->lowered->n_values);
    for (int n = 0; n < check->n_nodes; n++)
        for_each(tape, needs_of(check, check->nodes[n].segment), qc_tape_hold);
    for_each(tape, needs_at_the_end(pass), qc_tape_hold);
    int attention = telling_attention(&pass->gauge->sequences);
    if (attention != QC_NONE && !qc_tape_get(tape, attention, error))
        return false;
    check->padding = qc_padding_of(&pass->gauge->sequences, qc_tape_values(tape));
    return true;
}

void qc_pass_end(QcPass *pass) {
    g_clear_pointer(&pass->check->tape, qc_tape_free);
    g_clear_pointer(&pass->check->own, qc_tape_free);
    g_clear_pointer(&pass->shadow, qc_frame_free);
    g_clear_pointer(&pass->batch.inputs, qc_frame_free);
    g_clear_pointer(&pass->own_inputs, qc_frame_free);
    qc_padding_clear(&pass->check->padding);
}

bool qc_pass_decode(QcPass *pass, size_t slack, GError **error) {
    const QcFrame *floats = qc_pass_finish(pass, error);
    QcFrame *inputs = floats ? qc_decode_inputs(pass->gauge, floats, NULL, error) : NULL;
    QcFrame *own =
        inputs && pass->own_outputs ? qc_decode_inputs(pass->gauge, floats, pass->own_outputs, NULL) : NULL;
    pass->earlier += pass->check->padding.length;
    qc_pass_end(pass);
    pass->batch.inputs = inputs;
    pass->own_inputs = own;
    if (inputs && qc_pass_begin(pass, slack, error) && qc_pass_finish(pass, error))
        return true;
    g_prefix_error(error, "while decoding: ");
    return false;
}

const QcFrame *qc_pass_reach(QcPass *pass, const QcSegment *segment, GError **error) {
    return compute(pass->check->tape, needs_of(pass->check, segment), error);
}

const QcFrame *qc_pass_finish(QcPass *pass, GError **error) {
    return compute(pass->check->tape, needs_at_the_end(pass), error);
}

void qc_pass_leave(QcPass *pass, const QcSegment *segment) {
    QcCheck *check = pass->check;
    for (guint i = 0; i < segment->inputs->len; i++)
        qc_frame_take(pass->shadow, g_array_index(segment->inputs, int, i), NULL);
    for (guint s = 0; s < segment->steps->len; s++) {
        const QcStep *step = &check->pipeline->plan->steps[g_array_index(segment->steps, int, s)];
        for (int i = 0; i < step->body->n_outputs; i++)
            qc_frame_take(pass->shadow, step->outputs[i], NULL);
    }
    for_each(check->tape, needs_of(check, segment), qc_tape_release);
    qc_tape_settle(check->tape);
    if (check->own)
        qc_tape_settle(check->own);
}

QcTensor *qc_pass_shadow(QcPass *pass, const QcSegment *segment, const QcFrame *floats, GError **problem) {
    const QcCheck *check = pass->check;
    for (guint i = 0; i < segment->inputs->len; i++) {
        int value = g_array_index(segment->inputs, int, i);
        qc_frame_take(pass->shadow, value,
                      qc_view_feed(&check->pairing->views[value], floats->at[check->pairing->twin[value]]));
    }
    for (guint i = 0; i < segment->steps->len; i++)
        if (!qc_step_run(&check->pipeline->plan->steps[g_array_index(segment->steps, int, i)], pass->shadow,
                         problem))
            return NULL;
    const QcTensor *constant = qc_graph_constant(check->pipeline->lowered, segment->subject_value);
    return qc_view_align(&segment->view, constant ? constant : pass->shadow->at[segment->subject_value]);
}
