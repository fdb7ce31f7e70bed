/* Runs the built qcheck as a user would. */
#pragma once

#include "reports/store/result.h"
#include "tests/support/testing.h"

typedef struct {
    int code;
    char *out, *err;
} TestRun;

/* The arguments are split as by a shell. It runs in the scratch folder, where `suites` are the shipped
 * ones. */
TestRun *test_qcheck(const char *format, ...) G_GNUC_PRINTF(1, 2);
void test_run_free(TestRun *run);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TestRun, test_run_free)

#define assert_exit(run, expected) test_exit(run, expected, __FILE__, __LINE__)
void test_exit(const TestRun *run, int expected, const char *file, int line);

/* Runs it, and checks its exit code and that it says `words`: on stderr for code 2, and else on stdout. */
#define assert_qcheck(code, words, arguments) test_says(code, words, arguments, __FILE__, __LINE__)
void test_says(int code, const char *words, const char *arguments, const char *file, int line);

/* The result.json of a run's folder, which is named from the scratch folder. */
json_t *test_result(const char *folder);
/* Its findings of one severity, as "cause@tensor cause@tensor". Lent. */
const char *test_findings(const char *folder, const char *severity);
