#include "tests/support/saturates.h"

#include <string.h>

#include "reference/kernels/onednn/dnn.h"

static QcTensor *stored_weights(const void *context) {
    return qc_tensor_ref(context);
}

static bool probe_saturation(void) {
    enum { CHANNELS = 16 };
    g_autoptr(QcTensor) input = qc_tensor_empty(QC_U8, QC_SHAPE(1, CHANNELS, 1));
    g_autoptr(QcTensor) weight = qc_tensor_empty(QC_I8, QC_SHAPE(CHANNELS, CHANNELS, 1));
    g_autoptr(QcTensor) sums = qc_tensor_empty(QC_I32, input->shape);
    memset(input->data, UINT8_MAX, input->count);
    memset(weight->data, INT8_MAX, weight->count);
    QcNode conv = {.name = "probe", .op = g_intern_static_string("Conv")};
    QcProduct product;
    QcDnn *dnn = qc_dnn_new(&(QcDnnRecipe){QC_U8, QC_I32, stored_weights, weight});
    bool ran = qc_product_of(&conv, input->shape, weight->shape, &product) &&
               qc_dnn_run(dnn, &product, &(QcDnnCall){input, .output = sums});
    qc_dnn_free(dnn);
    return ran && qc_tensor_get(sums, 0) != CHANNELS * UINT8_MAX * INT8_MAX;
}

bool test_onednn_saturates(void) {
    static int saturates = QC_NONE;
    if (saturates == QC_NONE)
        saturates = probe_saturation();
    return saturates;
}
