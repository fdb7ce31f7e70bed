/* Seeded samples. Each is a function of the seed, the input's name and its own number alone. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "harness/data/dataset.h"
#include "harness/data/suggest.h"
#include "reference/ops/traits.h"
#include "reference/tensor/random.h"

typedef struct {
    QcShape shape; /* of one sample */
    bool bounded;  /* uniform from low to high; else normal */
    double low, high;
    bool left_out;
} Recipe;

/* Refuses a key that names nothing in the model. */
static bool check_keys(GHashTable *table, GPtrArray *names, const char *what, GError **error) {
    g_autoptr(GList) keys = table ? g_list_sort(g_hash_table_get_keys(table), (GCompareFunc)strcmp) : NULL;
    g_ptr_array_add(names, NULL);
    for (const GList *key = keys; key; key = key->next) {
        if (g_strv_contains((const char *const *)names->pdata, key->data))
            continue;
        g_autofree char *hint = qc_suggestion(key->data, (const char *const *)names->pdata);
        return qc_fail(error, "seeded data: the model has no %s '%s'; %s", what, (const char *)key->data,
                       hint);
    }
    return true;
}

static bool check_spec(const QcDataset *dataset, const QcDataSpec *spec, GError **error) {
    g_autoptr(GPtrArray) inputs = g_ptr_array_new(), axes = g_ptr_array_new();
    for (int i = 0; i < dataset->graph->n_inputs; i++) {
        const QcValue *value = dataset->ports[i].value;
        g_ptr_array_add(inputs, value->name);
        for (int axis = 0; axis < value->shape.rank; axis++)
            if (value->dim_names[axis] && !g_ptr_array_find(axes, value->dim_names[axis], NULL))
                g_ptr_array_add(axes, (char *)value->dim_names[axis]);
    }
    return check_keys(spec->ranges, inputs, "input", error) &&
           check_keys(spec->dims, axes, "symbolic axis", error);
}

static bool find_shape(const QcPort *port, const QcDataSpec *spec, QcShape *shape, GError **error) {
    const QcValue *value = port->value;
    if (value->shape.rank == QC_UNKNOWN)
        return qc_fail(error, "the model declares no shape for it; pass real data with --inputs");
    for (int axis = 0; axis < value->shape.rank; axis++) {
        const char *name = value->dim_names[axis];
        const int64_t *size = value->shape.dims[axis] != QC_UNKNOWN ? &value->shape.dims[axis]
                              : name && spec->dims                  ? g_hash_table_lookup(spec->dims, name)
                                                                    : NULL;
        if (axis == port->sample_axis)
            continue;
        if (!size && !name)
            return qc_fail(error, "axis %d has neither a size nor a name; pass real data with --inputs",
                           axis);
        if (!size)
            return qc_fail(error, "the axis '%s' needs a size, as in {seed: 1, dims: {%s: 16}}", name, name);
        shape->dims[shape->rank++] = *size;
    }
    return true;
}

/* The fewest rows among the tables that each value indexes, or 0: one backward pass. */
static int64_t *find_table_sizes(const QcGraph *graph) {
    int64_t *sizes = g_new0(int64_t, graph->n_values + 1);
    for (int i = graph->n_nodes - 1; i >= 0; i--) {
        const QcNode *node = graph->nodes[i];
        int index = QC_NONE;
        int64_t size = 0;
        if (qc_node_is_any(node, "Gather GatherElements") && qc_node_input(node, 0) != QC_NONE) {
            QcShape table = graph->values[node->inputs[0]]->shape;
            int64_t axis = qc_node_int(node, "axis", 0);
            axis += axis < 0 ? table.rank : 0;
            if (axis >= 0 && axis < table.rank && qc_node_input(node, 1) != QC_NONE) {
                index = node->inputs[1];
                size = table.dims[axis];
            }
        } else if ((qc_node_has(node, QC_OP_CAST | QC_OP_IDENTITY | QC_OP_MOVER) ||
                    qc_node_is_any(node, "Slice Expand")) &&
                   node->n_outputs > 0 && node->outputs[0] != QC_NONE) {
            index = qc_node_input(node, 0);
            size = sizes[node->outputs[0]];
        }
        if (index != QC_NONE && size > 0)
            sizes[index] = sizes[index] ? MIN(sizes[index], size) : size;
    }
    return sizes;
}

static bool find_range(const QcValue *value, const double *given, int64_t table_size, Recipe *recipe,
                       GError **error) {
    g_autofree char *name = g_ascii_strdown(value->name, -1);
    bool is_float = qc_dtype_is_float(value->dtype);
    double least = is_float ? qc_format(value->dtype)->min : MAX(qc_format(value->dtype)->min, -0x1p53);
    double most = is_float ? qc_format(value->dtype)->max : MIN(qc_format(value->dtype)->max, 0x1p53);
    recipe->bounded = given || !is_float;
    if (given) {
        recipe->low = is_float ? given[0] : ceil(given[0]);
        recipe->high = is_float ? given[1] : floor(given[1]);
        if (recipe->low < least || recipe->high > most || recipe->low > recipe->high)
            return qc_fail(error, "the range [%g, %g] does not fit %s", given[0], given[1],
                           qc_format(value->dtype)->name);
    } else if (is_float) {
        return true;
    } else if (table_size > 0) {
        recipe->high = MIN((double)(table_size - 1), most);
    } else if (strstr(name, "mask")) {
        /* A padding mask marks what to leave out, and with all left out attention gives NaN. */
        recipe->low = recipe->high = strstr(name, "pad") ? 0 : 1;
    } else if (qc_dtype_size(value->dtype) == 1) {
        recipe->low = least;
        recipe->high = most;
    } else {
        return qc_fail(
            error, "nothing shows which integers it takes; give them, as in {seed: 1, range: {%s: [0, 9]}}",
            value->name);
    }
    return true;
}

static QcTensor *draw_sample(const QcDataset *dataset, int input, int64_t sample, GError **error) {
    const Recipe *recipe = (const Recipe *)dataset->source + input;
    const QcValue *value = dataset->ports[input].value;
    bool is_float = qc_dtype_is_float(value->dtype);
    g_autoptr(QcTensor) tensor = qc_tensor_new(value->dtype, recipe->shape, error);
    g_autofree char *stream = g_strdup_printf("%s#%" PRId64, value->name, sample);
    QcRandom random = qc_random_new(dataset->seed, stream);
    double block[1024];
    for (size_t first = 0; tensor && first < tensor->count; first += G_N_ELEMENTS(block)) {
        size_t count = MIN(G_N_ELEMENTS(block), tensor->count - first);
        for (size_t i = 0; i < count; i++)
            block[i] = !recipe->bounded ? qc_random_normal(&random)
                       : is_float
                           ? qc_random_uniform(&random, recipe->low, recipe->high)
                           : (double)qc_random_int(&random, (int64_t)recipe->low, (int64_t)recipe->high);
        qc_tensor_write(tensor, first, count, block);
    }
    return g_steal_pointer(&tensor);
}

static QcTensor *draw_batch(const QcDataset *dataset, int input, int64_t first, int64_t count,
                            GError **error) {
    int axis = dataset->ports[input].sample_axis;
    if (axis == QC_NONE)
        return draw_sample(dataset, input, 0, error);
    g_autoptr(QcFrame) samples = qc_frame_new((int)count);
    for (int i = 0; i < count; i++) {
        qc_frame_take(samples, i, draw_sample(dataset, input, first + i, error));
        if (!samples->at[i])
            return NULL;
    }
    g_autoptr(QcTensor) stack = qc_stack(samples->at, count, error);
    return stack ? qc_move_axis(stack, 0, axis) : NULL;
}

static bool read_seeded(QcDataset *dataset, int64_t first, int64_t *count, QcFrame *inputs, GError **error) {
    for (int i = 0; i < inputs->count; i++) {
        if (((const Recipe *)dataset->source)[i].left_out)
            continue;
        qc_frame_take(inputs, i, draw_batch(dataset, i, first, *count, error));
        if (!inputs->at[i]) {
            g_prefix_error(error, "seeded data for the input '%s': ", dataset->ports[i].value->name);
            return false;
        }
    }
    return true;
}

/* Noise serves as either side of a product, but as no layer's parameters: a variance would be negative. */
static bool check_parameters_bound(const QcDataset *dataset, GError **error) {
    const QcGraph *graph = dataset->graph;
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        if (!qc_node_has(node, QC_OP_LAYER | QC_OP_FIXED_NORM) || qc_node_has(node, QC_OP_BATCHED))
            continue;
        for (int i = 1; i < graph->n_inputs; i++)
            if (graph->inputs[i] == qc_node_input(node, 1) && !qc_dataset_check_bound(dataset, i, error))
                return false;
    }
    return true;
}

bool qc_seeded_open(QcDataset *dataset, const QcDataSpec *spec, GError **error) {
    const QcGraph *graph = dataset->graph;
    Recipe *recipes = g_new0(Recipe, graph->n_inputs + 1);
    dataset->source = recipes;
    dataset->free = g_free;
    dataset->read = read_seeded;
    dataset->seeded = true;
    dataset->seed = spec->seed;
    dataset->total = spec->samples;
    if (!check_parameters_bound(dataset, error) || !check_spec(dataset, spec, error))
        return false;
    g_autofree int64_t *table_sizes = find_table_sizes(graph);
    for (int i = 0; i < graph->n_inputs; i++) {
        const QcValue *value = dataset->ports[i].value;
        const double *range = spec->ranges ? g_hash_table_lookup(spec->ranges, value->name) : NULL;
        /* A cache is drawn only if its length is given. */
        recipes[i].left_out = dataset->ports[i].optional &&
                              (value->pin || !find_shape(&dataset->ports[i], spec, &(QcShape){0}, NULL));
        if (recipes[i].left_out)
            continue;
        if (!find_shape(&dataset->ports[i], spec, &recipes[i].shape, error) ||
            !find_range(value, range, table_sizes[graph->inputs[i]], &recipes[i], error)) {
            g_prefix_error(error, "seeded data for the input '%s': ", value->name);
            return false;
        }
        int64_t rows = dataset->ports[i].sample_axis == QC_NONE ? 1 : dataset->fixed_batch;
        if (!qc_port_check_size(&dataset->ports[i], recipes[i].shape, rows, error))
            return false;
    }
    return true;
}
