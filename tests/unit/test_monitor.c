/* The monitor as the runtime, the CUPTI module and PyTorch call it. It starts once in a process, so
 * each test has a GPU of its own. */
#include <errno.h>
#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/units.h"
#include "monitor/monitor.h"
#include "monitor/pytorch.h"
#include "support/unit.h"

#define BASE (UINT64_C(1) << 40)
#define TOTAL_BYTES (16 * CUA_GIB)

static char folder[] = "/tmp/cualloc-monitor-XXXXXX";

/* A pool of one segment with at most one block, on whichever GPU made it last. */
static struct {
    cua_account *account;
    uint64_t segment_bytes, block_bytes;
    cua_holding holding;
} pool;

static void survey_pool(cua_account *account, cua_survey *survey)
{
    if (account != pool.account)
        return;
    cua_survey_segment(survey, BASE, pool.segment_bytes, 0, false);
    if (pool.block_bytes)
        cua_survey_block(survey, BASE, pool.block_bytes, pool.block_bytes, &pool.holding);
}

static uint64_t free_bytes(cua_account *account)
{
    cua_lock_take(&account->lock);
    uint64_t charged_bytes = cua_account_charged_bytes(account);
    cua_lock_drop(&account->lock);
    return TOTAL_BYTES - charged_bytes;
}

static void lend_from_pool(cua_account *account, uint64_t segment_bytes, uint64_t block_bytes)
{
    pool.account = account;
    pool.segment_bytes = segment_bytes;
    pool.block_bytes = block_bytes;
    cua_account_resize(account, (int64_t)segment_bytes, 0);
    cua_account_lend(account, &pool.holding, cua_stack_label("pool"), BASE, block_bytes,
                     block_bytes);
}

static int start_monitor(void **state)
{
    (void)state;
    assert_non_null(mkdtemp(folder));
    setenv("CUALLOC_DIR", folder, 1);
    setenv("RANK", "3", 1);
    setenv("SLURM_PROCID", "0", 1);
    unsetenv("CUALLOC_CONF");
    cua_monitor_start(&(cua_monitor_source){free_bytes, survey_pool});
    return 0;
}

static glob_t find_files(const char *ending)
{
    char pattern[128];
    snprintf(pattern, sizeof pattern, "%s/*%s", folder, ending);
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    return found;
}

static size_t count_files(const char *ending)
{
    glob_t found = find_files(ending);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static int remove_folder(void **state)
{
    (void)state;
    glob_t found = find_files("");
    for (size_t i = 0; i < found.gl_pathc; i++)
        unlink(found.gl_pathv[i]);
    globfree(&found);
    return rmdir(folder);
}

static cua_account *new_gpu(void)
{
    static int ordinals;
    return cua_account_open(ordinals++, &(cua_card){"Test", {0}, TOTAL_BYTES, CUA_NEVER, true});
}

static uint64_t watch(cua_account *gpu, cua_via via, uint64_t key, uint64_t bytes)
{
    return cua_watch_begin(gpu, &(cua_watched){via, key, bytes, bytes, .context = 7, .driver_ns = 5,
                                               .stack = cua_stack_label("library")});
}

static cua_snapshot snapshot;

/* Valid until the next. Whatever else a test checks, every byte must be counted once. */
static const cua_snapshot_device *look_at(cua_account *gpu)
{
    cua_snapshot_destroy(&snapshot);
    assert_int_equal(cua_monitor_snapshot(&snapshot, "request"), CUA_OK);
    const cua_snapshot_device *device = cua_snapshot_find_device(&snapshot, gpu->ordinal);
    uint64_t at_peak = 0, shared = 0;
    for (size_t i = 0; i < device->site_count; i++)
        at_peak += device->sites[i].at_peak_bytes;
    for (size_t i = 0; i < device->share_count; i++)
        shared += device->shares[i].bytes;
    assert_int_equal(at_peak, device->peak_allocated_bytes);
    assert_int_equal(device->reserved_bytes + shared + device->free_bytes, TOTAL_BYTES);
    return device;
}

static uint64_t live_by_sites(const cua_snapshot_device *device)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < device->site_count; i++)
        bytes += device->sites[i].live_bytes;
    return bytes;
}

static void every_way_of_getting_memory_is_counted_once(void **state)
{
    (void)state;
    cua_account *gpu = new_gpu();
    lend_from_pool(gpu, 20 * CUA_MIB, 4 * CUA_MIB);
    watch(gpu, CUA_VIA_MALLOC, 2 * BASE, 100 * CUA_MIB);
    watch(gpu, CUA_VIA_ASYNC, 3 * BASE, 7 * CUA_MIB);
    watch(gpu, CUA_VIA_ARRAY, 3 * BASE, 9 * CUA_MIB);
    const cua_snapshot_device *device = look_at(gpu);
    assert_int_equal(device->allocator, CUA_VIA_POOL);
    assert_int_equal(device->allocated_bytes, 104 * CUA_MIB);
    assert_int_equal(device->stranded_bytes, 16 * CUA_MIB);
    assert_int_equal(device->share_count, 2);

    cua_watch_end_context(gpu, 7);
    assert_int_equal(cua_account_charged_bytes(gpu), 20 * CUA_MIB);
    assert_int_equal(look_at(gpu)->peak_allocated_bytes, 104 * CUA_MIB);
}

static void a_program_that_mainly_allocates_in_stream_order_gets_its_peak(void **state)
{
    (void)state;
    cua_account *gpu = new_gpu();
    lend_from_pool(gpu, 2 * CUA_MIB, CUA_MIB);
    uint64_t ticket = 0;
    for (uint64_t i = 1; i <= 3; i++)
        ticket = watch(gpu, CUA_VIA_ASYNC, 12 * BASE + i * CUA_GIB, 100 * CUA_MIB);
    cua_watch_end(CUA_VIA_MALLOC, 12 * BASE + 3 * CUA_GIB, ticket, 0);
    const cua_snapshot_device *device = look_at(gpu);
    assert_int_equal(device->allocated_bytes, 200 * CUA_MIB);
    assert_int_equal(device->peak_allocated_bytes, 300 * CUA_MIB);
    assert_int_equal(device->counts.cache_hits, 0);
}

static void a_late_end_spares_the_record_that_took_the_address(void **state)
{
    (void)state;
    cua_account *gpu = new_gpu();
    uint64_t first = watch(gpu, CUA_VIA_MALLOC, 4 * BASE, CUA_MIB);
    uint64_t second = watch(gpu, CUA_VIA_ASYNC, 4 * BASE, 2 * CUA_MIB);
    cua_watch_end(CUA_VIA_MALLOC, 4 * BASE, first, 0);
    cua_watched found;
    assert_int_equal(cua_watch_find(CUA_VIA_MALLOC, 4 * BASE, &found), second);
    assert_int_equal(found.via, CUA_VIA_ASYNC);
    assert_int_equal(cua_account_charged_bytes(gpu), 2 * CUA_MIB);
}

static void a_handle_lasts_until_it_is_both_released_and_unmapped(void **state)
{
    (void)state;
    cua_account *gpu = new_gpu();
    watch(gpu, CUA_VIA_VMM, 11, 2 * CUA_MIB);
    cua_watch_map(5 * BASE, 2 * CUA_MIB, 11);
    cua_watch_map(6 * BASE, 2 * CUA_MIB, 11);
    cua_watch_hold(11, -1, 0);
    cua_watch_unmap(5 * BASE, 2 * CUA_MIB, 0);
    assert_int_equal(cua_account_charged_bytes(gpu), 2 * CUA_MIB);
    cua_watch_unmap(6 * BASE, 2 * CUA_MIB, 0);
    assert_int_equal(cua_account_charged_bytes(gpu), 0);
}

static void tensors_stand_for_a_forwarded_segment(void **state)
{
    (void)state;
    cua_account *gpu = new_gpu();
    uint64_t ticket = watch(gpu, CUA_VIA_MALLOC, 7 * BASE, 20 * CUA_MIB);
    watch(gpu, CUA_VIA_MALLOC, 8 * BASE, 8 * CUA_MIB);
    cua_pytorch_tensor(gpu->ordinal, 7 * BASE, 2 * CUA_MIB, 20 * CUA_MIB);
    const cua_snapshot_device *device = look_at(gpu);
    assert_int_equal(device->allocator, CUA_VIA_PYTORCH);
    assert_int_equal(device->reserved_bytes, 20 * CUA_MIB);
    assert_int_equal(live_by_sites(device), 10 * CUA_MIB);

    cua_pytorch_tensor(gpu->ordinal, 7 * BASE, -2 * (int64_t)CUA_MIB, 20 * CUA_MIB);
    assert_int_equal(look_at(gpu)->reserved_bytes, 20 * CUA_MIB);
    cua_watch_end(CUA_VIA_MALLOC, 7 * BASE, ticket, 0);
    assert_int_equal(look_at(gpu)->reserved_bytes, 0);
}

static void tensors_stand_for_their_pages(void **state)
{
    (void)state;
    cua_account *gpu = new_gpu();
    for (uint64_t page = 0; page < 4; page++) {
        watch(gpu, CUA_VIA_VMM, 20 + page, 20 * CUA_MIB);
        cua_watch_map(9 * BASE + page * 20 * CUA_MIB, 20 * CUA_MIB, 20 + page);
    }
    cua_pytorch_tensor(gpu->ordinal, 9 * BASE, 50 * CUA_MIB, 60 * CUA_MIB);
    const cua_snapshot_device *device = look_at(gpu);
    assert_int_equal(device->segment_count, 1);
    assert_int_equal(device->segments[0].bytes, 60 * CUA_MIB);
    assert_int_equal(device->segments[0].page_bytes, 20 * CUA_MIB);
    assert_int_equal(device->shares[0].bytes, 20 * CUA_MIB);
}

static void tensors_stand_for_a_block_of_the_pool(void **state)
{
    (void)state;
    cua_account *gpu = new_gpu();
    lend_from_pool(gpu, 20 * CUA_MIB, 2 * CUA_MIB);
    cua_pytorch_tensor(gpu->ordinal, BASE, 512, 2 * CUA_MIB);
    const cua_snapshot_device *device = look_at(gpu);
    assert_int_equal(device->reserved_bytes, 2 * CUA_MIB);
    assert_int_equal(live_by_sites(device), 512);

    cua_pytorch_tensor(gpu->ordinal, BASE, -512, 2 * CUA_MIB);
    cua_account_reclaim(gpu, &pool.holding, BASE, pool.block_bytes, pool.block_bytes);
    pool.block_bytes = 0;
    assert_int_equal(look_at(gpu)->reserved_bytes, 0);
}

static void the_true_peak_includes_what_was_spilled(void **state)
{
    (void)state;
    cua_account *gpu = new_gpu();
    uint64_t ticket = watch(gpu, CUA_VIA_SPILL, 10 * BASE, 30 * CUA_MIB);
    lend_from_pool(gpu, 20 * CUA_MIB, 20 * CUA_MIB);
    cua_watch_end(CUA_VIA_MALLOC, 10 * BASE, ticket, 0);
    const cua_snapshot_device *device = look_at(gpu);
    assert_int_equal(device->peak_needed_bytes, 50 * CUA_MIB);
    assert_int_equal(device->peak_spilled_bytes, 30 * CUA_MIB);
    assert_int_equal(device->sites[device->site_count - 1].spilled_bytes, 30 * CUA_MIB);
}

static atomic_uint next_worker;

/* Takes a segment of its own, uses it and gives it back, again and again. */
static void *churn_tensors(void *gpu)
{
    int ordinal = ((cua_account *)gpu)->ordinal;
    uint64_t addr = 13 * BASE + next_worker++ * CUA_GIB;
    for (int i = 0; i < 2000; i++) {
        uint64_t ticket = watch(gpu, CUA_VIA_MALLOC, addr, 2 * CUA_MIB);
        cua_pytorch_tensor(ordinal, addr, 512, TOTAL_BYTES);
        cua_pytorch_tensor(ordinal, addr, -512, TOTAL_BYTES);
        cua_watch_end(CUA_VIA_MALLOC, addr, ticket, 0);
    }
    return NULL;
}

static void snapshots_are_whole_while_threads_allocate(void **state)
{
    (void)state;
    cua_account *gpu = new_gpu();
    pthread_t threads[4];
    for (size_t i = 0; i < CUA_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, churn_tensors, gpu), 0);
    for (int i = 0; i < 20; i++) {
        cua_monitor_step();
        cua_snapshot_destroy(&snapshot);
        assert_int_equal(cua_monitor_snapshot(&snapshot, "live"), CUA_OK);
        const cua_snapshot_device *device = cua_snapshot_find_device(&snapshot, gpu->ordinal);
        uint64_t shared = device->share_count ? device->shares[0].bytes : 0;
        assert_int_equal(live_by_sites(device), device->allocated_bytes + shared);
    }
    for (size_t i = 0; i < CUA_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(look_at(gpu)->counts.requests, 2000 * CUA_COUNT(threads));
}

/* Returns how many reports a failure printed. */
static int refuse(cua_account *gpu, const char *site, bool may_recover)
{
    FILE *log = tmpfile();
    int standard_error = dup(STDERR_FILENO), reports = 0;
    dup2(fileno(log), STDERR_FILENO);
    errno = EDOM;
    cua_monitor_refused(gpu, &(cua_refusal){CUA_VIA_MALLOC, "cuMemAlloc", 20 * CUA_GIB,
                                            cua_stack_label(site), .may_recover = may_recover});
    int errno_after = errno;
    dup2(standard_error, STDERR_FILENO);
    close(standard_error);
    assert_int_equal(errno_after, EDOM);
    assert_int_equal(fseek(log, 0, SEEK_SET), 0);
    for (char line[512]; fgets(line, sizeof line, log);)
        reports += strstr(line, "cualloc: CUDA out of memory.") == line;
    fclose(log);
    return reports;
}

static void a_site_is_reported_once_and_reports_are_limited(void **state)
{
    (void)state;
    cua_account *gpu = new_gpu();
    assert_int_equal(refuse(gpu, "first", false), 1);
    assert_int_equal(refuse(gpu, "first", false) + refuse(gpu, "first", true), 0);
    watch(gpu, CUA_VIA_SPILL, 11 * BASE, 20 * CUA_GIB);
    assert_int_equal(look_at(gpu)->counts.ooms, 3);
    assert_int_equal(snapshot.failure->repeats, 2);
    assert_int_equal(snapshot.failure->recoveries, 1);

    int reports = 1;
    for (char site[] = "a"; *site <= 'z'; ++*site)
        reports += refuse(gpu, site, false);
    assert_int_equal(reports, 8);
    assert_int_equal(count_files("-rank3-*-oom?.json"), 8);
}

static void only_the_latest_requested_dumps_are_kept(void **state)
{
    (void)state;
    cua_text path = {0};
    cua_error error;
    for (int i = 0; i < 40; i++) {
        cua_text_clear(&path);
        assert_int_equal(cua_monitor_dump(NULL, &path, &error), CUA_OK);
    }
    struct stat status;
    assert_int_equal(stat(path.data, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0600);
    assert_non_null(strstr(path.data, "-dump40.json"));
    assert_int_equal(count_files("-dump*.json"), 32);
    cua_text_destroy(&path);
}

static void a_snapshot_survives_the_failure_of_any_host_allocation(void **state)
{
    (void)state;
    for (unsigned nth = 1, failed = 0;; nth++) {
        cua_snapshot_destroy(&snapshot);
        host_fault_arm(nth / 2 + 1, nth % 2);
        failed += cua_monitor_snapshot(&snapshot, "oom") == CUA_NO_HOST_MEMORY;
        bool fired = host_fault_fired();
        host_fault_arm(0, false);
        if (!fired) {
            assert_true(failed > 2);
            return;
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_way_of_getting_memory_is_counted_once),
        cmocka_unit_test(a_program_that_mainly_allocates_in_stream_order_gets_its_peak),
        cmocka_unit_test(a_late_end_spares_the_record_that_took_the_address),
        cmocka_unit_test(a_handle_lasts_until_it_is_both_released_and_unmapped),
        cmocka_unit_test(tensors_stand_for_a_forwarded_segment),
        cmocka_unit_test(tensors_stand_for_their_pages),
        cmocka_unit_test(tensors_stand_for_a_block_of_the_pool),
        cmocka_unit_test(the_true_peak_includes_what_was_spilled),
        cmocka_unit_test(snapshots_are_whole_while_threads_allocate),
        cmocka_unit_test(a_site_is_reported_once_and_reports_are_limited),
        cmocka_unit_test(only_the_latest_requested_dumps_are_kept),
        cmocka_unit_test(a_snapshot_survives_the_failure_of_any_host_allocation),
    };
    return cmocka_run_group_tests(tests, start_monitor, remove_folder);
}
