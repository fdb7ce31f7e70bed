/* cmocka, and the few helpers that every test wants. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "reference/tensor/tensor.h"

/* Fails with the error's message if there is one. */
#define assert_no_error(error) assert_string_equal((error) ? (error)->message : "", "")

#define assert_contains(text, part) test_contains(text, part, __FILE__, __LINE__)
#define assert_near(actual, expected, tolerance) test_near(actual, expected, tolerance, __FILE__, __LINE__)
/* The same shape, and every element within the tolerance. */
#define assert_tensors_near(actual, expected, tolerance)                                                     \
    test_tensors_near(actual, expected, tolerance, __FILE__, __LINE__)

void test_contains(const char *text, const char *part, const char *file, int line);
void test_near(double actual, double expected, double tolerance, const char *file, int line);
void test_tensors_near(const QcTensor *actual, const QcTensor *expected, double tolerance, const char *file,
                       int line);

/* A path in this program's scratch folder, which is removed at exit. Parent folders exist. Lent. */
const char *test_path(const char *name);
const char *test_write(const char *name, const char *text); /* writes that file, and gives its path */
char *test_read(const char *name);

int test_by_text(const void *a, const void *b); /* sorts an array of strings */
