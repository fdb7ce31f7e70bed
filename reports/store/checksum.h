#pragma once

char *qc_file_sha256(const char *path); /* in hex; NULL unless it is a plain file that can be read whole */
