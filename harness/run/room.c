#include "harness/run/room.h"

#include <math.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>

static double memory_limit(void) {
    struct sysinfo machine = {0};
    struct rlimit own = {RLIM_INFINITY};
    g_autofree char *container = NULL;
    double limit =
        sysinfo(&machine) == 0 ? (double)(machine.totalram + machine.totalswap) * machine.mem_unit : INFINITY;
    if (g_file_get_contents("/sys/fs/cgroup/memory.max", &container, NULL, NULL) &&
        g_ascii_isdigit(*container))
        limit = fmin(limit, g_ascii_strtod(container, NULL));
    return getrlimit(RLIMIT_AS, &own) == 0 && own.rlim_cur != RLIM_INFINITY
               ? fmin(limit, (double)own.rlim_cur)
               : limit;
}

bool qc_require_memory(const QcJob *job, int64_t samples_at_once, GError **error) {
    enum { AT_ONCE = 3 }; /* the reference's tensor, and the subject's in two runs or in double */
    double needed = AT_ONCE * sizeof(float) * job->workload.largest * (double)samples_at_once,
           limit = memory_limit();
    if (needed <= limit)
        return true;
    g_autofree char *need = g_format_size_full((guint64)needed, G_FORMAT_SIZE_IEC_UNITS),
                    *have = g_format_size_full((guint64)limit, G_FORMAT_SIZE_IEC_UNITS);
    return qc_fail_as(error, QC_ERROR_LIMIT, "this job needs at least %s of memory, and may use %s; %s", need,
                      have,
                      samples_at_once > 1 ? "run fewer samples at a time, with --batch N"
                                          : "use smaller or shorter samples");
}

bool qc_require_disk(const char *folder, double bytes, GError **error) {
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0 || disk.f_blocks == 0 ||
        bytes <= (double)disk.f_bavail * (double)disk.f_frsize)
        return true;
    g_autofree char *need = g_format_size_full((guint64)bytes, G_FORMAT_SIZE_IEC_UNITS),
                    *have =
                        g_format_size_full((guint64)disk.f_bavail * disk.f_frsize, G_FORMAT_SIZE_IEC_UNITS);
    return qc_fail_as(error, QC_ERROR_IO,
                      "%s: the log needs about %s or more, and the disk has %s free; log fewer samples with "
                      "--keep N, or choose another folder with --out",
                      folder, need, have);
}
