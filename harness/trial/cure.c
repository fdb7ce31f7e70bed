/* Switches optimizers off, to find those that make the fault. */
#include "harness/trial/inside.h"

/* Switching off many can bare another fault, and so hide a cure. A small model can afford each alone. */
enum { SMALL_MODEL = 48 };

typedef struct {
    QcTrial *trial;
    GPtrArray *found; /* names, lent */
    GError *error;
} Search;

static bool cures(Search *search, char *const *names, guint count) {
    g_autofree const char **off = g_new0(const char *, count + 1);
    for (guint i = 0; i < count; i++)
        off[i] = names[i];
    return count > 0 && qc_trial_gives(search->trial, (QcSwitches){off}, QC_RIGHT, &search->error);
}

static void find_each(Search *search, char *const *names, guint count, bool by_halves) {
    if (count == 1 && cures(search, names, 1))
        g_ptr_array_add(search->found, names[0]);
    if (count <= 1 || (by_halves && !cures(search, names, count)))
        return;
    find_each(search, names, count / 2, by_halves);
    find_each(search, names + count / 2, count - count / 2, by_halves);
}

/* One optimizer may do what another was kept from doing. */
static void find_together(Search *search, char *const *names, guint count) {
    if (!cures(search, names, count))
        return;
    for (guint i = 0; i < count; i++)
        g_ptr_array_add(search->found, names[i]);
    for (guint size = (count + 1) / 2; size > 0; size = size == 1 ? 0 : (size + 1) / 2) {
        for (guint first = 0; first < search->found->len;) {
            g_autoptr(GPtrArray) fewer = g_ptr_array_copy(search->found, NULL, NULL);
            guint length = MIN(size, fewer->len - first);
            g_ptr_array_remove_range(fewer, first, length);
            if (cures(search, (char **)fewer->pdata, fewer->len))
                g_ptr_array_remove_range(search->found, first, length);
            else
                first += length;
        }
    }
}

QcSwitches qc_cure_switches(const QcCure *cure, const char *one[2]) {
    one[0] = cure->optimizers[0];
    one[1] = NULL;
    return (QcSwitches){cure->kind == QC_CURED_BY_EACH ? one : (const char *const *)cure->optimizers,
                        cure->kind == QC_CURED_UNOPTIMIZED};
}

bool qc_trial_find_cure(QcTrial *trial, QcCure *cure, GError **error) {
    g_autoptr(GPtrArray) found = g_ptr_array_new();
    g_auto(GStrv) names = qc_runtime_optimizers(trial->runtime, NULL); /* a runner need have none */
    Search search = {trial, found};
    guint count = names ? g_strv_length(names) : 0;
    qc_cure_clear(cure);
    find_each(&search, names, count, trial->graph->n_nodes > SMALL_MODEL);
    if (found->len > 0) {
        cure->kind = QC_CURED_BY_EACH;
    } else {
        find_together(&search, names, count);
        cure->kind = found->len > 1 ? QC_CURED_BY_ALL : found->len ? QC_CURED_BY_EACH : QC_CURED_UNOPTIMIZED;
    }
    g_ptr_array_add(found, NULL);
    cure->optimizers = g_strdupv((char **)found->pdata);
    const char *one[2];
    if (qc_trial_gives(trial, qc_cure_switches(cure, one), QC_RIGHT, &search.error)) {
        cure->workaround = g_strdup(qc_runtime_workaround(trial->runtime));
    } else {
        qc_cure_clear(cure);
        cure->optimizers = g_new0(char *, 1);
    }
    if (search.error)
        g_propagate_error(error, search.error);
    return !search.error;
}

void qc_cure_clear(QcCure *cure) {
    g_strfreev(cure->optimizers);
    g_free(cure->workaround);
    *cure = (QcCure){0};
}
