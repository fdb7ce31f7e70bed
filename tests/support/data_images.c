/* The image files. */
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>
#include <png.h>

#include "harness/data/files.h"
#include "tests/support/data_files.h"

/* A big-endian TIFF directory of one entry, the orientation. */
#define EXIF_OF(orientation)                                                                                 \
    {                                                                                                        \
        'E', 'x', 'i', 'f', 0, 0, 'M', 'M', 0, 42, 0, 0, 0, 8, 0, 1, 1, 0x12, 0, 3, 0, 0, 0, 1, 0,           \
            orientation, 0, 0, 0, 0, 0, 0                                                                    \
    }

static uint8_t *row_of(const QcTensor *pixels, size_t row) {
    return (uint8_t *)pixels->data + row * (qc_tensor_bytes(pixels) / pixels->shape.dims[0]);
}

const char *test_write_png(const char *name, const QcTensor *pixels, TestImageStyle style) {
    static const int TYPES[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GA, PNG_COLOR_TYPE_RGB,
                                PNG_COLOR_TYPE_RGBA};
    const int64_t *dims = pixels->shape.dims;
    g_autoptr(FILE) file = fopen(test_path(name), "wb");
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(png);
    png_init_io(png, file);
    png_set_IHDR(png, info, dims[1], dims[0], 8 * (int)qc_dtype_size(pixels->dtype), TYPES[dims[2] - 1],
                 style.progressive, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(png, info);
    if (G_BYTE_ORDER == G_LITTLE_ENDIAN)
        png_set_swap(png);
    for (int passes = png_set_interlace_handling(png); passes > 0; passes--)
        for (int64_t row = 0; row < dims[0]; row++)
            png_write_row(png, row_of(pixels, row));
    const uint8_t exif[] = EXIF_OF(style.orientation);
    if (style.orientation) /* after the pixels, where ImageMagick puts it */
        png_write_chunk(png, (png_const_bytep) "eXIf", exif + 6, sizeof exif - 6);
    png_write_end(png, NULL);
    png_destroy_write_struct(&png, &info);
    return test_path(name);
}

const char *test_write_jpeg(const char *name, const QcTensor *pixels, TestImageStyle style) {
    static const J_COLOR_SPACE SPACES[] = {[1] = JCS_GRAYSCALE, [3] = JCS_RGB, [4] = JCS_CMYK};
    g_autoptr(FILE) file = fopen(test_path(name), "wb");
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    jpeg_create_compress(&jpeg);
    jpeg_stdio_dest(&jpeg, file);
    jpeg.image_height = pixels->shape.dims[0];
    jpeg.image_width = pixels->shape.dims[1];
    jpeg.input_components = (int)pixels->shape.dims[2];
    jpeg.in_color_space = SPACES[jpeg.input_components];
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, 100, TRUE);
    jpeg.comp_info[0].h_samp_factor = jpeg.comp_info[0].v_samp_factor = 1; /* colour at full resolution */
    if (style.progressive)
        jpeg_simple_progression(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    const uint8_t exif[] = EXIF_OF(style.orientation);
    if (style.orientation)
        jpeg_write_marker(&jpeg, JPEG_APP0 + 1, exif, sizeof exif);
    while (jpeg.next_scanline < jpeg.image_height)
        jpeg_write_scanlines(&jpeg, (JSAMPROW[]){row_of(pixels, jpeg.next_scanline)}, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    return test_path(name);
}
