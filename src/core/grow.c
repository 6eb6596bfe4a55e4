/* What happens when the cache cannot serve a request. */
#include "core/pages.h"
#include "core/segments.h"

enum {
    PATIENT_TRIES = 64, /* nodes to try in a bin before going to the driver */
    MAX_RACES = 256,    /* times to ask again because another thread was giving memory back */
};

typedef struct {
    uint64_t requested_bytes, bytes;
    bool refused;
    bool may_move; /* may_release has agreed, and the lock has been held since */
    unsigned races;
} request;

/* Another thread may have freed something whenever the lock was dropped. */
static cua_node *search_again(const cua_pool *pool, const request *want)
{
    bool thorough = want->refused || pool->policy.exact_fit;
    return cua_pool_search(pool, want->bytes, thorough ? SIZE_MAX : PATIENT_TRIES);
}

static uint64_t growth_bytes(const cua_pool *pool, const request *want)
{
    return pool->policy.paged ? cua_pages_missing_bytes(pool, want->bytes)
                              : cua_policy_segment_bytes(&pool->policy, want->bytes);
}

/* Releasing before growing, not after, keeps even the momentary peak within the limits. */
static void make_room(cua_pool *pool, request *want)
{
    if (want->bytes > cua_room_bytes(pool->device) || !cua_pool_has_spare(pool))
        return;
    uint64_t more = pool->policy.tidies_on_free ? growth_bytes(pool, want) : 0;
    if (!cua_pool_excess(pool, more, want->requested_bytes))
        return;
    if (pool->outside_bytes) /* whoever crowded the device may have gone */
        cua_pool_look(pool);
    if (!cua_pool_excess(pool, more, want->requested_bytes) ||
        !pool->device->may_release(pool->device, CUA_RELEASE_IF_QUIET))
        return;
    if (pool->policy.paged)
        want->may_move = true;
    else
        cua_pool_release(pool, cua_pool_excess(pool, more, want->requested_bytes));
}

static cua_status add_segment(cua_pool *pool, const request *want, uint64_t bytes, cua_node **node)
{
    return cua_segment_add(pool, cua_pool_route(pool, want->bytes), bytes, node);
}

static cua_status grow(cua_pool *pool, request *want, cua_node **node)
{
    if (!pool->policy.paged)
        return add_segment(pool, want, growth_bytes(pool, want), node);
    uint64_t move_bytes = 0;
    if (want->may_move) {
        uint64_t missing = growth_bytes(pool, want);
        move_bytes =
            want->refused ? missing : cua_pool_excess(pool, missing, want->requested_bytes);
    }
    want->may_move = false;
    return cua_pages_grow(pool, want->bytes, move_bytes, node);
}

/* The last resort on a nearly full card or under a small cap: a segment for this block alone. */
static cua_status grow_tightly(cua_pool *pool, request *want, cua_status refusal, cua_node **node)
{
    if (!pool->policy.thrifty || pool->policy.paged)
        return refusal;
    const uint64_t sizes[] = {growth_bytes(pool, want), cua_driver_bytes(want->bytes), want->bytes};
    cua_status status = refusal;
    for (size_t i = 1; i < CUA_COUNT(sizes) && cua_is_refusal(status); i++)
        if (sizes[i] < sizes[i - 1])
            status = add_segment(pool, want, sizes[i], node);
    return status;
}

/* Gives back as much as the policy would after a refusal, or leaves that to the next growth.
 * Returns false if nothing came of it. */
static bool give_way(cua_pool *pool, request *want, bool first_refusal)
{
    const cua_policy *policy = &pool->policy;
    if (policy->thrifty && !policy->paged)
        return cua_pool_release(pool, growth_bytes(pool, want));
    if (policy->thrifty && first_refusal) {
        want->may_move = true;
        return true;
    }
    if (policy->one_large_pool && first_refusal && want->bytes > CUA_SMALL_BYTES &&
        cua_segments_release_by_size(pool, cua_max(want->bytes, policy->unsplit_bytes),
                                     policy->unsplit_bytes))
        return true;
    return cua_pool_release(pool, CUA_NO_LIMIT);
}

/* Does what it can about a refusal, and returns whether to ask again. `releases_ended` is from
 * before the driver was asked. */
static bool relieve(cua_pool *pool, request *want, uint64_t releases_ended)
{
    if (want->bytes > cua_room_bytes(pool->device))
        return false;
    bool first_refusal = !want->refused;
    want->refused = true;
    if (search_again(pool, want))
        return true;
    if (pool->releases_begun == releases_ended && !cua_pool_has_spare(pool))
        return false;
    uint64_t reserved_bytes = cua_reserved_bytes(pool);
    if (!pool->device->may_release(pool->device, CUA_RELEASE_WAITING))
        return false;
    if (give_way(pool, want, first_refusal))
        return true;
    /* Another thread may have given memory back, or be doing so now. */
    bool raced =
        pool->releases_begun != releases_ended || cua_reserved_bytes(pool) < reserved_bytes;
    return (raced || search_again(pool, want)) && want->races++ < MAX_RACES;
}

/* Restores the headroom that growing took. The new node is set aside meanwhile, not made a block,
 * because other threads must not come upon a block that its owner has yet to see. */
static cua_node *settle(cua_pool *pool, const request *want, cua_node *node)
{
    cua_pool_look(pool);
    uint64_t excess = cua_pool_excess(pool, 0, want->requested_bytes);
    if (!excess || !pool->policy.tidies_on_free)
        return node;
    cua_idle_remove(node->region, node);
    node->state = CUA_NODE_CLAIMED;
    cua_pool_trim(pool, excess, want->refused ? CUA_RELEASE_WAITING : CUA_RELEASE_IF_QUIET);
    return cua_node_convert(pool, node, node->block.addr, node->block.bytes, CUA_NODE_IDLE);
}

static cua_status find_or_grow(cua_pool *pool, request *want, cua_node **node)
{
    for (unsigned refusals = 0; !(*node = search_again(pool, want));) {
        uint64_t releases_ended = pool->releases_ended;
        cua_status status = grow(pool, want, node);
        if (cua_is_refusal(status) && relieve(pool, want, releases_ended)) {
            pool->retries += !refusals++;
            continue;
        }
        if (cua_is_refusal(status))
            status = grow_tightly(pool, want, status, node);
        if (status == CUA_OK) {
            pool->misses++;
            *node = settle(pool, want, *node);
        }
        return status;
    }
    return CUA_OK;
}

cua_status cua_pool_alloc(cua_pool *pool, uint64_t bytes, cua_block **block)
{
    if (bytes > CUA_MAX_REQUEST_BYTES)
        return CUA_NO_DEVICE_MEMORY;
    cua_block *cached = cua_pool_take(pool, bytes);
    if (cached) {
        *block = cached;
        return CUA_OK;
    }
    request want = {.requested_bytes = bytes, .bytes = cua_pool_round(pool, bytes)};
    if (!search_again(pool, &want))
        make_room(pool, &want);
    cua_node *node;
    cua_status status = find_or_grow(pool, &want, &node);
    if (status == CUA_OK && !cua_nodes_reserve(pool, 1))
        status = CUA_NO_HOST_MEMORY;
    if (status == CUA_OK)
        *block = cua_pool_carve(pool, node, bytes);
    cua_pool_update_limits(pool);
    return status;
}
