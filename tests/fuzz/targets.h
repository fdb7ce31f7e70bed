/* The fuzz targets: each takes any bytes as one kind of file, and must end in a result or an error. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "reference/tensor/error.h"

/* Whether the reader accepted the file. A broken promise is an assertion. */
typedef bool (*FuzzTarget)(const uint8_t *bytes, size_t size);

FuzzTarget fuzz_target(const char *name); /* or NULL */

bool fuzz_onnx(const uint8_t *bytes, size_t size);
bool fuzz_onnx_text(const uint8_t *bytes, size_t size);
bool fuzz_numpy(const uint8_t *bytes, size_t size);
bool fuzz_safetensors(const uint8_t *bytes, size_t size);
bool fuzz_suite(const uint8_t *bytes, size_t size);
bool fuzz_labels(const uint8_t *bytes, size_t size);

/* The path of a file that holds the bytes, until the next call. Lent. */
const char *fuzz_file(const char *name, const uint8_t *bytes, size_t size);
/* Asserts that a call gave either a result or a message, clears the error, and gives which. */
bool fuzz_succeeded(bool succeeded, GError **error);
