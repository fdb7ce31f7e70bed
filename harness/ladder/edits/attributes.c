/* Edits of a node's attributes. Which ones an operator has stands in its table row. */
#include "harness/ladder/edits/edit.h"
#include "reference/ops/op.h"

enum { MAX_ATTRIBUTES = 10 };

static bool may_have(const QcNode *node, const char *name, char kind) {
    const QcOperator *op = qc_operator_find(node->op);
    g_autofree char *all = g_strconcat(" ", op ? op->attributes : NULL, NULL);
    g_autofree char *entry = g_strdup_printf(" %s:%c", name, kind);
    return strstr(all, entry) != NULL;
}

static bool says(QcSpot *spot, const char *name, const char *value) {
    if (qc_node_has(spot->node, QC_OP_ACTIVATION))
        spot->story->cause = &QC_ACTIVATION_CHANGED;
    else if (qc_node_has(spot->node, QC_OP_QDQ))
        spot->story->cause =
            qc_graph_constant(spot->body, spot->node->inputs[0]) ? &QC_WEIGHT_QPARAMS : &QC_QPARAMS_MISMATCH;
    else if (g_str_equal(name, "transB"))
        spot->story->cause = &QC_WEIGHT_LAYOUT;
    return value
               ? qc_spot_says(spot, "the runtime runs this %s as if %s were %s", spot->node->op, name, value)
               : qc_spot_says(spot, "the runtime ignores the %s of this %s", name, spot->node->op);
}

/* A kernel that misreads its window still fills the output that was planned for it, and no more. */
static bool fill_planned_output(QcSpot *spot) {
    if (spot->edit->any_shape || !qc_node_has(spot->node, QC_OP_CONVOLUTION | QC_OP_POOL))
        return true;
    const QcTensor *result = qc_spot_run(spot), *planned = spot->values->at[spot->original->outputs[0]];
    if (!result || !planned)
        return result != NULL;
    QcShape list = QC_SHAPE(planned->shape.rank);
    return qc_spot_gives(spot, qc_spot_compute(spot, "Slice", result, qc_tensor_zeros(QC_I64, list),
                                               qc_tensor_of_bytes(QC_I64, list, planned->shape.dims)));
}

static bool ignore_attribute(QcSpot *spot) {
    if (spot->variant >= spot->original->n_attributes)
        return false;
    const char *name = spot->original->attributes[spot->variant].name;
    qc_node_remove_attribute(spot->node, name);
    return fill_planned_output(spot) && says(spot, name, NULL);
}

static const char *const FLAGS[] = {"count_include_pad", "ceil_mode", "transA",  "transB",
                                    "antialias",         "exclusive", "reverse", "exclude_outside",
                                    "select_last_index", "fmod",      "largest", "upper"};

static bool flip_flag(QcSpot *spot) {
    const char *name = FLAGS[spot->variant / 2];
    int value = spot->variant % 2;
    if (!may_have(spot->node, name, 'i') || qc_node_int(spot->node, name, !value) == value)
        return false;
    qc_node_set_int(spot->node, name, value);
    return says(spot, name, value ? "1" : "0");
}

static bool move_axis(QcSpot *spot) {
    if (!may_have(spot->node, "axis", 'i') || spot->variant >= qc_spot_operand(spot, 0)->shape.rank)
        return false;
    g_autofree char *value = g_strdup_printf("%d", spot->variant);
    qc_node_set_int(spot->node, "axis", spot->variant);
    return says(spot, "axis", value);
}

/* As before opset 13, which also normalizes over every later axis. */
static bool flatten_softmax(QcSpot *spot) {
    const QcTensor *input = qc_spot_operand(spot, 0);
    QcShape shape = input->shape;
    int axis = spot->variant;
    if (axis >= shape.rank - 1)
        return false;
    qc_node_set_int(spot->node, "axis", -1);
    qc_spot_reads(spot, 0,
                  qc_tensor_reshape(input, QC_SHAPE((int64_t)qc_shape_product(shape, 0, axis),
                                                    (int64_t)qc_shape_product(shape, axis, shape.rank))));
    return qc_spot_run(spot) && qc_spot_gives(spot, qc_tensor_reshape(qc_spot_run(spot), shape)) &&
           qc_spot_says(spot, "the runtime's %s works over all axes from %d on", spot->node->op, axis);
}

static const char *const MODES[] = {"nearest", "linear", "cubic", "constant", "reflect",
                                    "edge",    "wrap",   "DCR",   "CRD"};
static const char *const COORDINATES[] = {"half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel",
                                          "half_pixel_symmetric"};
static const char *const NEAREST[] = {"round_prefer_floor", "floor", "round_prefer_ceil", "ceil"};

static bool choose(QcSpot *spot, const char *name, const char *value) {
    if (!may_have(spot->node, name, 's') || g_str_equal(qc_node_string(spot->node, name, ""), value))
        return false;
    qc_node_set_string(spot->node, name, value);
    return says(spot, name, value);
}

static bool change_mode(QcSpot *spot) {
    return choose(spot, "mode", MODES[spot->variant]);
}

static bool change_coordinates(QcSpot *spot) {
    return choose(spot, "coordinate_transformation_mode", COORDINATES[spot->variant]);
}

static bool change_nearest(QcSpot *spot) {
    return choose(spot, "nearest_mode", NEAREST[spot->variant]);
}

static bool change_both(QcSpot *spot) {
    const char *coordinates = COORDINATES[spot->variant / G_N_ELEMENTS(NEAREST)],
               *nearest = NEAREST[spot->variant % G_N_ELEMENTS(NEAREST)];
    g_autofree char *both = g_strdup_printf("%s, and nearest_mode %s", coordinates, nearest);
    return choose(spot, "nearest_mode", nearest) &&
           choose(spot, "coordinate_transformation_mode", coordinates) &&
           says(spot, "coordinate_transformation_mode", both);
}

static bool set_list(QcSpot *spot, const char *name, const int64_t *values, int count) {
    g_autoptr(GString) text = g_string_new("[");
    for (int i = 0; i < count; i++)
        g_string_append_printf(text, "%" PRId64 "%s", values[i], i + 1 < count ? ", " : "]");
    qc_node_set_ints(spot->node, name, values, count);
    return fill_planned_output(spot) && says(spot, name, text->str);
}

typedef enum { ALL_BEFORE, ALL_AFTER, ENDS_SWAPPED, AXES_SWAPPED, IN_PAIRS, UNDILATED, SHIFTED } PadSlip;
enum { PAD_SLIPS = SHIFTED + 2 * 4 }; /* by one either way, along one of three axes or along all */

static int64_t padding_before(const QcSpot *spot, const int64_t *pads, int spatial, int axis) {
    int count = 0, shift = spot->variant - SHIFTED;
    const int64_t *dilations = qc_node_ints(spot->original, "dilations", &count);
    switch (spot->variant) {
    case ALL_BEFORE:
        return pads[axis] + pads[spatial + axis];
    case ALL_AFTER:
        return 0;
    case ENDS_SWAPPED:
        return pads[spatial + axis];
    case AXES_SWAPPED:
        return pads[spatial - 1 - axis];
    case IN_PAIRS:
        return pads[2L * axis];
    case UNDILATED:
        return axis < count ? pads[axis] / dilations[axis] : pads[axis];
    default:
        return pads[axis] + (shift / 2 != axis && shift / 2 != 3 ? 0 : shift % 2 ? 1 : -1);
    }
}

static bool move_pads(QcSpot *spot) {
    int spatial = qc_spot_operand(spot, 0)->shape.rank - 2;
    int64_t pads[2 * QC_MAX_RANK], moved[2 * QC_MAX_RANK];
    if (!qc_spot_pads(spot, pads))
        return false;
    bool changed = false;
    for (int axis = 0; axis < spatial; axis++) {
        moved[axis] = padding_before(spot, pads, spatial, axis);
        moved[spatial + axis] = MAX(pads[axis] + pads[spatial + axis] - moved[axis], 0);
        changed |= moved[axis] != pads[axis];
    }
    qc_node_remove_attribute(spot->node, "auto_pad");
    if (spot->variant == UNDILATED)
        qc_node_remove_attribute(spot->node, "dilations");
    return changed && set_list(spot, "pads", moved, 2 * spatial) &&
           (spot->variant != UNDILATED || says(spot, "dilations", NULL));
}

static const char *const LISTS[] = {"strides", "dilations", "kernel_shape"};

/* In reverse order, or with the first or the last one for every axis. */
static bool misread_list(QcSpot *spot) {
    const char *name = LISTS[spot->variant / 3];
    int count = 0, how = spot->variant % 3;
    const int64_t *given = qc_node_ints(spot->original, name, &count);
    int64_t read[QC_MAX_RANK];
    for (int i = 0; i < count; i++)
        read[i] = given[how == 0 ? count - 1 - i : how == 1 ? 0 : count - 1];
    return count > 1 && memcmp(read, given, count * sizeof *read) != 0 && set_list(spot, name, read, count);
}

static bool invert_permutation(QcSpot *spot) {
    int count = 0;
    const int64_t *given = qc_node_ints(spot->original, "perm", &count);
    int64_t inverse[QC_MAX_RANK];
    for (int i = 0; i < count; i++)
        inverse[(given[i] + count) % count] = i;
    return count > 0 && set_list(spot, "perm", inverse, count);
}

static const struct {
    const char *name, *mode;
    double filler;
} FILLERS[] = {
    {"0", "constant", 0}, {"-inf", "constant", -INFINITY}, {"the edge", "edge"}, {"a reflection", "reflect"}};

static bool change_filler(QcSpot *spot) {
    return qc_spot_pads_with(spot, FILLERS[spot->variant].mode, FILLERS[spot->variant].filler) &&
           qc_spot_says(spot, "the runtime's %s pads with %s", spot->node->op, FILLERS[spot->variant].name);
}

/* Where the node leaves one to its default, the fit starts from here. */
static const struct {
    const char *name;
    double start, unit;
} FLOATS[] = {{"epsilon", 1e-5, 1e-2}, {"alpha", 0.5, 0.1}, {"beta", 0.5, 0.1},
              {"gamma", 1, 1},         {"bias", 1, 1},      {"cubic_coeff_a", -0.75, 1}};

static bool fit_attribute(QcSpot *spot) {
    const char *name = FLOATS[spot->variant].name;
    /* A layer's are factors on its parameters, and are fitted as those unless the node sets them. */
    if (!may_have(spot->node, name, 'f') ||
        (qc_node_has(spot->node, QC_OP_LAYER) &&
         (!g_str_equal(name, "alpha") || qc_node_float(spot->node, name, 1) == 1)))
        return false;
    double value = qc_node_float(spot->node, name, FLOATS[spot->variant].start) +
                   FLOATS[spot->variant].unit * qc_spot_number(spot);
    g_autofree char *text = g_strdup_printf("%.4g", value);
    qc_node_set_float(spot->node, name, value);
    return says(spot, name, text);
}

/* An exponent, a limit or a filler. */
static bool fit_setting(QcSpot *spot) {
    int index = 1 + spot->variant;
    const QcTensor *setting = qc_spot_operand(spot, index);
    if (!qc_spot_has_parameter(spot, index) || setting->count != 1)
        return false;
    double value = qc_tensor_get(setting, 0) + qc_spot_number(spot);
    g_autofree char *name = g_strdup_printf("operand %d", index + 1), *text = g_strdup_printf("%.4g", value);
    return qc_spot_reads(spot, index, qc_real(value)) && says(spot, name, text);
}

/* A negative base has whole powers only, so those cannot be fitted. */
static bool change_exponent(QcSpot *spot) {
    g_autofree char *text = g_strdup_printf("%d", 1 + spot->variant);
    return qc_node_is(spot->node, "Pow") && qc_spot_reads(spot, 1, qc_real(1 + spot->variant)) &&
           says(spot, "the exponent", text);
}

#define WINDOW (QC_OP_CONVOLUTION | QC_OP_POOL)

const QcEditKind QC_ATTRIBUTE_EDITS[] = {
    {&QC_ATTRIBUTE_CHANGED, flip_flag, 2 * G_N_ELEMENTS(FLAGS)},
    {&QC_ATTRIBUTE_CHANGED, ignore_attribute, MAX_ATTRIBUTES},
    {&QC_ATTRIBUTE_CHANGED, move_axis, QC_MAX_RANK},
    {&QC_ATTRIBUTE_CHANGED, flatten_softmax, QC_MAX_RANK, QC_OP_SOFTMAX},
    {&QC_ATTRIBUTE_CHANGED, change_mode, G_N_ELEMENTS(MODES)},
    {&QC_ATTRIBUTE_CHANGED, change_coordinates, G_N_ELEMENTS(COORDINATES), QC_OP_RESAMPLE},
    {&QC_ATTRIBUTE_CHANGED, change_nearest, G_N_ELEMENTS(NEAREST), QC_OP_RESAMPLE},
    {&QC_ATTRIBUTE_CHANGED, change_both, G_N_ELEMENTS(COORDINATES) * G_N_ELEMENTS(NEAREST), QC_OP_RESAMPLE},
    {&QC_ATTRIBUTE_CHANGED, move_pads, PAD_SLIPS, WINDOW},
    {&QC_ATTRIBUTE_CHANGED, misread_list, 3 * G_N_ELEMENTS(LISTS), WINDOW},
    {&QC_ATTRIBUTE_CHANGED, change_filler, G_N_ELEMENTS(FILLERS), WINDOW | QC_OP_PAD},
    {&QC_ATTRIBUTE_CHANGED, invert_permutation, 1, QC_OP_PERMUTE},
    {&QC_ATTRIBUTE_CHANGED, change_exponent, 4, QC_OP_SETTINGS},
    {NULL},
};

const QcEditKind QC_FITTED_ATTRIBUTE_EDITS[] = {
    {&QC_ATTRIBUTE_CHANGED, fit_attribute, G_N_ELEMENTS(FLOATS)},
    {&QC_ATTRIBUTE_CHANGED, fit_setting, 2, QC_OP_SETTINGS},
    {NULL},
};
