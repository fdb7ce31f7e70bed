#include "reference/tensor/narrow.h"

#include <glib.h>
#include <math.h>
#include <stdint.h>

#include "reference/tensor/simd.h"

static unsigned sign_bit(const QcFormat *format) {
    return 1U << (format->bits - 1);
}

/* A float's codes count its magnitudes upwards, so many to each power of two. */
static unsigned code_of_magnitude(const QcFormat *format, double magnitude) {
    double step = qc_format_step_at(format, magnitude);
    return (unsigned)(ilogb(step / format->smallest) / format->epsilon + rint(magnitude / step));
}

static double decode_float(const QcFormat *format, unsigned code) {
    unsigned per_binade = (unsigned)(1 / format->epsilon), rest = code & (sign_bit(format) - 1),
             binade = rest / per_binade;
    double magnitude = binade == 0
                           ? rest * format->smallest
                           : ldexp((per_binade + rest % per_binade) * format->smallest, (int)binade - 1);
    if (magnitude > format->max)
        magnitude = format->specials == QC_AS_IEEE && rest % per_binade == 0 ? INFINITY : NAN;
    if (code == sign_bit(format) && format->specials == QC_NAN_IS_MINUS_ZERO)
        return NAN;
    return code & sign_bit(format) ? -magnitude : magnitude;
}

static unsigned encode_float(const QcFormat *format, double value) {
    unsigned sign = signbit(value) ? sign_bit(format) : 0, largest = code_of_magnitude(format, format->max);
    unsigned code = fabs(value) < 2 * format->max ? code_of_magnitude(format, fabs(value)) : largest + 1;
    if (format->specials == QC_NAN_IS_MINUS_ZERO)
        return code > largest ? sign_bit(format) : code ? sign | code : 0;
    if (format->specials == QC_ALL_FINITE)
        return isnan(value) ? sign_bit(format) : sign | MIN(code, largest);
    return sign | (isnan(value) ? sign_bit(format) - 1 : MIN(code, largest + 1));
}

static double decode(const QcFormat *format, unsigned code) {
    if (format->epsilon > 0)
        return decode_float(format, code);
    return code > format->max ? code - qc_format_levels(format) : code;
}

static unsigned encode(const QcFormat *format, double value) {
    if (format->epsilon > 0)
        return encode_float(format, value);
    return isnan(value) ? 0
                        : (unsigned)(int)CLAMP(value, format->min, format->max) & (2 * sign_bit(format) - 1);
}

static unsigned code_at(const uint8_t *bytes, size_t index, int bits) {
    if (bits == 16)
        return ((const uint16_t *)bytes)[index];
    return bytes[index * bits / 8] >> (index * bits % 8) & ((1U << bits) - 1);
}

QC_VECTORIZED static void read_nibbles(const uint8_t *bytes, size_t pairs, int sign, double *values) {
    for (size_t i = 0; i < pairs; i++) {
        values[2 * i] = ((bytes[i] & 15) ^ sign) - sign;
        values[2 * i + 1] = ((bytes[i] >> 4) ^ sign) - sign;
    }
}

void qc_narrow_read(const QcFormat *format, const void *data, size_t first, size_t count, double *values) {
    size_t done = 0;
    if (format->bits == 4 && format->epsilon == 0 && first % 2 == 0) {
        read_nibbles((const uint8_t *)data + first / 2, count / 2, -(int)format->min, values);
        done = count / 2 * 2;
    }
    for (; done < count; done++)
        values[done] = decode(format, code_at(data, first + done, format->bits));
}

void qc_narrow_write(const QcFormat *format, void *data, size_t first, size_t count, const double *values) {
    for (size_t i = 0, bit = first * format->bits; i < count; i++, bit += format->bits) {
        unsigned code = encode(format, values[i]), mask = (2 * sign_bit(format) - 1) << bit % 8;
        uint8_t *byte = (uint8_t *)data + bit / 8;
        if (format->bits == 16)
            *(uint16_t *)byte = (uint16_t)code;
        else
            *byte = (uint8_t)((*byte & ~mask) | code << bit % 8);
    }
}
