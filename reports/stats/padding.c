#include "reports/stats/padding.h"

#include "reference/ops/traits.h"
#include "reference/passes/caches.h"
#include "reports/stats/attention.h"

enum { HEADS_RANK = 4 };

const QcValue *qc_lookup_table(const QcGraph *graph, const QcNode *node) {
    const QcValue *table = qc_node_is(node, "Gather") ? graph->values[node->inputs[0]] : NULL;
    const QcNode *writer = table ? qc_graph_producer(graph, node->inputs[0]) : NULL;
    return table && table->shape.rank == 2 && (table->constant || qc_node_has(writer, QC_OP_DEQUANTIZE))
               ? table
               : NULL;
}

static int find_tokens(const QcGraph *graph) {
    int tokens = QC_NONE;
    int64_t most = 0;
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcValue *table = qc_lookup_table(graph, graph->nodes[n]);
        int origin = table && table->shape.dims[0] > most ? graph->nodes[n]->inputs[1] : QC_NONE;
        while (qc_node_has(qc_graph_producer(graph, origin), QC_OP_CAST | QC_OP_RESHAPE))
            origin = qc_graph_producer(graph, origin)->inputs[0];
        if (table && qc_ids_find(graph->inputs, graph->n_inputs, origin) != QC_NONE &&
            graph->values[origin]->shape.rank == 2) {
            tokens = origin;
            most = table->shape.dims[0];
        }
    }
    return tokens;
}

/* With QC_NONE for `input`, any will do. */
static int first_attention(const QcGraph *graph, int input) {
    g_autofree bool *reached = g_new0(bool, graph->n_values + 1);
    if (input != QC_NONE)
        reached[input] = true;
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        bool reads = input == QC_NONE;
        for (int i = 0; i < node->n_inputs; i++)
            reads |= node->inputs[i] != QC_NONE && reached[node->inputs[i]];
        if (reads && qc_weighs_keys(graph, node))
            return node->outputs[0];
        if (reads && node->outputs[0] != QC_NONE)
            reached[node->outputs[0]] =
                !qc_node_has(node, QC_OP_LAYER | QC_OP_MEASURE) && !qc_lookup_table(graph, node);
    }
    return QC_NONE;
}

/* A decoder may have a mask for the encoder's states, whose length has the same name. */
static bool masks_another_sequence(const QcSequences *sequences, const QcValue *mask) {
    const QcGraph *graph = sequences->graph;
    if (sequences->tokens == QC_NONE || !mask->dim_names[1] ||
        mask->dim_names[1] == graph->values[sequences->tokens]->dim_names[1])
        return false;
    for (int i = 0; i < graph->n_inputs; i++) {
        const QcValue *other = graph->values[graph->inputs[i]];
        for (int axis = 1; other->shape.rank > 2 && axis < other->shape.rank; axis++)
            if (other->dim_names[axis] == mask->dim_names[1])
                return true;
    }
    return false;
}

static void find_mask(QcSequences *sequences) {
    const QcGraph *graph = sequences->graph;
    for (int i = 0; sequences->mask == QC_NONE && i < graph->n_inputs; i++) {
        const QcValue *input = graph->values[graph->inputs[i]];
        if (input->shape.rank == 2 && graph->inputs[i] != sequences->tokens &&
            !masks_another_sequence(sequences, input) && first_attention(graph, graph->inputs[i]) != QC_NONE)
            sequences->mask = graph->inputs[i];
    }
}

bool qc_sequences_find(const QcGraph *graph, const char *mask, QcSequences *sequences, GError **error) {
    *sequences = (QcSequences){graph, find_tokens(graph), QC_NONE, QC_NONE, QC_NONE};
    g_autoptr(GArray) caches = qc_graph_caches(graph);
    for (int i = graph->n_inputs - 1; i >= 0; i--)
        sequences->past = qc_cache_at_input(caches, i) ? graph->inputs[i] : sequences->past;
    if (!mask) {
        find_mask(sequences);
    } else if (!g_str_equal(mask, "none")) {
        int value = qc_graph_find_value(graph, mask);
        if (qc_ids_find(graph->inputs, graph->n_inputs, value) == QC_NONE ||
            graph->values[value]->shape.rank != 2)
            return qc_fail(error,
                           "mask: the model has no input '%s' of two axes; name one that is [batch, length], "
                           "or say none",
                           mask);
        sequences->mask = value;
    }
    sequences->attention = first_attention(graph, sequences->mask);
    return true;
}

/* Where each element of attention's weights lies: its sample, its query and its key. */
static QcShape as_pairs(const QcTensor *weights, int64_t rows) {
    int64_t queries = qc_dim_from_end(weights->shape, 2), keys = qc_dim_from_end(weights->shape, 1);
    return QC_SHAPE(rows, (int64_t)weights->count / MAX(rows * queries * keys, 1), queries, keys);
}

/* Some models mark the padding with ones. No query then attends to those. */
static bool marks_padding(const QcTensor *mask, const QcTensor *weights) {
    QcShape pairs = weights ? as_pairs(weights, mask->shape.dims[0]) : QC_SCALAR;
    if (!weights || pairs.dims[3] != mask->shape.dims[1] || pairs.dims[1] == 0)
        return false;
    double sums[2] = {0};
    for (int64_t row = 0; row < pairs.dims[0]; row++)
        for (int64_t pair = 0; pair < pairs.dims[2] * pairs.dims[3]; pair++) /* of the first head */
            sums[qc_tensor_get(mask, row * pairs.dims[3] + pair % pairs.dims[3]) != 0] +=
                qc_tensor_get(weights, qc_shape_product(pairs, 1, 4) * row + pair);
    return sums[1] == 0 && sums[0] > 0;
}

static void read_mask(QcPadding *padding, const QcTensor *mask, const QcTensor *weights) {
    g_autoptr(QcTensor) real = qc_tensor_empty(QC_BOOL, mask->shape);
    bool inverted = marks_padding(mask, weights);
    size_t count = 0;
    for (size_t i = 0; i < mask->count; i++) {
        double value = qc_tensor_get(mask, i);
        if (value != 0 && value != 1)
            return;
        qc_tensor_set(real, i, (value == 1) != inverted);
        count += (value == 1) != inverted;
    }
    padding->any = count > 0 && count < mask->count;
    padding->real = count > 0 ? g_steal_pointer(&real) : NULL;
}

static bool looks_ahead(const QcPadding *padding, const QcTensor *weights, int64_t rows) {
    QcShape pairs = as_pairs(weights, rows);
    int64_t queries = pairs.dims[2], past = pairs.dims[3] - queries;
    for (int64_t row = 0; queries == padding->length && past >= 0 && pairs.dims[1] > 0 && row < rows; row++)
        for (int64_t query = 0; query + 1 < queries; query++)
            if (qc_padding_is_real(padding, row, query) &&
                qc_tensor_get(weights,
                              (row * pairs.dims[1] * queries + query) * pairs.dims[3] + past + query + 1) > 0)
                return true;
    return false;
}

static const QcTensor *tensor_at(const QcFrame *values, int value) {
    return value == QC_NONE ? NULL : values->at[value];
}

QcPadding qc_padding_of(const QcSequences *sequences, const QcFrame *values) {
    const QcTensor *tokens = tensor_at(values, sequences->tokens), *mask = tensor_at(values, sequences->mask),
                   *past = tensor_at(values, sequences->past),
                   *weights = tensor_at(values, sequences->attention);
    int64_t held = past ? qc_dim_from_end(past->shape, 2) : 0;
    QcPadding padding = {sequences, .length = tokens ? tokens->shape.dims[1]
                                              : mask ? mask->shape.dims[1] - held
                                                     : 0};
    bool fits = mask && padding.length > 0 && mask->shape.dims[1] == held + padding.length &&
                (!tokens || tokens->shape.dims[0] == mask->shape.dims[0]);
    if (fits)
        read_mask(&padding, mask, weights);
    padding.causal = tokens && !(weights && looks_ahead(&padding, weights, tokens->shape.dims[0]));
    return padding;
}

void qc_padding_clear(QcPadding *padding) {
    g_clear_pointer(&padding->real, qc_tensor_unref);
    padding->any = false;
}

/* `size` is that of the axis, which ends where the mask does. */
static bool is_real_along(const QcPadding *padding, int64_t row, int64_t size, int64_t position) {
    return ((const uint8_t *)padding->real->data)[(row + 1) * padding->real->shape.dims[1] - size + position];
}

bool qc_padding_is_real(const QcPadding *padding, int64_t row, int64_t position) {
    return !padding->any || is_real_along(padding, row, padding->length, position);
}

/* A tensor's shape with the samples first, and which of its axes run over positions. */
typedef struct {
    QcShape shape;
    unsigned axes;
} Layout;

/* Sizes can coincide. So where the model leaves the length open, an axis of positions must be open too; and
 * where it does not, the last axis is taken for features, but in the scores of attention. */
static Layout layout_of(const QcPadding *padding, int value, QcShape shape) {
    const QcSequences *sequences = padding->sequences;
    int leader = sequences->mask != QC_NONE ? sequences->mask : sequences->tokens;
    QcShape declared = sequences->graph->values[value]->shape;
    Layout layout = {shape};
    if (leader == QC_NONE || shape.rank < 2 || declared.rank != shape.rank)
        return layout;
    QcShape input = sequences->graph->values[leader]->shape;
    int64_t rows = padding->real ? padding->real->shape.dims[0] : shape.dims[0];
    int64_t total = padding->real ? padding->real->shape.dims[1] : padding->length;
    bool open = input.dims[1] == QC_UNKNOWN;
    if (rows <= 0 || shape.dims[0] % rows != 0 ||
        (input.dims[0] == QC_UNKNOWN && declared.dims[0] != QC_UNKNOWN))
        return layout;
    if (shape.rank == 2 && padding->length > 1 && shape.dims[0] == rows * padding->length &&
        declared.dims[1] != QC_UNKNOWN)
        return (Layout){QC_SHAPE(rows, padding->length, shape.dims[1]), 1U << 1};
    for (int axis = 1; axis < shape.rank; axis++) {
        bool may = open ? declared.dims[axis] == QC_UNKNOWN
                        : axis + 1 < shape.rank || (shape.rank == HEADS_RANK && layout.axes >> (axis - 1));
        layout.axes |= (unsigned)(may && (shape.dims[axis] == padding->length || shape.dims[axis] == total))
                       << axis;
    }
    return layout;
}

int64_t qc_padding_earlier_tokens(const QcPadding *padding, int64_t row) {
    int64_t width = padding->real->shape.dims[1], count = 0;
    for (int64_t i = 0; i < width - padding->length; i++)
        count += qc_tensor_get_int(padding->real, (size_t)(row * width + i));
    return count;
}

bool qc_padding_has_positions(const QcPadding *padding, int value, QcShape shape) {
    Layout layout = layout_of(padding, value, shape);
    return layout.shape.rank == shape.rank && (layout.axes & 1U << 1) && shape.dims[1] == padding->length &&
           (!padding->real || shape.dims[0] == padding->real->shape.dims[0]);
}

/* `runs` are the real stretches of the last axis of positions. */
static void add_real_spans(const QcPadding *padding, Layout layout, int64_t row, int axis, size_t first,
                           const GArray *runs, GArray *spans) {
    int64_t size = layout.shape.dims[axis];
    size_t run = qc_shape_product(layout.shape, axis + 1, layout.shape.rank);
    bool is_last = layout.axes >> (axis + 1) == 0;
    for (guint i = 0; is_last && i < runs->len; i++)
        qc_spans_add(spans, first + g_array_index(runs, QcSpan, i).first * run,
                     first + g_array_index(runs, QcSpan, i).end * run);
    for (int64_t i = 0; !is_last && i < size; i++)
        if (!(layout.axes & 1U << axis) || is_real_along(padding, row, size, i))
            add_real_spans(padding, layout, row, axis + 1, first + i * run, runs, spans);
}

static GArray *real_spans(const QcPadding *padding, Layout layout) {
    if (layout.axes == 0)
        return NULL;
    GArray *spans = g_array_new(FALSE, FALSE, sizeof(QcSpan));
    size_t each = qc_shape_product(layout.shape, 1, layout.shape.rank);
    int64_t size = layout.shape.dims[g_bit_storage(layout.axes) - 1];
    for (int64_t i = 0; i < layout.shape.dims[0]; i++) {
        int64_t row = i / (layout.shape.dims[0] / padding->real->shape.dims[0]);
        g_autoptr(GArray) runs = g_array_new(FALSE, FALSE, sizeof(QcSpan));
        for (int64_t position = 0; position < size; position++)
            if (is_real_along(padding, row, size, position))
                qc_spans_add(runs, position, position + 1);
        add_real_spans(padding, layout, row, 1, i * each, runs, spans);
    }
    return spans;
}

GArray *qc_padding_spans(const QcPadding *padding, int value, QcShape shape) {
    return padding->any ? real_spans(padding, layout_of(padding, value, shape)) : NULL;
}

static QcTensor *fill(const QcPadding *padding, Layout layout, const QcTensor *tensor, double filler) {
    g_autoptr(GArray) spans = tensor->count ? real_spans(padding, layout) : NULL;
    if (!spans)
        return qc_tensor_ref(tensor);
    QcTensor *filled = qc_tensor_copy(tensor);
    g_autoptr(QcTensor) one = qc_tensor_scalar(tensor->dtype, filler);
    size_t size = qc_dtype_size(tensor->dtype);
    for (guint i = 0; i <= spans->len; i++) {
        size_t first = i > 0 ? g_array_index(spans, QcSpan, i - 1).end : 0,
               end = i < spans->len ? g_array_index(spans, QcSpan, i).first : tensor->count;
        qc_copy_strided((char *)filled->data + first * size, one->data, (int64_t)(end - first), 0,
                        (int64_t)size);
    }
    return filled;
}

QcTensor *qc_padding_fill(const QcPadding *padding, int value, const QcTensor *tensor, double filler) {
    bool may = padding->any && qc_dtype_is_float(tensor->dtype) && !qc_dtype_is_packed(tensor->dtype);
    return fill(padding, may ? layout_of(padding, value, tensor->shape) : (Layout){0}, tensor, filler);
}

QcTensor *qc_padding_clear_queries(const QcPadding *padding, int value, const QcTensor *tensor) {
    Layout layout =
        padding->any && tensor->shape.rank > 2 ? layout_of(padding, value, tensor->shape) : (Layout){0};
    unsigned queries = 1U << MAX(tensor->shape.rank - 2, 0), keys = queries << 1;
    layout.axes &= layout.axes & keys ? queries : ~0U;
    return fill(padding, layout, tensor, 0);
}
