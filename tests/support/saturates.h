#pragma once

#include <stdbool.h>

/* Whether qc_kernel_onednn saturates pairs of products on this CPU. Found by trying, once. */
bool test_onednn_saturates(void);
