/* Parses ONNX's text syntax by recursive descent. Attributes that a QcNode cannot hold, but for the branches
 * of an If, are parsed and dropped: their operators are unsupported, and are reported as such later. */
#include <string.h>

#include "reference/onnx/model.h"
#include "reference/onnx/scanner.h"

typedef struct {
    QcScanner scanner;
    const char *path;
    GStringChunk *dim_names; /* of the types that are parsed */
    int depth;
    QcModel *model;
} Parser;

#define FOR_LIST(scanner, open, close)                                                                       \
    for (bool more = qc_scan_list(scanner, open, close); more; more = qc_scan_next(scanner, close))

static void parse_graph(Parser *parser, QcBody *body);

static const char *here(QcScanner *scanner) {
    qc_scan_peek(scanner);
    return scanner->at;
}

static void skip_name(QcScanner *scanner) {
    g_free(qc_scan_name(scanner));
}

static int element_type_ahead(QcScanner *scanner) {
    size_t length = qc_scan_word_length(scanner);
    return qc_element_type_named(scanner->at, length);
}

static bool accept_container(QcScanner *scanner) {
    static const char *const CONTAINERS[] = {"seq", "map", "optional", "sparse_tensor", "opaque"};
    for (size_t i = 0; i < G_N_ELEMENTS(CONTAINERS); i++)
        if (qc_scan_accept_word(scanner, CONTAINERS[i]))
            return true;
    return false;
}

static bool at_type(const QcScanner *scanner) {
    QcScanner ahead = *scanner;
    return element_type_ahead(&ahead) != QC_NONE || (accept_container(&ahead) && qc_scan_peek(&ahead) == '(');
}

static void skip_parentheses(QcScanner *scanner) {
    qc_scan_expect(scanner, '(');
    for (size_t open = 1; open > 0 && !scanner->error;) {
        char next = qc_scan_peek(scanner);
        open = open + (next == '(') - (next == ')');
        if (next == '"')
            skip_name(scanner);
        else if (next)
            scanner->at++;
        else
            qc_scan_expected(scanner, "')'");
    }
}

static void parse_dimension(Parser *parser, QcValue *type) {
    QcScanner *scanner = &parser->scanner;
    if (type->shape.rank == QC_MAX_RANK) {
        qc_scan_fail(scanner, QC_ERROR_LIMIT, "this shape is past the limit of %d axes", QC_MAX_RANK);
        return;
    }
    int axis = type->shape.rank++;
    type->shape.dims[axis] = QC_UNKNOWN;
    if (qc_scan_at_name(scanner)) {
        g_autofree char *name = qc_scan_name(scanner);
        type->dim_names[axis] = *name ? g_string_chunk_insert(parser->dim_names, name) : NULL;
    } else if (!qc_scan_accept(scanner, '?')) {
        type->shape.dims[axis] = qc_scan_integer(scanner, QC_UNKNOWN, INT64_MAX);
    }
}

/* `float` is a scalar, and `float[]` has any rank. What is no tensor gets QC_UNDEFINED. */
static QcValue parse_type(Parser *parser) {
    QcScanner *scanner = &parser->scanner;
    QcValue type = {.shape.rank = QC_UNKNOWN};
    if (!at_type(scanner))
        return type;
    if (accept_container(scanner)) {
        skip_parentheses(scanner);
        return type;
    }
    type = (QcValue){.dtype = (QcDtype)element_type_ahead(scanner)};
    skip_name(scanner);
    if (qc_scan_peek(scanner) == '[') {
        FOR_LIST(scanner, '[', ']')
            parse_dimension(parser, &type);
        type.shape.rank = type.shape.rank ? type.shape.rank : QC_UNKNOWN;
    }
    return type;
}

static void parse_element(QcScanner *scanner, QcTensor *tensor, size_t index, QcDtype declared) {
    QcDtype dtype = tensor->dtype;
    if (dtype != declared && qc_scan_at_number(scanner) && !qc_scan_at_integer(scanner))
        qc_scan_fail(scanner, QC_ERROR_INVALID, "write a %s as its bits, such as 15360 for a float16 of 1.0",
                     qc_format(declared)->name);
    else if (dtype == QC_I64)
        ((int64_t *)tensor->data)[index] = qc_scan_integer(scanner, INT64_MIN, INT64_MAX);
    else if (dtype == QC_U64)
        ((uint64_t *)tensor->data)[index] = qc_scan_unsigned(scanner);
    else if (qc_dtype_is_float(dtype))
        qc_tensor_set(tensor, index, qc_scan_real(scanner, dtype));
    else
        qc_tensor_set(
            tensor, index,
            (double)qc_scan_integer(scanner, (int64_t)qc_format(dtype)->min, (int64_t)qc_format(dtype)->max));
}

static QcTensor *parse_elements(QcScanner *scanner, const QcValue *type, GError **error) {
    enum { ALWAYS_AFFORDABLE = 1 << 20 }; /* then the values are counted, for a better message */
    size_t claimed = qc_claimed_count(type->dtype, type->shape);
    if (claimed > ALWAYS_AFFORDABLE && (size_t)(scanner->end - scanner->at) < claimed) {
        qc_fail(error, "its shape %s needs %zu values, more than the text could hold",
                qc_shape_text(type->shape).text, claimed);
        return NULL;
    }
    g_autoptr(QcTensor) tensor = qc_tensor_new(type->dtype, type->shape, error);
    if (!tensor)
        return NULL;
    g_autoptr(QcTensor) written = qc_tensor_as_in_text(tensor);
    size_t count = 0;
    FOR_LIST(scanner, '{', '}') {
        if (count < written->count)
            parse_element(scanner, written, count, tensor->dtype);
        else
            qc_scan_real(scanner, QC_F64);
        count++;
    }
    if (count == written->count)
        return g_steal_pointer(&tensor);
    qc_fail(error, "it has %zu values, and its shape %s needs %zu", count, qc_shape_text(type->shape).text,
            written->count);
    return NULL;
}

static QcTensor *parse_external(Parser *parser, const QcValue *type, GError **error) {
    QcScanner *scanner = &parser->scanner;
    g_autoptr(GPtrArray) strings = g_ptr_array_new_with_free_func(g_free);
    QcExternal external = {0};
    FOR_LIST(scanner, '[', ']') {
        g_autofree char *key = qc_scan_name(scanner);
        qc_scan_expect(scanner, ':');
        char *value = qc_scan_name(scanner);
        g_ptr_array_add(strings, value);
        qc_external_set(&external, key, value);
    }
    return scanner->error ? NULL : qc_external_read(external, parser->path, type->dtype, type->shape, error);
}

static bool check_concrete(QcShape shape, GError **error) {
    bool concrete = shape.rank >= 0;
    for (int axis = 0; axis < shape.rank; axis++)
        concrete &= shape.dims[axis] >= 0;
    return concrete ||
           qc_fail(error, "a constant needs a number for each dimension, and no [] if it is a scalar");
}

/* NULL only once the scanner has failed. */
static QcTensor *parse_tensor(Parser *parser, const QcValue *type, const char *name) {
    QcScanner *scanner = &parser->scanner;
    const char *place = here(scanner);
    GError *error = NULL;
    QcTensor *tensor = NULL;
    if (qc_element_type_check((int)type->dtype, &error) && check_concrete(type->shape, &error))
        tensor = *place == '[' ? parse_external(parser, type, &error) : parse_elements(scanner, type, &error);
    g_prefix_error(&error, "tensor '%s': ", name);
    qc_scan_adopt(scanner, place, error);
    return tensor;
}

static void parse_subgraph(Parser *parser, QcNode *node, const char *name) {
    GError *error = NULL;
    bool is_branch = g_str_equal(name, QC_THEN) || g_str_equal(name, QC_ELSE);
    QcBody *branch = is_branch ? qc_model_add_branch(parser->model, node, name, &error) : NULL;
    g_autoptr(QcBody) dropped = branch ? NULL : qc_body_new();
    qc_scan_adopt(&parser->scanner, parser->scanner.at, error);
    if (++parser->depth > QC_MAX_NESTING)
        qc_scan_fail(&parser->scanner, QC_ERROR_LIMIT, "subgraphs nest past the limit of %d", QC_MAX_NESTING);
    else
        parse_graph(parser, branch ? branch : dropped);
    parser->depth--;
}

static void parse_typed_attribute(Parser *parser, QcNode *node, const char *name) {
    QcScanner *scanner = &parser->scanner;
    QcValue type = parse_type(parser);
    if (qc_scan_peek(scanner) != '{' && qc_scan_peek(scanner) != '=' && !qc_scan_at_name(scanner))
        return;
    if (qc_scan_at_name(scanner))
        skip_name(scanner);
    qc_scan_accept(scanner, '=');
    QcTensor *tensor = parse_tensor(parser, &type, name);
    if (tensor)
        qc_node_set_tensor(node, name, QC_ATTR_TENSOR, tensor);
}

static void parse_single_attribute(Parser *parser, QcNode *node, const char *name, bool is_float) {
    QcScanner *scanner = &parser->scanner;
    if (qc_scan_at_integer(scanner) && !is_float) {
        qc_node_set_int(node, name, qc_scan_integer(scanner, INT64_MIN, INT64_MAX));
    } else if (qc_scan_at_number(scanner)) {
        qc_node_set_float(node, name, qc_scan_real(scanner, QC_F32));
    } else if (qc_scan_accept(scanner, '@')) {
        g_autofree char *referred = qc_scan_name(scanner);
        qc_node_set_reference(node, name, referred);
    } else if (at_type(scanner)) {
        parse_typed_attribute(parser, node, name);
    } else if (qc_scan_at_name(scanner)) {
        bool quoted = qc_scan_peek(scanner) == '"';
        const char *place = scanner->at;
        g_autofree char *text = qc_scan_name(scanner);
        if (qc_scan_peek(scanner) == '(')
            parse_subgraph(parser, node, name);
        else if (quoted)
            qc_node_set_string(node, name, text);
        else
            qc_scan_adopt(
                scanner, place,
                g_error_new(QC_ERROR, QC_ERROR_INVALID, "put the string '%s' in double quotes", text));
    } else {
        qc_scan_expected(scanner, "the attribute's value");
    }
}

static void parse_list_attribute(Parser *parser, QcNode *node, const char *name, bool is_float) {
    QcScanner *scanner = &parser->scanner;
    g_autoptr(GArray) integers = g_array_new(FALSE, FALSE, sizeof(int64_t));
    g_autoptr(GArray) reals = g_array_new(FALSE, FALSE, sizeof(double));
    g_autoptr(QcBody) dropped = NULL;
    FOR_LIST(scanner, '[', ']') {
        if (qc_scan_at_integer(scanner) && !is_float) {
            int64_t integer = qc_scan_integer(scanner, INT64_MIN, INT64_MAX);
            g_array_append_val(integers, integer);
            g_array_append_vals(reals, &(double){(double)integer}, 1);
        } else if (qc_scan_at_number(scanner)) {
            g_array_append_vals(reals, &(double){qc_scan_real(scanner, QC_F32)}, 1);
            is_float = true;
        } else {
            dropped = dropped ? dropped : qc_body_new();
            parse_single_attribute(parser, dropped->defaults, name, false);
        }
    }
    if (dropped)
        return;
    if (is_float)
        qc_node_set_tensor(node, name, QC_ATTR_FLOATS,
                           qc_tensor_from(QC_F32, QC_SHAPE(reals->len), (const double *)reals->data));
    else
        qc_node_set_ints(node, name, (const int64_t *)integers->data, (int)integers->len);
}

/* What follows an attribute's name: `[: kind] = value`. */
static void parse_attribute(Parser *parser, QcNode *node, const char *name) {
    QcScanner *scanner = &parser->scanner;
    if (node->n_attributes >= QC_MAX_ATTRIBUTES)
        qc_scan_fail(scanner, QC_ERROR_LIMIT, "this node is past the limit of %d attributes",
                     QC_MAX_ATTRIBUTES);
    g_autofree char *kind = qc_scan_accept(scanner, ':') ? qc_scan_name(scanner) : NULL;
    bool is_float = kind && g_str_has_prefix(kind, "float");
    qc_scan_expect(scanner, '=');
    if (qc_scan_peek(scanner) == '[')
        parse_list_attribute(parser, node, name, is_float);
    else
        parse_single_attribute(parser, node, name, is_float);
}

static void parse_attributes(Parser *parser, QcNode *node) {
    if (qc_scan_peek(&parser->scanner) != '<')
        return;
    FOR_LIST(&parser->scanner, '<', '>') {
        g_autofree char *name = qc_scan_name(&parser->scanner);
        parse_attribute(parser, node, name);
    }
}

/* An omitted operand is "", or nothing before a comma. */
static GPtrArray *parse_operands(QcScanner *scanner) {
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    do {
        if (qc_scan_at_name(scanner))
            g_ptr_array_add(names, qc_scan_name(scanner));
        else if (qc_scan_peek(scanner) == ',')
            g_ptr_array_add(names, NULL);
    } while (names->len <= QC_MAX_VALUES && qc_scan_accept(scanner, ','));
    return names;
}

static char *parse_op(QcScanner *scanner) {
    g_autoptr(GString) domain = g_string_new(NULL);
    g_autofree char *op = qc_scan_name(scanner);
    while (qc_scan_accept(scanner, '.')) {
        g_string_append_printf(domain, "%s%s", domain->len ? "." : "", op);
        g_free(op);
        op = qc_scan_name(scanner);
    }
    g_autofree char *overload = qc_scan_accept(scanner, ':') ? qc_scan_name(scanner) : NULL;
    return qc_op_name(domain->str, op, overload);
}

static void parse_node(Parser *parser, QcBody *body) {
    QcScanner *scanner = &parser->scanner;
    const char *place = here(scanner);
    g_autofree char *label = NULL;
    if (qc_scan_accept(scanner, '[')) {
        label = qc_scan_at_name(scanner) ? qc_scan_name(scanner) : NULL;
        qc_scan_expect(scanner, ']');
    }
    g_autoptr(GPtrArray) outputs = parse_operands(scanner);
    if (!qc_scan_accept(scanner, '='))
        qc_scan_expected(scanner, outputs->len ? "'='" : "a node or '}'");
    g_autofree char *op = parse_op(scanner);
    QcNode *attributes = g_new0(QcNode, 1);
    parse_attributes(parser, attributes);
    qc_scan_expect(scanner, '(');
    g_autoptr(GPtrArray) inputs = parse_operands(scanner);
    qc_scan_expect(scanner, ')');
    parse_attributes(parser, attributes);

    GError *error = NULL;
    QcNode *node = qc_body_add_node(body, op, label, (char **)inputs->pdata, inputs->len,
                                    (char **)outputs->pdata, outputs->len, &error);
    for (int i = 0; node && i < attributes->n_attributes; i++)
        qc_node_copy_attribute(node, &attributes->attributes[i]);
    qc_node_free(attributes);
    qc_scan_adopt(scanner, place, error);
}

typedef enum { INPUTS, OUTPUTS, OTHERS } Role;

static void parse_declaration(Parser *parser, QcBody *body, Role role) {
    QcScanner *scanner = &parser->scanner;
    const char *place = here(scanner);
    QcValue type = parse_type(parser);
    if (!scanner->error && !qc_scan_at_name(scanner) && type.shape.rank == 0) {
        /* No type after all, but a tensor with a name like `float`. */
        scanner->at = place;
        type = (QcValue){.shape.rank = QC_UNKNOWN};
    }
    g_autofree char *name = qc_scan_name(scanner);
    if (type.dtype == QC_UNDEFINED && (qc_scan_peek(scanner) == '[' || qc_scan_at_name(scanner)))
        qc_scan_adopt(
            scanner, place,
            g_error_new(QC_ERROR, QC_ERROR_INVALID,
                        "'%s' is no element type; write float, double, float16, int64, uint8 or the like",
                        name));
    GError *error = NULL;
    QcTensor *tensor =
        role != OUTPUTS && qc_scan_accept(scanner, '=') ? parse_tensor(parser, &type, name) : NULL;
    if (tensor)
        qc_body_add_initializer(body, name, tensor, &error);
    else if (role == INPUTS)
        qc_body_add_input(body, name, &type, &error);
    else if (role == OUTPUTS)
        qc_body_add_output(body, name, &error);
    if (!tensor && role != INPUTS && body == parser->model->main)
        qc_declare_type(role == OUTPUTS ? parser->model->output_types : parser->model->inner_types, name,
                        (int)type.dtype);
    qc_scan_adopt(scanner, place, error);
}

/* What follows the name of a graph, or the attributes of a function. */
static void parse_graph(Parser *parser, QcBody *body) {
    QcScanner *scanner = &parser->scanner;
    if (qc_scan_peek(scanner) != '=')
        FOR_LIST(scanner, '(', ')')
            parse_declaration(parser, body, INPUTS);
    if (!qc_scan_accept(scanner, '=') || !qc_scan_accept(scanner, '>'))
        qc_scan_expected(scanner, "'=>'");
    FOR_LIST(scanner, '(', ')')
        parse_declaration(parser, body, OUTPUTS);
    if (qc_scan_peek(scanner) == '<')
        FOR_LIST(scanner, '<', '>')
            parse_declaration(parser, body, OTHERS);
    qc_scan_expect(scanner, '{');
    while (!scanner->error && !qc_scan_accept(scanner, '}'))
        parse_node(parser, body);
}

static void parse_opsets(QcScanner *scanner, QcBody *body) {
    FOR_LIST(scanner, '[', ']') {
        g_autofree char *domain = qc_scan_name(scanner);
        qc_scan_expect(scanner, ':');
        qc_body_import(body, domain, qc_scan_integer(scanner, 0, INT64_MAX));
    }
}

static void skip_header_value(QcScanner *scanner) {
    if (qc_scan_at_integer(scanner)) {
        qc_scan_integer(scanner, INT64_MIN, INT64_MAX);
    } else if (qc_scan_peek(scanner) == '[') {
        FOR_LIST(scanner, '[', ']') {
            skip_name(scanner);
            qc_scan_expect(scanner, ':');
            skip_name(scanner);
        }
    } else {
        skip_name(scanner);
    }
}

static void parse_header_entry(QcScanner *scanner, QcBody *body, char **domain, char **overload) {
    static const char *const IGNORED[] = {"ir_version", "producer_version", "model_version",
                                          "doc_string", "metadata_props",   NULL};
    const char *place = here(scanner);
    g_autofree char *key = qc_scan_name(scanner);
    qc_scan_expect(scanner, ':');
    char **text = strcmp(key, "domain") == 0          ? domain
                  : strcmp(key, "overload") == 0      ? overload
                  : strcmp(key, "producer_name") == 0 ? &body->graph->producer
                                                      : NULL;
    if (text) {
        g_free(*text);
        *text = qc_scan_name(scanner);
    } else if (strcmp(key, "opset_import") == 0) {
        parse_opsets(scanner, body);
    } else if (g_strv_contains(IGNORED, key)) {
        skip_header_value(scanner);
    } else {
        qc_scan_adopt(scanner, place,
                      g_error_new(QC_ERROR, QC_ERROR_INVALID,
                                  "'%s' is no header key; the usual ones are ir_version and opset_import",
                                  key));
    }
}

static void parse_definition(Parser *parser, QcBody *body, bool is_function) {
    QcScanner *scanner = &parser->scanner;
    g_autofree char *domain = NULL;
    g_autofree char *overload = NULL;
    if (qc_scan_peek(scanner) == '<')
        FOR_LIST(scanner, '<', '>')
            parse_header_entry(scanner, body, &domain, &overload);
    g_autofree char *name = qc_scan_name(scanner);
    g_autofree char *op = qc_op_name(domain, name, overload);
    qc_body_set_name(body, is_function ? op : name);
    if (is_function && qc_scan_peek(scanner) == '<') {
        FOR_LIST(scanner, '<', '>') {
            g_autofree char *attribute = qc_scan_name(scanner);
            if (qc_scan_peek(scanner) == ':' || qc_scan_peek(scanner) == '=')
                parse_attribute(parser, body->defaults, attribute);
        }
    }
    parse_graph(parser, body);
}

QcModel *qc_model_read_text(const char *text, const char *path, GError **error) {
    text += g_str_has_prefix(text, "\xef\xbb\xbf") ? 3 : 0;
    g_autoptr(GStringChunk) dim_names = g_string_chunk_new(64);
    g_autoptr(QcModel) model = qc_model_new();
    Parser parser = {{text, text, text + strlen(text)}, path, dim_names, .model = model};
    model->main->opset = QC_OPSET;
    parse_definition(&parser, model->main, false);
    while (qc_scan_peek(&parser.scanner)) {
        QcBody *function = qc_body_new();
        g_ptr_array_add(model->functions, function);
        parse_definition(&parser, function, true);
        if (model->functions->len > QC_MAX_NODES)
            qc_scan_fail(&parser.scanner, QC_ERROR_LIMIT, "the model is past the limit of %d functions",
                         QC_MAX_NODES);
    }
    if (!parser.scanner.error)
        return g_steal_pointer(&model);
    g_propagate_error(error, parser.scanner.error);
    return NULL;
}
