/* The roll of a night, or of one shard: which suites were due, and what became of each. It is stored as
 * suites.json, beside the index.html and junit.xml that show it. */
#pragma once

#include "harness/night/suite_list.h"
#include "reports/render/summary.h"

typedef struct {
    QcShard shard;
    GPtrArray *all;   /* the names of every shard's suites, in order */
    GArray *outcomes; /* of QcSuiteOutcome */
} QcRoll;

QcRoll qc_roll_new(void); /* empty, and of a whole night */
void qc_roll_clear(QcRoll *roll);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcRoll, qc_roll_clear)

/* Adds a suite that has no run tonight, and sets aside the earlier one in its folder. */
void qc_roll_add_absent(QcRoll *roll, const char *folder, const char *name, const char *why);
bool qc_roll_write(const QcRoll *roll, const char *folder, GError **error);
bool qc_roll_finish(QcRoll *roll, const char *folder, GError **error); /* writes it, and prints it */
/* Fills a new roll. A run that is not the one that the roll names counts as absent. */
bool qc_roll_read(QcRoll *roll, const char *folder, QcShard shard, GError **error);

/* The shards that have left any of their files there; 1 of 1 stands for a whole night. */
GArray *qc_roll_shards_in(const char *folder);
bool qc_roll_exists(const char *folder, QcShard shard);
void qc_roll_remove(const char *folder, QcShard shard, bool with_summaries);
/* As a shard begins: removes what tells of an earlier night. */
void qc_roll_clear_others(const char *folder, QcShard shard);
/* For a night that could not begin: the one before it, if there is one, no longer stands. */
void qc_roll_revoke(const char *folder, QcShard shard, const char *why);
