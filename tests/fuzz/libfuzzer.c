/* libFuzzer's entry point. QCHECK_FUZZ_TARGET names the target. */
#include "tests/fuzz/targets.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static FuzzTarget target;
    if (!target) {
        /* GLib only warns of an error that is set twice, or of a NULL that it was handed. */
        g_log_set_always_fatal(G_LOG_LEVEL_WARNING | G_LOG_LEVEL_CRITICAL);
        target = fuzz_target(g_getenv("QCHECK_FUZZ_TARGET"));
        if (!target)
            g_error("QCHECK_FUZZ_TARGET names no target");
    }
    target(bytes, size);
    return 0;
}
