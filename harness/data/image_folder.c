/* Samples from a folder of images, or from one image. Threads decode the images of a batch side by side. */
#include "harness/data/dataset.h"
#include "harness/data/files.h"
#include "harness/data/image.h"
#include "harness/data/preprocess.h"
#include "harness/data/suggest.h"

typedef struct {
    char *root;
    bool sizes_differ; /* then each image is a batch of its own */
    unsigned changes;  /* to all that were read */
} Images;

static const struct {
    QcImageChange change;
    const char *note;
} NOTES[] = {
    {QC_IMAGE_TURNED, "some images are turned upright, as their EXIF data says"},
    {QC_IMAGE_ALPHA, "the alpha channel of some images is dropped"},
    {QC_IMAGE_CMYK, "some CMYK images are converted to RGB"},
};

static void free_images(void *source) {
    g_free(((Images *)source)->root);
    g_free(source);
}

char *qc_image_path(const QcDataset *dataset, int64_t sample) {
    return g_build_filename(((const Images *)dataset->source)->root, dataset->files->pdata[sample], NULL);
}

static QcTensor *load_sample(const QcDataset *dataset, int64_t sample, unsigned *changes, GError **error) {
    g_autofree char *path = qc_image_path(dataset, sample);
    g_autoptr(QcTensor) image = qc_image_load(path, changes, error);
    QcTensor *converted = image ? qc_convert_image(dataset, &dataset->ports[0], image, error) : NULL;
    if (image && !converted)
        g_prefix_error(error, "%s: ", path);
    return converted;
}

static bool note_depth(QcDataset *dataset, GError **error) {
    bool scaled = qc_convert_scales_16_bits(dataset, &dataset->ports[0]);
    qc_dataset_note(dataset, "%s: 16-bit images are read as 0 to %s", dataset->path,
                    scaled ? "255, with fractions, since `preprocess` divides by that" : "65535");
    return scaled || !(((const Images *)dataset->source)->changes & QC_IMAGE_8_BITS) ||
           qc_fail(error,
                   "%s: some images have 8 bits and some 16, so their values have two scales; save them "
                   "alike, or let `preprocess` divide by 255, which brings both to 0 to 1",
                   dataset->path);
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
    images->changes |= changes;
    if ((images->changes & QC_IMAGE_16_BITS) && !note_depth(dataset, error))
        return false;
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

static bool list_images(QcDataset *dataset, GError **error) {
    g_autoptr(GPtrArray) found = qc_folder_files(dataset->path, error),
                         strays = g_ptr_array_new_with_free_func(g_free);
    if (!found)
        return false;
    for (guint i = 0; i < found->len; i++)
        g_ptr_array_add(qc_file_has_ending(found->pdata[i], QC_IMAGE_ENDINGS) ? dataset->files : strays,
                        g_strdup(found->pdata[i]));
    bool only_labels = strays->len == 1 && qc_file_has_ending(strays->pdata[0], ".csv .tsv");
    g_ptr_array_add(strays, NULL);
    g_autofree char *list = qc_name_list((const char *const *)strays->pdata, 3);
    if (dataset->files->len == 0)
        return qc_fail(error,
                       "%s: the folder holds no JPEG or PNG images, and no .npy, .raw, .bin or .pb tensors "
                       "(its files: %s); for other arrays, name the file itself",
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
