/* The files of python/runners/, which the build puts into the program so that they cannot go missing. */
#pragma once

typedef struct {
    const char *name;
    const unsigned char *text;
} QcAdapterFile;

extern const QcAdapterFile QC_ADAPTER_FILES[]; /* ends with a NULL name */
