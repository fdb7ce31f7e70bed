/* Samples from arrays: those of one file, tensors in memory, or a run of ONNX test_data_set folders, each
 * of which is a part with shapes of its own. */
#include <inttypes.h>
#include <string.h>

#include "harness/data/archive.h"
#include "harness/data/dataset.h"
#include "harness/data/labels.h"
#include "harness/data/preprocess.h"
#include "harness/data/suggest.h"

/* The array that feeds one input. */
typedef struct {
    const char *name; /* NULL if the input is left out */
    int array;        /* in the archive; QC_NONE for a tensor in memory */
    QcShape stored;   /* the array's own shape */
    QcShape shape;    /* seen with the model's rank */
    int64_t per_row;  /* samples in a row of the array; 0 if it is read whole */
    QcTensor *whole;  /* then this holds it, samples first, while its part is in use */
} Feed;

typedef struct {
    int64_t first, samples;
    Feed *feeds; /* in the graph's order */
} Part;

typedef struct {
    GArray *parts;
    int n_inputs;
    guint current;
} Arrays;

static Part *part_at(const Arrays *arrays, guint index) {
    return &g_array_index(arrays->parts, Part, index);
}

static void release_part(const Arrays *arrays, guint index) {
    for (int i = 0; i < arrays->n_inputs; i++)
        g_clear_pointer(&part_at(arrays, index)->feeds[i].whole, qc_tensor_unref);
}

static void free_arrays(void *source) {
    Arrays *arrays = source;
    for (guint i = 0; i < arrays->parts->len; i++) {
        release_part(arrays, i);
        g_free(part_at(arrays, i)->feeds);
    }
    g_array_unref(arrays->parts);
    g_free(arrays);
}

static void prefix_feed(const QcDataset *dataset, const Feed *feed, GError **error) {
    if (dataset->path)
        g_prefix_error(error, "%s: %s%s", dataset->path, feed->name, *feed->name ? ": " : "");
}

static void hold(Feed *feed, const QcPort *port, const QcTensor *tensor) {
    g_autoptr(QcTensor) shaped = qc_tensor_reshape(tensor, feed->shape);
    feed->whole = qc_move_axis(shaped, MAX(port->sample_axis, 0), 0);
}

static QcTensor *read_stored(QcDataset *dataset, const QcPort *port, Feed *feed, int64_t first, int64_t count,
                             GError **error) {
    if (feed->per_row == 0) {
        g_autoptr(QcTensor) tensor =
            feed->whole ? NULL : qc_archive_read(dataset->archive, feed->array, error);
        if (tensor)
            hold(feed, port, tensor);
        if (!feed->whole || port->sample_axis == QC_NONE)
            return qc_tensor_ref(feed->whole);
        g_autoptr(QcTensor) rows = qc_tensor_rows(feed->whole, first, count);
        return qc_move_axis(rows, 0, port->sample_axis);
    }
    int64_t row = first / feed->per_row, end = (first + count - 1) / feed->per_row + 1;
    g_autoptr(QcTensor) rows = qc_archive_read_rows(dataset->archive, feed->array, row, end - row, error);
    if (!rows)
        return NULL;
    QcShape shape = feed->shape;
    shape.dims[0] = (end - row) * feed->per_row;
    g_autoptr(QcTensor) samples = qc_tensor_reshape(rows, shape);
    return qc_tensor_rows(samples, first - row * feed->per_row, count);
}

static bool read_arrays(QcDataset *dataset, int64_t first, int64_t *count, QcFrame *inputs, GError **error) {
    Arrays *arrays = dataset->source;
    guint index = arrays->current;
    while (first < part_at(arrays, index)->first)
        index--;
    while (first >= part_at(arrays, index)->first + part_at(arrays, index)->samples)
        index++;
    if (index != arrays->current)
        release_part(arrays, arrays->current);
    arrays->current = index;
    Part *part = part_at(arrays, index);
    *count = MIN(*count, part->first + part->samples - first);
    for (int i = 0; i < inputs->count; i++) {
        const QcPort *port = &dataset->ports[i];
        if (!part->feeds[i].name)
            continue;
        g_autoptr(QcTensor) stored =
            read_stored(dataset, port, &part->feeds[i], first - part->first, *count, error);
        if (!stored)
            return false;
        qc_frame_take(inputs, i, qc_convert_batch(dataset, port, stored, error));
        if (!inputs->at[i]) {
            prefix_feed(dataset, &part->feeds[i], error);
            return false;
        }
    }
    return true;
}

static QcShape with_axis(QcShape shape, int axis) {
    for (int i = shape.rank++; i > axis; i--)
        shape.dims[i] = shape.dims[i - 1];
    shape.dims[axis] = 1;
    return shape;
}

static QcShape with_batches_joined(QcShape shape) {
    shape.dims[0] *= shape.dims[1];
    shape.rank--;
    memmove(shape.dims + 1, shape.dims + 2, (shape.rank - 1) * sizeof *shape.dims);
    return shape;
}

static bool try_shape(const QcDataset *dataset, const QcPort *port, Feed *feed, QcShape shape,
                      int64_t per_row) {
    feed->shape = shape;
    feed->per_row = port->sample_axis == 0 && feed->array != QC_NONE ? per_row : 0;
    return (shape.rank > 0 || port->sample_axis == QC_NONE) && qc_convert_accepts(dataset, port, shape);
}

/* Preprocessing could turn [3,H,W] into one grey image, but three grey images are likelier. */
static bool lacks_channel_axis(const QcDataset *dataset, const QcPort *port, QcShape stored) {
    QcShape declared = port->value->shape;
    if (declared.rank != 4 || declared.dims[port->channel_axis] != 1 || port->sample_axis != 0 ||
        stored.rank < 2 || stored.rank > 3)
        return false;
    bool told_colour = port->preprocessed && dataset->preprocess->channels == QC_CHANNELS_GREY;
    return stored.rank == 2 ||
           !(stored.dims[0] == 1 || stored.dims[2] == 1 || (stored.dims[2] == 3 && port->preprocessed) ||
             (stored.dims[0] == 3 && told_colour));
}

/* One sample without its axis, grey images without theirs, or both. */
static bool fit_with_more_axes(QcDataset *dataset, const QcPort *port, Feed *feed) {
    QcShape shape = feed->stored;
    bool grey = lacks_channel_axis(dataset, port, shape);
    bool single = shape.rank + grey == port->value->shape.rank - 1;
    if (!grey && !single)
        return false;
    shape = single ? with_axis(shape, port->sample_axis) : shape;
    if (!try_shape(dataset, port, feed, grey ? with_axis(shape, port->channel_axis) : shape, !single))
        return false;
    if (single && !dataset->has_file_per_sample)
        qc_dataset_note(dataset, "the data for '%s' has no sample axis, and is taken as one sample",
                        port->value->name);
    if (grey)
        qc_dataset_note(dataset, "the data for '%s' has no channel axis, and is taken as greyscale",
                        port->value->name);
    return true;
}

/* Finds the reading of the array that has the model's rank. */
static bool fit(QcDataset *dataset, const QcPort *port, Feed *feed, GError **error) {
    QcShape stored = feed->stored, declared = port->value->shape;
    const char *name = port->value->name;
    if (try_shape(dataset, port, feed, stored, 1))
        return true;
    if (port->sample_axis == QC_NONE && qc_shape_product(stored, 0, stored.rank) == 1 &&
        try_shape(dataset, port, feed, declared.rank == 1 ? QC_SHAPE(1) : QC_SCALAR, 0))
        return true;
    if (port->sample_axis != QC_NONE && fit_with_more_axes(dataset, port, feed))
        return true;
    if (port->sample_axis == 0 && stored.rank >= 2 && stored.rank == declared.rank + 1 &&
        (stored.dims[1] == 1 || stored.dims[1] == dataset->fixed_batch || stored.rank >= 5) &&
        try_shape(dataset, port, feed, with_batches_joined(stored), stored.dims[1])) {
        qc_dataset_note(dataset, "the data for '%s' is taken as a stack of batches", name);
        return true;
    }
    g_autofree char *wanted = qc_port_shape(port);
    return qc_fail(error, "the shape %s does not fit the model's input '%s', which is %s%s",
                   qc_shape_text(stored).text, name, wanted,
                   declared.rank == 4 && stored.rank == 4 && !dataset->preprocess
                       ? "; for images of another size, give `preprocess` a resize or a crop"
                       : "");
}

/* Without a name that ties it to the samples, an axis of another length is just part of a shared input. */
static bool may_be_shared(const QcDataset *dataset, const QcPort *port, const Feed *feed) {
    const char *samples = dataset->ports[dataset->lead].value->dim_names[0], *own = port->value->dim_names[0];
    if (port->sample_axis != 0 || ((Arrays *)dataset->source)->parts->len > 1 || port->value->shape.rank <= 0)
        return false;
    if (port->value->shape.dims[0] != QC_UNKNOWN)
        return port->value->shape.dims[0] == feed->shape.dims[0];
    return own && own != samples;
}

/* One input may be empty, as a cache is before the first token. */
static bool holds_values(const QcDataset *dataset, const Part *part) {
    bool holds = dataset->graph->n_inputs == 0;
    for (int i = 0; i < dataset->graph->n_inputs; i++)
        holds |=
            part->feeds[i].name && qc_shape_product(part->feeds[i].shape, 0, part->feeds[i].shape.rank) > 0;
    return holds;
}

static bool count_samples(QcDataset *dataset, Part *part, GError **error) {
    const char *origin = dataset->path ? dataset->path : "the inputs";
    part->first = dataset->total;
    part->samples = dataset->lead == QC_NONE ? 1 : part->feeds[dataset->lead].shape.dims[0];
    for (int i = 0; i < dataset->graph->n_inputs; i++) {
        QcPort *port = &dataset->ports[i];
        Feed *feed = &part->feeds[i];
        if (!feed->name || port->sample_axis == QC_NONE ||
            feed->shape.dims[port->sample_axis] == part->samples)
            continue;
        if (!may_be_shared(dataset, port, feed))
            return qc_fail(
                error, "%s: '%s' has %" PRId64 " samples and '%s' has %" PRId64 "; give each input as many",
                origin, dataset->ports[dataset->lead].value->name, part->samples, port->value->name,
                feed->shape.dims[port->sample_axis]);
        qc_dataset_note(dataset, "every batch gets the same '%s'", port->value->name);
        port->sample_axis = QC_NONE;
        feed->per_row = 0;
    }
    if (part->samples > QC_MAX_SAMPLES - dataset->total)
        return qc_fail_as(error, QC_ERROR_LIMIT, "%s: its samples are past the limit of %d", origin,
                          QC_MAX_SAMPLES);
    if (part->samples > 0 && !holds_values(dataset, part))
        return qc_fail(error, "%s: the samples are empty, as an axis has the length 0", origin);
    dataset->total += part->samples;
    return true;
}

static Part *add_part(QcDataset *dataset) {
    Arrays *arrays = dataset->source;
    if (!arrays) {
        arrays = g_new(Arrays, 1);
        *arrays = (Arrays){g_array_new(FALSE, FALSE, sizeof(Part)), dataset->graph->n_inputs};
        dataset->source = arrays;
        dataset->free = free_arrays;
        dataset->read = read_arrays;
    }
    Part part = {.feeds = g_new0(Feed, arrays->n_inputs + 1)};
    g_array_append_val(arrays->parts, part);
    return part_at(arrays, arrays->parts->len - 1);
}

static bool bind_array(QcDataset *dataset, Part *part, int input, int array, GError **error) {
    const QcArrayInfo *info = qc_archive_info(dataset->archive, array);
    Feed *feed = &part->feeds[input];
    *feed = (Feed){info->name, array, info->shape};
    if (fit(dataset, &dataset->ports[input], feed, error))
        return true;
    prefix_feed(dataset, feed, error);
    return false;
}

static bool fail_missing(const QcDataset *dataset, int input, const char *set, GError **error) {
    if (!qc_dataset_check_bound(dataset, input, error))
        return false;
    const QcArchive *archive = dataset->archive;
    const char *name = dataset->ports[input].value->name;
    if (qc_archive_count(archive) == 1 && !*qc_archive_info(archive, 0)->name)
        return qc_fail(error,
                       "%s: an .npy file holds one array, and the model has %d inputs; name each, as in "
                       "numpy.savez(path, %s=...)",
                       dataset->path, dataset->graph->n_inputs, name);
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (int i = 0; i < qc_archive_count(archive); i++)
        if (g_str_has_prefix(qc_archive_info(archive, i)->name, set))
            g_ptr_array_add(names, qc_archive_info(archive, i)->name + strlen(set));
    for (guint i = 0; i < archive->skipped->len; i++)
        g_ptr_array_add(names, archive->skipped->pdata[i]);
    g_ptr_array_add(names, NULL);
    g_autofree char *list = qc_name_list((const char *const *)names->pdata, 8);
    return qc_fail(
        error, "%s%s%s: no array is named after the model's input '%s'; arrays bind by name, and it holds %s",
        dataset->path, *set ? "/" : "", set, name, list);
}

/* A model's only input takes the only array, or the only one that fits and is not the labels. */
static int find_sole_array(QcDataset *dataset) {
    int found = QC_NONE, others = 0, other = QC_NONE;
    guint notes = dataset->notes->len;
    bool alone = qc_archive_count(dataset->archive) == 1 && dataset->archive->skipped->len == 0;
    for (int i = 0; i < qc_archive_count(dataset->archive); i++) {
        const QcArrayInfo *info = qc_archive_info(dataset->archive, i);
        Feed feed = {info->name, i, info->shape};
        if (!alone && qc_is_label_name(info->name))
            continue;
        others++;
        other = i;
        if (!fit(dataset, &dataset->ports[0], &feed, NULL))
            continue;
        if (found != QC_NONE)
            return QC_NONE;
        found = i;
    }
    g_ptr_array_set_size(dataset->notes, (gint)notes);
    return others == 1 ? other : found;
}

/* HDF5 reads a leading slash as the root, so there the input "/x" is found as "x". */
static int find_array(const QcArchive *archive, const char *name) {
    int array = qc_archive_find(archive, name);
    return array == QC_NONE && name[0] == '/' ? qc_archive_find(archive, name + 1) : array;
}

/* No other array may stand in for the one that bears the input's name. */
static bool check_readable(const QcArchive *archive, const char *name, GError **error) {
    const char *why = g_hash_table_lookup(archive->skip_reasons, name);
    why = !why && name[0] == '/' ? g_hash_table_lookup(archive->skip_reasons, name + 1) : why;
    return !why || qc_unsupported(error, "%s: the array '%s' cannot be read: %s", archive->path, name, why);
}

bool qc_arrays_open(QcDataset *dataset, GError **error) {
    dataset->archive = qc_archive_open(dataset->path, error);
    if (!dataset->archive)
        return false;
    Part *part = add_part(dataset);
    int n_inputs = dataset->graph->n_inputs;
    if (n_inputs > 1 && find_array(dataset->archive, dataset->ports[n_inputs - 1].value->name) == QC_NONE &&
        !qc_dataset_check_bound(dataset, n_inputs - 1, error))
        return false;
    for (int i = 0; i < n_inputs; i++) {
        const char *name = dataset->ports[i].value->name;
        int array = find_array(dataset->archive, name);
        if (array == QC_NONE && !check_readable(dataset->archive, name, error))
            return false;
        if (array == QC_NONE && dataset->ports[i].optional)
            continue;
        if (array == QC_NONE && n_inputs == 1) {
            array = find_sole_array(dataset);
            if (array != QC_NONE && *qc_archive_info(dataset->archive, array)->name)
                qc_dataset_note(dataset, "%s: the array '%s' feeds the input '%s'", dataset->path,
                                qc_archive_info(dataset->archive, array)->name, name);
        }
        if (array == QC_NONE)
            return fail_missing(dataset, i, "", error);
        if (!bind_array(dataset, part, i, array, error))
            return false;
    }
    return count_samples(dataset, part, error);
}

bool qc_arrays_add_part(QcDataset *dataset, const int *arrays, GError **error) {
    Part *part = add_part(dataset);
    for (int i = 0; i < dataset->graph->n_inputs; i++)
        if (arrays[i] != QC_NONE && !bind_array(dataset, part, i, arrays[i], error))
            return false;
    return count_samples(dataset, part, error);
}

/* Each file's array, by the file's path. */
static GHashTable *index_files(const QcArchive *archive) {
    GHashTable *arrays = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < archive->arrays->len; i++)
        g_hash_table_insert(arrays, ((const QcArray *)archive->arrays->pdata[i])->file,
                            GINT_TO_POINTER(i + 1));
    return arrays;
}

/* By name; or, as ONNX's own runner does, by the number in input_N.pb, if that file is no other input's. */
static bool bind_test_set(QcDataset *dataset, const char *set, GHashTable *files, GError **error) {
    g_autofree char *prefix = g_strconcat(set, *set ? "/" : "", NULL);
    Part *part = add_part(dataset);
    for (int i = 0; i < dataset->graph->n_inputs; i++) {
        g_autofree char *name = g_strconcat(prefix, dataset->ports[i].value->name, NULL);
        g_autofree char *stem = g_strdup_printf("input_%d.pb", i),
                        *file = g_build_filename(dataset->path, set, stem, NULL);
        int array = qc_archive_find(dataset->archive, name),
            numbered = GPOINTER_TO_INT(g_hash_table_lookup(files, file)) - 1;
        if (array == QC_NONE && numbered != QC_NONE) {
            int owner = qc_graph_find_value(
                dataset->graph, qc_archive_info(dataset->archive, numbered)->name + strlen(prefix));
            array = qc_ids_find(dataset->graph->inputs, dataset->graph->n_inputs, owner) == QC_NONE ? numbered
                                                                                                    : QC_NONE;
        }
        if (array == QC_NONE && dataset->ports[i].optional)
            continue;
        if (array == QC_NONE)
            return fail_missing(dataset, i, prefix, error);
        if (!bind_array(dataset, part, i, array, error))
            return false;
    }
    return count_samples(dataset, part, error);
}

bool qc_test_sets_open(QcDataset *dataset, GError **error) {
    dataset->archive = qc_archive_open(dataset->path, error);
    if (!dataset->archive)
        return false;
    g_autoptr(GHashTable) files = index_files(dataset->archive);
    g_auto(GStrv) sets = qc_test_set_names(dataset->path);
    for (int i = 0; sets[i]; i++)
        if (!bind_test_set(dataset, sets[i], files, error))
            return false;
    return sets[0] || bind_test_set(dataset, "", files, error);
}

bool qc_tensors_open(QcDataset *dataset, const QcFrame *inputs, GError **error) {
    if (inputs->count != dataset->graph->n_inputs)
        return qc_fail(error, "the model has %d inputs, and %d tensors are given", dataset->graph->n_inputs,
                       inputs->count);
    Part *part = add_part(dataset);
    for (int i = 0; i < inputs->count; i++) {
        if (!inputs->at[i])
            return qc_fail(error, "no tensor is given for the input '%s'", dataset->ports[i].value->name);
        part->feeds[i] = (Feed){"", QC_NONE, inputs->at[i]->shape};
        if (!fit(dataset, &dataset->ports[i], &part->feeds[i], error))
            return false;
        hold(&part->feeds[i], &dataset->ports[i], inputs->at[i]);
    }
    return count_samples(dataset, part, error);
}
