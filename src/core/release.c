/* When idle memory goes back to the device. */
#include <assert.h>

#include "core/pages.h"
#include "core/segments.h"

enum {
    CROWDED_FREE_SHARE = 5 /* a device is crowded when under one part in this many is free */
};

static uint64_t headroom_limit(const cua_pool *pool)
{
    if (!pool->policy.headroom_bytes || pool->outside_bytes == CUA_UNKNOWN_BYTES)
        return CUA_NO_LIMIT;
    return cua_less(pool->device->total_bytes, pool->outside_bytes + pool->policy.headroom_bytes);
}

static uint64_t own_limit(const cua_pool *pool, uint64_t block_bytes)
{
    /* Slack must not raise the bound, but rounding that the user asked for does. */
    cua_measure measure = pool->policy.has_divisions ? CUA_LIVE_BYTES : CUA_REQUESTED_BYTES;
    const cua_tally *both = &pool->tallies[CUA_BOTH_POOLS];
    uint64_t peak = cua_max(both->levels[measure].peak, cua_tally_now(both, measure) + block_bytes);
    return cua_min(pool->policy.limit_bytes, cua_policy_bound_bytes(&pool->policy, peak));
}

uint64_t cua_pool_excess(const cua_pool *pool, uint64_t more_bytes, uint64_t block_bytes)
{
    uint64_t limit = cua_min(own_limit(pool, block_bytes), headroom_limit(pool));
    return cua_less(cua_reserved_bytes(pool) + more_bytes, limit);
}

void cua_pool_update_limits(cua_pool *pool)
{
    const cua_device *device = pool->device;
    uint64_t reserved = cua_reserved_bytes(pool);
    uint64_t outside = pool->outside_bytes == CUA_UNKNOWN_BYTES ? 0 : pool->outside_bytes;
    pool->crowded = cua_less(device->total_bytes, outside + reserved) <
                        device->total_bytes / CROWDED_FREE_SHARE ||
                    cua_less(device->cap_bytes, reserved) < device->cap_bytes / CROWDED_FREE_SHARE;
    pool->over_limit = pool->policy.tidies_on_free && cua_pool_excess(pool, 0, 0);
}

uint64_t cua_pool_look(cua_pool *pool)
{
    cua_device *device = pool->device;
    uint64_t free_bytes = device->free_bytes(device);
    pool->outside_bytes =
        free_bytes == CUA_UNKNOWN_BYTES
            ? CUA_UNKNOWN_BYTES
            : cua_less(device->total_bytes, free_bytes + cua_reserved_bytes(pool));
    cua_pool_update_limits(pool);
    return free_bytes;
}

bool cua_pool_has_spare(cua_pool *pool)
{
    return cua_segment_oldest(pool) || cua_pages_any_idle(pool, &CUA_ANY_PAGE);
}

uint64_t cua_pool_release(cua_pool *pool, uint64_t bytes)
{
    /* Without this ceiling, other threads' frees could keep the loop going for ever. */
    bytes = cua_min(bytes, cua_reserved_bytes(pool));
    uint64_t gone = cua_pages_release(pool, &CUA_ANY_PAGE, bytes);
    for (cua_region *segment; gone < bytes && (segment = cua_segment_oldest(pool));)
        gone += cua_segment_release(pool, segment);
    return gone;
}

uint64_t cua_pool_trim(cua_pool *pool, uint64_t bytes, cua_release_need need)
{
    if (!bytes || !cua_pool_has_spare(pool) || !pool->device->may_release(pool->device, need))
        return 0;
    return cua_pool_release(pool, bytes);
}

bool cua_pool_untidy(const cua_pool *pool)
{
    return CUA_UNLIKELY(pool->over_limit) &&
           !(cua_list_empty(&pool->spare_segments) && cua_list_empty(&pool->spare_pages)) &&
           cua_pool_excess(pool, 0, 0);
}

void cua_pool_tidy(cua_pool *pool, cua_release_need need)
{
    if (!cua_pool_untidy(pool) || !cua_pool_has_spare(pool))
        return;
    if (cua_reserved_bytes(pool) > headroom_limit(pool))
        cua_pool_look(pool); /* whoever crowded the device may have gone */
    if (cua_pool_untidy(pool) && pool->device->may_release(pool->device, need))
        cua_pool_release(pool, cua_pool_excess(pool, 0, 0));
}

void cua_pool_discard(cua_pool *pool, cua_block *block)
{
    cua_region *segment = CUA_CONTAINER(block, cua_node, block)->region;
    assert(!segment->slots && block->bytes == segment->range.bytes);
    cua_pool_free(pool, block);
    cua_segment_release(pool, segment);
}

static cua_region *stale_segment(const cua_pool *pool, unsigned ticks)
{
    cua_region *segment = cua_segment_oldest(pool);
    return segment && pool->tick - segment->first->idle_tick > ticks ? segment : NULL;
}

void cua_pool_age(cua_pool *pool, unsigned ticks)
{
    cua_pages_stamp(pool);
    pool->tick++;
    cua_page_filter stale = {.idle_ticks = (uint64_t)ticks + 1};
    if (!stale_segment(pool, ticks) && !cua_pages_any_idle(pool, &stale))
        return;
    if (!pool->device->may_release(pool->device, CUA_RELEASE_IF_QUIET))
        return;
    cua_pages_stamp(pool); /* the lock may have been dropped */
    cua_pages_release(pool, &stale, CUA_NO_LIMIT);
    for (cua_region *segment; (segment = stale_segment(pool, ticks));)
        cua_segment_release(pool, segment);
}
