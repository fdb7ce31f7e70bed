#include "harness/run/decode.h"

#include <string.h>

#include "harness/run/outputs.h"
#include "reference/passes/caches.h"

static int token_scores(const QcGauge *gauge) {
    for (int p = 0; p < gauge->n_parts; p++)
        if (gauge->parts[p].kind == QC_PART_TOKENS)
            return gauge->parts[p].value;
    return QC_NONE;
}

bool qc_decode_validate(const QcJob *job, const QcGauge *gauge, GError **error) {

    if (job->suite->decode == 0)
        return true;
    if (job->recording)
        return qc_fail(error,
                       "--decode does not go with --recorded; record one step, with its cache in the inputs");
    const QcSequences *sequences = &gauge->sequences;
    if (sequences->past == QC_NONE)
        return qc_fail(error,
                       "--decode: no input of the model is a key-value cache that an output extends; export "
                       "it with its past, and for a merged decoder set its switch to true in the inputs");
    if (sequences->tokens == QC_NONE || token_scores(gauge) == QC_NONE)
        return qc_fail(error, "--decode: the model must take token ids, and give scores over them");
    for (int i = 0; i < gauge->graph->n_inputs; i++) {
        const QcValue *input = gauge->graph->values[gauge->graph->inputs[i]];
        if (qc_cache_at_input(gauge->caches, i) && qc_dim_from_end(input->shape, 2) != QC_UNKNOWN)
            return qc_fail(error,
                           "--decode: the cache '%s' has a fixed length; export the model with open ones",
                           input->name);
    }
    return true;
}

static int64_t last_real(const QcPadding *padding, int64_t row) {
    int64_t position = padding->length - 1;
    while (position > 0 && !qc_padding_is_real(padding, row, position))
        position--;
    return position;
}

static QcTensor *next_tokens(const QcTensor *tokens, const QcTensor *scores, const QcPadding *padding) {
    int64_t rows = tokens->shape.dims[0], length = scores->shape.dims[1];
    g_autoptr(QcTensor) positions = qc_tensor_reshape(scores, QC_SHAPE(rows * length, scores->shape.dims[2]));
    QcTensor *next = qc_tensor_empty(tokens->dtype, QC_SHAPE(rows, 1));
    for (int64_t row = 0; row < rows; row++) {
        /* Some exports give the scores of the last position alone. */
        g_autoptr(QcTensor) last =
            qc_tensor_rows(positions, row * length + MIN(last_real(padding, row), length - 1), 1);
        qc_tensor_set(next, row, (double)qc_top_class(last));
    }
    return next;
}

/* Models disagree on where new tokens go in a cache that ends in padding, so a lone sample goes on
 * without. */
static QcTensor *without_padding(const QcTensor *tensor, int axis, const QcPadding *padding) {
    if (!padding->any || padding->real->shape.dims[0] != 1 ||
        tensor->shape.dims[axis] != (int64_t)padding->real->count)
        return qc_tensor_ref(tensor);
    QcShape shape = tensor->shape;
    size_t run = qc_shape_product(shape, axis + 1, shape.rank) * qc_dtype_size(tensor->dtype),
           length = padding->real->count;
    for (size_t position = 0; position < length; position++)
        shape.dims[axis] -= qc_tensor_get(padding->real, position) == 0;
    QcTensor *kept = qc_tensor_empty(tensor->dtype, shape);
    for (size_t from = 0, to = 0; length > 0 && from < qc_tensor_bytes(tensor); from += run) {
        if (qc_tensor_get(padding->real, from / run % length) == 0)
            continue;
        memcpy((char *)kept->data + to, (const char *)tensor->data + from, run);
        to += run;
    }
    return kept;
}

static QcTensor *next_cache(const QcTensor *expected, const QcTensor *own, const QcPadding *padding) {
    g_autoptr(QcTensor) cache =
        qc_tensor_cast(own && own->shape.rank == expected->shape.rank ? own : expected, expected->dtype);
    return without_padding(cache, cache->shape.rank - 2, padding);
}

/* With one more position, which is marked as the last real one is. */
static QcTensor *longer_mask(const QcTensor *mask, const QcPadding *padding) {
    g_autoptr(QcTensor) kept = without_padding(mask, 1, padding);
    int64_t rows = kept->shape.dims[0], width = kept->shape.dims[1];
    QcTensor *longer = qc_tensor_empty(mask->dtype, QC_SHAPE(rows, width + 1));
    for (int64_t row = 0; row < rows; row++) {
        double real =
            qc_tensor_get(mask, (row + 1) * mask->shape.dims[1] - padding->length + last_real(padding, row));
        for (int64_t i = 0; i <= width; i++)
            qc_tensor_set(longer, row * (width + 1) + i,
                          i < width ? qc_tensor_get(kept, row * width + i) : real);
    }
    return longer;
}

/* What else has a number for each token goes on from the last: positions by 1, and types as they are. */
static QcTensor *continued(const QcTensor *numbers, const QcPadding *padding, double step) {
    QcTensor *next = qc_tensor_empty(numbers->dtype, QC_SHAPE(numbers->shape.dims[0], 1));
    for (int64_t row = 0; row < numbers->shape.dims[0]; row++)
        qc_tensor_set(next, row,
                      qc_tensor_get(numbers, row * padding->length + last_real(padding, row)) + step);
    return next;
}

QcFrame *qc_decode_inputs(const QcGauge *gauge, const QcFrame *values, const QcFrame *own, GError **error) {
    const QcGraph *graph = gauge->graph;
    QcSequences found; /* the model heeds its mask, whatever --mask says */
    qc_sequences_find(graph, NULL, &found, NULL);
    g_auto(QcPadding) heeded = qc_padding_of(&found, values);
    const QcPadding *padding = &heeded;
    const QcTensor *tokens = values->at[gauge->sequences.tokens], *scores = values->at[token_scores(gauge)];
    if (scores->count == 0 || scores->shape.dims[0] != tokens->shape.dims[0]) {
        qc_fail(error, "--decode: the scores are %s, and must be [batch, length, tokens]",
                qc_shape_text(scores->shape).text);
        return NULL;
    }
    QcFrame *inputs = qc_frame_new(graph->n_inputs);
    for (int i = 0; i < graph->n_inputs; i++) {
        int value = graph->inputs[i];
        const QcTensor *before = values->at[value];
        const QcCache *cache = qc_cache_at_input(gauge->caches, i);
        bool by_token = before->shape.rank == 2 && before->shape.dims[0] == tokens->shape.dims[0] &&
                        before->shape.dims[1] >= padding->length;
        if (cache)
            inputs->at[i] = next_cache(values->at[graph->outputs[cache->output]],
                                       own ? own->at[cache->output] : NULL, padding);
        else if (value == gauge->sequences.tokens)
            inputs->at[i] = next_tokens(tokens, scores, padding);
        else if (by_token && value == found.mask)
            inputs->at[i] = longer_mask(before, padding);
        else if (qc_shape_equal(before->shape, tokens->shape) && !qc_dtype_is_float(before->dtype) &&
                 graph->values[value]->dim_names[1] == graph->values[gauge->sequences.tokens]->dim_names[1])
            inputs->at[i] = continued(before, padding, strstr(graph->values[value]->name, "type") == NULL);
        else
            inputs->at[i] = qc_tensor_ref(before);
    }
    return inputs;
}
