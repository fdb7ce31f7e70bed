/* The graphs of a hunt. Each depends on the seed and its number alone. */
#pragma once

#include "reference/graph/graph.h"

typedef struct {
    QcGraph *graph;
    int64_t opset; /* at which the graph is stated */
    QcFrame *inputs;
    const char *family;
} QcDrawn;

QcDrawn qc_hunt_draw(uint64_t seed, int64_t number);
void qc_drawn_clear(QcDrawn *drawn);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcDrawn, qc_drawn_clear)

int qc_hunt_family_count(void); /* so many graphs in a row have one of each */
