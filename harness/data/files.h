/* Files as users have them: text in any usual encoding, folders in a fixed order, and stand-ins. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "reference/tensor/error.h"

/* The text as UTF-8 without a BOM, from UTF-8, Windows-1252, or UTF-16 with its BOM. */
char *qc_file_text(const char *path, size_t most_bytes, GError **error);
/* Opens a regular file for reading; a pipe or a device could block for ever. */
FILE *qc_file_open(const char *path, uint64_t *size, GError **error);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FILE, fclose)
/* Sets the error for a path that the system refused with `code`, and suggests a neighbour. Gives false. */
bool qc_file_fail(const char *path, int code, GError **error);
/* If a file's first bytes show a known stand-in, such as a Git LFS pointer: what it is, and the remedy. */
const char *qc_file_stand_in(const char *head, size_t size);
/* Whether the name ends in one of the endings, which are separated by spaces. Case does not count. */
bool qc_file_has_ending(const char *name, const char *endings);
/* Whether both paths exist and lead to one file or folder. Either may be NULL. */
bool qc_same_file(const char *a, const char *b);
/* A folder's names without the hidden ones, sorted by their bytes, as Python sorts them. */
GStrv qc_folder_names(const char *path, GError **error);
GPtrArray *qc_folder_files(const char *path,
                           GError **error); /* all below it, in that order, by their paths within it */
