#include "harness/tools/hunt/sketch.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "reference/kernels/base/eval.h"
#include "reference/ops.h"

enum { MAX_ELEMENTS = 4096, MAX_RANK = 6, LARGEST_VALUE = 1000000 };

QcSketch *qc_sketch_new(QcRandom *random) {
    QcSketch *s = g_new(QcSketch, 1);
    *s = (QcSketch){random, qc_graph_new("hunt"), qc_frame_new(64), .tip = QC_NONE};
    s->side = qc_roll(s, 2, 5);
    s->slips = (int)qc_pick(s, "0|4|8|16");
    return s;
}

void qc_sketch_free(QcSketch *s) {
    qc_graph_free(s->graph);
    qc_frame_free(s->values);
    g_free(s);
}

int qc_roll(QcSketch *s, int64_t low, int64_t high) {
    return (int)qc_random_int(s->random, low, MAX(low, high));
}

bool qc_odds(QcSketch *s, int percent) {
    return qc_roll(s, 0, 99) < percent;
}

bool qc_slip(QcSketch *s) {
    return qc_odds(s, s->slips);
}

static char *choose(QcSketch *s, const char *choices) {
    g_auto(GStrv) each = g_strsplit(choices, "|", -1);
    return g_strdup(*choices ? each[qc_roll(s, 0, (int)g_strv_length(each) - 1)] : "");
}

double qc_pick(QcSketch *s, const char *numbers) {
    g_autofree char *number = choose(s, numbers);
    return g_ascii_strtod(number, NULL);
}

int qc_any_axis(QcSketch *s, int rank) {
    return qc_roll(s, -rank, rank - 1);
}

int64_t qc_any_side(QcSketch *s) {
    return qc_odds(s, 60) ? s->side : qc_roll(s, 1, 6);
}

QcShape qc_any_shape(QcSketch *s, int rank) {
    QcShape shape = {rank};
    for (int i = 0; i < rank; i++)
        shape.dims[i] = i < rank - 3 ? qc_roll(s, 1, 2) : qc_any_side(s);
    return shape;
}

QcShape qc_any_order(QcSketch *s, int rank) {
    QcShape order = {rank};
    for (int i = 0; i < rank; i++) {
        int other = qc_roll(s, 0, i);
        order.dims[i] = order.dims[other];
        order.dims[other] = i;
    }
    return order;
}

QcShape qc_any_broadcast(QcSketch *s, int value) {
    QcShape full = qc_shape_of(s, value);
    bool one_axis = qc_odds(s, 60), enlarges = qc_odds(s, 15);
    QcShape shape = qc_shape_filled(qc_roll(s, 0, full.rank + enlarges), 1);
    int kept = qc_roll(s, 1, shape.rank);
    for (int back = 1; back <= shape.rank; back++) {
        int64_t size = qc_dim_from_end(full, back);
        if (one_axis ? back == kept : qc_odds(s, 60))
            shape.dims[shape.rank - back] = size == 1 && enlarges ? s->side : size;
    }
    return shape;
}

QcShape qc_shape_of(const QcSketch *s, int value) {
    return s->values->at[value]->shape;
}

QcShape qc_shape_filled(int rank, int64_t size) {
    QcShape shape = {CLAMP(rank, 0, QC_MAX_RANK)};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = size;
    return shape;
}

QcShape qc_shape_permuted(QcShape shape, QcShape order) {
    QcShape permuted = {order.rank};
    for (int i = 0; i < order.rank; i++)
        permuted.dims[i] = shape.dims[order.dims[i]];
    return permuted;
}

QcShapeText qc_list_text(QcShape list) {
    QcShapeText out = {"["};
    size_t length = 1;
    for (int i = 0; i < list.rank; i++)
        length +=
            g_snprintf(out.text + length, sizeof out.text - length, "%s%" PRId64, i ? "," : "", list.dims[i]);
    g_strlcat(out.text, "]", sizeof out.text);
    return out;
}

static int add_value(QcSketch *s, const char *kind) {
    g_autofree char *name = g_strdup_printf("%s%d", kind, s->graph->n_values);
    int id = qc_graph_add_value(s->graph, name);
    if (id == s->values->count) {
        QcFrame *larger = qc_frame_new(2 * id);
        for (int i = 0; i < id; i++)
            larger->at[i] = qc_tensor_ref(s->values->at[i]);
        qc_frame_free(s->values);
        s->values = larger;
    }
    return id;
}

static void set_attribute(QcNode *node, const char *name, const char *value) {
    if (*value == '[') {
        g_auto(GStrv) items = g_strsplit(value + 1, ",", QC_MAX_RANK);
        QcShape list = {0};
        for (char **item = items; *item; item++)
            list.dims[list.rank++] = g_ascii_strtoll(*item, NULL, 10);
        qc_node_set_ints(node, name, list.dims, list.rank);
    } else if (g_ascii_isalpha(*value)) {
        qc_node_set_string(node, name, value);
    } else if (strchr(value, '.')) {
        qc_node_set_float(node, name, g_ascii_strtod(value, NULL));
    } else if (*value) {
        qc_node_set_int(node, name, g_ascii_strtoll(value, NULL, 10));
    }
}

static bool is_tame(const QcTensor *tensor) {
    bool tame =
        tensor && tensor->count > 0 && tensor->count <= MAX_ELEMENTS && tensor->shape.rank <= MAX_RANK;
    for (size_t i = 0; tame && qc_dtype_is_float(tensor->dtype) && i < tensor->count; i++)
        tame = fabs(qc_tensor_get(tensor, i)) <= LARGEST_VALUE;
    return tame;
}

static QcNode *add_node(QcSketch *s, const char *op, int n_outputs, const int *inputs, int n_inputs) {
    g_autofree char *kind = g_ascii_strdown(op, -1);
    g_autofree int *outputs = qc_ids_new(n_outputs);
    for (int i = 0; i < n_outputs; i++)
        outputs[i] = add_value(s, kind);
    while (n_inputs > 1 && inputs[n_inputs - 1] == QC_NONE)
        n_inputs--;
    return qc_graph_add_node(s->graph, op, NULL, inputs, n_inputs, outputs, n_outputs);
}

/* Once the sketch is spoiled, every node gives a small tensor, so that its family comes to an end. */
static int run(QcSketch *s, const QcNode *node) {
    s->spoiled = s->spoiled || !qc_node_eval(node, s->values, QC_AS_DECLARED, NULL);
    for (int i = 0; i < node->n_outputs; i++) {
        s->spoiled = s->spoiled || !is_tame(s->values->at[node->outputs[i]]);
        if (s->spoiled)
            qc_frame_take(s->values, node->outputs[i], qc_tensor_zeros(QC_F32, qc_shape_filled(4, 1)));
    }
    return node->outputs[0];
}

int qc_put_many(QcSketch *s, int n_outputs, const int *inputs, int n_inputs, const char *text) {
    g_auto(GStrv) words = g_strsplit(text, " ", -1);
    g_autofree char *op = choose(s, words[0]);
    QcNode *node = add_node(s, op, n_outputs, inputs, n_inputs);
    for (char **word = words + 1; *word; word++) {
        g_auto(GStrv) sides = g_strsplit(*word, "=", 2);
        g_autofree char *value = choose(s, sides[1]);
        set_attribute(node, sides[0], value);
    }
    return run(s, node);
}

int qc_put_like(QcSketch *s, const QcNode *model, const int *inputs) {
    QcNode *node = add_node(s, model->op, model->n_outputs, inputs, model->n_inputs);
    qc_node_copy_attributes(node, model);
    return run(s, node);
}

int qc_put(QcSketch *s, const int *inputs, int n_inputs, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return qc_put_many(s, 1, inputs, n_inputs, text);
}

int qc_put_pair(QcSketch *s, int a, const char *op, int b) {
    g_autofree char *chosen = choose(s, qc_slip(s) && qc_odds(s, 30) ? "Add|Sub|Mul|Div" : op);
    bool commutes = g_str_equal(chosen, "Add") || g_str_equal(chosen, "Mul");
    if (qc_slip(s) && qc_odds(s, 30))
        b = a;
    bool swaps = commutes ? qc_odds(s, 30) : qc_slip(s);
    return qc_put(s, QC_IDS(swaps ? b : a, swaps ? a : b), "%s", chosen);
}

int qc_put_with(QcSketch *s, int a, const char *op, double number) {
    if (qc_slip(s))
        number *= qc_pick(s, "-1|0.5|1.02|1.5|2");
    QcShape shape = qc_slip(s) ? qc_any_broadcast(s, a) : qc_shape_filled(qc_odds(s, 15), 1);
    QcTensor *tensor = qc_tensor_empty(s->values->at[a]->dtype, shape);
    bool varies = qc_odds(s, 50);
    for (size_t i = 0; i < tensor->count; i++)
        qc_tensor_set(tensor, i, number + (varies ? (double)(i % 3) : 0));
    return qc_put_pair(s, a, op, qc_put_tensor(s, tensor));
}

int qc_put_tensor(QcSketch *s, QcTensor *tensor) {
    int id = add_value(s, "c");
    qc_value_hold(s->graph->values[id], tensor);
    s->values->at[id] = qc_tensor_ref(tensor);
    return id;
}

int qc_put_fed(QcSketch *s, QcTensor *tensor) {
    int id = add_value(s, "x");
    qc_graph_set_type(s->graph, id, &(QcValue){.dtype = tensor->dtype, .shape = tensor->shape});
    qc_graph_mark_input(s->graph, id);
    s->values->at[id] = tensor;
    return id;
}

int qc_put_input(QcSketch *s, QcShape shape) {
    double mean = qc_pick(s, "0|0|0|-1|1"), deviation = qc_pick(s, "1|1|3");
    return qc_put_fed(s, qc_random_tensor(s->random, shape, mean, deviation));
}

int qc_put_weight(QcSketch *s, QcShape shape) {
    QcTensor *tensor = qc_random_tensor(s->random, shape, 0, 0.6);
    return qc_slip(s) ? qc_put_fed(s, tensor) : qc_put_tensor(s, tensor);
}

int qc_put_uniform(QcSketch *s, QcDtype dtype, QcShape shape, double low, double high) {
    QcTensor *tensor = qc_tensor_empty(dtype, shape);
    for (size_t i = 0; i < tensor->count; i++)
        qc_tensor_set(tensor, i,
                      qc_dtype_is_float(dtype) ? qc_random_uniform(s->random, low, high)
                                               : qc_roll(s, (int64_t)low, (int64_t)high));
    return qc_put_tensor(s, tensor);
}

int qc_put_number(QcSketch *s, double number) {
    return qc_put_tensor(s, qc_tensor_scalar(QC_F32, number));
}

int qc_put_ints(QcSketch *s, QcShape list) {
    return qc_put_tensor(s, qc_tensor_of_bytes(QC_I64, QC_SHAPE(list.rank), list.dims));
}

int qc_put_start(QcSketch *s, int min_rank, int max_rank) {
    if (s->tip == QC_NONE)
        return qc_put_input(s, qc_any_shape(s, qc_roll(s, min_rank, max_rank)));
    QcShape old = qc_shape_of(s, s->tip), shape = qc_shape_filled(CLAMP(old.rank, min_rank, max_rank), 1);
    if (shape.rank == old.rank)
        return s->tip;
    for (int back = 1; back <= old.rank; back++)
        shape.dims[MAX(shape.rank - back, 0)] *= qc_dim_from_end(old, back);
    return qc_put(s, QC_IDS(s->tip, qc_put_ints(s, shape)), "Reshape");
}
