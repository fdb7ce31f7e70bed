/* Samples from a folder of images, or from one image. Threads decode the images of a batch side by side. */
#include "harness/data/dataset.h"
#include "harness/data/files.h"
#include "harness/data/image.h"
#include "harness/data/preprocess.h"
#include "harness/data/suggest.h"

enum { MOST_DEPTH = 8, MOST_ENTRIES = 5000000 };

typedef struct {
    char *root;
    bool sizes_differ; /* then each image is a batch of its own */
} Images;

static const struct {
    QcImageChange change;
    const char *note;
} NOTES[] = {
    {QC_IMAGE_TURNED, "some images are turned upright, as their EXIF data says"},
    {QC_IMAGE_ALPHA, "the alpha channel of some images is dropped"},
    {QC_IMAGE_16_BITS, "some 16-bit images are reduced to their upper 8 bits"},
    {QC_IMAGE_CMYK, "some CMYK images are converted to RGB"},
};

static void free_images(void *source) {
    g_free(((Images *)source)->root);
    g_free(source);
}

static QcTensor *load_sample(const QcDataset *dataset, int64_t sample, unsigned *changes, GError **error) {
    const Images *images = dataset->source;
    g_autofree char *path = g_build_filename(images->root, dataset->files->pdata[sample], NULL);
    g_autoptr(QcTensor) image = qc_image_load(path, changes, error);
    QcTensor *converted = image ? qc_convert_image(dataset, &dataset->ports[0], image, error) : NULL;
    if (image && !converted)
        g_prefix_error(error, "%s: ", path);
    return converted;
}

static bool read_images(QcDataset *dataset, int64_t first, int64_t *count, QcFrame *inputs, GError **error) {
    Images *images = dataset->source;
    int wanted = images->sizes_differ ? 1 : (int)*count, alike = 1;
    g_autoptr(QcFrame) samples = qc_frame_new(wanted);
    unsigned changes = 0;
#pragma omp parallel for schedule(dynamic) reduction(| : changes) if (wanted > 1)
    for (int i = 0; i < wanted; i++)
        samples->at[i] = load_sample(dataset, first + i, &changes, NULL);
    for (int i = 0; i < wanted; i++) /* a second try, in order, gives the same error for any thread count */
        if (!samples->at[i] && !(samples->at[i] = load_sample(dataset, first + i, &changes, error)))
            return false;
    if ((changes & QC_IMAGE_16_BITS) && dataset->preprocess && dataset->preprocess->divide > 256)
        return qc_fail(error,
                       "%s: 16-bit images are read as 0 to 255, yet `preprocess` divides by %g; divide by "
                       "255, or save the pixels with numpy.save to keep all their bits",
                       dataset->path, dataset->preprocess->divide);
    qc_convert_note_pixel_scale(dataset, &dataset->ports[0]);
    for (size_t i = 0; i < G_N_ELEMENTS(NOTES); i++)
        if (changes & NOTES[i].change)
            qc_dataset_note(dataset, "%s: %s", dataset->path, NOTES[i].note);
    while (alike < wanted && qc_shape_equal(samples->at[alike]->shape, samples->at[0]->shape))
        alike++;
    images->sizes_differ |= alike < wanted;
    *count = alike;
    qc_frame_take(inputs, 0, qc_stack(samples->at, alike, error));
    return inputs->at[0] != NULL;
}

typedef struct {
    const char *root;
    GPtrArray *files, *strays;
    GHashTable *visited; /* real paths of folders, against links that lead in a circle */
} Walk;

static bool walk_folder(Walk *walk, const char *within, int depth, GError **error) {
    g_autofree char *folder = g_build_filename(walk->root, within, NULL), *real = realpath(folder, NULL);
    if (real && !g_hash_table_add(walk->visited, g_steal_pointer(&real)))
        return true;
    if (depth > MOST_DEPTH || walk->files->len + walk->strays->len > MOST_ENTRIES)
        return qc_fail_as(error, QC_ERROR_LIMIT, "%s: past the limit of %d levels of folders, or of %d files",
                          folder, MOST_DEPTH, MOST_ENTRIES);
    g_auto(GStrv) names = qc_folder_names(folder, error);
    for (int i = 0; names && names[i]; i++) {
        g_autofree char *name = g_build_filename(within, names[i], NULL),
                        *path = g_build_filename(folder, names[i], NULL);
        if (!g_file_test(path, G_FILE_TEST_IS_DIR))
            g_ptr_array_add(qc_file_has_ending(names[i], QC_IMAGE_ENDINGS) ? walk->files : walk->strays,
                            g_strdup(name));
        else if (!walk_folder(walk, name, depth + 1, error))
            return false;
    }
    return names != NULL;
}

static bool list_images(QcDataset *dataset, GError **error) {
    g_autoptr(GPtrArray) strays = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GHashTable) visited = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (!walk_folder(&(Walk){dataset->path, dataset->files, strays, visited}, "", 0, error))
        return false;
    bool only_labels = strays->len == 1 && qc_file_has_ending(strays->pdata[0], ".csv .tsv");
    g_ptr_array_add(strays, NULL);
    g_autofree char *list = qc_name_list((const char *const *)strays->pdata, 3);
    if (dataset->files->len == 0)
        return qc_fail(error,
                       "%s: the folder holds no JPEG or PNG images and no .pb tensors (its files: %s); "
                       "for arrays, name the file itself",
                       dataset->path, list);
    if (strays->len > 1 && !only_labels)
        qc_dataset_note(dataset, "%s: skipped what is not JPEG or PNG: %s", dataset->path, list);
    return true;
}

bool qc_images_open(QcDataset *dataset, GError **error) {
    bool is_folder = g_file_test(dataset->path, G_FILE_TEST_IS_DIR);
    Images *images = g_new0(Images, 1);
    images->root = is_folder ? g_strdup(dataset->path) : g_path_get_dirname(dataset->path);
    dataset->source = images;
    dataset->free = free_images;
    dataset->read = read_images;
    dataset->files = g_ptr_array_new_with_free_func(g_free);
    if (!is_folder)
        g_ptr_array_add(dataset->files, g_path_get_basename(dataset->path));
    else if (!list_images(dataset, error))
        return false;
    dataset->total = dataset->files->len;

    int n_inputs = dataset->graph->n_inputs;
    if (n_inputs > 1 && !qc_dataset_check_bound(dataset, n_inputs - 1, error))
        return false;
    if (n_inputs != 1)
        return qc_fail(error,
                       "%s: images feed one input, and the model has %d; save named arrays with numpy.savez",
                       dataset->path, n_inputs);
    const QcValue *input = dataset->ports[0].value;
    g_autofree char *shape = qc_port_shape(&dataset->ports[0]);
    return input->shape.rank == 4 || input->shape.rank == QC_UNKNOWN ||
           qc_fail(error,
                   "%s: images feed an input with four axes, and '%s' is %s; save arrays with numpy.savez",
                   dataset->path, input->name, shape);
}
