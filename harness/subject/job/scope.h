/* Scopes: the leading parts of node names, by which a suite names its leaves. */
#pragma once

/* The outermost scope around a node that one of the globs matches, as a new string; or NULL. */
char *qc_leaf_of(char *const *globs, const char *node);
