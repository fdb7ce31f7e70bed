/* Facts about the oneDNN that is loaded. */
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <string.h>

#include "reference/kernel.h"

const char *qc_onednn_version(void) {
    const dnnl_version_t *version = dnnl_version();
    g_autofree char *text = g_strdup_printf("%d.%d.%d", version->major, version->minor, version->patch);
    return g_intern_string(text);
}

const char *qc_onednn_isa(void) {
    const char *name = dnnl_cpu_isa2str(dnnl_get_effective_cpu_isa());
    return g_str_has_prefix(name, "cpu_isa_") ? name + strlen("cpu_isa_") : name;
}
