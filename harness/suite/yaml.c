/* Builds setting trees from libyaml's events, or from JSON, within limits on depth and size. */
#include <string.h>
#include <yaml.h>

#include "harness/data/files.h"
#include "harness/suite/setting.h"

enum { MOST_FILE_BYTES = 4 << 20, MOST_DEPTH = 16, MOST_TREE_BYTES = 64 << 20, MOST_DIRECTIVES = 100 };

typedef struct {
    yaml_parser_t parser;
    yaml_event_t event; /* the current one */
    const char *text, *origin;
    bool has_lines;
    GHashTable *anchors; /* finished settings, lent, by name */
    size_t bytes;        /* roughly what the tree takes so far */
    GError **error;
} Builder;

void qc_setting_free(QcSetting *setting) {
    if (!setting)
        return;
    g_free(setting->key);
    g_free(setting->text);
    g_ptr_array_unref(setting->items);
    g_free(setting);
}

static QcSetting *new_setting(const char *origin, int line, QcSetting *parent, const char *key) {
    QcSetting *setting = g_new(QcSetting, 1);
    *setting = (QcSetting){.key = g_strdup(key), .origin = origin, .line = line, .parent = parent};
    setting->items = g_ptr_array_new_with_free_func((GDestroyNotify)qc_setting_free);
    if (parent)
        g_ptr_array_add(parent->items, setting);
    return setting;
}

static void set_text(QcSetting *setting, const char *text) {
    setting->kind = QC_SETTING_TEXT;
    setting->text = g_strdup(text);
}

static int line_of(const Builder *builder, yaml_mark_t mark) {
    return builder->has_lines ? (int)mark.line + 1 : 0;
}

static bool fail_at(Builder *builder, yaml_mark_t mark, QcErrorCode code, const char *what,
                    const char *more) {
    QcSetting place = {.origin = builder->origin, .line = line_of(builder, mark)};
    qc_setting_error(&place, builder->error, "%s%s", what, more);
    if (builder->error)
        (*builder->error)->code = (int)code;
    return false;
}

static bool fail_here(Builder *builder, QcErrorCode code, const char *what) {
    return fail_at(builder, builder->event.start_mark, code, what, "");
}

static const char *remedy_for_line(const char *text, yaml_mark_t mark) {
    text = g_utf8_offset_to_pointer(text, MIN((glong)(mark.index - mark.column), g_utf8_strlen(text, -1)));
    char first = text[strspn(text, " ")];
    if (first == '\t')
        return "; this line is indented with a tab, and YAML takes only spaces";
    if (first == '`')
        return "; remove the Markdown fence around it";
    return "; indent with spaces, close each bracket, and quote a value that holds any of [ ] * : #";
}

static bool advance(Builder *builder) {
    yaml_event_delete(&builder->event);
    if (yaml_parser_parse(&builder->parser, &builder->event))
        return true;
    const yaml_parser_t *parser = &builder->parser;
    g_autofree char *what = g_strdup_printf("this is not valid YAML (%s)", parser->problem);
    if (parser->error == YAML_READER_ERROR) { /* which has an offset, but no line */
        yaml_mark_t mark = {0};
        for (size_t i = 0; i < parser->problem_offset && builder->text[i]; i++)
            mark.line +=
                builder->text[i] == '\n' || (builder->text[i] == '\r' && builder->text[i + 1] != '\n');
        return fail_at(builder, mark, QC_ERROR_INVALID, what, "; remove that character");
    }
    return fail_at(builder, parser->problem_mark, QC_ERROR_INVALID, what,
                   remedy_for_line(builder->text, parser->problem_mark));
}

static bool spend(Builder *builder, const QcSetting *setting, int depth) {
    builder->bytes += 2 * sizeof *setting + (setting->key ? strlen(setting->key) : 0) +
                      (setting->text ? strlen(setting->text) : 0);
    if (depth > MOST_DEPTH)
        return fail_here(builder, QC_ERROR_LIMIT, "the nesting is past the limit of 16 levels");
    if (builder->bytes > MOST_TREE_BYTES)
        return fail_here(builder, QC_ERROR_LIMIT,
                         "with their aliases expanded, the settings are past the limit of 64 MiB");
    return true;
}

static bool copy_into(Builder *builder, QcSetting *copy, const QcSetting *original, int depth) {
    copy->kind = original->kind;
    copy->text = g_strdup(original->text);
    if (!spend(builder, copy, depth))
        return false;
    for (int i = 0; i < qc_setting_count(original); i++) {
        const QcSetting *item = qc_setting_at(original, i);
        if (!copy_into(builder, new_setting(item->origin, item->line, copy, item->key), item, depth + 1))
            return false;
    }
    return true;
}

static bool build(Builder *builder, QcSetting *setting, int depth);

static bool build_alias(Builder *builder, QcSetting *setting, int depth) {
    const QcSetting *original = g_hash_table_lookup(builder->anchors, builder->event.data.alias.anchor);
    if (!original)
        return fail_here(builder, QC_ERROR_INVALID,
                         "this alias names no finished anchor; quote a glob that starts with *");
    return copy_into(builder, setting, original, depth);
}

static bool build_scalar(Builder *builder, QcSetting *setting) {
    const char *text = (const char *)builder->event.data.scalar.value;
    if (strlen(text) != builder->event.data.scalar.length)
        return fail_here(builder, QC_ERROR_INVALID, "a value holds a NUL character");
    if (builder->event.data.scalar.style != YAML_PLAIN_SCALAR_STYLE ||
        !g_strv_contains(QC_NAMES("", "~", "null", "Null", "NULL"), text))
        set_text(setting, text);
    return true;
}

static bool build_list(Builder *builder, QcSetting *list, int depth) {
    list->kind = QC_SETTING_LIST;
    while (advance(builder)) {
        if (builder->event.type == YAML_SEQUENCE_END_EVENT)
            return true;
        int line = line_of(builder, builder->event.start_mark);
        if (!build(builder, new_setting(builder->origin, line, list, NULL), depth + 1))
            break;
    }
    return false;
}

static bool build_map(Builder *builder, QcSetting *map, int depth) {
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    map->kind = QC_SETTING_MAP;
    while (advance(builder)) {
        if (builder->event.type == YAML_MAPPING_END_EVENT)
            return true;
        if (builder->event.type != YAML_SCALAR_EVENT)
            return fail_here(builder, QC_ERROR_INVALID,
                             "a key must be a name; quote one that holds * [ or {");
        const char *key = (const char *)builder->event.data.scalar.value;
        if (g_str_equal(key, "<<"))
            return fail_here(builder, QC_ERROR_UNSUPPORTED,
                             "merge keys are not supported; write the keys out");
        QcSetting *item = new_setting(builder->origin, line_of(builder, builder->event.start_mark), map, key);
        if (!g_hash_table_add(seen, item->key))
            return qc_setting_fail(item, builder->error, "this key is given twice; keep one of them");
        if (!advance(builder) || !build(builder, item, depth + 1))
            break;
    }
    return false;
}

/* Fills the setting from the current event on. */
static bool build(Builder *builder, QcSetting *setting, int depth) {
    const yaml_event_t *event = &builder->event;
    if (event->type == YAML_ALIAS_EVENT)
        return build_alias(builder, setting, depth);
    bool scalar = event->type == YAML_SCALAR_EVENT, list = event->type == YAML_SEQUENCE_START_EVENT;
    g_autofree char *anchor = g_strdup((const char *)(scalar ? event->data.scalar.anchor
                                                      : list ? event->data.sequence_start.anchor
                                                             : event->data.mapping_start.anchor));
    bool built = spend(builder, setting, depth) && (scalar ? build_scalar(builder, setting)
                                                    : list ? build_list(builder, setting, depth)
                                                           : build_map(builder, setting, depth));
    if (built && anchor)
        g_hash_table_replace(builder->anchors, g_steal_pointer(&anchor), setting);
    return built;
}

static bool build_document(Builder *builder, QcSetting *root) {
    while (advance(builder)) {
        yaml_event_type_t type = builder->event.type;
        if (type == YAML_STREAM_END_EVENT)
            return true;
        if (type == YAML_STREAM_START_EVENT || type == YAML_DOCUMENT_START_EVENT ||
            type == YAML_DOCUMENT_END_EVENT ||
            (type == YAML_SCALAR_EVENT && !builder->event.data.scalar.length))
            continue;
        if (root->kind != QC_SETTING_NULL)
            return fail_here(builder, QC_ERROR_INVALID,
                             "a second YAML document starts here; keep one a file");
        root->line = line_of(builder, builder->event.start_mark);
        if (!build(builder, root, 0))
            break;
    }
    return false;
}

/* libyaml compares each %TAG directive with all before it. */
static bool check_directives(const char *yaml, const char *origin, GError **error) {
    int count = 0;
    for (const char *at = strchr(yaml, '%'); at; at = strchr(at + 1, '%'))
        count += strncmp(at, "%TAG", 4) == 0;
    return count <= MOST_DIRECTIVES ||
           qc_fail_as(error, QC_ERROR_LIMIT, "%s: its %%TAG directives are past the limit of %d; remove them",
                      origin, MOST_DIRECTIVES);
}

static QcSetting *parse(const char *yaml, const char *origin, bool has_lines, GError **error) {
    if (!check_directives(yaml, origin, error))
        return NULL;
    g_autoptr(GHashTable) anchors = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Builder builder = {.text = yaml,
                       .origin = g_intern_string(origin),
                       .has_lines = has_lines,
                       .anchors = anchors,
                       .error = error};
    g_autoptr(QcSetting) root = new_setting(builder.origin, 0, NULL, NULL);
    if (!yaml_parser_initialize(&builder.parser))
        g_error("out of memory");
    yaml_parser_set_input_string(&builder.parser, (const unsigned char *)yaml, strlen(yaml));
    bool built = build_document(&builder, root);
    yaml_event_delete(&builder.event);
    yaml_parser_delete(&builder.parser);
    return built ? g_steal_pointer(&root) : NULL;
}

/* Text copied from a web page has no-break spaces as indentation and after punctuation. */
static const char *with_plain_spaces(char *text) {
    char *to = text;
    for (const char *from = text; *from; from++) {
        bool separates = from[0] == '\xc2' && from[1] == '\xa0' && (to == text || strchr("\r\n :,-", to[-1]));
        *to++ = separates ? ' ' : *from;
        from += separates;
    }
    *to = '\0';
    return text;
}

QcSetting *qc_setting_of_file(const char *path, GError **error) {
    g_autofree char *yaml = qc_file_text(path, MOST_FILE_BYTES, error);
    return yaml ? parse(with_plain_spaces(yaml), path, true, error) : NULL;
}

QcSetting *qc_setting_of_yaml(const char *yaml, const char *flag, GError **error) {
    return parse(yaml, flag, false, error);
}

QcSetting *qc_setting_of_text(const char *text, const char *flag) {
    QcSetting *setting = new_setting(g_intern_string(flag), 0, NULL, NULL);
    set_text(setting, text);
    return setting;
}

static bool fill_from_json(QcSetting *setting, json_t *json, int depth, GError **error) {
    const char *key = NULL;
    json_t *item = NULL;
    size_t index = 0;
    if (depth > MOST_DEPTH)
        return qc_setting_fail(setting, error, "the nesting is past the limit of 16 levels");
    if (json_is_object(json)) {
        setting->kind = QC_SETTING_MAP;
        json_object_foreach(json, key, item) {
            if (!fill_from_json(new_setting(setting->origin, 0, setting, key), item, depth + 1, error))
                return false;
        }
    } else if (json_is_array(json)) {
        setting->kind = QC_SETTING_LIST;
        json_array_foreach(json, index, item) {
            if (!fill_from_json(new_setting(setting->origin, 0, setting, NULL), item, depth + 1, error))
                return false;
        }
    } else if (json_is_string(json)) {
        set_text(setting, json_string_value(json));
    } else if (json && !json_is_null(json)) {
        char text[64] = "";
        json_dumpb(json, text, sizeof text - 1, JSON_ENCODE_ANY);
        set_text(setting, text);
    }
    return true;
}

QcSetting *qc_setting_of_json(const json_t *json, const char *origin, GError **error) {
    g_autoptr(QcSetting) root = new_setting(g_intern_string(origin), 0, NULL, NULL);
    return fill_from_json(root, (json_t *)json, 0, error) ? g_steal_pointer(&root) : NULL;
}
