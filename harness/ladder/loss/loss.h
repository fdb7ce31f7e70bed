/* A node's own loss, itemised by source. */
#pragma once

#include "harness/ladder/bounds/probe.h"

/* `unrounded` is the exact value that the node's last quantizer was given, and `actual` its
 * output. */
void qc_itemise_loss(const QcProbe *probe, const QcTensor *unrounded, const QcTensor *actual);
void qc_publish_loss(QcNodeCheck *node);
