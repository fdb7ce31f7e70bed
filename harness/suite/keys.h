/* The keys that have a structure of their own. Each file reads one, and writes it back as JSON. */
#pragma once

#include "harness/suite.h"
#include "harness/suite/setting.h"

/* A path as a setting gives it, ready to open. A NULL folder is the working directory. */
bool qc_read_path(const QcSetting *setting, const char *folder, char **path, GError **error);
json_t *qc_path_json(const char *path); /* absolute */

/* qconfig_key.c. Appends to `rules`. */
bool qc_read_rules(const QcSetting *setting, GPtrArray *rules, GError **error);
json_t *qc_rules_json(const GPtrArray *rules);

/* data_keys.c */
bool qc_read_data(const QcSetting *setting, const char *folder, QcDataSpec *spec, GError **error);
json_t *qc_data_json(const QcDataSpec *spec);
bool qc_read_weights(const QcSetting *setting, const char *folder, QcWeightsSpec *spec, GError **error);
json_t *qc_weights_json(const QcWeightsSpec *spec); /* NULL if none are given */

/* preprocess_key.c */
bool qc_read_preprocess(const QcSetting *setting, QcPreprocess *preprocess, GError **error);
json_t *qc_preprocess_json(const QcPreprocess *preprocess);

/* expect_key.c */
void qc_expectations_init(QcExpectations *expect);
void qc_expectations_clear(QcExpectations *expect);
bool qc_read_expectations(const QcSetting *setting, QcExpectations *expect, GError **error);
bool qc_override_min_sqnr(QcExpectations *expect, const char *value, GError **error); /* as the flag does */
json_t *qc_expectations_json(const QcExpectations *expect);
