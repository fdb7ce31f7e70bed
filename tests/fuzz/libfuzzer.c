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

/* GLib abandons its table of interned strings on purpose as it grows, and made-up operator names make it
 * grow. The linker sends our calls here, so that this alone is not counted as a leak. */
// NOLINTBEGIN(bugprone-reserved-identifier)
void __lsan_disable(void);
void __lsan_enable(void);
const char *__real_g_intern_string(const char *text);
const char *__wrap_g_intern_string(const char *text);

const char *__wrap_g_intern_string(const char *text) {
    __lsan_disable();
    const char *interned = __real_g_intern_string(text);
    __lsan_enable();
    return interned;
}
// NOLINTEND(bugprone-reserved-identifier)
