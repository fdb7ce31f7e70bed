#include "tests/support/chain.h"

#include <math.h>
#include <string.h>

enum { WIDTH = 4, ZERO = 120 };
static const double FINE = 0.05, COARSE = 2.5, FINE_WEIGHTS = 1.0 / 127, COARSE_WEIGHTS = 0.6;

typedef struct {
    TestChain chain;
    GString *constants, *nodes;
} Writer;

static double weight_at(char layer, int index) {
    return layer == 'c' ? index % (WIDTH + 1) == 0 : 0.9 * sin(layer + 1.7 * index * index);
}

/* With a step of 0, as floats. */
static void add_weights(GString *constants, char layer, double step) {
    g_string_append_printf(constants, "%s%s[4,4] w%c = {", constants->len ? ", " : "",
                           step > 0 ? "int8" : "float", layer);
    for (int i = 0; i < WIDTH * WIDTH; i++)
        g_string_append_printf(constants, "%s%.9g", i ? ", " : "",
                               step > 0 ? rint(weight_at(layer, i) / step) + 0.0 : weight_at(layer, i));
    g_string_append(constants, "}");
    if (step > 0)
        g_string_append_printf(constants, ", float w%cs = {%.9g}, int8 w%cz = {0}", layer, step, layer);
}

static bool is_among(const char *letters, char letter) {
    return letters && strchr(letters, letter);
}

/* Its range stands for the Relu. */
static void add_qparams(const Writer *writer, char t) {
    g_string_append_printf(writer->constants, "%sfloat %cs = {%.9g}, uint8 %cz = {%d}",
                           writer->constants->len ? ", " : "", t,
                           is_among(writer->chain.coarse, t) ? COARSE : FINE, t, t == 'r' ? 0 : ZERO);
}

/* In `text`, $I and $O stand for the letters of the input and the output. */
static void add_nodes(const Writer *writer, char in, char out, const char *text) {
    for (; *text; text++)
        g_string_append_c(writer->nodes, *text != '$' ? *text : *++text == 'I' ? in : out);
    g_string_append_c(writer->nodes, '\n');
}

static void add_layer(const Writer *writer, char in, char out) {
    static const char *const FORMS[] = {
        [TEST_QDQ] = "$Oi = DequantizeLinear($Iq, $Is, $Iz) $Ow = DequantizeLinear(w$O, w$Os, w$Oz) "
                     "$Of = MatMul($Oi, $Ow) $Oq = QuantizeLinear($Of, $Os, $Oz)",
        [TEST_QOPERATOR] = "$Oq = QLinearMatMul($Iq, $Is, $Iz, w$O, w$Os, w$Oz, $Os, $Oz)",
        [TEST_DYNAMIC] = "$Iq, $Is, $Iz = DynamicQuantizeLinear($I) $Oi = MatMulInteger($Iq, w$O, $Iz, w$Oz) "
                         "$Of = Cast <to = 1> ($Oi) $Ok = Mul($Is, w$Os) $O = Mul($Of, $Ok)",
    };
    add_weights(writer->constants, out,
                is_among(writer->chain.coarse_weights, out) ? COARSE_WEIGHTS : FINE_WEIGHTS);
    add_nodes(writer, in, out, FORMS[writer->chain.form]);
}

static void add_static_nodes(const Writer *writer) {
    for (const char *t = "xrbcdsy"; *t; t++)
        add_qparams(writer, *t);
    if (!writer->chain.integer_ends)
        add_nodes(writer, 0, 0, "xq = QuantizeLinear(x, xs, xz)");
    for (const char *t = "xrbcd"; t[1]; t++)
        add_layer(writer, t[0], t[1]);
    add_nodes(writer, 0, 0,
              "left = DequantizeLinear(dq, ds, dz) right = DequantizeLinear(rq, rs, rz) "
              "sf = Add(left, right) sq = QuantizeLinear(sf, ss, sz)");
    add_layer(writer, 's', 'y');
    if (!writer->chain.integer_ends)
        add_nodes(writer, 0, 0, "y = DequantizeLinear(yq, ys, yz)");
}

static void add_dynamic_nodes(const Writer *writer) {
    add_layer(writer, 'x', 'r');
    add_nodes(writer, 0, 0, "p = Relu(r)");
    for (const char *t = "pbcd"; t[1]; t++)
        add_layer(writer, t[0], t[1]);
    add_nodes(writer, 0, 0, "s = Add(d, p)");
    add_layer(writer, 's', 'y');
}

void test_write_chain(TestChain chain) {
    g_autoptr(GString) weights = g_string_new(NULL);
    for (const char *layer = "rbcdy"; *layer; layer++)
        add_weights(weights, *layer, 0);
    g_autofree char *model = g_strdup_printf(
        "m (float[N,4] x) => (float[N,4] y) <%s> { [to_a] a = MatMul(x, wr) [to_r] r = Relu(a) "
        "[to_b] b = MatMul(r, wb) [to_c] c = MatMul(b, wc) [to_d] d = MatMul(c, wd) [to_s] s = Add(d, r) "
        "[to_y] y = MatMul(s, wy) }",
        weights->str);
    test_write("chain.onnxtxt", model);

    g_autoptr(GString) constants = g_string_new(NULL);
    g_autoptr(GString) nodes = g_string_new(NULL);
    (chain.form == TEST_DYNAMIC ? add_dynamic_nodes : add_static_nodes)(&(Writer){chain, constants, nodes});
    g_autofree char *candidate = g_strdup_printf("m %s <%s> {\n%s}",
                                                 chain.integer_ends ? "(uint8[N,4] xq) => (uint8[N,4] yq)"
                                                                    : "(float[N,4] x) => (float[N,4] y)",
                                                 constants->str, nodes->str);
    test_write("candidate.onnxtxt", candidate);
}

void test_write_offset(void) {
    test_write("offset.onnxtxt",
               "m (float[N,2] x) => (float[N,2] y) <float mean = {1000}, float[2,2] w = {1, 0.5, -1, 1}>"
               "{ [to_f] f = Flatten(x) [to_t] t = Sub(f, mean) [to_u] u = MatMul(t, w)"
               "  [to_y] y = MatMul(u, w) }");
    test_write("half.onnxtxt",
               "m (float[N,2] x) => (float[N,2] y)"
               "<float16 mean = {25552}, float16[2,2] w = {15360, 14336, 48128, 15360}>"
               "{ h = Cast <to = 10> (x) f = Flatten(h) t = Sub(f, mean) u = MatMul(t, w) v = MatMul(u, w)"
               "  y = Cast <to = 1> (v) }");
}

const char *test_culprits(const json_t *array, const char *key, const char *value) {
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *culprit = json_array_get(array, i);
        if (!key || g_str_equal(json_string_value(json_object_get(culprit, key)), value))
            g_ptr_array_add(names, g_strconcat(json_string_value(json_object_get(culprit, "kind")), ":",
                                               json_string_value(json_object_get(culprit, "tensor")), NULL));
    }
    g_ptr_array_sort(names, test_by_text);
    g_ptr_array_add(names, NULL);
    g_autofree char *joined = g_strjoinv(" ", (char **)names->pdata);
    return g_intern_string(joined);
}
