#include "reference/tensor/error.h"

GQuark qc_error_quark(void) {
    return g_quark_from_static_string("qcheck-error");
}
