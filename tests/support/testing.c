#include "tests/support/testing.h"

#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void test_contains(const char *text, const char *part, const char *file, int line) {
    if (text && strstr(text, part))
        return;
    print_error("expected \"%s\" in:\n%s\n", part, text ? text : "(null)");
    _fail(file, line);
}

static bool is_near(double actual, double expected, double tolerance) {
    return actual == expected || fabs(actual - expected) <= tolerance || (isnan(actual) && isnan(expected));
}

void test_near(double actual, double expected, double tolerance, const char *file, int line) {
    if (is_near(actual, expected, tolerance))
        return;
    print_error("%.10g is not within %g of %.10g\n", actual, tolerance, expected);
    _fail(file, line);
}

void test_tensors_near(const QcTensor *actual, const QcTensor *expected, double tolerance, const char *file,
                       int line) {
    _assert_string_equal(qc_shape_text(actual->shape).text, qc_shape_text(expected->shape).text, file, line);
    for (size_t i = 0; i < actual->count; i++) {
        if (is_near(qc_tensor_get(actual, i), qc_tensor_get(expected, i), tolerance))
            continue;
        print_error("at element %zu: ", i);
        test_near(qc_tensor_get(actual, i), qc_tensor_get(expected, i), tolerance, file, line);
    }
}

static char *scratch;
static pid_t scratch_owner;

static int remove_entry(const char *path, G_GNUC_UNUSED const struct stat *status, G_GNUC_UNUSED int type,
                        G_GNUC_UNUSED struct FTW *place) {
    return remove(path);
}

static void remove_scratch(void) {
    if (getpid() == scratch_owner)
        nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *test_path(const char *name) {
    if (!scratch) {
        scratch = g_dir_make_tmp("qcheck-test-XXXXXX", NULL);
        assert_non_null(scratch);
        scratch_owner = getpid();
        assert_int_equal(atexit(remove_scratch), 0);
    }
    g_autofree char *path = g_build_filename(scratch, name, NULL);
    g_autofree char *parent = g_path_get_dirname(path);
    assert_int_equal(g_mkdir_with_parents(parent, 0777), 0);
    return g_intern_string(path);
}

const char *test_write(const char *name, const char *text) {
    const char *path = test_path(name);
    unlink(path); /* some releases of GLib do not truncate */
    assert_true(g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_NONE, 0666, NULL));
    return path;
}

char *test_read(const char *name) {
    char *text = NULL;
    assert_true(g_file_get_contents(test_path(name), &text, NULL, NULL));
    return text;
}

int test_by_text(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}
