#include "harness/night/merge.h"

#include "harness/night/roll.h"

typedef struct {
    QcRoll whole;
    int count;         /* of shards; 0 until one has reported */
    GHashTable *heard; /* their numbers */
} Merge;

static void clear_merge(Merge *merge) {
    qc_roll_clear(&merge->whole);
    g_hash_table_unref(merge->heard);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Merge, clear_merge)

static const QcSuiteOutcome *find_outcome(const QcRoll *roll, const char *name) {
    for (guint i = 0; i < roll->outcomes->len; i++)
        if (g_str_equal(g_array_index(roll->outcomes, QcSuiteOutcome, i).name, name))
            return &g_array_index(roll->outcomes, QcSuiteOutcome, i);
    return NULL;
}

static bool take_shard(Merge *merge, const char *folder, QcShard shard, GError **error) {
    g_auto(QcRoll) roll = qc_roll_new();
    if (merge->count && merge->count != shard.count)
        return qc_fail(error, "%s: these are parts of %d, and others of %d; merge the shards of one night",
                       folder, shard.count, merge->count);
    if (!qc_roll_read(&roll, folder, shard, error))
        return false;
    merge->count = shard.count;
    g_hash_table_add(merge->heard, GINT_TO_POINTER(shard.number));
    for (guint i = 0; i < roll.all->len; i++)
        if (!g_ptr_array_find_with_equal_func(merge->whole.all, roll.all->pdata[i], g_str_equal, NULL))
            g_ptr_array_add(merge->whole.all, g_strdup(roll.all->pdata[i]));
    for (guint i = 0; i < roll.outcomes->len; i++) {
        QcSuiteOutcome *outcome = &g_array_index(roll.outcomes, QcSuiteOutcome, i);
        const QcSuiteOutcome *known = find_outcome(&merge->whole, outcome->name);
        if (known && g_str_equal(qc_outcome_verdict(known), qc_outcome_verdict(outcome)))
            continue;
        g_array_append_val(merge->whole.outcomes, *outcome);
        *outcome = (QcSuiteOutcome){0};
    }
    return true;
}

static bool take_folder(Merge *merge, const char *folder, GError **error) {
    g_autoptr(GArray) shards = qc_roll_shards_in(folder);
    for (guint i = 0; i < shards->len; i++) {
        QcShard shard = g_array_index(shards, QcShard, i);
        if (shard.count > 1 && qc_roll_exists(folder, shard) && !take_shard(merge, folder, shard, error))
            return false;
    }
    return true;
}

static void add_shard_row(QcRoll *roll, const char *name, const char *why) {
    QcSuiteOutcome outcome = {g_strdup(name), .error = g_strdup(why)};
    g_array_append_val(roll->outcomes, outcome);
}

static void add_unreported(Merge *merge, const char *out) {
    QcRoll *whole = &merge->whole;
    for (QcShard shard = {1, merge->count}; shard.number <= shard.count; shard.number++) {
        bool heard = g_hash_table_contains(merge->heard, GINT_TO_POINTER(shard.number));
        guint before = whole->outcomes->len;
        g_autofree char *name = g_strdup_printf("shard %d/%d", shard.number, shard.count);
        g_autofree char *why = g_strconcat(name,
                                           heard ? " did not run it; give all shards the same suites"
                                                 : " never reported; see its job's log",
                                           NULL);
        for (guint i = 0; i < whole->all->len; i++)
            if (qc_shard_holds(shard, i) && !find_outcome(whole, whole->all->pdata[i]))
                qc_roll_add_absent(whole, out, whole->all->pdata[i], why);
        if (!heard && whole->outcomes->len == before)
            add_shard_row(whole, name, why);
    }
    if (merge->count == 0)
        add_shard_row(whole, "shards", "none has reported since the last merge; run them with --shard I/N");
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const QcSuiteOutcome *)a)->name, ((const QcSuiteOutcome *)b)->name);
}

static void use_up_shards(const char *folder, bool with_summaries) {
    g_autoptr(GArray) shards = qc_roll_shards_in(folder);
    for (guint i = 0; i < shards->len; i++)
        if (g_array_index(shards, QcShard, i).count > 1)
            qc_roll_remove(folder, g_array_index(shards, QcShard, i), with_summaries);
}

GArray *qc_merge_shards(char *const *folders, const char *out, GError **error) {
    g_auto(Merge) merge = {qc_roll_new(), .heard = g_hash_table_new(NULL, NULL)};
    for (char *const *folder = folders; *folder; folder++) {
        g_autoptr(GError) problem = NULL;
        if (!take_folder(&merge, *folder, &problem))
            add_shard_row(&merge.whole, "shards", problem->message);
    }
    add_unreported(&merge, out);
    g_array_sort(merge.whole.outcomes, by_name);
    if (!qc_roll_finish(&merge.whole, out, error))
        return NULL;
    for (char *const *folder = folders; *folder; folder++)
        use_up_shards(*folder, false);
    use_up_shards(out, true);
    return g_steal_pointer(&merge.whole.outcomes);
}
