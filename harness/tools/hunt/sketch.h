/* A random graph in the making. Each node is run as it is added, so a family sees real shapes and values.
 * A node that cannot run spoils the sketch, which is then drawn again: families need not check.
 *
 * C leaves the order of a call's arguments open, so at most one of them may draw or add anything. */
#pragma once

#include "reference/graph/graph.h"
#include "reference/tensor/random.h"

typedef struct {
    QcRandom *random;
    QcGraph *graph;
    QcFrame *values; /* by id, with room to grow */
    int tip;         /* where the last family ended, or QC_NONE */
    int64_t side; /* the size of most axes: where all are alike, a wrong axis passes every check of shapes */
    int slips;    /* how often in 100 a detail is changed, to make a near miss */
    bool spoiled;
} QcSketch;

QcSketch *qc_sketch_new(QcRandom *random);
void qc_sketch_free(QcSketch *s);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcSketch, qc_sketch_free)

/* Chance. */
bool qc_odds(QcSketch *s, int percent);
bool qc_slip(QcSketch *s);
int qc_roll(QcSketch *s, int64_t low, int64_t high); /* both included */
double qc_pick(QcSketch *s, const char *numbers);    /* one of "0.5|2|-1" */
int qc_any_axis(QcSketch *s, int rank);              /* counted from either end */
int64_t qc_any_side(QcSketch *s);
QcShape qc_any_shape(QcSketch *s, int rank);
QcShape qc_any_order(QcSketch *s, int rank);
/* A shape that broadcasts against the value's, and now and then enlarges it. */
QcShape qc_any_broadcast(QcSketch *s, int value);

/* Adds a node, and gives its first output. Each word of the text may list choices, and an empty choice leaves
 * its attribute out: "Softmax|LogSoftmax axis=|0|-1". Floats have a point, and lists are as in "[0,1]". */
int qc_put(QcSketch *s, const int *inputs, int n_inputs, const char *format, ...) G_GNUC_PRINTF(4, 5);
/* The same with several outputs, whose ids follow the first. */
int qc_put_many(QcSketch *s, int n_outputs, const int *inputs, int n_inputs, const char *text);
int qc_put_like(QcSketch *s, const QcNode *model, const int *inputs); /* a copy with other inputs */
/* Add, Sub, Mul or Div. Where the operands commute they come in either order; a slip changes more. */
int qc_put_pair(QcSketch *s, int a, const char *op, int b);
/* The same with a number, which a slip changes, or gives more axes. */
int qc_put_with(QcSketch *s, int a, const char *op, double number);

/* A constant, and an input; both take the reference. */
int qc_put_tensor(QcSketch *s, QcTensor *tensor);
int qc_put_fed(QcSketch *s, QcTensor *tensor);
int qc_put_input(QcSketch *s, QcShape shape);
int qc_put_weight(QcSketch *s, QcShape shape); /* a slip makes it an input */
int qc_put_uniform(QcSketch *s, QcDtype dtype, QcShape shape, double low, double high);
int qc_put_number(QcSketch *s, double number);
int qc_put_ints(QcSketch *s, QcShape list);
/* Where a family starts: the tip, reshaped if its rank is not in the range, or else a new input. */
int qc_put_start(QcSketch *s, int min_rank, int max_rank);

QcShape qc_shape_of(const QcSketch *s, int value);
QcShape qc_shape_filled(int rank, int64_t size);
QcShape qc_shape_permuted(QcShape shape, QcShape order);
QcShapeText qc_list_text(QcShape list);
