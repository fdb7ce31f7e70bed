/* Labels from arrays and from class folders. */
#include "harness/data/labels.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "harness/data/files.h"

bool qc_is_label_name(const char *name) {
    static const char *const NAMES[] = {
        "label",      "labels",   "labelid", "labelindex", "labelidx", "class",      "classes", "classid",
        "classindex", "classidx", "target",  "targets",    "category", "categoryid", "y",       NULL};
    const char *slash = strrchr(name, '/');
    g_autoptr(GString) letters = g_string_new(NULL);
    for (const char *letter = slash ? slash + 1 : name; *letter; letter++)
        if (!strchr(" _-", *letter))
            g_string_append_c(letters, g_ascii_tolower(*letter));
    return g_strv_contains(NAMES, letters->str);
}

static bool check_count(const QcDataset *dataset, int64_t count, GError **error) {
    if (count == dataset->total || (count == dataset->count && !dataset->range_moved))
        return true;
    if (dataset->range_moved)
        return qc_fail(error,
                       "these %" PRId64 " labels are for the suite's own range of the data; "
                       "pass --labels for the new range, or '--labels null'",
                       count);
    if (dataset->count == dataset->total)
        return qc_fail(error, "there are %" PRId64 " labels for %" PRId64 " samples; give one each", count,
                       dataset->total);
    return qc_fail(error,
                   "there are %" PRId64 " labels; give one for each of the data's %" PRId64
                   " samples, or of the range's %" PRId64,
                   count, dataset->total, dataset->count);
}

QcTensor *qc_labels_in_range(const QcDataset *dataset, const QcTensor *labels, GError **error) {
    int64_t count = (int64_t)labels->count;
    return check_count(dataset, count, error)
               ? qc_tensor_rows(labels, count == dataset->total ? dataset->first : 0, dataset->count)
               : NULL;
}

/* The number of classes that the model's only output scores, or QC_UNKNOWN. */
static int64_t class_count(const QcGraph *graph) {
    QcShape shape = graph->n_outputs == 1 ? graph->values[graph->outputs[0]]->shape : QC_SCALAR;
    return shape.rank == 2 && shape.dims[1] > 1 ? shape.dims[1] : QC_UNKNOWN;
}

/* A class, or the place of the 1 in a one-hot row; -1 if the row is neither. */
static double class_of_row(const QcTensor *array, size_t row, size_t width) {
    if (width == 1) {
        double value = qc_tensor_get(array, row);
        return value >= 0 && value <= INT32_MAX && value == floor(value) ? value : -1;
    }
    double place = -1;
    for (size_t i = 0; i < width; i++) {
        double value = qc_tensor_get(array, row * width + i);
        if (value != 0 && (value != 1 || place >= 0))
            return -1;
        place = value == 1 ? (double)i : place;
    }
    return place;
}

static bool check_classes(const QcGraph *graph, const QcTensor *labels, GError **error) {
    int64_t classes = class_count(graph);
    for (size_t i = 0; classes != QC_UNKNOWN && i < labels->count; i++) {
        int64_t label = qc_tensor_get_int(labels, i);
        if (label >= classes)
            return qc_fail(
                error, "there is a label %" PRId64 ", and the model's classes run from 0 to %" PRId64 "%s",
                label, classes - 1, label == classes ? "; do the labels count from 1?" : "");
    }
    return true;
}

/* The rows are counted first, as the array may be large and hold no labels at all. */
static QcTensor *read_classes(const QcDataset *dataset, QcArchive *archive, int index, GError **error) {
    QcShape shape = qc_archive_info(archive, index)->shape;
    bool is_row = shape.rank == 0 || (shape.dims[0] == 1 && dataset->count > 1);
    size_t rows = is_row ? qc_shape_product(shape, 0, shape.rank) : (size_t)shape.dims[0];
    g_autoptr(QcTensor) array =
        check_count(dataset, (int64_t)rows, error) ? qc_archive_read(archive, index, error) : NULL;
    g_autoptr(QcTensor) classes = array ? qc_tensor_new(QC_I64, QC_SHAPE(rows), error) : NULL;
    for (size_t row = 0; classes && row < rows; row++) {
        double value = class_of_row(array, row, array->count / rows);
        if (value < 0) {
            qc_fail(error, "row %zu of the labels is neither a class index from 0 up nor one-hot", row);
            return NULL;
        }
        qc_tensor_set(classes, row, value);
    }
    return classes ? qc_labels_in_range(dataset, classes, error) : NULL;
}

/* In a test data set, "test_data_set_0/y" is the model's own y. */
static bool is_in_model(const QcGraph *graph, const char *name) {
    const char *slash = g_str_has_prefix(name, "test_data_set_") ? strchr(name, '/') : NULL;
    return qc_graph_find_value(graph, slash ? slash + 1 : name) != QC_NONE;
}

/* "labels" wins over the other names; two of those are ambiguous. */
static int find_label_array(const QcArchive *archive, const QcGraph *graph) {
    int found = QC_NONE, count = 0;
    for (int i = 0; i < qc_archive_count(archive); i++) {
        const char *name = qc_archive_info(archive, i)->name;
        if (!qc_is_label_name(name) || (graph && is_in_model(graph, name)))
            continue;
        if (g_str_equal(name, "labels"))
            return i;
        found = i;
        count++;
    }
    return count == 1 ? found : QC_NONE;
}

static QcTensor *labels_of_archive(const QcDataset *dataset, const char *path, GError **error) {
    g_autoptr(QcArchive) archive = qc_archive_open(path, error);
    if (!archive)
        return NULL;
    int array = qc_archive_count(archive) == 1 ? 0 : find_label_array(archive, NULL);
    if (array == QC_NONE) {
        qc_fail(error, "%s: it is not clear which of its %d arrays holds the labels; call that one 'labels'",
                path, qc_archive_count(archive));
        return NULL;
    }
    QcTensor *labels = read_classes(dataset, archive, array, error);
    if (!labels && error && !g_str_has_prefix((*error)->message, path))
        g_prefix_error(error, "%s: ", path);
    return labels;
}

/* Nobody asked for these, so an array that holds something else is only worth a note. */
static QcTensor *labels_beside_inputs(QcDataset *dataset) {
    int array = find_label_array(dataset->archive, dataset->graph);
    if (array == QC_NONE)
        return NULL;
    const QcArrayInfo *info = qc_archive_info(dataset->archive, array);
    g_autoptr(GError) problem = NULL;
    g_autoptr(QcTensor) labels =
        info->shape.rank <= 2 ? read_classes(dataset, dataset->archive, array, &problem) : NULL;
    if (labels && check_classes(dataset->graph, labels, &problem))
        return g_steal_pointer(&labels);
    qc_dataset_note(dataset, "%s: the array '%s' is not used as labels: %s", dataset->path, info->name,
                    problem ? problem->message : "it has more than two axes");
    return NULL;
}

/* The subfolder of each image, in their order; NULL if one lies in none. */
static GPtrArray *folders_of(const QcDataset *dataset) {
    g_autoptr(GPtrArray) folders = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; dataset->files && !dataset->archive && i < dataset->files->len; i++) {
        const char *file = dataset->files->pdata[i], *slash = strchr(file, '/');
        if (!slash)
            return NULL;
        g_ptr_array_add(folders, g_strndup(file, slash - file));
    }
    return folders->len ? g_steal_pointer(&folders) : NULL;
}

/* Folders called 0, 1, 2 are those classes; others count in sorted order, as in torchvision's ImageFolder. */
static QcClasses *classes_of_folders(QcDataset *dataset, const GPtrArray *folders, const char **how) {
    g_autoptr(QcClasses) places = qc_classes_new(), numbers = qc_classes_new();
    int64_t count = 0, classes = class_count(dataset->graph);
    bool numbered = true;
    for (guint i = 0; i < folders->len; i++) {
        gint64 number = 0;
        if (i > 0 && g_str_equal(folders->pdata[i], folders->pdata[i - 1]))
            continue;
        numbered = numbered &&
                   g_ascii_string_to_signed(folders->pdata[i], 10, 0,
                                            (classes == QC_UNKNOWN ? INT32_MAX : classes) - 1, &number, NULL);
        qc_classes_add(places, folders->pdata[i], count++);
        qc_classes_add(numbers, folders->pdata[i], number);
    }
    *how = numbered ? "by their numbers" : "counted in sorted order";
    if (numbered || (count >= 2 && (classes == QC_UNKNOWN || count == classes)))
        return numbered ? g_steal_pointer(&numbers) : g_steal_pointer(&places);
    *how = NULL;
    return NULL;
}

static bool labels_of_folders(QcDataset *dataset, const GPtrArray *folders, QcClasses *classes,
                              const char *how, QcTensor **labels, GError **error) {
    g_autoptr(QcTensor) all = qc_tensor_empty(QC_I64, QC_SHAPE(folders->len));
    if (!classes && !g_str_equal(folders->pdata[0], folders->pdata[folders->len - 1]))
        qc_dataset_note(dataset,
                        "%s: its subfolders are not used as labels, since the model has %" PRId64
                        " classes; name them by class index, or pass --classes or --labels",
                        dataset->path, class_count(dataset->graph));
    if (!classes)
        return true;
    for (guint i = 0; i < folders->len; i++)
        if ((((int64_t *)all->data)[i] = qc_classes_find(classes, folders->pdata[i])) < 0)
            return qc_fail(
                error,
                "%s: the subfolder '%s' is the name of no class, or of two; rename it, or pass --labels",
                dataset->path, (const char *)folders->pdata[i]);
    qc_dataset_note(dataset, "%s: the labels are the subfolders, %s", dataset->path, how);
    *labels = qc_labels_in_range(dataset, all, NULL);
    return check_classes(dataset->graph, all, error);
}

bool qc_dataset_labels(QcDataset *dataset, const char *path, const char *names, QcTensor **labels,
                       GError **error) {
    const char *how = "by their names";
    g_autoptr(GPtrArray) folders = folders_of(dataset);
    g_autoptr(QcClasses) classes = names     ? qc_classes_read(names, error)
                                   : folders ? classes_of_folders(dataset, folders, &how)
                                             : NULL;
    *labels = NULL;
    if (names && !classes)
        return false;
    if (!path && folders)
        return labels_of_folders(dataset, folders, classes, how, labels, error);
    if (!path) {
        *labels = dataset->archive ? labels_beside_inputs(dataset) : NULL;
        return true;
    }
    if (g_str_has_suffix(path, "]") && !g_file_test(path, G_FILE_TEST_EXISTS))
        return qc_fail(error, "%s: labels follow the range of the inputs; name the file alone", path);
    g_autoptr(QcTensor) read = qc_file_has_ending(path, ".npy .npz .safetensors .h5 .hdf5 .pb .pt")
                                   ? labels_of_archive(dataset, path, error)
                                   : qc_labels_of_text(dataset, path, classes, error);
    if (read && !check_classes(dataset->graph, read, error)) {
        g_prefix_error(error, "%s: ", path);
        return false;
    }
    *labels = g_steal_pointer(&read);
    return *labels != NULL;
}
