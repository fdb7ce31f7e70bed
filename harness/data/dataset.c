/* Picks a source for the samples, takes the range, and fills batches of a fixed size. */
#include "harness/data/dataset.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "harness/data/archive.h"
#include "harness/data/dumps.h"
#include "harness/data/files.h"

void qc_data_spec_free(QcDataSpec *spec) {
    if (!spec)
        return;
    g_free(spec->path);
    g_clear_pointer(&spec->dims, g_hash_table_unref);
    g_clear_pointer(&spec->ranges, g_hash_table_unref);
    g_free(spec);
}

void qc_dataset_free(QcDataset *dataset) {
    if (!dataset)
        return;
    if (dataset->source)
        dataset->free(dataset->source);
    qc_archive_free(dataset->archive);
    g_clear_pointer(&dataset->files, g_ptr_array_unref);
    g_ptr_array_unref(dataset->notes);
    g_free(dataset->ports);
    g_free(dataset->path);
    g_free(dataset);
}

void qc_dataset_note(QcDataset *dataset, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *note = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    if (!g_ptr_array_find_with_equal_func(dataset->notes, note, g_str_equal, NULL))
        g_ptr_array_add(dataset->notes, g_steal_pointer(&note));
}

/* Where a range such as "[2:8]" starts, or else the end of the text. A file of that very name wins. */
static const char *find_range(const char *path) {
    const char *bracket = strrchr(path, '[');
    bool is_range = bracket && g_str_has_suffix(path, "]") && !strchr(bracket, '/') &&
                    !g_file_test(path, G_FILE_TEST_EXISTS);
    return is_range ? bracket : path + strlen(path);
}

char *qc_data_without_range(const char *path) {
    return g_strndup(path, find_range(path) - path);
}

bool qc_data_same_source(const char *a, const char *b) {
    g_autofree char *first = qc_data_without_range(a), *second = qc_data_without_range(b);
    return qc_same_file(first, second);
}

bool qc_data_same_range(const char *a, const char *b) {
    return g_str_equal(find_range(a), find_range(b));
}

static bool parse_end(char *text, int64_t total, int64_t *end) {
    gint64 value = 0;
    if (!*g_strstrip(text))
        return true;
    if (!g_ascii_string_to_signed(text, 10, -INT64_MAX, INT64_MAX, &value, NULL))
        return false;
    *end = value < 0 ? MAX(total + value, 0) : value;
    return true;
}

static bool take_range(QcDataset *dataset, const char *path, GError **error) {
    const char *range = path ? find_range(path) : "";
    int64_t first = 0, end = dataset->total;
    if (*range) {
        g_autofree char *inside = g_strndup(range + 1, strlen(range) - 2);
        g_auto(GStrv) ends = g_strsplit(inside, ":", -1);
        if (g_strv_length(ends) != 2 || !parse_end(ends[0], dataset->total, &first) ||
            !parse_end(ends[1], dataset->total, &end))
            return qc_fail(error, "%s: a range is written [first:end], as in [128:] or [:32]", path);
    }
    dataset->first = first;
    dataset->count = MIN(end, dataset->total) - first;
    if (dataset->count <= 0 && *range)
        return qc_fail(error, "%s: the range takes none of the %" PRId64 " samples", path, dataset->total);
    if (dataset->count <= 0)
        return qc_fail(error, "%s: there are no samples", path ? path : "the data");
    if (end > dataset->total)
        qc_dataset_note(dataset, "%s: there are only %" PRId64 " samples", path, dataset->total);
    return true;
}

static bool holds_protos(const char *folder) {
    g_auto(GStrv) sets = qc_test_set_names(folder), names = qc_folder_names(folder, NULL);
    bool protos = false, images = false;
    for (int i = 0; names && names[i]; i++) {
        protos |= qc_file_has_ending(names[i], ".pb");
        images |= qc_file_has_ending(names[i], QC_IMAGE_ENDINGS);
    }
    return sets[0] || (protos && !images);
}

static bool open_files(QcDataset *dataset, GError **error) {
    if (access(dataset->path, F_OK) != 0)
        return qc_file_fail(dataset->path, errno, error);
    if (qc_is_dump(dataset->path))
        return qc_dumped_inputs_open(dataset, error);
    if (g_file_test(dataset->path, G_FILE_TEST_IS_DIR))
        return holds_protos(dataset->path) ? qc_test_sets_open(dataset, error)
                                           : qc_images_open(dataset, error);
    return qc_file_has_ending(dataset->path, QC_IMAGE_ENDINGS) ? qc_images_open(dataset, error)
                                                               : qc_arrays_open(dataset, error);
}

static QcDataset *new_dataset(const QcGraph *graph, const QcPreprocess *preprocess, GError **error) {
    for (int i = 0; i < graph->n_inputs; i++) {
        const QcValue *input = graph->values[graph->inputs[i]];
        if (qc_dtype_is_packed(input->dtype)) {
            qc_unsupported(
                error,
                "the model's input '%s' is %s, which no data file holds; give it a type of 8 bits or more",
                input->name, qc_format(input->dtype)->name);
            return NULL;
        }
    }
    g_autoptr(QcDataset) dataset = g_new0(QcDataset, 1);
    dataset->graph = graph;
    dataset->preprocess = preprocess;
    dataset->notes = g_ptr_array_new_with_free_func(g_free);
    if (!qc_dataset_plan_ports(dataset, error))
        return NULL;
    qc_dataset_plan_implied(dataset);
    return g_steal_pointer(&dataset);
}

/* Reading one sample shows at once what does not fit. */
static bool try_first_sample(QcDataset *dataset, GError **error) {
    g_autoptr(QcFrame) inputs = qc_frame_new(dataset->graph->n_inputs);
    int64_t count = 1;
    return qc_dataset_read_source(dataset, dataset->first, &count, inputs, error);
}

QcDataset *qc_dataset_open(const QcDataSpec *spec, const QcGraph *graph, const QcPreprocess *preprocess,
                           GError **error) {
    /* Seeded samples stand for data that is already preprocessed. */
    g_autoptr(QcDataset) dataset = new_dataset(graph, spec->path ? preprocess : NULL, error);
    if (!dataset)
        return NULL;
    dataset->path = spec->path ? qc_data_without_range(spec->path) : NULL;
    dataset->range_moved = spec->range_moved;
    bool opened = spec->path ? open_files(dataset, error) : qc_seeded_open(dataset, spec, error);
    return opened && take_range(dataset, spec->path, error) && try_first_sample(dataset, error)
               ? g_steal_pointer(&dataset)
               : NULL;
}

QcDataset *qc_dataset_of_tensors(const QcFrame *inputs, const QcGraph *graph, GError **error) {
    g_autoptr(QcDataset) dataset = new_dataset(graph, NULL, error);
    return dataset && qc_tensors_open(dataset, inputs, error) && take_range(dataset, NULL, error) &&
                   try_first_sample(dataset, error)
               ? g_steal_pointer(&dataset)
               : NULL;
}

void qc_dataset_truncate(QcDataset *dataset, int64_t most) {
    dataset->count = MIN(dataset->count, most);
}

bool qc_dataset_is_seeded(const QcDataset *dataset) {
    return dataset->seeded;
}

QcFrame *qc_dataset_cut_sample(const QcDataset *dataset, const QcFrame *batch, int64_t index) {
    QcFrame *sample = qc_frame_new(batch->count);
    for (int i = 0; i < batch->count; i++) {
        int axis = dataset->ports[i].sample_axis;
        g_autoptr(QcTensor) samples = axis == QC_NONE ? NULL : qc_move_axis(batch->at[i], axis, 0);
        sample->at[i] = samples ? qc_tensor_rows(samples, index, 1) : qc_tensor_ref(batch->at[i]);
    }
    return sample;
}

int64_t qc_dataset_count(const QcDataset *dataset) {
    return dataset->count;
}

/* Real samples fill the batch, so that calibration sees no value that the data lacks. */
static QcTensor *repeat_rows(const QcTensor *tensor, int axis, int64_t rows, GError **error) {
    QcShape shape = tensor->shape;
    size_t outer = qc_shape_product(shape, 0, axis), held = shape.dims[axis];
    size_t row_bytes = qc_shape_product(shape, axis + 1, shape.rank) * qc_dtype_size(tensor->dtype);
    shape.dims[axis] = rows;
    QcTensor *result = qc_tensor_new(tensor->dtype, shape, error);
    for (size_t i = 0; result && i < outer * rows; i++)
        memcpy((char *)result->data + i * row_bytes,
               (const char *)tensor->data + (i / rows * held + i % rows % held) * row_bytes, row_bytes);
    return result;
}

/* Takes the inputs, and fills them up to a fixed batch size. */
static bool finish_batch(const QcDataset *dataset, QcFrame *taken, int64_t count, QcBatch *batch,
                         GError **error) {
    g_autoptr(QcFrame) inputs = taken;
    for (int i = 0; count < dataset->fixed_batch && i < inputs->count; i++) {
        if (dataset->ports[i].sample_axis == QC_NONE)
            continue;
        qc_frame_take(inputs, i,
                      repeat_rows(inputs->at[i], dataset->ports[i].sample_axis, dataset->fixed_batch, error));
        if (!inputs->at[i])
            return false;
    }
    *batch = (QcBatch){g_steal_pointer(&inputs), count, MAX(count, dataset->fixed_batch)};
    return true;
}

bool qc_dataset_read(QcDataset *dataset, int64_t first, int64_t wanted, QcBatch *batch, GError **error) {
    g_assert(first >= 0 && first < dataset->count && wanted > 0);
    int64_t count = MIN(dataset->fixed_batch ? dataset->fixed_batch : wanted, dataset->count - first);
    if (dataset->has_file_per_sample) {
        g_autofree int64_t *indices = g_new(int64_t, count);
        for (int64_t i = 0; i < count; i++)
            indices[i] = first + i;
        return qc_dataset_gather(dataset, indices, count, batch, error);
    }
    g_autoptr(QcFrame) inputs = qc_frame_new(dataset->graph->n_inputs);
    return qc_dataset_read_source(dataset, dataset->first + first, &count, inputs, error) &&
           finish_batch(dataset, g_steal_pointer(&inputs), count, batch, error);
}

static bool go_together(const QcDataset *dataset, const QcFrame *a, const QcFrame *b) {
    for (int i = 0; i < a->count; i++)
        if (dataset->ports[i].sample_axis == QC_NONE ? !qc_tensor_equal(a->at[i], b->at[i])
                                                     : !qc_shape_equal(a->at[i]->shape, b->at[i]->shape))
            return false;
    return dataset->lead != QC_NONE;
}

static QcTensor *join_samples(const GPtrArray *samples, int input, int axis) {
    const QcTensor *first = ((const QcFrame *)samples->pdata[0])->at[input];
    if (axis == QC_NONE || samples->len == 1)
        return qc_tensor_ref(first);
    QcShape shape = first->shape;
    size_t outer = qc_shape_product(shape, 0, axis), run = qc_tensor_bytes(first) / MAX(outer, 1);
    shape.dims[axis] *= samples->len;
    QcTensor *joined = qc_tensor_empty(first->dtype, shape);
    for (size_t i = 0; i < outer * samples->len; i++)
        memcpy((char *)joined->data + i * run,
               (const char *)((const QcFrame *)samples->pdata[i % samples->len])->at[input]->data +
                   i / samples->len * run,
               run);
    return joined;
}

bool qc_dataset_gather(QcDataset *dataset, const int64_t *indices, int64_t wanted, QcBatch *batch,
                       GError **error) {
    g_autoptr(GPtrArray) samples = g_ptr_array_new_with_free_func((GDestroyNotify)qc_frame_free);
    for (int64_t i = 0, one = 1; i < MIN(wanted, dataset->fixed_batch ? dataset->fixed_batch : wanted); i++) {
        g_autoptr(QcFrame) sample = qc_frame_new(dataset->graph->n_inputs);
        if (!qc_dataset_read_source(dataset, dataset->first + indices[i], &one, sample, error))
            return false;
        if (i > 0 && !go_together(dataset, samples->pdata[0], sample))
            break;
        g_ptr_array_add(samples, g_steal_pointer(&sample));
    }
    QcFrame *inputs = qc_frame_new(dataset->graph->n_inputs);
    for (int i = 0; i < inputs->count; i++)
        inputs->at[i] = join_samples(samples, i, dataset->ports[i].sample_axis);
    return finish_batch(dataset, inputs, samples->len, batch, error);
}

int64_t qc_dataset_overlap(const QcDataset *a, const QcDataset *b) {
    bool same = a->path && b->path ? qc_data_same_source(a->path, b->path)
                                   : a->seeded && b->seeded && a->seed == b->seed;
    return same ? MAX(MIN(a->first + a->count, b->first + b->count) - MAX(a->first, b->first), 0) : 0;
}

const GPtrArray *qc_dataset_notes(const QcDataset *dataset) {
    return dataset->notes;
}
