/* Samples from a folder of dumps. Each file is an array, and those of one sample are a part. */
#include <inttypes.h>
#include <string.h>

#include "harness/data/archive.h"
#include "harness/data/dataset.h"
#include "harness/data/dumps.h"
#include "harness/data/files.h"
#include "harness/data/labels.h"
#include "harness/data/suggest.h"

/* Only a lone file holds any number of samples: among many, four times the size is float32 for uint8. */
static bool raw_shape(const QcDataset *dataset, const QcPort *port, const char *file, bool lone,
                      QcShape *shape, GError **error) {
    uint64_t held = 0, size = qc_dtype_size(port->value->dtype);
    g_autoptr(FILE) regular = qc_file_open(file, &held, error);
    g_autofree char *declared = qc_port_shape(port);
    int open = QC_NONE, unknown = 0;
    *shape = port->value->shape;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (axis == port->sample_axis)
            shape->dims[axis] = lone ? 1 : MAX(dataset->fixed_batch, 1);
        if (shape->dims[axis] == QC_UNKNOWN) {
            open = axis;
            unknown++;
            shape->dims[axis] = 1;
        }
        size *= shape->dims[axis];
    }
    if (!regular)
        return false;
    if (unknown > 1 || shape->rank == QC_UNKNOWN || size == 0)
        return qc_fail(error,
                       "%s: a raw file has no shape, and the model's input '%s' is %s; save it as .npy", file,
                       port->value->name, declared);
    open = open == QC_NONE && lone ? port->sample_axis : open;
    if (open == QC_NONE ? held != size : held == 0 || held % size != 0)
        return qc_fail(error,
                       "%s: it has %" PRIu64
                       " bytes, and the model's input '%s', which is %s %s, takes %s%" PRIu64
                       "; write it in that type and shape, or save it as .npy",
                       file, held, port->value->name, qc_format(port->value->dtype)->name, declared,
                       open == QC_NONE ? "" : "a multiple of ", size);
    if (open != QC_NONE)
        shape->dims[open] = (int64_t)(held / size);
    return true;
}

static const char *within(const QcDataset *dataset, const char *file) {
    const char *rest = file + strlen(dataset->path);
    return rest + strspn(rest, "/");
}

/* Gives the file's array, or QC_NONE. */
static int add_array(QcDataset *dataset, const QcPort *port, const char *file, bool lone, GError **error) {
    QcShape shape;
    QcArray *array = NULL;
    if (!qc_file_has_ending(file, QC_RAW_ENDINGS))
        array = qc_npy_add_file(dataset->archive, within(dataset, file), file, error);
    else if (raw_shape(dataset, port, file, lone, &shape, error) &&
             (array =
                  qc_archive_add(dataset->archive, within(dataset, file), port->value->dtype, shape, error)))
        array->file = g_strdup(file);
    return array ? qc_archive_count(dataset->archive) - 1 : QC_NONE;
}

static bool fail_missing(const QcDataset *dataset, int input, const GPtrArray *dump, GError **error) {
    g_autofree const char **names = g_new0(const char *, dump->len + 1);
    for (guint i = 0; i < dump->len; i++)
        names[i] = ((const QcDumped *)dump->pdata[i])->tensor;
    g_autofree char *list = qc_name_list(names, 4);
    const char *name = dataset->ports[input].value->name;
    return qc_dataset_check_bound(dataset, input, error) &&
           qc_fail(error, "%s: no file is named after the model's input '%s', as in 0/%s.npy; it holds %s",
                   dataset->path, name, name, list);
}

static bool check_same_samples(const QcDumped *lead, const QcDumped *other, GError **error) {
    guint shared = 0;
    while (
        shared < MIN(lead->files->len, other->files->len) &&
        (lead->files->len == 1 || g_str_equal(lead->samples->pdata[shared], other->samples->pdata[shared])))
        shared++;
    if (shared == lead->files->len && shared == other->files->len)
        return true;
    bool lead_is_odd = shared == other->files->len ||
                       (shared < lead->files->len &&
                        strverscmp(lead->samples->pdata[shared], other->samples->pdata[shared]) < 0);
    return qc_fail(error, "%s: this sample has no file for the input '%s'; give each input the same samples",
                   (const char *)(lead_is_odd ? lead : other)->files->pdata[shared],
                   (lead_is_odd ? other : lead)->tensor);
}

static bool add_samples(QcDataset *dataset, const QcDumped *const *of_input, const QcDumped *lead,
                        GError **error) {
    g_autofree int *arrays = qc_ids_new(dataset->graph->n_inputs);
    for (guint sample = 0; sample < lead->files->len; sample++) {
        for (int i = 0; i < dataset->graph->n_inputs; i++) {
            const GPtrArray *files = of_input[i] ? of_input[i]->files : NULL;
            if (files && sample < files->len &&
                (arrays[i] = add_array(dataset, &dataset->ports[i], files->pdata[sample], files->len == 1,
                                       error)) == QC_NONE)
                return false;
        }
        if (!qc_arrays_add_part(dataset, arrays, error))
            return false;
    }
    if (dataset->has_file_per_sample && dataset->total == lead->files->len)
        dataset->files = g_ptr_array_new_with_free_func(g_free);
    for (guint sample = 0; dataset->files && sample < lead->files->len; sample++)
        g_ptr_array_add(dataset->files, g_strdup(within(dataset, lead->files->pdata[sample])));
    return true;
}

static void add_others(QcDataset *dataset, const GPtrArray *dump, GPtrArray *inputs) {
    g_autoptr(GPtrArray) skipped = g_ptr_array_new();
    for (guint i = 0; i < dump->len; i++) {
        const QcDumped *dumped = dump->pdata[i];
        if (!g_ptr_array_find_with_equal_func(inputs, dumped->tensor, g_str_equal, NULL) &&
            !(qc_is_label_name(dumped->tensor) && !strchr(dumped->tensor, '/') &&
              qc_npy_add_file(dataset->archive, dumped->tensor, dumped->files->pdata[0], NULL)))
            g_ptr_array_add(skipped, (void *)within(dataset, dumped->files->pdata[0]));
    }
    g_ptr_array_add(skipped, NULL);
    g_autofree char *list = qc_name_list((const char *const *)skipped->pdata, 3);
    if (skipped->len > 1)
        qc_dataset_note(dataset, "%s: skipped what is named after no input: %s", dataset->path, list);
}

bool qc_dumped_inputs_open(QcDataset *dataset, GError **error) {
    int n_inputs = dataset->graph->n_inputs, needed = 0;
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    const char *sole = NULL;
    for (int i = 0; i < n_inputs; i++) {
        g_ptr_array_add(names, (void *)dataset->ports[i].value->name);
        if (!dataset->ports[i].optional)
            sole = needed++ ? NULL : dataset->ports[i].value->name;
    }
    g_autoptr(GPtrArray) dump = qc_dump_list(dataset->path, names, sole, error);
    if (!dump)
        return false;
    g_autofree const QcDumped **of_input = g_new0(const QcDumped *, n_inputs + 1);
    const QcDumped *lead = NULL;
    for (int i = 0; i < n_inputs; i++) {
        if (!(of_input[i] = qc_dump_find(dump, names->pdata[i])) && !dataset->ports[i].optional)
            return fail_missing(dataset, i, dump, error);
        lead = of_input[i] && (!lead || of_input[i]->files->len > lead->files->len) ? of_input[i] : lead;
    }
    if (!lead)
        return qc_fail(error, "%s: no file is named after an input of the model", dataset->path);
    for (int i = 0; i < n_inputs; i++)
        if (of_input[i] && (of_input[i]->files->len > 1 || dataset->ports[i].sample_axis != QC_NONE) &&
            !check_same_samples(lead, of_input[i], error))
            return false;
    dataset->archive = qc_archive_new(dataset->path);
    dataset->has_file_per_sample = lead->files->len > 1;
    add_others(dataset, dump, names);
    return add_samples(dataset, of_input, lead, error);
}
