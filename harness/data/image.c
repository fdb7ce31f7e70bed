#include "harness/data/image.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jerror.h>
#include <jpeglib.h>
#include <png.h>

#include "harness/data/files.h"
#include "harness/data/preprocess.h"

enum { MOST_SCANS = 200, ORIENTATION_TAG = 0x112 };

/* Both libraries report errors by longjmp, so all that must survive one lives here. */
typedef struct {
    FILE *file;
    QcTensor *image;
    int orientation;
    unsigned changes;
    GError **error;
    jmp_buf escape;
} Decoder;

static bool allocate(Decoder *decoder, QcDtype dtype, uint32_t height, uint32_t width, int channels) {
    if ((uint64_t)height * width > QC_MAX_IMAGE_PIXELS)
        return qc_fail_as(decoder->error, QC_ERROR_LIMIT, "%u by %u is past the limit of %d pixels", width,
                          height, QC_MAX_IMAGE_PIXELS);
    decoder->changes |= dtype == QC_U16 ? QC_IMAGE_16_BITS : QC_IMAGE_8_BITS;
    decoder->image = qc_tensor_new(dtype, QC_SHAPE(height, width, channels), decoder->error);
    return decoder->image != NULL;
}

static uint8_t *row_of(const QcTensor *image, size_t row) {
    return (uint8_t *)image->data + row * qc_shape_product(image->shape, 1, 3) * qc_dtype_size(image->dtype);
}

static uint32_t tiff_number(const uint8_t *tiff, size_t size, size_t offset, size_t width) {
    uint32_t number = 0;
    for (size_t i = 0; offset + width <= size && i < width; i++)
        number = number << 8 | tiff[offset + (tiff[0] == 'M' ? i : width - 1 - i)];
    return number;
}

static int exif_orientation(const uint8_t *tiff, size_t size) {
    size_t directory = tiff_number(tiff, size, 4, 4), entries = tiff_number(tiff, size, directory, 2);
    for (size_t i = 0; i < entries; i++)
        if (tiff_number(tiff, size, directory + 2 + 12 * i, 2) == ORIENTATION_TAG)
            return (int)tiff_number(tiff, size, directory + 2 + 12 * i + 8, 2);
    return 0;
}

static G_NORETURN void give_up(Decoder *decoder, const char *why) {
    qc_fail(decoder->error, "cannot decode the image (%s); replace or remove it", why);
    longjmp(decoder->escape, 1);
}

static void on_jpeg_error(j_common_ptr jpeg) {
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    give_up(jpeg->client_data, message);
}

/* libjpeg would paint what is missing grey, and only warn. */
static void on_jpeg_message(j_common_ptr jpeg, int level) {
    if (level < 0 && (jpeg->err->msg_code == JWRN_JPEG_EOF || jpeg->err->msg_code == JWRN_HIT_MARKER))
        on_jpeg_error(jpeg);
}

static void on_jpeg_progress(j_common_ptr jpeg) {
    if (((j_decompress_ptr)jpeg)->input_scan_number > MOST_SCANS)
        give_up(jpeg->client_data, "its scans are past the limit of 200");
}

/* JPEG files hold CMYK inverted, as Adobe's programs write it. */
static void cmyk_to_rgb(Decoder *decoder) {
    g_autoptr(QcTensor) cmyk = decoder->image;
    decoder->image = qc_tensor_empty(QC_U8, QC_SHAPE(cmyk->shape.dims[0], cmyk->shape.dims[1], 3));
    const uint8_t *from = cmyk->data;
    for (size_t i = 0; i < decoder->image->count; i++)
        ((uint8_t *)decoder->image->data)[i] =
            (uint8_t)((from[i / 3 * 4 + i % 3] * from[i / 3 * 4 + 3] + 127) / 255);
    decoder->changes |= QC_IMAGE_CMYK;
}

static bool read_jpeg(Decoder *decoder, struct jpeg_decompress_struct *jpeg,
                      struct jpeg_progress_mgr *progress) {
    if (setjmp(decoder->escape))
        return false;
    jpeg_create_decompress(jpeg);
    jpeg->progress = progress;
    jpeg_stdio_src(jpeg, decoder->file);
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(jpeg, TRUE);
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker && !decoder->orientation;
         marker = marker->next)
        if (marker->data_length > 6 && memcmp(marker->data, "Exif\0", 6) == 0)
            decoder->orientation = exif_orientation(marker->data + 6, marker->data_length - 6);
    if (jpeg->out_color_space == JCS_UNKNOWN)
        give_up(decoder, "its colour space is unknown");
    if (!allocate(decoder, QC_U8, jpeg->image_height, jpeg->image_width, jpeg->num_components))
        return false;
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height)
        jpeg_read_scanlines(jpeg, (JSAMPROW[]){row_of(decoder->image, jpeg->output_scanline)}, 1);
    return true;
}

static bool decode_jpeg(Decoder *decoder) {
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress = {.progress_monitor = on_jpeg_progress};
    struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors), .client_data = decoder};
    errors.error_exit = on_jpeg_error;
    errors.emit_message = on_jpeg_message;
    bool decoded = read_jpeg(decoder, &jpeg, &progress);
    jpeg_destroy_decompress(&jpeg);
    if (decoded && decoder->image->shape.dims[2] == 4)
        cmyk_to_rgb(decoder);
    return decoded;
}

static void on_png_error(png_structp png, const char *message) {
    give_up(png_get_error_ptr(png), message);
}

static void on_png_warning(png_structp png, const char *message) {
    (void)png; /* they concern colour profiles and the like, which Pillow ignores too */
    (void)message;
}

static bool read_png(Decoder *decoder, png_structp png, png_infop info) {
    if (setjmp(decoder->escape))
        return false;
    png_set_error_fn(png, decoder, on_png_error, on_png_warning);
    png_init_io(png, decoder->file);
    png_read_info(png, info);
    decoder->changes |= png_get_color_type(png, info) & PNG_COLOR_MASK_ALPHA ? QC_IMAGE_ALPHA : 0;
    png_set_expand(png);
    if (G_BYTE_ORDER == G_LITTLE_ENDIAN)
        png_set_swap(png);
    png_set_strip_alpha(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    uint32_t height = png_get_image_height(png, info);
    if (!allocate(decoder, png_get_bit_depth(png, info) == 16 ? QC_U16 : QC_U8, height,
                  png_get_image_width(png, info), png_get_channels(png, info)))
        return false;
    for (int pass = 0; pass < passes; pass++)
        for (uint32_t row = 0; row < height; row++)
            png_read_row(png, row_of(decoder->image, row), NULL);
    png_read_end(png, info); /* EXIF data may follow the pixels */
    png_uint_32 size = 0;
    png_bytep exif = NULL;
    if (png_get_eXIf_1(png, info, &size, &exif))
        decoder->orientation = exif_orientation(exif, size);
    return true;
}

static bool decode_png(Decoder *decoder) {
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png ? png_create_info_struct(png) : NULL;
    bool decoded =
        info ? read_png(decoder, png, info) : qc_fail_as(decoder->error, QC_ERROR_LIMIT, "out of memory");
    png_destroy_read_struct(&png, &info, NULL);
    return decoded;
}

/* EXIF numbers the eight ways to lay an image down; 5 to 8 swap rows and columns. */
static QcTensor *upright(const QcTensor *image, int orientation) {
    int64_t height = image->shape.dims[0], width = image->shape.dims[1], channels = image->shape.dims[2];
    bool swap = orientation >= 5, flip_x = strchr("2378", '0' + orientation),
         flip_y = strchr("3467", '0' + orientation);
    QcTensor *result =
        qc_tensor_empty(image->dtype, QC_SHAPE(swap ? width : height, swap ? height : width, channels));
    size_t pixel = channels * qc_dtype_size(image->dtype);
    for (int64_t y = 0; y < height; y++)
        for (int64_t x = 0; x < width; x++) {
            int64_t down = flip_y ? height - 1 - y : y, across = flip_x ? width - 1 - x : x;
            memcpy(row_of(result, swap ? across : down) + (swap ? down : across) * pixel,
                   row_of(image, y) + x * pixel, pixel);
        }
    return result;
}

static bool decode(Decoder *decoder) {
    char head[32] = "";
    size_t size = fread(head, 1, sizeof head, decoder->file);
    rewind(decoder->file);
    if (memcmp(head, "\xff\xd8", 2) == 0)
        return decode_jpeg(decoder);
    if (memcmp(head, "\x89PNG", 4) == 0)
        return decode_png(decoder);
    const char *stand_in = qc_file_stand_in(head, size);
    return qc_fail(decoder->error, "%s",
                   stand_in ? stand_in : "its content is neither JPEG nor PNG; convert or remove it");
}

QcTensor *qc_image_load(const char *path, unsigned *changes, GError **error) {
    g_autoptr(FILE) file = qc_file_open(path, NULL, error);
    if (!file)
        return NULL;
    Decoder decoder = {.file = file, .error = error};
    bool decoded = decode(&decoder), turned = decoder.orientation >= 2 && decoder.orientation <= 8;
    g_autoptr(QcTensor) image = decoder.image;
    if (!decoded) {
        g_prefix_error(error, "%s: ", path);
        return NULL;
    }
    *changes |= decoder.changes | (turned ? QC_IMAGE_TURNED : 0);
    return turned ? upright(image, decoder.orientation) : g_steal_pointer(&image);
}
