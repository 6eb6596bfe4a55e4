/* What each setting and rule promises, on both engines. */
#include "support/unit.h"

#include "core/layout.h"
#include "support/strict_device.h"

#define MIB CUA_MIB
#define GIB CUA_GIB
#define PAGES "expandable_segments:True"

static strict_device *gpu;
static cua_pool *pool;

static void start(uint64_t device_bytes, const char *conf)
{
    gpu = strict_device_new(device_bytes);
    pool = strict_pool_new(gpu, conf, CUA_POLICY_CUALLOC);
}

static int stop(void **state)
{
    (void)state;
    assert_pool_sound(pool);
    gpu->meanwhile = NULL;
    gpu->fail_call = 0;
    cua_pool_destroy(pool);
    strict_device_delete(gpu);
    return 0;
}

static void restart(uint64_t device_bytes, const char *conf)
{
    stop(NULL);
    start(device_bytes, conf);
}

static cua_block *get(uint64_t bytes)
{
    cua_block *block;
    assert_int_equal(cua_pool_alloc(pool, bytes, &block), CUA_OK);
    assert_true(strict_device_backs(gpu, block->addr, bytes));
    return block;
}

static void put(cua_block *block)
{
    cua_pool_free(pool, block);
    cua_pool_tidy(pool, CUA_RELEASE_IF_QUIET);
}

static cua_status refusal_of(uint64_t bytes)
{
    cua_block *block;
    return cua_pool_alloc(pool, bytes, &block);
}

static cua_pool_stats stats(void)
{
    cua_pool_stats read;
    cua_pool_read_stats(pool, &read);
    return read;
}

/* The tests that take a state run once for each engine. */
#define CONF ((const char *)*state)

static void a_freed_block_is_reused_without_the_device(void **state)
{
    start(8 * GIB, CONF);
    for (uint64_t bytes = 1; bytes < GIB; bytes *= 7) {
        assert_null(cua_pool_take(pool, 2 * GIB));
        put(get(bytes));
        unsigned calls = gpu->calls;
        put(cua_pool_take(pool, bytes));
        assert_int_equal(gpu->calls, calls);
    }
}

static void absurd_sizes_fail_and_leave_the_cache_alone(void **state)
{
    start(8 * GIB, CONF);
    put(get(100 * MIB));
    for (unsigned shift = 0; shift < 31; shift++) {
        assert_null(cua_pool_take(pool, UINT64_MAX >> shift));
        assert_int_equal(refusal_of(UINT64_MAX >> shift), CUA_NO_DEVICE_MEMORY);
    }
    assert_int_equal(gpu->peak_bytes, 100 * MIB);
    assert_int_equal(gpu->held_bytes, 100 * MIB);
}

static void a_refusal_gives_back_idle_memory_and_asks_again(void **state)
{
    start(4 * GIB, CONF);
    cua_block *idle = get(2 * GIB);
    get(100 * MIB);
    put(idle);
    gpu->busy = true;
    get(3 * GIB);
    assert_true(gpu->waits > 0);
    assert_int_equal(stats().retries, 1);
    assert_int_equal(refusal_of(GIB), CUA_NO_DEVICE_MEMORY);
}

static void nothing_is_given_back_during_a_capture(void **state)
{
    start(4 * GIB, CONF);
    cua_block *idle = get(2 * GIB);
    get(100 * MIB);
    put(idle);
    gpu->capturing = true;
    assert_int_equal(refusal_of(3 * GIB), CUA_NO_DEVICE_MEMORY);
    assert_int_equal(gpu->releases + gpu->unmaps, 0);
}

static void growing_leaves_headroom_as_soon_as_that_takes_no_wait(void **state)
{
    for (int busy = 0; busy < 2; busy++) {
        (busy ? restart : start)(8 * GIB, CONF);
        cua_block *idle = get(200 * MIB);
        get(6 * GIB);
        put(idle);
        gpu->outside_bytes = GIB; /* unknown to the pool until it grows */
        gpu->busy = busy;
        get(400 * MIB);
        assert_int_equal(gpu->waits, 0);
        assert_int_equal(cua_pool_untidy(pool), busy);
        assert_int_equal(gpu->releases + gpu->unmaps > 0, !busy);
        cua_pool_tidy(pool, CUA_RELEASE_WAITING);
        assert_true(gpu->device.free_bytes(&gpu->device) >= 512 * MIB);
        assert_false(cua_pool_untidy(pool));
    }
}

static void the_cache_comes_back_when_a_neighbour_leaves(void **state)
{
    start(8 * GIB, CONF);
    gpu->outside_bytes = 7 * GIB;
    cua_block *block = get(800 * MIB);
    gpu->outside_bytes = 0;
    put(block);
    assert_int_equal(gpu->held_bytes, 800 * MIB);
}

static void reserved_memory_stays_near_the_peak(void **state)
{
    start(1024 * GIB, CONF);
    for (uint64_t bytes = 100 * MIB; bytes < 2 * GIB; bytes += 100 * MIB) {
        cua_block *block = get(bytes);
        get(2 * MIB);
        put(block);
        assert_true(gpu->peak_bytes <= stats().requested_bytes[2].peak * 5 / 4 + 256 * MIB);
    }
}

static void only_memory_that_stayed_idle_ages_out(void **state)
{
    start(8 * GIB, CONF);
    put(get(512 * MIB));
    put(get(32 * MIB));
    for (int tick = 0; tick < 3; tick++) {
        cua_pool_age(pool, 3);
        assert_true(gpu->held_bytes >= 512 * MIB);
        put(get(32 * MIB));
    }
    gpu->busy = true;
    cua_pool_age(pool, 3);
    assert_true(gpu->held_bytes >= 512 * MIB);
    gpu->busy = false;
    cua_pool_age(pool, 3);
    assert_int_equal(gpu->held_bytes, 32 * MIB);
    cua_pool_age(pool, 0);
    assert_int_equal(gpu->held_bytes, 0);
}

static void an_address_inside_a_block_finds_it(void **state)
{
    start(8 * GIB, CONF);
    for (uint64_t bytes = 700; bytes < GIB; bytes *= 5) {
        cua_block *block = get(bytes), *found;
        cua_extent extent;
        assert_true(cua_pool_locate(pool, block->addr + block->bytes - 1, &found, &extent));
        assert_ptr_equal(found, block);
        assert_int_equal(extent.paged, !!*CONF);
        assert_false(cua_pool_locate(pool, 4096, &found, &extent));
    }
}

static void after_sharing_stops_each_block_is_a_cached_driver_allocation(void **state)
{
    start(8 * GIB, CONF);
    get(1000);
    cua_pool_stop_sharing(pool);
    for (uint64_t bytes = 1000; bytes < GIB; bytes *= 9) {
        cua_block *block = get(bytes), *found;
        cua_extent extent;
        assert_true(cua_pool_locate(pool, block->addr, &found, &extent));
        assert_true(!extent.paged && extent.base == block->addr && extent.bytes == block->bytes);
        put(block);
        assert_non_null(cua_pool_take(pool, bytes));
    }
}

static void a_large_block_is_whole_and_its_slack_is_bounded(void **state)
{
    (void)state;
    start(64 * GIB, "");
    put(get(90 * MIB));
    put(get(GIB));
    assert_null(cua_pool_take(pool, 79 * MIB));
    assert_null(cua_pool_take(pool, GIB - 65 * MIB));
    assert_int_equal(cua_pool_take(pool, 80 * MIB)->bytes, 90 * MIB);
    assert_int_equal(cua_pool_take(pool, GIB - 64 * MIB)->bytes, GIB);

    gpu->outside_bytes = 51 * GIB;
    put(get(90 * MIB));
    assert_null(cua_pool_take(pool, 87 * MIB));
    assert_non_null(cua_pool_take(pool, 88 * MIB));

    restart(64 * GIB, "max_non_split_rounding_mb:50");
    put(get(90 * MIB));
    assert_null(cua_pool_take(pool, 39 * MIB));
    assert_non_null(cua_pool_take(pool, 40 * MIB));
}

static void size_settings_shape_segments_and_blocks(void **state)
{
    (void)state;
    start(8 * GIB, "max_split_size_mb:128,large_segment_size_mb:64");
    cua_block *first = get(2 * MIB);
    assert_int_equal(gpu->held_bytes, 64 * MIB);
    assert_int_equal(get(60 * MIB)->addr, first->addr + 2 * MIB);
    put(get(128 * MIB));
    assert_null(cua_pool_take(pool, 100 * MIB));

    restart(8 * GIB, "roundup_power2_divisions:[1:4,64:2]");
    assert_int_equal(get(1200)->bytes, 1536);
    assert_int_equal(get(1025 * CUA_KIB)->bytes, 1280 * CUA_KIB);
    assert_int_equal(get(5 * MIB + 1)->bytes, 5 * MIB + 512);
    assert_int_equal(get(65 * MIB)->bytes, 96 * MIB);
}

static void garbage_collection_takes_the_oldest_above_its_share_of_the_cap(void **state)
{
    (void)state;
    start(64 * GIB, "garbage_collection_threshold:0.5,max_memory_mb:1000");
    cua_block *older = get(300 * MIB), *newer = get(100 * MIB);
    put(older);
    put(newer);
    assert_int_equal(gpu->releases, 0);
    get(200 * MIB);
    assert_int_equal(gpu->held_bytes, 300 * MIB);
    assert_int_equal(refusal_of(802 * MIB), CUA_OVER_CAP);
}

static void a_nearly_full_card_and_a_small_cap_still_serve(void **state)
{
    (void)state;
    start(GIB, "");
    gpu->outside_bytes = GIB - 5 * MIB;
    get(3 * MIB);
    get(1000);
    restart(GIB, "max_memory_mb:1");
    get(MIB);
    assert_int_equal(refusal_of(1), CUA_OVER_CAP);
}

static void ask_during_release(strict_device *device)
{
    device->meanwhile = NULL;
    unsigned calls = device->calls;
    refusal_of(800 * MIB);
    *(unsigned *)device->user = device->calls - calls;
}

static void a_refusal_is_not_final_while_another_thread_is_releasing(void **state)
{
    (void)state;
    unsigned asked = 0;
    start(GIB, "");
    cua_block *block = get(600 * MIB);
    gpu->user = &asked;
    gpu->meanwhile = ask_during_release;
    cua_pool_discard(pool, block);
    assert_true(asked > 2);
}

static void idle_pages_move_only_under_pressure(void **state)
{
    (void)state;
    cua_block *blocks[16];
    start(GIB, PAGES);
    gpu->hides_free_bytes = true;
    for (size_t i = 0; i < CUA_COUNT(blocks); i++)
        blocks[i] = get(56 * MIB);
    for (size_t i = 0; i < CUA_COUNT(blocks); i += 2)
        put(blocks[i]);
    get(128 * MIB);
    assert_int_equal(gpu->unmaps, 0);

    gpu->busy = true;
    unsigned creates = gpu->creates;
    get(448 * MIB);
    assert_int_equal(gpu->creates, creates);
    for (size_t i = 1; i < CUA_COUNT(blocks); i += 2)
        assert_true(strict_device_backs(gpu, blocks[i]->addr, blocks[i]->bytes));
    assert_int_equal(refusal_of(2 * MIB), CUA_NO_DEVICE_MEMORY);
}

static void scarce_address_space_is_reserved_in_pieces(void **state)
{
    (void)state;
    start(8 * GIB, PAGES);
    gpu->max_range_bytes = GIB;
    for (int i = 0; i < 7; i++)
        get(GIB);
    assert_int_equal(gpu->ranges.count, 7);
}

static void a_hopeless_request_creates_no_pages(void **state)
{
    (void)state;
    start(8 * GIB, PAGES);
    gpu->outside_bytes = 4 * GIB;
    assert_int_equal(refusal_of(5 * GIB), CUA_NO_DEVICE_MEMORY);
    assert_int_equal(gpu->creates, 0);
}

static void the_checker_notices_damage(void **state)
{
    (void)state;
    start(GIB, "");
    cua_node *node = CUA_CONTAINER(get(4096), cua_node, block);
    uint64_t *const victims[] = {
        &node->block.addr,          &node->block.requested_bytes,
        &node->next->block.bytes,   &node->region->bins->columns[0],
        &node->region->range.bytes, &pool->tallies[CUA_BOTH_POOLS].levels[CUA_BLOCKS].peak};
    for (size_t i = 0; i < CUA_COUNT(victims); i++) {
        *victims[i] ^= 512;
        assert_non_null(cua_pool_check(pool));
        *victims[i] ^= 512;
    }
}

#define ONCE(test) cmocka_unit_test_teardown(test, stop)
#define ON_BOTH_ENGINES(test)                     \
    {#test, test, NULL, stop, ""},                \
    {                                             \
#test " (pages)", test, NULL, stop, PAGES \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_BOTH_ENGINES(a_freed_block_is_reused_without_the_device),
        ON_BOTH_ENGINES(absurd_sizes_fail_and_leave_the_cache_alone),
        ON_BOTH_ENGINES(a_refusal_gives_back_idle_memory_and_asks_again),
        ON_BOTH_ENGINES(nothing_is_given_back_during_a_capture),
        ON_BOTH_ENGINES(growing_leaves_headroom_as_soon_as_that_takes_no_wait),
        ON_BOTH_ENGINES(the_cache_comes_back_when_a_neighbour_leaves),
        ON_BOTH_ENGINES(reserved_memory_stays_near_the_peak),
        ON_BOTH_ENGINES(only_memory_that_stayed_idle_ages_out),
        ON_BOTH_ENGINES(an_address_inside_a_block_finds_it),
        ON_BOTH_ENGINES(after_sharing_stops_each_block_is_a_cached_driver_allocation),
        ONCE(a_large_block_is_whole_and_its_slack_is_bounded),
        ONCE(size_settings_shape_segments_and_blocks),
        ONCE(garbage_collection_takes_the_oldest_above_its_share_of_the_cap),
        ONCE(a_nearly_full_card_and_a_small_cap_still_serve),
        ONCE(a_refusal_is_not_final_while_another_thread_is_releasing),
        ONCE(idle_pages_move_only_under_pressure),
        ONCE(scarce_address_space_is_reserved_in_pieces),
        ONCE(a_hopeless_request_creates_no_pages),
        ONCE(the_checker_notices_damage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
