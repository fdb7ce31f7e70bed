/* Settings from YAML, JSON or a flag, as a tree that remembers where each one was written. */
#pragma once

#include <jansson.h>

#include "reference/tensor/error.h"

typedef enum { QC_SETTING_NULL, QC_SETTING_TEXT, QC_SETTING_LIST, QC_SETTING_MAP } QcSettingKind;

typedef struct QcSetting {
    QcSettingKind kind;
    char *key;          /* in its parent, if that is a map */
    char *text;         /* of a scalar, numbers included */
    GPtrArray *items;   /* of QcSetting, in the order written; empty for a scalar */
    const char *origin; /* interned: a file or a flag */
    int line;           /* 0 where lines mean nothing */
    const struct QcSetting *parent;
} QcSetting;

/* Making trees (yaml.c). */
QcSetting *qc_setting_of_file(const char *path, GError **error);
QcSetting *qc_setting_of_yaml(const char *yaml, const char *flag, GError **error);
QcSetting *qc_setting_of_text(const char *text, const char *flag);
QcSetting *qc_setting_of_json(const json_t *json, const char *origin, GError **error);
void qc_setting_free(QcSetting *setting);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcSetting, qc_setting_free)

/* Reading them (setting.c). Errors read "suite.yaml:3: inputs.seed: ...". A reader that is given NULL, for
 * an absent key, succeeds and leaves its result as it was. */
void qc_setting_error(const QcSetting *setting, GError **error, const char *format, ...) G_GNUC_PRINTF(3, 4);
#define qc_setting_fail(setting, error, ...) (qc_setting_error(setting, error, __VA_ARGS__), qc_false())
#define QC_NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static inline int qc_setting_count(const QcSetting *setting) {
    return setting ? (int)setting->items->len : 0;
}

static inline const QcSetting *qc_setting_at(const QcSetting *setting, int index) {
    return setting->items->pdata[index];
}

const QcSetting *qc_setting_find(const QcSetting *map, const char *key); /* NULL if absent */
const QcSetting *qc_setting_get(const QcSetting *map, const char *key);  /* NULL if absent or null */
/* A map with none but these keys; with NULL for `keys`, any map. */
bool qc_setting_map(const QcSetting *setting, const char *const *keys, GError **error);
bool qc_setting_text(const QcSetting *setting, const char **text, GError **error); /* lends it */
bool qc_setting_texts(const QcSetting *setting, GStrv *texts, GError **error);     /* one, or a list */
bool qc_setting_choice(const QcSetting *setting, const char *const *names, int *index, GError **error);
bool qc_setting_bool(const QcSetting *setting, bool *value, GError **error);
bool qc_setting_int(const QcSetting *setting, int64_t low, int64_t high, int64_t *value, GError **error);
bool qc_setting_number(const QcSetting *setting, double *value, GError **error); /* finite */
/* Appends one number, or each of a list, to an array of double. */
bool qc_setting_numbers(const QcSetting *setting, GArray *values, GError **error);
