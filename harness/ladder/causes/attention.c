/* Names what an attention does differently. A fused operator's attributes have no counterparts where the
 * other side is spelled out, so they are measured: both attentions are replayed whole, from the same
 * projections. */
#include <inttypes.h>
#include <math.h>

#include "harness/ladder/causes/detectors.h"

/* One side's replay. */
typedef struct {
    QcGraph *graph;
    QcFrame *values;
    QcTensor *scores; /* as its softmax gets them; NULL if it has none */
} Side;

static void clear_side(Side *side) {
    qc_graph_free(side->graph);
    qc_frame_free(side->values);
    qc_tensor_unref(side->scores);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Side, clear_side)

/* That of the last of its tensors which lies in one. */
static int attention_of(const QcCheck *check, const QcSegment *segment) {
    for (int n = segment->source->n_nodes - 1; n >= 0; n--) {
        int output = segment->source->nodes[n]->outputs[0];
        int value = output == QC_NONE ? QC_NONE
                                      : qc_graph_find_value(check->pipeline->reference,
                                                            segment->source->values[output]->name);
        if (value != QC_NONE && check->roles[value].attention != QC_NONE &&
            qc_dtype_is_float(segment->source->values[output]->dtype))
            return check->roles[value].attention;
    }
    return QC_NONE;
}

/* The attention's segments as one graph, with the output of the last. */
static QcGraph *join_segments(const QcCheck *check, int attention, bool of_subject) {
    QcGraph *whole = qc_graph_new("attention");
    int last = QC_NONE;
    g_autofree int *computed = qc_ids_new(check->pipeline->reference->n_values);
    for (const QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++) {
        const QcGraph *part = of_subject ? node->segment->bare : node->segment->source;
        if (attention_of(check, node->segment) != attention)
            continue;
        g_autofree int *inputs = qc_ids_new(part->n_inputs);
        for (int i = 0; i < part->n_inputs; i++) {
            const QcValue *input = part->values[part->inputs[i]];
            int known = computed[qc_graph_find_value(check->pipeline->reference, input->name)];
            inputs[i] = known == QC_NONE ? qc_input_named(whole, input) : known;
        }
        g_autofree int *ids = qc_graph_inline(whole, part, inputs);
        last = computed[node->segment->reference_value] = ids[part->outputs[0]];
    }
    qc_graph_mark_output(whole, last);
    return whole;
}

/* With all its rows, however few the node was given. */
static QcFrame *replay_whole(const QcProbe *probe, const QcGraph *whole) {
    return qc_replay_values(&(QcProbe){probe->check, probe->node, qc_tape_values(probe->check->tape)}, whole);
}

/* Only as far as the scores: with other heads, what follows may not even run. */
static Side replay_side(const QcProbe *probe, int attention, bool of_subject) {
    g_autoptr(QcGraph) whole = join_segments(probe->check, attention, of_subject);
    int softmax = 0;
    while (softmax < whole->n_nodes && !qc_node_has(whole->nodes[softmax], QC_OP_SOFTMAX))
        softmax++;
    if (softmax == whole->n_nodes)
        return (Side){0};
    whole->outputs[0] = whole->nodes[softmax]->inputs[0];
    Side side = {qc_graph_prune(whole)};
    side.values = replay_whole(probe, side.graph);
    const QcTensor *scores = side.values ? side.values->at[side.graph->outputs[0]] : NULL;
    side.scores =
        scores && scores->shape.rank > 2 && scores->count > 0 ? qc_scores_with_keys_hidden(scores) : NULL;
    return side;
}

/* Scores as [samples, heads, queries, keys]. */
static QcShape pairs_of(const QcTensor *scores, int64_t samples) {
    int64_t queries = qc_dim_from_end(scores->shape, 2), keys = qc_dim_from_end(scores->shape, 1);
    return QC_SHAPE(samples, (int64_t)scores->count / (samples * queries * keys), queries, keys);
}

/* How far the queries that are no padding see. */
typedef struct {
    int64_t ahead, behind; /* the most keys after and before a query's own */
    int64_t padded, seen;  /* pairs with a key that is padding, and all pairs */
} Sight;

static bool is_real(const QcPadding *padding, QcShape pairs, int64_t sample, int64_t query) {
    return !padding->any || pairs.dims[2] != padding->length || qc_padding_is_real(padding, sample, query);
}

static Sight sight_of(const QcPadding *padding, const QcTensor *scores, QcShape pairs) {
    Sight sight = {0};
    int64_t queries = pairs.dims[2], keys = pairs.dims[3];
    bool masks_keys = padding->any && padding->real && padding->real->shape.dims[1] == keys;
    for (int64_t row = 0; row < (int64_t)scores->count / keys; row++) {
        int64_t sample = row / queries / pairs.dims[1], own = row % queries + keys - queries;
        for (int64_t key = 0; is_real(padding, pairs, sample, row % queries) && key < keys; key++) {
            if (qc_tensor_get(scores, row * keys + key) == -INFINITY)
                continue;
            sight.seen++;
            sight.padded += masks_keys && qc_tensor_get(padding->real, sample * keys + key) == 0;
            sight.ahead = MAX(sight.ahead, key - own);
            sight.behind = MAX(sight.behind, own - key);
        }
    }
    return sight;
}

static char *compare_sight(Sight ours, Sight theirs) {
    if ((ours.ahead > 0) != (theirs.ahead > 0))
        return g_strdup(
            theirs.ahead
                ? "the causal mask is lost: tokens attend to later ones, and in the source they do not"
                : "the attention is causal, and the source's is not");
    if ((ours.padded > 0) != (theirs.padded > 0))
        return g_strdup(
            theirs.padded
                ? "the padding mask is lost: tokens attend to padding, and in the source they do not"
                : "the attention masks padding, and the source's does not");
    if (ours.behind != theirs.behind || ours.ahead != theirs.ahead)
        return g_strdup_printf("the attention's window spans %" PRId64 " tokens, and the source's %" PRId64,
                               theirs.behind + theirs.ahead + 1, ours.behind + ours.ahead + 1);
    return ours.seen == theirs.seen ? NULL
                                    : g_strdup_printf("the attention's mask lets %" PRId64
                                                      " pairs of tokens through, and the source's %" PRId64,
                                                      theirs.seen, ours.seen);
}

/* Whether what is left of `total` is no more than the rounding of constants. */
static bool is_rounding(const QcForm *form, double left, double total) {
    return left <=
           pow(qc_rounding_share(qc_format_coarser(form->comparison->format, qc_format(QC_F16)), 32, 4), 2) *
               total;
}

/* A softmax sees only how a query's scores differ from one another. */
static char *compare_scales(const QcForm *form, const QcTensor *ours, const QcTensor *theirs, QcShape pairs) {
    const double *a = ours->data, *b = theirs->data;
    double aa = 0, ab = 0, bb = 0;
    int64_t keys = pairs.dims[3];
    for (int64_t row = 0; row < (int64_t)ours->count / keys; row++, a += keys, b += keys) {
        bool real = is_real(&form->probe->check->padding, pairs, row / pairs.dims[2] / pairs.dims[1],
                            row % pairs.dims[2]);
        for (int64_t key = 0, first = QC_NONE; real && key < keys; key++) {
            if (!isfinite(a[key]) || !isfinite(b[key]))
                continue;
            first = first == QC_NONE ? key : first;
            aa += pow(a[key] - a[first], 2);
            ab += (a[key] - a[first]) * (b[key] - b[first]);
            bb += pow(b[key] - b[first], 2);
        }
    }
    double factor = ab / aa;
    if (!(aa > 0) || is_rounding(form, pow(factor - 1, 2), 1) || !is_rounding(form, bb - factor * ab, bb))
        return NULL;
    return g_strdup_printf("the attention's scale is %.4g times the source's", factor);
}

typedef enum { UNTURNED, BY_HALVES, BY_NEIGHBOURS } Pairs;

/* A rotation keeps the length of each pair, up to a factor that all share. */
static bool keeps_pairs(const QcForm *form, const QcTensor *before, const QcTensor *after, Pairs pairs) {
    size_t width = (size_t)qc_dim_from_end(before->shape, 1), apart = pairs == BY_HALVES ? width / 2 : 1;
    double aa = 0, ab = 0, bb = 0;
    for (size_t i = 0; width % 2 == 0 && i < before->count; i++) {
        if (i / apart % 2 != 0)
            continue;
        double a = hypot(qc_tensor_get(before, i), qc_tensor_get(before, i + apart)),
               b = hypot(qc_tensor_get(after, i), qc_tensor_get(after, i + apart));
        aa += a * a, ab += a * b, bb += b * b;
    }
    return aa > 0 && is_rounding(form, bb - ab * ab / aa, bb);
}

/* It is spelled x * cos + swapped(x) * sin. */
static Pairs turned_pairs(const QcForm *form, const Side *side) {
    for (int n = 0; n < side->graph->n_nodes; n++) {
        const QcNode *sum = side->graph->nodes[n];
        for (int i = 0; i < 4 && qc_node_has(sum, QC_OP_SHIFT); i++) {
            const QcNode *product = qc_graph_producer(side->graph, sum->inputs[i / 2]);
            const QcTensor *after = side->values->at[sum->outputs[0]],
                           *before = qc_node_has(product, QC_OP_SCALE)
                                         ? side->values->at[product->inputs[i % 2]]
                                         : NULL;
            if (!before || !qc_shape_equal(before->shape, after->shape))
                continue;
            bool by_halves = keeps_pairs(form, before, after, BY_HALVES);
            if (by_halves != keeps_pairs(form, before, after, BY_NEIGHBOURS))
                return by_halves ? BY_HALVES : BY_NEIGHBOURS;
        }
    }
    return UNTURNED;
}

static char *compare_rotations(const QcForm *form, const Side *ours, const Side *theirs) {
    static const char *const WORDS[] = {[BY_HALVES] = "rotary pairs from the two halves of a head",
                                        [BY_NEIGHBOURS] = "interleaved rotary pairs"};
    Pairs expected = turned_pairs(form, ours), actual = turned_pairs(form, theirs);
    if (expected == actual || expected == UNTURNED || actual == UNTURNED)
        return NULL;
    return g_strdup_printf("the attention has %s, and the source's has %s", WORDS[actual], WORDS[expected]);
}

static char *find_difference(const QcForm *form, const Side *ours, const Side *theirs) {
    const QcPadding *padding = &form->probe->check->padding;
    int64_t samples = padding->real                  ? padding->real->shape.dims[0]
                      : ours->scores->shape.rank > 3 ? ours->scores->shape.dims[0]
                                                     : 1;
    QcShape pairs = pairs_of(ours->scores, samples), other = pairs_of(theirs->scores, samples);
    if (qc_shape_product(pairs, 0, 4) != ours->scores->count ||
        qc_shape_product(other, 0, 4) != theirs->scores->count || pairs.dims[2] != other.dims[2] ||
        pairs.dims[3] != other.dims[3])
        return NULL;
    if (pairs.dims[1] != other.dims[1])
        return g_strdup_printf("the attention has %" PRId64 " heads, and the source's has %" PRId64,
                               other.dims[1], pairs.dims[1]);
    char *words =
        compare_sight(sight_of(padding, ours->scores, pairs), sight_of(padding, theirs->scores, pairs));
    words = words ? words : compare_scales(form, ours->scores, theirs->scores, pairs);
    return words ? words : compare_rotations(form, ours, theirs);
}

static QcTensor *result_of(const QcProbe *probe, const QcGraph *whole) {
    g_autoptr(QcFrame) values = replay_whole(probe, whole);
    return values ? qc_tensor_cast(values->at[whole->outputs[0]], QC_F64) : NULL;
}

/* Layers are paired by their weights, so projections that changed places show as wires that cross. */
static bool explain_order(const QcForm *form, int attention) {
    static const int ORDERS[][3] = {{0, 2, 1}, {1, 0, 2}, {2, 1, 0}, {1, 2, 0}, {2, 0, 1}};
    const QcProbe *probe = form->probe;
    const QcGraph *reference = probe->check->pipeline->reference;
    g_autoptr(QcGraph) ours = join_segments(probe->check, attention, false);
    g_autoptr(QcGraph) theirs = join_segments(probe->check, attention, true);
    int places[3] = {0}, count = 0;
    for (int i = 0; i < theirs->n_inputs; i++) {
        int value = qc_graph_find_value(reference, theirs->values[theirs->inputs[i]]->name);
        if (!probe->check->roles[value].is_mask && count++ < 3)
            places[count - 1] = i;
    }
    g_autoptr(QcTensor) expected = count == 3 ? result_of(probe, ours) : NULL;
    g_autoptr(QcTensor) unedited = expected ? result_of(probe, theirs) : NULL;
    double error = qc_distance(expected, unedited);
    for (size_t o = 0; isfinite(error) && o < G_N_ELEMENTS(ORDERS); o++) {
        g_autoptr(QcGraph) edited = qc_graph_copy(theirs);
        for (int n = 0; n < edited->n_nodes; n++)
            for (int i = 0; i < 3 * edited->nodes[n]->n_inputs; i++)
                if (theirs->nodes[n]->inputs[i / 3] == theirs->inputs[places[i % 3]])
                    edited->nodes[n]->inputs[i / 3] = theirs->inputs[places[ORDERS[o][i % 3]]];
        g_autoptr(QcTensor) result = result_of(probe, edited);
        double left = qc_distance(expected, result);
        if (!(left < probe->check->policy[QC_LEFT_SHARE].value * error))
            continue;
        QcObservation *seen = qc_report(probe->check, probe->node, &QC_WEIGHT_LAYOUT,
                                        "the projections of query, key and value are in another order");
        for (int i = 0; i < 3; i++)
            if (ORDERS[o][i] != i)
                qc_detail(seen, "the weights of '%s' stand where those of '%s' belong",
                          theirs->values[theirs->inputs[places[i]]]->name,
                          theirs->values[theirs->inputs[places[ORDERS[o][i]]]]->name);
        qc_detail(seen, "putting them back removes %.1f%% of the attention's error",
                  100 * (1 - left / error));
        qc_help(seen, "pack the weights and the biases as query, key, value");
        return true;
    }
    return false;
}

bool qc_explain_attention(const QcForm *form) {
    const QcProbe *probe = form->probe;
    int attention = attention_of(probe->check, probe->node->segment);
    if (attention == QC_NONE || probe->made_up || !probe->check->pipeline->foreign)
        return false;
    g_auto(Side) ours = replay_side(probe, attention, false);
    g_auto(Side) theirs = replay_side(probe, attention, true);
    g_autofree char *words = ours.scores && theirs.scores ? find_difference(form, &ours, &theirs) : NULL;
    if (!words)
        return explain_order(form, attention);
    QcObservation *seen = qc_report(probe->check, probe->node, &QC_ATTRIBUTE_CHANGED, "%s", words);
    qc_detail(seen, "measured on the scores that go into '%s', with both attentions fed the same tensors",
              qc_graph_producer(probe->check->pipeline->reference, attention)->name);
    qc_help(seen, "set the attention up as the model's configuration says");
    return true;
}

/* The one whole number that the graph holds a distance against; or NULL. */
static const QcTensor *sole_limit(const QcGraph *graph) {
    const QcTensor *found = NULL;
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        const QcTensor *limit =
            qc_node_is(node, "LessOrEqual") ? qc_graph_constant(graph, node->inputs[1]) : NULL;
        if (!limit || limit->count != 1 || qc_dtype_is_float(limit->dtype) || qc_tensor_get(limit, 0) <= 0 ||
            !qc_node_is(qc_graph_producer(graph, node->inputs[0]), "Sub"))
            continue;
        if (found)
            return NULL;
        found = limit;
    }
    return found;
}

bool qc_check_window(const QcForm *form) {
    const QcProbe *probe = form->probe;
    if (!probe->check->roles[probe->node->segment->reference_value].is_scores)
        return false;
    const QcTensor *ours = sole_limit(probe->node->segment->source), *theirs = sole_limit(form->graph);
    if (!ours || !theirs || qc_tensor_get(ours, 0) == qc_tensor_get(theirs, 0))
        return false;
    QcObservation *seen = qc_report(probe->check, probe->node, &QC_ATTRIBUTE_CHANGED,
                                    "the attention's window spans %.0f tokens, and the source's %.0f",
                                    qc_tensor_get(theirs, 0) + 1, qc_tensor_get(ours, 0) + 1);
    qc_detail(seen, "these samples are too short to show it, but the two limits prove it");
    return true;
}
