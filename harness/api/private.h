/* What lies behind the opaque types of qcheck.h, for the library itself and for the commands. */
#pragma once

#include "harness/subject/job/job.h"
#include "include/qcheck.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(qcheck_graph, qcheck_graph_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qcheck_job, qcheck_job_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qcheck_result, qcheck_result_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qcheck_tensor, qcheck_tensor_free)

/* A qcheck_error is a GError. */
static inline GError **qc_api_slot(qcheck_error **error) {
    return (GError **)error;
}
#define QC_API_ERROR(error) ((qcheck_error **)(error)) /* the way back, for the commands */

static inline bool qc_api_has_failed(GError *const *error) {
    return error && *error;
}

/* False after an earlier error. Else it fails in the calling function's name unless the argument is given. */
#define qc_api_given(argument, error)                                                                        \
    (!qc_api_has_failed(error) && ((argument) || qc_fail(error, "%s: `%s` is NULL", __func__, #argument)))

bool qc_api_type(qcheck_dtype dtype, int rank, const int64_t *dims, QcShape *shape, GError **error);
qcheck_tensor *qc_api_tensor(const QcTensor *tensor);                              /* shares it */
const QcTensor *qc_api_tensor_inside(const qcheck_tensor *tensor, GError **error); /* NULL unless ours */

QcSuite *qc_api_job_suite(const qcheck_job *job);
void qc_api_job_set_command(qcheck_job *job, const char *command);

qcheck_result *qc_api_result(QcResult *result, const char *folder); /* takes the result */
