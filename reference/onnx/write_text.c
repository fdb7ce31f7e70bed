/* Prints a model in ONNX's text syntax, with numbers that read back to the same bits. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "reference/onnx/model.h"

enum { LARGEST_KEPT = 16 }; /* elements of a constant that is never elided: the pads of QC_MAX_RANK axes */

/* The syntax has no escape for a control character, and a raw one would act on a terminal or end a comment.
 * So each byte of one, or of broken UTF-8, is spelled \xNN, and reads back as those four characters. */
static void print_escaped(GString *text, const char *name, bool quoted) {
    for (const char *at = name; *at;) {
        gunichar letter = g_utf8_get_char_validated(at, -1);
        if (letter > 0x10ffff || g_unichar_iscntrl(letter)) {
            g_string_append_printf(text, quoted ? "\\\\x%02x" : "\\x%02x", (unsigned char)*at++);
            continue;
        }
        if (quoted && (letter == '"' || letter == '\\'))
            g_string_append_c(text, '\\');
        g_string_append_unichar(text, letter);
        at = g_utf8_next_char(at);
    }
}

static void print_string(GString *text, const char *string) {
    g_string_append_c(text, '"');
    print_escaped(text, string, true);
    g_string_append_c(text, '"');
}

static void print_name(GString *text, const char *name) {
    static const char *const KEYWORDS[] = {"seq", "map", "optional", "sparse_tensor", "opaque", NULL};
    size_t length = strspn(name, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_");
    if (length > 0 && !name[length] && !g_ascii_isdigit(*name) &&
        qc_element_type_named(name, length) == QC_NONE && !g_strv_contains(KEYWORDS, name))
        g_string_append(text, name);
    else
        print_string(text, name);
}

static void print_real(GString *text, double value, QcDtype dtype) {
    char digits[G_ASCII_DTOSTR_BUF_SIZE];
    bool single = dtype == QC_F32;
    double again =
        g_ascii_strtod(g_ascii_formatd(digits, sizeof digits, single ? "%.6g" : "%.15g", value), NULL);
    if ((single ? (float)again : again) != value)
        g_ascii_formatd(digits, sizeof digits, single ? "%.9g" : "%.17g", value);
    g_string_append(text, digits);
    if (isfinite(value) && !strpbrk(digits, ".e"))
        g_string_append(text, ".0");
}

static void print_elements(GString *text, const QcTensor *stored, const char *open, const char *close) {
    g_autoptr(QcTensor) tensor = qc_tensor_as_in_text(stored);
    g_string_append(text, open);
    for (size_t i = 0; i < tensor->count; i++) {
        g_string_append(text, i ? ", " : "");
        if (tensor->dtype == QC_U64)
            g_string_append_printf(text, "%" PRIu64, ((const uint64_t *)tensor->data)[i]);
        else if (qc_dtype_is_float(tensor->dtype))
            print_real(text, qc_tensor_get(tensor, i), tensor->dtype);
        else
            g_string_append_printf(text, "%" PRId64, qc_tensor_get_int(tensor, i));
    }
    g_string_append(text, close);
}

static void print_type(GString *text, const QcValue *value) {
    g_string_append(text, qc_element_type_name((int)value->dtype));
    g_string_append(text, value->shape.rank ? "[" : "");
    for (int axis = 0; axis < value->shape.rank; axis++) {
        g_string_append(text, axis ? "," : "");
        if (value->shape.dims[axis] != QC_UNKNOWN)
            g_string_append_printf(text, "%" PRId64, value->shape.dims[axis]);
        else if (value->dim_names[axis])
            print_name(text, value->dim_names[axis]);
        else
            g_string_append_c(text, '?');
    }
    g_string_append(text, value->shape.rank ? "] " : " ");
}

static void print_declaration(GString *text, const QcValue *value) {
    if (value->dtype != QC_UNDEFINED)
        print_type(text, value);
    print_name(text, value->name);
}

static void print_attribute(GString *text, const QcAttribute *attribute) {
    const QcTensor *tensor = attribute->tensor;
    bool is_list = attribute->kind == QC_ATTR_INTS || attribute->kind == QC_ATTR_FLOATS;
    print_name(text, attribute->name);
    if (is_list && tensor->count == 0)
        g_string_append(text, attribute->kind == QC_ATTR_INTS ? ": ints" : ": floats");
    g_string_append(text, " = ");
    if (attribute->kind == QC_ATTR_STRING) {
        print_string(text, attribute->text);
    } else if (attribute->kind == QC_ATTR_TENSOR) {
        print_type(text, &(QcValue){.dtype = tensor->dtype, .shape = tensor->shape});
        print_elements(text, tensor, "{", "}");
    } else {
        print_elements(text, tensor, is_list ? "[" : "", is_list ? "]" : "");
    }
}

static void print_operands(GString *text, const QcGraph *graph, const int *values, int count) {
    for (int i = 0; i < count; i++) {
        g_string_append(text, i ? ", " : "");
        print_name(text, values[i] == QC_NONE ? "" : graph->values[values[i]]->name);
    }
}

static void print_op(GString *text, const char *op) {
    g_auto(GStrv) parts = g_strsplit(op, ".", -1);
    for (char **part = parts; *part; part++) {
        g_string_append(text, part == parts ? "" : ".");
        print_name(text, *part);
    }
}

static void print_node(GString *text, const QcGraph *graph, const QcNode *node) {
    g_string_append(text, "    ");
    if (node->outputs[0] == QC_NONE || strcmp(node->name, graph->values[node->outputs[0]]->name) != 0) {
        g_string_append_c(text, '[');
        print_name(text, node->name);
        g_string_append(text, "] ");
    }
    print_operands(text, graph, node->outputs, node->n_outputs);
    g_string_append(text, " = ");
    print_op(text, node->op);
    for (int i = 0; i < node->n_attributes; i++) {
        g_string_append(text, i ? ", " : " <");
        print_attribute(text, &node->attributes[i]);
    }
    g_string_append(text, node->n_attributes ? "> (" : " (");
    print_operands(text, graph, node->inputs, node->n_inputs);
    g_string_append(text, ")\n");
}

static void print_nodes(GString *text, const QcGraph *graph) {
    g_string_append(text, "{\n");
    for (int n = 0; n < graph->n_nodes; n++) {
        g_autofree char *heading = qc_group_heading(graph, n);
        if (heading) {
            g_string_append(text, "    # ");
            print_escaped(text, heading, false);
            g_string_append_c(text, '\n');
        } else if (n > 0 && graph->nodes[n]->group != graph->nodes[n - 1]->group) {
            g_string_append_c(text, '\n');
        }
        print_node(text, graph, graph->nodes[n]);
    }
    g_string_append(text, "}\n");
}

void qc_body_print(const QcBody *function, GString *text) {
    const QcGraph *graph = function->graph;
    for (int i = 0; i < function->defaults->n_attributes; i++) {
        g_string_append(text, i ? ", " : " <");
        print_name(text, function->defaults->attributes[i].name);
    }
    g_string_append(text, function->defaults->n_attributes ? "> (" : " (");
    print_operands(text, graph, graph->inputs, graph->n_inputs);
    g_string_append(text, ") => (");
    print_operands(text, graph, graph->outputs, graph->n_outputs);
    g_string_append(text, ")\n");
    print_nodes(text, graph);
}

static bool is_elided(const QcValue *value, bool elide_weights) {
    return elide_weights && value->constant && value->constant->count > LARGEST_KEPT;
}

static void print_signature(GString *text, const QcGraph *graph, bool elide_weights) {
    print_name(text, graph->name);
    g_string_append(text, " (");
    int count = 0;
    for (; count < graph->n_inputs; count++) {
        g_string_append(text, count ? ", " : "");
        print_declaration(text, graph->values[graph->inputs[count]]);
    }
    for (int id = 0; id < graph->n_values; id++) {
        if (is_elided(graph->values[id], elide_weights)) {
            g_string_append(text, count++ ? ",\n    " : "\n    ");
            print_declaration(text, graph->values[id]);
        }
    }
    g_string_append(text, ") => (");
    for (int i = 0; i < graph->n_outputs; i++) {
        g_string_append(text, i ? ", " : "");
        print_declaration(text, graph->values[graph->outputs[i]]);
    }
    g_string_append(text, ")\n");
}

static void print_initializers(GString *text, const QcGraph *graph, bool elide_weights) {
    int count = 0;
    for (int id = 0; id < graph->n_values; id++) {
        const QcValue *value = graph->values[id];
        if (value->constant && !is_elided(value, elide_weights)) {
            g_string_append(text, count++ ? ",\n    " : "<\n    ");
            print_declaration(text, value);
            print_elements(text, value->constant, " = {", "}");
        }
    }
    g_string_append(text, count ? "\n>\n" : "");
}

static void print_imports(GString *text, const QcModel *model, const GPtrArray *domains) {
    g_string_append_printf(text, "opset_import: [\"\" : %d", (int)model->main->opset);
    for (guint i = 0; i < domains->len; i++) {
        g_string_append(text, ", ");
        print_string(text, domains->pdata[i]);
        g_string_append(text, " : 1");
    }
    g_string_append(text, "]>\n");
}

GString *qc_model_print(const QcModel *model, bool elide_weights) {
    g_autoptr(GPtrArray) domains = qc_model_domains(model);
    GString *text = g_string_new(NULL);
    g_string_append_printf(text, "<ir_version: %d, producer_name: \"qcheck\", ", qc_model_ir_version(model));
    print_imports(text, model, domains);
    print_signature(text, model->main->graph, elide_weights);
    print_initializers(text, model->main->graph, elide_weights);
    print_nodes(text, model->main->graph);
    for (guint i = 0; i < model->functions->len; i++) {
        const QcBody *function = model->functions->pdata[i];
        g_string_append(text, "\n<domain: \"qcheck\", ");
        print_imports(text, model, domains);
        print_name(text, qc_op_type(function->graph->name));
        qc_body_print(function, text);
    }
    return text;
}
