#include "harness/tools/hunt/symptom.h"

#include "reference/ops/traits.h"

enum { LONGEST_NAME = 80, OPS_IN_A_NAME = 3 };

static QcOutcomeKind usual_kind(QcOutcomeKind kind) {
    return kind == QC_WRONG_SHAPE ? QC_WRONG_VALUES : kind;
}

/* Quantizers and transposes stand around the faults of many operators, so they count only where they are
 * alone. */
static GStrv telling_ops(const QcGraph *piece) {
    static const QcTraits LEFT_OUT[] = {QC_OP_QDQ | QC_OP_MOVER, QC_OP_QDQ, 0};
    GPtrArray *ops = g_ptr_array_new();
    for (size_t pass = 0; piece && pass < G_N_ELEMENTS(LEFT_OUT) && ops->len == 0; pass++)
        for (int n = 0; n < piece->n_nodes; n++)
            if (!qc_node_has(piece->nodes[n], LEFT_OUT[pass]) &&
                !g_ptr_array_find_with_equal_func(ops, piece->nodes[n]->op, g_str_equal, NULL))
                g_ptr_array_add(ops, g_strdup(piece->nodes[n]->op));
    g_ptr_array_add(ops, NULL);
    return (GStrv)g_ptr_array_free(ops, FALSE);
}

QcSymptom *qc_symptom_new(QcOutcomeKind kind, const QcCure *cure, const QcGraph *piece) {
    QcSymptom *fault = g_new(QcSymptom, 1);
    *fault =
        (QcSymptom){usual_kind(kind), cure->kind,
                    cure->optimizers ? g_strdupv(cure->optimizers) : g_new0(char *, 1), telling_ops(piece)};
    return fault;
}

void qc_symptom_free(QcSymptom *fault) {
    g_strfreev(fault->optimizers);
    g_strfreev(fault->ops);
    g_free(fault);
}

static guint count_shared(GStrv a, GStrv b) {
    guint count = 0;
    for (; *a; a++)
        count += g_strv_contains((const char *const *)b, *a);
    return count;
}

/* A rewrite needs neighbours of which any would do, so with one optimizer, one shared operator is enough. */
bool qc_symptom_is_same(const QcSymptom *a, const QcSymptom *b) {
    guint shared = count_shared(a->ops, b->ops);
    if (a->kind != b->kind)
        return false;
    if (!*a->ops || !*b->ops)
        return !*a->ops && !*b->ops &&
               g_strv_equal((const char *const *)a->optimizers, (const char *const *)b->optimizers);
    if (*a->optimizers || *b->optimizers)
        return count_shared(a->optimizers, b->optimizers) > 0 && shared > 0;
    return shared == MIN(g_strv_length(a->ops), g_strv_length(b->ops));
}

bool qc_symptom_may_lie_in(const QcSymptom *fault, QcOutcomeKind kind, const QcGraph *graph) {
    bool has_all = fault->kind == usual_kind(kind);
    for (char **op = fault->ops; has_all && *op; op++) {
        has_all = false;
        for (int n = 0; n < graph->n_nodes; n++)
            has_all |= qc_node_is(graph->nodes[n], *op);
    }
    return has_all;
}

char *qc_symptom_name(const QcSymptom *fault) {
    static const char *const ENDINGS[] = {[QC_WRONG_VALUES] = "",
                                          [QC_REFUSED] = "-refusal",
                                          [QC_CRASHED] = "-crash",
                                          [QC_HUNG] = "-hang",
                                          [QC_GARBLED] = "-protocol"};
    guint count =
        g_strv_length(fault->optimizers); /* the earlier ones mostly prepare the ground for the last */
    GString *name = g_string_new(count > 0                             ? fault->optimizers[count - 1]
                                 : fault->cure == QC_CURED_UNOPTIMIZED ? "optimizer"
                                                                       : "kernel");
    for (int i = 0; i < OPS_IN_A_NAME && fault->ops[i]; i++)
        g_string_append_printf(name, "-%s", fault->ops[i]);
    g_string_append(g_string_truncate(name, LONGEST_NAME), ENDINGS[fault->kind]);
    return g_strcanon(g_string_free(name, FALSE), G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "-", '_');
}
