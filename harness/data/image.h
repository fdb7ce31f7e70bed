/* Decodes JPEG and PNG, told by content, as Pillow does with exif_transpose and convert("RGB"). */
#pragma once

#include "reference/tensor/tensor.h"

typedef enum {
    QC_IMAGE_TURNED = 1, /* by its EXIF orientation */
    QC_IMAGE_ALPHA = 2,  /* dropped */
    QC_IMAGE_CMYK = 4,   /* converted */
    QC_IMAGE_8_BITS = 8, /* these two only tell what it had */
    QC_IMAGE_16_BITS = 16,
} QcImageChange;

/* uint8 or uint16 [height, width, 1 or 3]. Adds to *changes what was done to get there. Errors name the
 * file. */
QcTensor *qc_image_load(const char *path, unsigned *changes, GError **error);
