/* Making a pool, and the warm path: taking, finding and freeing a block. */
#include <assert.h>
#include <stdlib.h>

#include "core/layout.h"
#include "core/pages.h"

#define MAX_SLACK_BYTES (64 * CUA_MIB)
#define CROWDED_SLACK_BYTES (2 * CUA_MIB)

enum {
    SLACK_SHARE = 8, /* a whole block may waste one part in this many */
    QUICK_TRIES = 4, /* nodes to try in a bin for a request that the cache alone must serve */
    FIRST_TABLE_SIZE = 256,
    TABLE_SPARSENESS = 2, /* chains for each block, at the least */
};

static cua_node **table_chain(const cua_pool *pool, uint64_t addr)
{
    return &pool->table[(addr * UINT64_C(0x9e3779b97f4a7c15)) >> pool->table_shift];
}

/* Without host memory the table stays as it is, which is only slower. */
static void resize_table(cua_pool *pool, uint64_t size)
{
    cua_node **old = pool->table, **table = calloc(size, sizeof(cua_node *));
    if (!table)
        return;
    uint64_t old_size = pool->table_size;
    pool->table = table;
    pool->table_size = size;
    pool->table_shift = 64 - (unsigned)cua_log2(size);
    for (uint64_t i = 0; i < old_size; i++) {
        for (cua_node *node = old[i], *after; node; node = after) {
            after = node->chain;
            cua_chain_push(table_chain(pool, node->block.addr), node);
        }
    }
    free(old);
}

/* Returns `block`, so that the warm path can end in a jump here and save no registers for it. */
static CUA_COLD cua_block *fit_table(cua_pool *pool, cua_block *block)
{
    if (pool->tallies[CUA_BOTH_POOLS].levels[CUA_BLOCKS].peak * TABLE_SPARSENESS > pool->table_size)
        resize_table(pool, pool->table_size * 2);
    return block;
}

static void set_routes(cua_pool *pool)
{
    const cua_policy *policy = &pool->policy;
    cua_bins *bins = policy->paged ? pool->page_bins : pool->segment_bins;
    cua_route small = {&bins[CUA_SEGMENT_SMALL], CUA_ALIGN_BYTES, CUA_NO_LIMIT, CUA_SEGMENT_SMALL};
    cua_route medium = {&bins[CUA_SEGMENT_MEDIUM], policy->min_remainder_bytes, CUA_NO_LIMIT,
                        CUA_SEGMENT_MEDIUM};
    cua_route whole = {&pool->segment_bins[CUA_SEGMENT_WHOLE], CUA_NO_LIMIT, 0, CUA_SEGMENT_WHOLE};

    if (!policy->shares) {
        small = medium = whole;
    } else if (policy->one_large_pool) {
        whole.bins = medium.bins;
        whole.size_class = medium.size_class;
        medium.max_node_bytes = policy->unsplit_bytes - 1;
    } else if (policy->paged) {
        whole = medium;
    }
    pool->routes[CUA_SEGMENT_SMALL] = small;
    pool->routes[CUA_SEGMENT_MEDIUM] = medium;
    pool->routes[CUA_SEGMENT_WHOLE] = whole;
    cua_pool_update_limits(pool);
}

cua_pool *cua_pool_create(cua_device *device, const cua_config *config, cua_policy_kind kind)
{
    cua_pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return NULL;
    resize_table(pool, FIRST_TABLE_SIZE);
    if (!pool->table) {
        free(pool);
        return NULL;
    }
    pool->device = device;
    pool->policy = cua_policy_make(kind, config, device);
    pool->max_quick_bytes =
        pool->policy.exact_fit || pool->policy.has_divisions ? 0 : CUA_MAX_REQUEST_BYTES;
    pool->wall.state = CUA_NODE_WALL;
    cua_list_init(&pool->holes);
    cua_list_init(&pool->spare_segments);
    cua_list_init(&pool->spare_pages);
    set_routes(pool);
    return pool;
}

void cua_pool_destroy(cua_pool *pool)
{
    if (!pool)
        return;
    for (cua_region *region; (region = cua_region_from(pool, 0));) {
        cua_ranges_remove(&pool->regions, &region->range);
        if (region->slots)
            cua_pages_destroy_range(pool, &region->range);
        else
            pool->device->release(pool->device, region->range.base, region->range.bytes);
        free(region);
    }
    cua_arena_destroy(&pool->node_memory);
    free(pool->table);
    free(pool);
}

void cua_pool_stop_paging(cua_pool *pool)
{
    pool->policy.paged = false;
    set_routes(pool);
}

void cua_pool_stop_sharing(cua_pool *pool)
{
    pool->policy.shares = false;
    cua_pool_stop_paging(pool);
}

static inline const cua_route *route_for(const cua_pool *pool, uint64_t bytes)
{
    if (bytes <= CUA_SMALL_BYTES)
        return &pool->routes[CUA_SEGMENT_SMALL];
    return &pool->routes[bytes < pool->policy.unsplit_bytes ? CUA_SEGMENT_MEDIUM
                                                            : CUA_SEGMENT_WHOLE];
}

static inline bool may_use(const cua_pool *pool, const cua_route *route, const cua_node *node,
                           uint64_t bytes)
{
    if (route->max_node_bytes)
        return node->block.bytes <= route->max_node_bytes;
    uint64_t slack = pool->policy.slack_bytes;
    if (!slack)
        slack = cua_min(bytes / SLACK_SHARE, pool->crowded ? CROWDED_SLACK_BYTES : MAX_SLACK_BYTES);
    return node->block.bytes - bytes <= slack || node->block.bytes <= cua_driver_bytes(bytes);
}

/* Inlined into cua_pool_take, which is most of the cost of a warm allocation. */
__attribute__((always_inline)) static inline cua_block *
carve(cua_pool *pool, cua_node *node, uint64_t bytes, uint64_t requested, uint64_t min_remainder)
{
    cua_region *region = node->region;
    cua_idle_remove(region, node);
    if (node->block.bytes - bytes >= min_remainder)
        cua_idle_add(pool, region, cua_node_split(pool, node, bytes));
    node->state = CUA_NODE_LIVE;
    node->block.requested_bytes = requested;
    if (region->slots)
        region->slots[cua_slot_at(region, node->block.addr)].starter = node;
    cua_chain_push(table_chain(pool, node->block.addr), node);

    cua_count_add(pool, region, CUA_LIVE_BYTES, node->block.bytes);
    cua_count_add(pool, region, CUA_REQUESTED_BYTES, requested);
    if (cua_count_add(pool, region, CUA_BLOCKS, 1))
        return fit_table(pool, &node->block);
    return &node->block;
}

uint64_t cua_pool_round(const cua_pool *pool, uint64_t bytes)
{
    return pool->policy.has_divisions ? cua_policy_divide(&pool->policy, bytes)
                                      : cua_round_up(bytes, CUA_ALIGN_BYTES);
}

const cua_route *cua_pool_route(const cua_pool *pool, uint64_t bytes)
{
    return route_for(pool, bytes);
}

cua_block *cua_pool_carve(cua_pool *pool, cua_node *node, uint64_t requested_bytes)
{
    uint64_t bytes = cua_pool_round(pool, requested_bytes);
    /* Pages always split, even if paging was stopped while this request was in the driver. */
    uint64_t min_remainder =
        node->region->slots ? CUA_ALIGN_BYTES : route_for(pool, bytes)->min_remainder_bytes;
    return carve(pool, node, bytes, requested_bytes, min_remainder);
}

/* A node that borders a hole can grow, so it is worth keeping as if it were that much larger. */
static uint64_t potential_bytes(const cua_node *node)
{
    return node->block.bytes + (node->next->state == CUA_NODE_HOLE ? node->next->block.bytes : 0);
}

cua_node *cua_pool_search(const cua_pool *pool, uint64_t bytes, size_t tries)
{
    const cua_route *route = route_for(pool, bytes);
    cua_node *node = cua_bins_best_fit(route->bins, bytes, 0, tries);
    while (node && node->next->state == CUA_NODE_HOLE) {
        cua_node *rival =
            cua_bins_best_fit(route->bins, node->block.bytes, node->block.addr + 1, tries);
        if (!rival || potential_bytes(rival) >= potential_bytes(node))
            break;
        node = rival;
    }
    return node && may_use(pool, route, node, bytes) ? node : NULL;
}

__attribute__((noinline)) static cua_block *take_slowly(cua_pool *pool, uint64_t requested)
{
    if (requested > CUA_MAX_REQUEST_BYTES)
        return NULL;
    size_t tries = pool->policy.exact_fit ? SIZE_MAX : QUICK_TRIES;
    cua_node *node = cua_pool_search(pool, cua_pool_round(pool, requested), tries);
    return node && cua_nodes_reserve(pool, 1) ? cua_pool_carve(pool, node, requested) : NULL;
}

CUA_WARM cua_block *cua_pool_take(cua_pool *pool, uint64_t bytes)
{
    assert(bytes);
    if (CUA_UNLIKELY(bytes > pool->max_quick_bytes || !pool->unused_nodes))
        return take_slowly(pool, bytes);
    uint64_t rounded = cua_round_up(bytes, CUA_ALIGN_BYTES);
    const cua_route *route = route_for(pool, rounded);
    cua_node *node = cua_bins_quick_fit(route->bins, rounded);
    if (CUA_UNLIKELY(!node))
        return NULL;
    /* Two cases call for a closer look: too much slack, and a large node that could grow. */
    if (route->size_class != CUA_SEGMENT_SMALL && node->block.bytes != rounded &&
        CUA_UNLIKELY(!may_use(pool, route, node, rounded) || node->next->state == CUA_NODE_HOLE))
        return take_slowly(pool, bytes);
    return carve(pool, node, rounded, bytes, route->min_remainder_bytes);
}

cua_block *cua_pool_find(const cua_pool *pool, uint64_t addr)
{
    for (cua_node *node = *table_chain(pool, addr); node; node = node->chain)
        if (CUA_LIKELY(node->block.addr == addr))
            return &node->block;
    return NULL;
}

CUA_WARM void cua_pool_free(cua_pool *pool, cua_block *block)
{
    cua_node *node = CUA_CONTAINER(block, cua_node, block);
    cua_region *region = node->region;
    assert(node->state == CUA_NODE_LIVE);
    cua_count_remove(pool, region, CUA_LIVE_BYTES, block->bytes);
    cua_count_remove(pool, region, CUA_REQUESTED_BYTES, block->requested_bytes);
    cua_count_remove(pool, region, CUA_BLOCKS, 1);
    cua_chain_remove(node);
    if (region->slots)
        cua_slots_touch(region, block->addr, block->bytes);

    node->state = CUA_NODE_IDLE;
    if (node->next->state == CUA_NODE_IDLE) {
        cua_idle_remove(region, node->next);
        cua_node_absorb(pool, node);
    }
    if (node->prev->state == CUA_NODE_IDLE) {
        node = node->prev;
        cua_idle_remove(region, node);
        cua_node_absorb(pool, node);
    }
    cua_idle_add(pool, region, node);
}
