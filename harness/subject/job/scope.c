#include "harness/subject/job/scope.h"

#include <glib.h>
#include <string.h>

/* Exporters write "/layer1/layer1.0/conv1/Conv", where a dot is part of a scope's name. */
char *qc_leaf_of(char *const *globs, const char *node) {
    char separator = strchr(node, '/') ? '/' : '.';
    for (size_t length = 1, end = globs ? strlen(node) : 0; length <= end; length++) {
        if (length < end && node[length] != separator)
            continue;
        g_autofree char *scope = g_strndup(node, length);
        for (char *const *written = globs; *written; written++) {
            size_t size = strlen(*written);
            g_autofree char *glob =
                g_strndup(*written, size - (size > 1 && (*written)[size - 1] == separator));
            if (g_pattern_match_simple(glob, scope + (scope[0] == '/' && glob[0] != '/' && glob[0] != '*')))
                return g_steal_pointer(&scope);
        }
    }
    return NULL;
}
