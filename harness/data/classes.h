/* The names of a model's classes. They match whatever their case, and with "_" for a space. */
#pragma once

#include <stdint.h>

#include "reference/tensor/error.h"

typedef GHashTable QcClasses;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcClasses, g_hash_table_unref)

QcClasses *qc_classes_new(void);
QcClasses *qc_classes_read(const char *path, GError **error); /* one name a line */
void qc_classes_add(QcClasses *classes, const char *name, int64_t index);
/* Its index; -1 if there is none of that name, or several. Accepts NULL. */
int64_t qc_classes_find(QcClasses *classes, const char *name);
