/* The public API of cualloc.h. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "case.h"

CASE(the_api_does_not_start_cuda, PRELOAD | COLD)
{
    uint64_t value = 1;
    int count = 0;
    CHECK(strcmp(CUALLOC(version)(), CUALLOC_VERSION) == 0);
    EQUAL(CUALLOC(stat)(0, "allocated_bytes.all.peak", &value), 0);
    EQUAL(value, 0);
    EQUAL(CUALLOC(trim)(CUALLOC_ALL_DEVICES), 0);
    CUALLOC(step)();
    EQUAL(CUALLOC(dump)(NULL, NULL, 0), ENODEV);
    RETURNS(cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED);
}

CASE(the_main_statistics_hold_in_every_mode, PRELOAD | SPEAKS)
{
    CUdeviceptr block = 0;
    new_block(SMALL);
    OK(cuMemFree(new_block(LARGE)));
    RETURNS(cuMemAlloc(&block, 1024 * GIB), CUDA_ERROR_OUT_OF_MEMORY);
    EQUAL(statistic("allocation.all.current"), 1);
    EQUAL(statistic("allocated_bytes.all.current"), SMALL);
    EQUAL(statistic("allocated_bytes.all.peak"), LARGE + SMALL);
    AT_LEAST(statistic("reserved_bytes.all.peak"), LARGE + SMALL);
    EQUAL(statistic("num_ooms"), 1);
}

CASE(statistics_count_what_the_pool_served, CACHE)
{
    CUdeviceptr small = new_block(SMALL - 1);
    OK(cuMemFree(new_block(LARGE)));
    EQUAL(statistic("allocation.all.peak"), 2);
    EQUAL(statistic("allocation.all.allocated"), 2);
    EQUAL(statistic("allocation.all.freed"), 1);
    EQUAL(statistic("allocated_bytes.large_pool.freed"), LARGE);
    EQUAL(statistic("requested_bytes.small_pool.current"), SMALL - 1);
    EQUAL(statistic("requested_bytes.all.peak"), LARGE + SMALL - 1);
    AT_LEAST(statistic("segment.all.current"), 1);
    OK(cuMemFree(small));
    EQUAL(live_bytes(), 0);
}

CASE(statistics_are_per_device, PRELOAD | TWO_DEVICES | SPEAKS)
{
    new_block(LARGE);
    use_device(1);
    EQUAL(live_bytes(), 0);
    new_block(SMALL);
    EQUAL(live_bytes(), SMALL);
}

CASE(every_listed_statistic_can_be_read, PRELOAD)
{
    size_t count = 0;
    use_each_size();
    for (const char *name; (name = CUALLOC(stat_name)(count)); count++)
        AT_MOST(statistic(name), GIB);
    AT_LEAST(count, 5 * 3 * 4);
    CHECK(!CUALLOC(stat_name)(SIZE_MAX));
}

CASE(bad_api_calls_name_their_fault, PRELOAD | SPEAKS)
{
    uint64_t value = 0;
    use_each_size();
    EQUAL(CUALLOC(stat)(0, "allocated_bytes.all", &value), ENOENT);
    EQUAL(CUALLOC(stat)(0, "", &value), ENOENT);
    EQUAL(CUALLOC(stat)(-2, "num_ooms", &value), EINVAL);
    EQUAL(CUALLOC(stat)(INT_MAX, "num_ooms", &value), EINVAL);
    CHECK(CUALLOC(stat)(0, NULL, &value) != 0);
    CHECK(CUALLOC(stat)(0, "num_ooms", NULL) != 0);
    EQUAL(CUALLOC(trim)(INT_MAX) + CUALLOC(trim)(INT_MIN), 0);
    EQUAL(CUALLOC(dump)("/proc/no/such/folder/dump.json", NULL, 0), EIO);
    EQUAL(times_said("/proc/no/such/folder"), 1);
}

CASE(trim_gives_back_idle_memory_and_nothing_else, CACHE)
{
    CUdeviceptr kept = painted_block(SMALL, 6);
    uint64_t needed = reserved_bytes();
    warm_cache(4 * LARGE, LARGE);
    uint64_t idle = reserved_bytes() - needed;
    AT_LEAST(idle, 4 * LARGE);
    EQUAL(CUALLOC(trim)(0), idle);
    EQUAL(reserved_bytes(), needed);
    EQUAL(CUALLOC(trim)(0), 0);
    CHECK(holds(kept, SMALL, 6));
}

static void *trim_all(void *trimmed)
{
    *(uint64_t *)trimmed = CUALLOC(trim)(CUALLOC_ALL_DEVICES);
    CHECK(current_context() == NULL);
    return NULL;
}

CASE(any_thread_may_trim, CACHE)
{
    uint64_t trimmed = 0;
    warm_cache(LARGE, LARGE);
    join_thread(start_thread(trim_all, &trimmed));
    AT_LEAST(trimmed, LARGE);
}

CASE(a_dump_is_written_where_it_is_asked_for, PRELOAD)
{
    char path[PATH_MAX], named[PATH_MAX + 8], cut[8];
    struct stat info;
    new_block(SMALL);
    EQUAL(CUALLOC(dump)(NULL, path, sizeof path), 0);
    CHECK(strstr(path, getenv("CUALLOC_DIR")) == path);
    CHECK(stat(path, &info) == 0 && info.st_size > 0);
    EQUAL(info.st_mode & 0777, 0600);

    snprintf(named, sizeof named, "%s.named", path);
    EQUAL(CUALLOC(dump)(named, cut, sizeof cut), 0);
    CHECK(stat(named, &info) == 0);
    CHECK(strlen(cut) == sizeof cut - 1 && strncmp(cut, named, sizeof cut - 1) == 0);
}
