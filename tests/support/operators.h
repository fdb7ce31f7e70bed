#pragma once

#include <glib.h>

GPtrArray *test_operator_names(void); /* sorted; the strings are static */
