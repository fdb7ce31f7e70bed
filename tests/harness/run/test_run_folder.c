/* Whatever happens to a run, its folder holds one whole run, and the user's files stay. */
#include <omp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "reference/tensor/random.h"
#include "reports/store/dump.h"
#include "reports/store/hdf5_file.h"
#include "tests/support/sample_run.h"
#include "tests/support/testing.h"

static const char *const FILES[] = {"result.json", "activations.h5", "junit.xml", "report.html"};

static bool has(const char *folder, const char *name) {
    g_autofree char *path = g_build_filename(folder, name, NULL);
    return access(path, F_OK) == 0;
}

static int count_entries(const char *folder) {
    g_autoptr(GDir) listing = g_dir_open(folder, 0, NULL);
    int count = 0;
    while (g_dir_read_name(listing))
        count++;
    return count;
}

static char *digest_of(const char *folder) {
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    for (size_t i = 0; i < G_N_ELEMENTS(FILES); i++) {
        g_autofree char *path = g_build_filename(folder, FILES[i], NULL);
        g_autofree char *bytes = NULL;
        gsize length = 0;
        assert_true(g_file_get_contents(path, &bytes, &length, NULL));
        g_checksum_update(checksum, (guchar *)bytes, (gssize)length);
    }
    return g_strdup(g_checksum_get_string(checksum));
}

static void assert_unchanged(const char *folder, const char *digest) {
    g_autofree char *now = digest_of(folder);
    assert_string_equal(now, digest);
}

/* Logs 64 KiB, and has a note of twice that, so that either the log or a report can be what does not fit. */
static bool write_run(const char *path, const char *suite, int fatal_signal, GError **error) {
    QcRandom random = qc_random_new(1, "values");
    g_autoptr(QcTensor) values = qc_random_tensor(&random, QC_SHAPE(16, 1024), 0, 1);
    g_autoptr(QcResult) result = qc_result_new(suite);
    qc_result_add_node(result, "x");
    g_ptr_array_add(result->notes, g_strnfill(128 << 10, 'n'));
    g_autoptr(QcRunFolder) folder = qc_run_folder_open(path, error);
    if (!folder || !qc_run_folder_log(folder, "x", "float", 0, values, QC_UNQUANTIZED, error))
        return false;
    if (fatal_signal)
        raise(fatal_signal);
    return qc_run_folder_commit(folder, result, error);
}

static int status_of(pid_t child) {
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

static pid_t fork_cleanly(void) {
    fflush(NULL);
    return fork();
}

/* Through exit(), since HDF5's exit handler is what would crash. */
static void leave(const GError *error, const char *reason) {
    exit(error && strstr(error->message, reason) ? 0 : 1);
}

static void a_full_disk_leaves_the_previous_run(G_GNUC_UNUSED void **state) {
    const char *folder = test_path("full");
    assert_true(write_run(folder, "first", 0, NULL));
    g_autofree char *before = digest_of(folder);
    const rlim_t limits[] = {0, 600, 30 << 10, 67 << 10, 100 << 10};
    for (size_t i = 0; i < G_N_ELEMENTS(limits); i++) {
        pid_t child = fork_cleanly();
        if (child == 0) {
            setrlimit(RLIMIT_FSIZE, &(struct rlimit){limits[i], limits[i]});
            GError *error = NULL;
            write_run(folder, "second", 0, &error);
            leave(error, "File too large");
        }
        assert_int_equal(status_of(child), 0);
        assert_unchanged(folder, before);
        assert_int_equal(count_entries(folder), G_N_ELEMENTS(FILES));
    }
}

static void a_full_disk_leaves_no_dump(G_GNUC_UNUSED void **state) {
    const char *path = test_path("dumps/out.h5");
    pid_t child = fork_cleanly();
    if (child == 0) {
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){20000, 20000});
        GError *error = NULL;
        QcTensor *values = qc_tensor_zeros(QC_F32, QC_SHAPE(8, 1000));
        QcDump *dump = qc_dump_open(path, &error);
        if (qc_dump_append(dump, "x", values, &error))
            qc_dump_commit(dump, &error);
        qc_dump_free(dump);
        qc_tensor_unref(values);
        leave(error, "File too large");
    }
    assert_int_equal(status_of(child), 0);
    assert_int_equal(count_entries(test_path("dumps")), 0);
}

static void an_unwritable_folder_is_refused_at_once(G_GNUC_UNUSED void **state) {
    const char *folder = test_path("locked");
    assert_true(write_run(folder, "first", 0, NULL));
    g_autofree char *before = digest_of(folder);
    assert_int_equal(chmod(folder, 0555), 0);
    pid_t child = fork_cleanly();
    if (child == 0) {
        enum { NOBODY = 65534 };
        GError *error = NULL;
        if (geteuid() != 0 || setuid(NOBODY) == 0)
            qc_run_folder_open(folder, &error);
        _exit(error && strstr(error->message, "Permission denied") ? 0 : 1);
    }
    int status = status_of(child);
    assert_int_equal(chmod(folder, 0755), 0);
    assert_int_equal(status, 0);
    assert_unchanged(folder, before);
}

static void a_signal_leaves_the_previous_run_and_the_next_cleans_up(G_GNUC_UNUSED void **state) {
    const char *folder = test_path("signalled");
    const int signals[] = {SIGINT, SIGKILL};
    assert_true(write_run(folder, "first", 0, NULL));
    for (size_t i = 0; i < G_N_ELEMENTS(signals); i++) {
        g_autofree char *before = digest_of(folder);
        pid_t child = fork_cleanly();
        if (child == 0) {
            signal(SIGINT, SIG_DFL);
            _exit(write_run(folder, "killed", signals[i], NULL));
        }
        assert_int_equal(WTERMSIG(status_of(child)), signals[i]);
        assert_unchanged(folder, before);
        assert_true(count_entries(folder) > (int)G_N_ELEMENTS(FILES));
        assert_true(write_run(folder, "next", 0, NULL));
        assert_int_equal(count_entries(folder), G_N_ELEMENTS(FILES));
    }
}

static void a_second_run_into_one_folder_is_refused(G_GNUC_UNUSED void **state) {
    const char *path = test_path("shared");
    g_autoptr(QcRunFolder) first = qc_run_folder_open(path, NULL);
    g_autoptr(QcResult) result = sample_result((SampleOptions){0}, first);
    g_autoptr(GError) error = NULL;
    assert_false(write_run(path, "second", 0, &error));
    assert_contains(error->message, "another run is writing to");
    assert_true(qc_run_folder_commit(first, result, NULL));
    sample_assert_stored(path, "chain");
}

static void a_users_file_is_never_replaced(G_GNUC_UNUSED void **state) {
    const char *names[] = {"result.json", "activations.h5", "report.html", "plots/sqnr.svg", "plots"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *folder = g_strdup_printf("user%zu", i);
        g_autofree char *name = g_build_filename(folder, names[i], NULL);
        test_write(name, "mine");
        g_autoptr(GError) error = NULL;
        assert_null(qc_run_folder_open(test_path(folder), &error));
        assert_contains(error->message, "is in the way, and qcheck did not write it");
        g_autofree char *text = sample_read(test_path(folder), names[i]);
        assert_string_equal(text, "mine");
        assert_int_equal(count_entries(test_path(folder)), 1);
    }

    g_autoptr(QcRunFolder) folder = qc_run_folder_open(test_path("late"), NULL);
    g_autoptr(QcResult) result = qc_result_new("late");
    test_write("late/junit.xml", "mine");
    assert_false(qc_run_folder_commit(folder, result, NULL));
    assert_false(has(test_path("late"), "result.json"));
}

static void old_plots_go_and_a_users_plots_stay(G_GNUC_UNUSED void **state) {
    const char *ours = "<!-- written by qcheck, which replaces this file --><svg/>";
    test_write("plotted/plots/sqnr.svg", ours);
    test_write("plotted/plots/copy-of-sqnr.svg", ours);
    test_write("plotted/plots/mine.svg", "mine");
    assert_true(write_run(test_path("plotted"), "next", 0, NULL));
    assert_false(has(test_path("plotted"), "plots/sqnr.svg"));
    assert_int_equal(count_entries(test_path("plotted/plots")), 2);
}

static void a_link_is_the_users_and_so_is_what_lies_behind_it(G_GNUC_UNUSED void **state) {
    const char *links[][2] = {{"linked-file/result.json", "../kept/result.json"},
                              {"linked-folder/plots", "../kept"}};
    assert_true(write_run(test_path("kept"), "kept", 0, NULL));
    for (size_t i = 0; i < G_N_ELEMENTS(links); i++) {
        g_autofree char *folder = g_path_get_dirname(test_path(links[i][0]));
        assert_int_equal(symlink(links[i][1], test_path(links[i][0])), 0);
        g_autoptr(GError) error = NULL;
        assert_false(write_run(folder, "next", 0, &error));
        assert_contains(error->message, "is in the way");
    }
}

static void a_run_that_is_dropped_leaves_no_folder(G_GNUC_UNUSED void **state) {
    QcRunFolder *folder = qc_run_folder_open(test_path("dropped"), NULL);
    assert_true(has(test_path("dropped"), NULL));
    qc_run_folder_free(folder);
    assert_false(has(test_path("dropped"), NULL));
}

static void a_kill_leaves_the_previous_dump(G_GNUC_UNUSED void **state) {
    const char *path = test_path("killed/out.h5");
    g_autoptr(QcTensor) values = qc_tensor_zeros(QC_F32, QC_SHAPE(8, 1000));
    g_autoptr(QcDump) first = qc_dump_open(path, NULL);
    assert_true(qc_dump_append(first, "first", values, NULL) && qc_dump_commit(first, NULL));
    pid_t child = fork_cleanly();
    if (child == 0)
        _exit(qc_dump_append(qc_dump_open(path, NULL), "second", values, NULL) && raise(SIGKILL));
    assert_int_equal(WTERMSIG(status_of(child)), SIGKILL);
    g_auto(QcHandle) file = qc_hdf5_open_file(path);
    assert_true(H5Lexists(file, "first", H5P_DEFAULT) > 0);
    qc_dump_free(qc_dump_open(path, NULL));
    assert_int_equal(count_entries(test_path("killed")), 1);
}

int main(void) {
    omp_set_num_threads(1); /* OpenMP's threads do not survive a fork */
    sample_hide_gnuplot();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_disk_leaves_the_previous_run),
        cmocka_unit_test(a_full_disk_leaves_no_dump),
        cmocka_unit_test(an_unwritable_folder_is_refused_at_once),
        cmocka_unit_test(a_signal_leaves_the_previous_run_and_the_next_cleans_up),
        cmocka_unit_test(a_second_run_into_one_folder_is_refused),
        cmocka_unit_test(a_users_file_is_never_replaced),
        cmocka_unit_test(old_plots_go_and_a_users_plots_stay),
        cmocka_unit_test(a_link_is_the_users_and_so_is_what_lies_behind_it),
        cmocka_unit_test(a_run_that_is_dropped_leaves_no_folder),
        cmocka_unit_test(a_kill_leaves_the_previous_dump),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
