/* Writes settings as the YAML that a suite reads. */
#pragma once

#include "quantized/config/qconfig.h"

char *qc_yaml_quote(const char *text); /* bytes that are not UTF-8 are replaced */
/* The value of the key `qconfig`, each line after `indent`. */
char *qc_rules_text(const GPtrArray *rules, const char *indent);
