/* A child process that answers each line of JSON with another. Errors are of QC_RUNTIME_ERROR. */
#pragma once

#include <jansson.h>

#include "reference/tensor/error.h"

typedef struct QcChild QcChild;

/* Its standard error goes to the file `log`. A program that cannot be started is an error of QC_ERROR. */
QcChild *qc_child_start(char **argv, const char *log, GError **error);
/* Gives an object. After a failure the child is of no more use. */
json_t *qc_child_ask(QcChild *child, const json_t *request, double seconds, GError **error);
void qc_child_free(QcChild *child); /* ends its whole process group; accepts NULL */
