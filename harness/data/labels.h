/* Labels from arrays and class folders (labels.c), and from text (label_text.c). */
#pragma once

#include "harness/data/classes.h"
#include "harness/data/dataset.h"

/* Whether an array or a column of this name holds classes: "labels", "y", "Class ID". */
bool qc_is_label_name(const char *name);
/* The labels of the dataset's range: by file name if the text names the images, else by order. */
QcTensor *qc_labels_of_text(QcDataset *dataset, const char *path, QcClasses *classes, GError **error);
/* The range's part of labels that cover either all the data or just the range. */
QcTensor *qc_labels_in_range(const QcDataset *dataset, const QcTensor *labels, GError **error);
