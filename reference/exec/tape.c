#include "reference/exec/tape.h"

#include "reference/kernels/base/eval.h"

enum { SMALL_BYTES = 1024, LARGE_SHARE = 16 };

typedef struct {
    int holds;   /* its readers that have never run are among them */
    GList *link; /* in the queue, while it is spent */
    QcShape shape;
} Slot;

struct QcTape {
    const QcPlan *plan;
    QcFrame *values;
    Slot *slots;
    bool *has_run, *is_due; /* by step */
    GQueue spent;
    size_t spent_bytes, slack;
    GArray *lent;
};

QcTape *qc_tape_new(const QcPlan *plan, QcTensor *const *inputs, size_t slack) {
    const QcGraph *graph = plan->graph;
    QcTape *tape = g_new(QcTape, 1);
    *tape = (QcTape){plan,
                     qc_graph_bind(graph, inputs),
                     g_new0(Slot, graph->n_values + 1),
                     g_new0(bool, plan->n_steps + 1),
                     g_new0(bool, plan->n_steps + 1),
                     .slack = slack,
                     g_array_new(FALSE, FALSE, sizeof(int))};
    for (int value = 0; value < graph->n_values; value++) {
        const QcTensor *given = tape->values->at[value];
        tape->slots[value] = (Slot){given != NULL, NULL, given ? given->shape : (QcShape){QC_UNKNOWN}};
    }
    for (int i = 0; i < graph->n_outputs; i++)
        tape->slots[graph->outputs[i]].holds++;
    for (const QcStep *step = plan->steps; step < plan->steps + plan->n_steps; step++)
        for (int i = 0; i < step->body->n_inputs; i++)
            tape->slots[step->inputs[i]].holds++;
    return tape;
}

void qc_tape_free(QcTape *tape) {
    if (!tape)
        return;
    g_queue_clear(&tape->spent);
    g_array_unref(tape->lent);
    qc_frame_free(tape->values);
    g_free(tape->slots);
    g_free(tape->has_run);
    g_free(tape->is_due);
    g_free(tape);
}

static void unqueue(QcTape *tape, int value) {
    g_queue_delete_link(&tape->spent, g_steal_pointer(&tape->slots[value].link));
    tape->spent_bytes -= qc_tensor_bytes(tape->values->at[value]);
}

void qc_tape_hold(QcTape *tape, int value) {
    if (tape->slots[value].holds++ == 0 && tape->slots[value].link)
        unqueue(tape, value);
}

void qc_tape_release(QcTape *tape, int value) {
    const QcTensor *tensor = tape->values->at[value];
    if (--tape->slots[value].holds > 0 || !tensor || qc_tensor_bytes(tensor) <= SMALL_BYTES)
        return;
    /* One that would push out many others goes first. */
    bool is_large = qc_tensor_bytes(tensor) > tape->slack / LARGE_SHARE;
    (is_large ? g_queue_push_head : g_queue_push_tail)(&tape->spent, GINT_TO_POINTER(value));
    tape->slots[value].link = is_large ? tape->spent.head : tape->spent.tail;
    tape->spent_bytes += qc_tensor_bytes(tensor);
    while (tape->spent_bytes > tape->slack) {
        int oldest = GPOINTER_TO_INT(g_queue_peek_head(&tape->spent));
        unqueue(tape, oldest);
        qc_frame_take(tape->values, oldest, NULL);
    }
}

/* Takes the tensor, which may be NULL. */
static void store(QcTape *tape, int value, QcTensor *tensor) {
    if (!tensor || tape->values->at[value]) {
        qc_tensor_unref(tensor);
        return;
    }
    tape->slots[value].shape = tensor->shape;
    qc_tape_hold(tape, value);
    tape->values->at[value] = tensor;
    qc_tape_release(tape, value);
}

static void add_writer(QcTape *tape, int value, GArray *steps) {
    int step = tape->values->at[value] ? QC_NONE : qc_plan_writer(tape->plan, value);
    if (step != QC_NONE && !tape->is_due[step]) {
        tape->is_due[step] = true;
        g_array_append_val(steps, step);
    }
}

/* In running order. Each holds its inputs, as it did before it first ran. */
static GArray *steps_towards(QcTape *tape, int value) {
    GArray *steps = g_array_new(FALSE, FALSE, sizeof(int));
    add_writer(tape, value, steps);
    for (guint next = 0; next < steps->len; next++) {
        int index = g_array_index(steps, int, next);
        const QcStep *step = &tape->plan->steps[index];
        for (int i = 0; i < step->body->n_inputs; i++) {
            if (tape->has_run[index])
                qc_tape_hold(tape, step->inputs[i]);
            add_writer(tape, step->inputs[i], steps);
        }
        tape->has_run[index] = false;
    }
    qc_ids_sort(steps);
    for (guint i = 0; i < steps->len; i++)
        tape->is_due[g_array_index(steps, int, i)] = false;
    return steps;
}

static bool run_step(QcTape *tape, int index, GError **error) {
    const QcStep *step = &tape->plan->steps[index];
    g_autoptr(QcFrame) inputs = qc_step_inputs(step, tape->values);
    g_autoptr(QcFrame) outputs = qc_frame_new(step->body->n_outputs);
    if (!step->kernel->run(step->kernel, inputs->at, outputs->at, error))
        return false;
    tape->has_run[index] = true;
    for (int i = 0; i < outputs->count; i++)
        store(tape, step->outputs[i], g_steal_pointer(&outputs->at[i]));
    for (int i = 0; i < inputs->count; i++)
        qc_tape_release(tape, step->inputs[i]);
    return true;
}

const QcTensor *qc_tape_get(QcTape *tape, int value, GError **error) {
    qc_tape_hold(tape, value);
    g_array_append_val(tape->lent, value);
    g_autoptr(GArray) steps = tape->values->at[value] ? NULL : steps_towards(tape, value);
    for (guint i = 0; steps && i < steps->len; i++)
        if (!run_step(tape, g_array_index(steps, int, i), error))
            return NULL;
    return tape->values->at[value];
}

void qc_tape_settle(QcTape *tape) {
    for (guint i = 0; i < tape->lent->len; i++)
        qc_tape_release(tape, g_array_index(tape->lent, int, i));
    g_array_set_size(tape->lent, 0);
}

const QcFrame *qc_tape_values(const QcTape *tape) {
    return tape->values;
}

QcShape qc_tape_shape(const QcTape *tape, int value) {
    return tape->slots[value].shape;
}
