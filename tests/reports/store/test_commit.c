/* Stops a commit before each of its steps in turn, by standing in for rename and unlink. */
#include <fcntl.h>
#include <omp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/run.h"
#include "reports/store/staging.h"
#include "tests/support/sample_run.h"
#include "tests/support/testing.h"

static int steps_left = -1, stop_signal;

static void step(void) {
    if (steps_left >= 0 && steps_left-- == 0)
        kill(getpid(), stop_signal);
}

int rename(const char *old, const char *new) {
    step();
    return renameat(AT_FDCWD, old, AT_FDCWD, new);
}

int unlink(const char *name) {
    step();
    return unlinkat(AT_FDCWD, name, 0);
}

static void *idle(G_GNUC_UNUSED void *data) {
    for (;;)
        pause();
    return NULL;
}

typedef bool Writer(const char *folder, const char *text);

/* False if the writer has no such step. Like a real run, it has a second thread for a signal to go to. */
static bool stop_at(int steps, int number, Writer *write_set, const char *folder) {
    int status = 0;
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        signal(number, SIG_DFL);
        g_thread_new("idle", idle, NULL);
        steps_left = steps;
        stop_signal = number;
        _exit(!write_set(folder, "new"));
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, WIFSIGNALED(status) ? number : 0);
    return status != 0;
}

static bool write_run(const char *path, const char *suite) {
    g_autoptr(QcResult) result = qc_result_new(suite);
    g_autoptr(QcRunFolder) folder = qc_run_folder_open(path, NULL);
    return folder && qc_run_folder_commit(folder, result, NULL);
}

static bool has(const char *folder, const char *name) {
    g_autofree char *path = g_build_filename(folder, name, NULL);
    return access(path, F_OK) == 0;
}

/* As a program sees it that knows nothing of the hidden folders. */
static void assert_in_place(const char *folder, const char *suite) {
    const char *names[] = {"result.json", "junit.xml", "report.html"};
    g_autofree char *word = g_strdup_printf("[\" ]%s[\"<]", suite);
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *text = sample_read(folder, names[i]);
        assert_true(g_regex_match_simple(word, text, 0, 0));
    }
    assert_true(has(folder, "activations.h5"));
}

static void assert_no_leftovers(const char *folder) {
    g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);
    for (const char *name; (name = g_dir_read_name(listing));)
        assert_int_not_equal(name[0], '.');
}

/* The first step is the rename that commits. */
static void a_kill_at_any_step_leaves_one_whole_run(G_GNUC_UNUSED void **state) {
    const char *folder = test_path("killed");
    int steps = 0;
    for (; write_run(folder, "old") && stop_at(steps, SIGKILL, write_run, folder); steps++) {
        const char *survivor = steps == 0 ? "old" : "new";
        sample_assert_stored(folder, survivor);
        if (has(folder, "result.json"))
            assert_in_place(folder, steps <= 1 ? "old" : "new");
        qc_run_folder_free(qc_run_folder_open(folder, NULL));
        assert_in_place(folder, survivor);
        assert_no_leftovers(folder);
        sample_assert_stored(folder, survivor);
    }
    assert_true(steps > 2 * 4); /* four files leave, and four arrive */
}

static void an_interrupt_waits_for_the_commit(G_GNUC_UNUSED void **state) {
    const char *folder = test_path("interrupted");
    const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    for (int steps = 0; steps <= 2 * 4; steps++) {
        assert_true(write_run(folder, "old") && stop_at(steps, signals[steps % 3], write_run, folder));
        assert_in_place(folder, "new");
    }
}

static const QcFileSet CASE = {"case", (const char *const[]){"suite.yaml", NULL}, .by_checksum = true};

/* One file is in every set, and one has a name of its own. */
static bool write_case(const char *folder, const char *text) {
    g_autofree char *own = g_strdup_printf("%s/input.pb", text);
    g_autoptr(QcStaging) staging = qc_staging_open(folder, CASE, NULL);
    return staging && qc_staging_write(staging, "suite.yaml", text, NULL) &&
           qc_staging_write(staging, own, text, NULL) && qc_staging_commit(staging, NULL);
}

static void assert_case_is(const char *folder, bool is_new) {
    g_autofree char *text = sample_read(folder, "suite.yaml");
    assert_string_equal(text, is_new ? "new" : "old");
    assert_int_equal(has(folder, "new/input.pb"), is_new);
    assert_int_equal(has(folder, "old"), !is_new);
}

static void a_kill_at_any_step_leaves_no_case_that_looks_whole_and_is_not(G_GNUC_UNUSED void **state) {
    const char *folder = test_path("case");
    int steps = 0;
    for (; write_case(folder, "old") && stop_at(steps, SIGKILL, write_case, folder); steps++) {
        if (has(folder, "suite.yaml"))
            assert_case_is(folder, steps > 1);
        qc_staging_free(qc_staging_open(folder, CASE, NULL));
        assert_case_is(folder, steps > 0);
    }
    assert_true(steps > 2 * 2);
}

static void a_list_cannot_reach_outside_its_folder(G_GNUC_UNUSED void **state) {
    const char *mine = test_write("listed/mine.txt", "mine");
    g_autofree char *sum = g_compute_checksum_for_string(G_CHECKSUM_SHA256, "mine", -1);
    g_autofree char *list = g_strdup_printf("%s  ../mine.txt\n%s  up/mine.txt\n", sum, sum);
    test_write("listed/out/.qcheck-case.sha256", list);
    assert_int_equal(symlink("..", test_path("listed/out/up")), 0);
    assert_true(write_case(test_path("listed/out"), "new"));
    assert_true(has(mine, NULL));
}

int main(void) {
    omp_set_num_threads(1); /* OpenMP's threads do not survive a fork */
    sample_hide_gnuplot();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kill_at_any_step_leaves_one_whole_run),
        cmocka_unit_test(an_interrupt_waits_for_the_commit),
        cmocka_unit_test(a_kill_at_any_step_leaves_no_case_that_looks_whole_and_is_not),
        cmocka_unit_test(a_list_cannot_reach_outside_its_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
