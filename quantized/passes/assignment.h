/* Which qconfig each source node gets from the rules: name beats op_type beats global, the last match of a
 * kind wins, and float_from beats them all. Looked up by node name, so it serves every later stage. */
#pragma once

#include "quantized/config/qconfig.h"
#include "quantized/passes/backend.h"

typedef struct QcAssignment QcAssignment;

/* Borrows the rules. */
QcAssignment *qc_assignment_new(const QcGraph *source, const GPtrArray *rules, const QcBackend *backend);
void qc_assignment_free(QcAssignment *assignment);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcAssignment, qc_assignment_free)

const QcRule *qc_assigned_rule(const QcAssignment *assignment, const char *node);       /* or NULL */
const QcQconfig *qc_assigned_qconfig(const QcAssignment *assignment, const char *node); /* NULL for float */
void qc_assignment_leave_float(QcAssignment *assignment, const char *node);
bool qc_assignment_used(const QcAssignment *assignment, const QcRule *rule); /* whether it matched a node */

bool qc_node_matches(const QcGraph *graph, const QcNode *node,
                     const char *glob); /* by its or an output's name */
