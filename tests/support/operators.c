#include "tests/support/operators.h"

#include "reference/ops/op.h"
#include "tests/support/testing.h"

GPtrArray *test_operator_names(void) {
    GPtrArray *names = g_ptr_array_new();
    for (size_t family = 0; QC_FAMILIES[family]; family++)
        for (const QcOperator *op = QC_FAMILIES[family]; op->name; op++)
            g_ptr_array_add(names, (char *)op->name);
    g_ptr_array_sort(names, test_by_text);
    return names;
}
