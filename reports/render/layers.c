#include "reports/render/layers.h"

#include <math.h>
#include <string.h>

enum { FEWEST_LAYERS = 2 };

/* The name up to its first part that is a number, or NULL. */
static char *numbered_scope(const QcNodeResult *node) {
    const char *name = node->nodes && node->nodes[0] ? node->nodes[0] : node->tensor;
    for (const char *mark = strpbrk(name, "./"); mark; mark = strpbrk(mark + 1, "./")) {
        size_t digits = strspn(mark + 1, "0123456789");
        if (digits > 0 && (mark[1 + digits] == '.' || mark[1 + digits] == '/'))
            return g_strndup(name, (size_t)(mark + 1 - name) + digits);
    }
    return NULL;
}

static void free_layer(void *pointer) {
    QcLayerRows *layer = pointer;
    g_free(layer->name);
    g_array_unref(layer->rows);
    g_free(layer);
}

static QcLayerRows *layer_named(GPtrArray *layers, GHashTable *by_name, const char *name, bool repeated) {
    QcLayerRows *layer = g_hash_table_lookup(by_name, name);
    if (layer)
        return layer;
    layer = g_new(QcLayerRows, 1);
    *layer = (QcLayerRows){
        g_strdup(name), repeated, g_array_new(FALSE, FALSE, sizeof(guint)), NULL, NAN, NAN, NAN};
    g_hash_table_insert(by_name, layer->name, layer);
    g_ptr_array_add(layers, layer);
    return layer;
}

static void add_row(QcLayerRows *layer, guint row, const QcNodeResult *node, const QcFinding *finding) {
    double own = qc_error_stats_sqnr_db(&node->shadow), total = qc_error_stats_sqnr_db(&node->cumulative);
    g_array_append_val(layer->rows, row);
    if (!layer->worst || own < layer->shadow_db || isnan(layer->shadow_db)) {
        layer->worst = node;
        layer->shadow_db = own;
    }
    layer->cumulative_db = isnan(total) ? layer->cumulative_db : total;
    layer->weight_db = fmin(layer->weight_db, node->weight_sqnr_db);
    if (finding && (!layer->finding || finding->severity < layer->finding->severity))
        layer->finding = finding;
}

GPtrArray *qc_result_layers(const QcResult *result) {
    GPtrArray *layers = g_ptr_array_new_with_free_func(free_layer);
    g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GPtrArray) scopes = g_ptr_array_new_with_free_func(g_free);
    g_autofree QcStanding *standings = qc_result_standings(result);
    guint count = result->nodes->len, numbered = 0, last = 0, repeated = 0;
    for (guint row = 0; row < count; row++) {
        g_ptr_array_add(scopes, numbered_scope(result->nodes->pdata[row]));
        numbered += scopes->pdata[row] != NULL;
        last = scopes->pdata[row] ? row : last;
    }
    if (count <= QC_ROWS_IN_FULL || 2 * numbered < count)
        return layers;
    const char *current = NULL; /* a row with no number goes with the one before it */
    for (guint row = 0; row < count; row++) {
        current = scopes->pdata[row] ? scopes->pdata[row] : current;
        bool inside = current && row <= last;
        QcLayerRows *layer = layer_named(layers, by_name,
                                         inside    ? current
                                         : current ? "after"
                                                   : "before",
                                         inside);
        repeated += inside && layer->rows->len == 0;
        add_row(layer, row, result->nodes->pdata[row], standings[row].finding);
    }
    if (repeated < FEWEST_LAYERS || 2 * layers->len > count)
        g_ptr_array_set_size(layers, 0);
    return layers;
}

const char *qc_layer_worst_name(const QcLayerRows *layer) {
    const char *name = layer->worst->tensor;
    size_t length = strlen(layer->name);
    return g_str_has_prefix(name, layer->name) && (name[length] == '.' || name[length] == '/')
               ? name + length + 1
               : name;
}
