/* The life of nodes and regions. Nothing here calls the device. */
#include <stdlib.h>

#include "core/layout.h"

enum {
    NODES_PER_CHUNK = 512
};

bool cua_nodes_reserve(cua_pool *pool, unsigned count)
{
    for (const cua_node *node = pool->unused_nodes; node && count; node = node->chain)
        count--;
    if (!count)
        return true;
    cua_node *chunk = cua_arena_alloc(&pool->node_memory, NODES_PER_CHUNK, sizeof *chunk);
    if (!chunk)
        return false;
    for (size_t i = NODES_PER_CHUNK; i--;)
        cua_node_delete(pool, &chunk[i]);
    return true;
}

static void attach(cua_pool *pool, cua_node *node)
{
    if (node->state == CUA_NODE_IDLE)
        cua_idle_add(pool, node->region, node);
    else if (node->state == CUA_NODE_STUCK)
        cua_spare_add(pool, node);
    else
        cua_list_append(&pool->holes, &node->queued);
}

static void detach(cua_node *node)
{
    if (node->state == CUA_NODE_IDLE)
        cua_idle_remove(node->region, node);
    else if (node->queued.next)
        cua_node_unqueue(node);
}

cua_node *cua_node_convert(cua_pool *pool, cua_node *node, uint64_t addr, uint64_t bytes,
                           cua_node_state state)
{
    detach(node);
    if (addr > node->block.addr) {
        node = cua_node_split(pool, node, addr - node->block.addr);
        attach(pool, node->prev);
    }
    if (bytes < node->block.bytes)
        attach(pool, cua_node_split(pool, node, bytes));

    node->state = (uint8_t)state;
    if (node->next->state == state) {
        detach(node->next);
        cua_node_absorb(pool, node);
    }
    if (node->prev->state == state) {
        node = node->prev;
        detach(node);
        cua_node_absorb(pool, node);
    }
    attach(pool, node);
    return node;
}

cua_region *cua_region_new(cua_pool *pool, const cua_route *route, uint64_t bytes, bool paged)
{
    size_t slot_count = paged ? (bytes + CUA_SLOT_BYTES - 1) / CUA_SLOT_BYTES : 0;
    if (!cua_nodes_reserve(pool, 1))
        return NULL;
    cua_region *region = calloc(1, sizeof *region + slot_count * sizeof(cua_slot));
    if (!region)
        return NULL;
    bool small = route->size_class == CUA_SEGMENT_SMALL || bytes <= CUA_SMALL_BYTES;
    *region = (cua_region){
        .range.bytes = bytes,
        .first = cua_node_new(pool),
        .bins = route->bins,
        .tally = &pool->tallies[small ? CUA_SMALL_POOL : CUA_LARGE_POOL],
        .spares = paged ? &pool->spare_pages : &pool->spare_segments,
        .spare_bytes = paged ? pool->device->granule_bytes : bytes,
        .size_class = route->size_class,
        .slots = paged ? (cua_slot *)(region + 1) : NULL,
    };
    return region;
}

void cua_region_delete(cua_pool *pool, cua_region *region)
{
    cua_node_delete(pool, region->first);
    free(region);
}

void cua_region_insert(cua_pool *pool, cua_region *region, uint64_t base)
{
    region->range.base = base;
    cua_ranges_insert(&pool->regions, &region->range);
    *region->first = (cua_node){.block = {.addr = base, .bytes = region->range.bytes},
                                .prev = &pool->wall,
                                .next = &pool->wall,
                                .region = region,
                                .state = region->slots ? CUA_NODE_HOLE : CUA_NODE_IDLE};
    attach(pool, region->first);
}

void cua_region_remove(cua_pool *pool, cua_region *region)
{
    detach(region->first);
    cua_ranges_remove(&pool->regions, &region->range);
    cua_region_delete(pool, region);
}
