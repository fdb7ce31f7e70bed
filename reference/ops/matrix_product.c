/* A blocked product. A task owns a tile of the result. For each stretch of the sum it packs b into panels
 * that stay in L2, and runs each strip of a, which stays in L1, across them. */
#include "reference/ops/matrix_product.h"

#include <omp.h>

#include "reference/ops/strip_kernel.h"
#include "reference/ops/view.h"

enum { TILE_ROWS = 44 * STRIP };

QcOffsets qc_offsets_new(int64_t count, int64_t stride) {
    QcOffsets offsets = {count, g_new(int64_t, count)};
    for (int64_t i = 0; i < count; i++)
        offsets.at[i] = i * stride;
    return offsets;
}

void qc_offsets_nest(QcOffsets *offsets, int64_t count, int64_t stride) {
    g_autofree int64_t *outer = offsets->at;
    offsets->at = g_new(int64_t, offsets->count * count);
    for (int64_t i = 0; i < offsets->count; i++)
        for (int64_t j = 0; j < count; j++)
            offsets->at[i * count + j] = outer[i] + j * stride;
    offsets->count *= count;
}

void qc_matrix_product_clear(QcMatrixProduct *product) {
    QcMatrices *all[] = {&product->a, &product->b, &product->c, &product->addend};
    for (size_t i = 0; i < G_N_ELEMENTS(all); i++) {
        g_free(all[i]->batches.at);
        g_free(all[i]->rows.at);
        g_free(all[i]->columns.at);
    }
}

typedef struct {
    int64_t first, count;
} Span;

static int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

/* One of `parts` spans of nearly equal length that cover `total` and start at multiples of `unit`. */
static Span share_of(int64_t total, int64_t unit, int64_t parts, int64_t part) {
    int64_t units = divide_up(total, unit), first = units * part / parts * unit;
    return (Span){first, MIN(units * (part + 1) / parts * unit, total) - first};
}

static bool are_neighbours(const int64_t *offsets, int64_t count) {
    for (int64_t i = 1; i < count; i++)
        if (offsets[i] != offsets[0] + i)
            return false;
    return true;
}

#define COPY_BLOCK(type, width, column)                                                                      \
    for (int64_t i = 0; i < rows.count; i++) {                                                               \
        const type *row = (const type *)matrices->tensor->data + start + row_offsets[i];                     \
        for (int64_t j = 0; j < (width); j++)                                                                \
            to[i * pitch + j] = row[column];                                                                 \
    }

#define PACK(type)                                                                                           \
    if (neighbours && columns.count == PANEL) {                                                              \
        COPY_BLOCK(type, PANEL, offsets[0] + j)                                                              \
    } else if (neighbours) {                                                                                 \
        COPY_BLOCK(type, columns.count, offsets[0] + j)                                                      \
    } else if (columns.count == PANEL) {                                                                     \
        COPY_BLOCK(type, PANEL, offsets[j])                                                                  \
    } else {                                                                                                 \
        COPY_BLOCK(type, columns.count, offsets[j])                                                          \
    }

/* Copies a block of a float32 or float64 matrix to rows that lie `pitch` apart. */
QC_VECTORIZED static void pack(const QcMatrices *matrices, int64_t batch, Span rows, Span columns,
                               bool neighbours, double *restrict to, int64_t pitch) {
    int64_t start = matrices->first + matrices->batches.at[batch];
    const int64_t *row_offsets = matrices->rows.at + rows.first,
                  *offsets = matrices->columns.at + columns.first;
    if (matrices->tensor->dtype == QC_F32) {
        PACK(float)
    } else {
        PACK(double)
    }
}

static bool columns_are_neighbours(const QcMatrices *matrices, Span columns) {
    return are_neighbours(matrices->columns.at + columns.first, columns.count);
}

typedef struct {
    const QcMatrixProduct *product;
    QcStripKernel kernel;
    int64_t batch;
    Span rows, columns;
    double *strip, *panels, *sums;
} Tile;

/* A parameter is one matrix, whose rows or columns lie side by side. */
QC_VECTORIZED static void pack_parameter(const QcMatrices *b, Span terms, Span columns, double *panels) {
    double line[MAX(DEPTH, TILE_COLUMNS)] = {0};
    int64_t whole = divide_up(columns.count, PANEL) * PANEL;
    bool by_rows = columns_are_neighbours(b, (Span){0, MIN(b->columns.count, 2)});
    for (int64_t k = 0; by_rows && k < terms.count; k++) {
        qc_parameter_read(b->parameter, b->rows.at[terms.first + k] + b->columns.at[columns.first],
                          columns.count, line, NULL);
        for (int64_t j = 0; j < whole; j += PANEL)
            memcpy(panels + j * terms.count + k * PANEL, line + j, PANEL * sizeof *line);
    }
    for (int64_t j = 0; !by_rows && j < whole; j++) {
        if (j < columns.count)
            qc_parameter_read(b->parameter, b->rows.at[terms.first] + b->columns.at[columns.first + j],
                              terms.count, line, NULL);
        double *panel = panels + j / PANEL * PANEL * terms.count + j % PANEL;
        for (int64_t k = 0; k < terms.count; k++)
            panel[k * PANEL] = line[k];
    }
}

static void accumulate(const Tile *tile, Span terms) {
    const QcMatrixProduct *product = tile->product;
    if (product->b.parameter)
        pack_parameter(&product->b, terms, tile->columns, tile->panels);
    for (int64_t j = 0; !product->b.parameter && j < tile->columns.count; j += PANEL) {
        Span columns = {tile->columns.first + j, MIN(PANEL, tile->columns.count - j)};
        double *panel = tile->panels + j * terms.count;
        if (columns.count < PANEL)
            memset(panel, 0, terms.count * PANEL * sizeof *panel);
        pack(&product->b, tile->batch, terms, columns, columns_are_neighbours(&product->b, columns), panel,
             PANEL);
    }
    bool neighbours = columns_are_neighbours(&product->a, terms);
    for (int64_t i = 0; i < tile->rows.count; i += STRIP) {
        Span rows = {tile->rows.first + i, MIN(STRIP, tile->rows.count - i)};
        pack(&product->a, tile->batch, rows, terms, neighbours, tile->strip, DEPTH);
        tile->kernel(terms.count, tile->strip, tile->panels, divide_up(tile->columns.count, PANEL),
                     tile->sums + i * TILE_COLUMNS);
    }
}

QC_VECTORIZED static void scale_and_shift(double *sums, int64_t count, double alpha, double shift) {
    for (int64_t j = 0; j < count; j++)
        sums[j] = alpha * sums[j] + shift;
}

static int64_t row_start(const QcMatrices *matrices, int64_t batch, int64_t row) {
    return matrices->first + matrices->batches.at[batch] + matrices->rows.at[row];
}

static void add_addend(const Tile *tile) {
    const QcMatrixProduct *product = tile->product;
    const QcMatrices *addend = &product->addend;
    const int64_t *offsets = addend->columns.at + tile->columns.first;
    bool same_across = true;
    for (int64_t j = 0; j < tile->columns.count; j++)
        same_across &= offsets[j] == 0;
    for (int64_t i = 0; i < tile->rows.count; i++) {
        const double *row =
            (const double *)addend->tensor->data + row_start(addend, tile->batch, tile->rows.first + i);
        double *sums = tile->sums + i * TILE_COLUMNS;
        if (same_across)
            scale_and_shift(sums, tile->columns.count, product->alpha, product->beta * row[0]);
        else
            for (int64_t j = 0; j < tile->columns.count; j++)
                sums[j] = product->alpha * sums[j] + product->beta * row[offsets[j]];
    }
}

static void scatter(QcTensor *result, int64_t start, const int64_t *offsets, const double *sums,
                    int64_t count) {
    QcDtype dtype = result->dtype;
    for (int64_t j = 0; j < count; j++) {
        if (dtype == QC_F64)
            ((double *)result->data)[start + offsets[j]] = sums[j];
        else if (dtype == QC_F32)
            ((float *)result->data)[start + offsets[j]] = (float)sums[j];
        else
            qc_tensor_set(result, start + offsets[j], sums[j]);
    }
}

static void store(const Tile *tile) {
    const QcMatrixProduct *product = tile->product;
    QcTensor *result = (QcTensor *)product->c.tensor;
    const int64_t *offsets = product->c.columns.at + tile->columns.first;
    int64_t count = tile->columns.count;
    bool neighbours = are_neighbours(offsets, count);
    if (product->addend.tensor)
        add_addend(tile);
    for (int64_t i = 0; i < tile->rows.count; i++) {
        double *sums = tile->sums + i * TILE_COLUMNS;
        int64_t start = row_start(&product->c, tile->batch, tile->rows.first + i);
        if (!product->addend.tensor && product->alpha != 1)
            scale_and_shift(sums, count, product->alpha, 0);
        if (neighbours)
            qc_tensor_write(result, start + offsets[0], count, sums);
        else
            scatter(result, start, offsets, sums, count);
    }
}

static void compute_tile(const Tile *tile) {
    int64_t depth = tile->product->a.columns.count, stretches = divide_up(depth, DEPTH);
    memset(tile->sums, 0, divide_up(tile->rows.count, STRIP) * STRIP * TILE_COLUMNS * sizeof(double));
    for (int64_t stretch = 0; stretch < stretches; stretch++)
        accumulate(tile, share_of(depth, 1, stretches, stretch));
    store(tile);
}

static void multiply_reals(const QcMatrixProduct *product) {
    int64_t batches = product->c.batches.count, rows = product->c.rows.count;
    int64_t columns = product->c.columns.count, depth = product->a.columns.count;
    bool parallel =
        (double)(batches * MAX(rows, STRIP) * columns) * (double)depth > 16. * QC_PARALLEL_ELEMENTS;
    int64_t threads = parallel ? omp_get_max_threads() : 1;
    int64_t down = divide_up(rows, TILE_ROWS), across = divide_up(columns, TILE_COLUMNS);
    while (batches * down * across < 4 * threads && batches * down * across % threads &&
           rows / down > 4 * STRIP)
        down++;
    int64_t panels_size = MIN(depth, DEPTH) * TILE_COLUMNS,
            sums_size = MIN(rows + STRIP, TILE_ROWS) * TILE_COLUMNS;
#pragma omp parallel if (parallel)
    {
        g_autoptr(QcTensor) scratch =
            qc_tensor_empty(QC_F64, QC_SHAPE(STRIP * DEPTH + panels_size + sums_size));
        Tile tile = {product, qc_strip_kernel(), .strip = scratch->data};
        tile.panels = tile.strip + STRIP * DEPTH;
        tile.sums = tile.panels + panels_size;
        memset(tile.strip, 0, sizeof(double) * STRIP * DEPTH); /* a short strip's spare rows are summed too */
#pragma omp for schedule(guided)
        for (int64_t task = 0; task < batches * down * across; task++) {
            tile.batch = task / (down * across);
            tile.rows = share_of(rows, STRIP, down, task / across % down);
            tile.columns = share_of(columns, PANEL, across, task % across);
            compute_tile(&tile);
        }
    }
}

static uint64_t integer_at(const QcMatrices *matrices, int64_t batch, int64_t row, int64_t column) {
    return qc_tensor_get_int(matrices->tensor,
                             row_start(matrices, batch, row) + matrices->columns.at[column]);
}

static void multiply_integers(const QcMatrixProduct *product) {
    const QcMatrices *c = &product->c;
    for (int64_t batch = 0; batch < c->batches.count; batch++)
        for (int64_t i = 0; i < c->rows.count; i++)
            for (int64_t j = 0; j < c->columns.count; j++) {
                uint64_t sum = 0;
                for (int64_t k = 0; k < product->a.columns.count; k++)
                    sum += integer_at(&product->a, batch, i, k) * integer_at(&product->b, batch, k, j);
                qc_write_ints((QcTensor *)c->tensor, row_start(c, batch, i) + c->columns.at[j], 1,
                              &(int64_t){(int64_t)sum});
            }
}

static QcTensor *packable(const QcTensor *tensor) {
    return qc_tensor_cast(tensor,
                          qc_dtype_is_float(tensor->dtype) && tensor->dtype != QC_F64 ? QC_F32 : QC_F64);
}

void qc_matrix_product_run(const QcMatrixProduct *product) {
    if (product->c.batches.count == 0 || product->c.rows.count == 0 || product->c.columns.count == 0)
        return;
    if (!qc_dtype_is_float(product->c.tensor->dtype)) {
        multiply_integers(product);
        return;
    }
    g_autoptr(QcTensor) a = packable(product->a.tensor);
    g_autoptr(QcTensor) b =
        product->b.parameter ? qc_tensor_ref(product->b.tensor) : packable(product->b.tensor);
    g_autoptr(QcTensor) addend =
        product->addend.tensor ? qc_tensor_cast(product->addend.tensor, QC_F64) : NULL;
    QcMatrixProduct widened = *product;
    widened.a.tensor = a;
    widened.b.tensor = b;
    widened.addend.tensor = addend;
    multiply_reals(&widened);
}
