/* The table of targets, and what they share. */
#include "tests/fuzz/targets.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <stdlib.h>
#include <unistd.h>

static const struct {
    const char *name;
    FuzzTarget run;
} TARGETS[] = {{"onnx", fuzz_onnx},   {"onnx-text", fuzz_onnx_text},     {"numpy", fuzz_numpy},
               {"suite", fuzz_suite}, {"safetensors", fuzz_safetensors}, {"labels", fuzz_labels}};

static char *folder, *file;

FuzzTarget fuzz_target(const char *name) {
    for (size_t i = 0; i < G_N_ELEMENTS(TARGETS); i++)
        if (g_strcmp0(name, TARGETS[i].name) == 0)
            return TARGETS[i].run;
    return NULL;
}

static void remove_folder(void) {
    (void)g_unlink(file);
    (void)g_rmdir(folder);
}

const char *fuzz_file(const char *name, const uint8_t *bytes, size_t size) {
    if (folder) {
        (void)g_unlink(file);
    } else {
        folder = g_dir_make_tmp("qcheck-fuzz-XXXXXX", NULL);
        if (!folder || atexit(remove_folder) != 0)
            g_error("cannot make a scratch folder");
    }
    g_free(file);
    file = g_build_filename(folder, name, NULL);
    int descriptor = open(file, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (descriptor < 0 || write(descriptor, bytes, size) != (ssize_t)size || close(descriptor) != 0)
        g_error("cannot write %s", file);
    return file;
}

bool fuzz_succeeded(bool succeeded, GError **error) {
    if (succeeded && *error)
        g_error("a call succeeded, and said: %s", (*error)->message);
    g_assert(succeeded || (*error && *(*error)->message));
    g_clear_error(error);
    return succeeded;
}
