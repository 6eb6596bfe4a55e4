/* Recounts a pool from its nodes and compares that with every index and counter. */
#include "core/pages.h"

typedef struct {
    uint64_t measures[CUA_BOTH_POOLS][CUA_MEASURES];
    uint64_t idle_nodes, holes, spare_nodes, paged_bytes;
} census;

static const char *check_live(const cua_pool *pool, const cua_node *node)
{
    const cua_region *region = node->region;
    if (cua_pool_find(pool, node->block.addr) != &node->block)
        return "a live block is missing from the table";
    if (!node->block.requested_bytes || node->block.requested_bytes > node->block.bytes)
        return "a block is smaller than its request";
    if (node->queued.next)
        return "a live block is queued for release";
    if (region->size_class == CUA_SEGMENT_WHOLE && node->block.bytes != region->range.bytes)
        return "a whole segment was split";
    return NULL;
}

static const char *check_idle(const cua_pool *pool, const cua_node *node)
{
    const cua_region *region = node->region;
    bool releasable =
        region->slots ? cua_pages_within(pool, node) > 0 : node->block.bytes == region->range.bytes;
    if (releasable && !node->queued.next)
        return "idle memory is missing from the queue for release";
    if (!releasable && node->queued.next && !region->slots)
        return "a segment in use is queued for release";
    return NULL;
}

static const char *check_pages(const cua_pool *pool, const cua_node *node)
{
    if (node->state == CUA_NODE_HOLE) {
        const cua_range *next = cua_ranges_from(&pool->pages, node->block.addr);
        bool mapped =
            cua_page_at(pool, node->block.addr) || (next && next->base < cua_node_end(node));
        return mapped ? "a page lies beneath a hole" : NULL;
    }
    for (uint64_t addr = node->block.addr; addr < cua_node_end(node);) {
        const cua_page *page = cua_page_at(pool, addr);
        if (!page)
            return "a block has no page beneath it";
        addr = page->range.base + page->range.bytes;
    }
    return NULL;
}

static void count_node(const cua_pool *pool, const cua_node *node, census *seen)
{
    uint64_t *measures = seen->measures[node->region->tally - pool->tallies];
    seen->idle_nodes += node->state == CUA_NODE_IDLE;
    if (node->state == CUA_NODE_HOLE) {
        seen->holes++;
        return;
    }
    seen->spare_nodes += node->queued.next != NULL;
    seen->paged_bytes += node->region->slots ? node->block.bytes : 0;
    measures[CUA_RESERVED_BYTES] += node->block.bytes;
    measures[CUA_SEGMENTS] += !cua_node_mapped(node->prev);
    if (node->state == CUA_NODE_LIVE) {
        measures[CUA_BLOCKS]++;
        measures[CUA_LIVE_BYTES] += node->block.bytes;
        measures[CUA_REQUESTED_BYTES] += node->block.requested_bytes;
    }
}

static const char *check_region(const cua_pool *pool, const cua_region *region, census *seen)
{
    uint64_t cursor = region->range.base;
    const cua_node *prev = &pool->wall;
    for (const cua_node *node = region->first; node != &pool->wall;
         prev = node, node = node->next) {
        if (node->prev != prev || node->region != region)
            return "neighbour links disagree";
        if (node->block.addr != cursor || !node->block.bytes || node->block.bytes % CUA_ALIGN_BYTES)
            return "nodes do not tile their region";
        if (node->state == prev->state && node->state != CUA_NODE_LIVE &&
            node->state != CUA_NODE_CLAIMED)
            return "like neighbours were not merged";
        const char *broken = region->slots ? check_pages(pool, node) : NULL;
        if (!broken && node->state != CUA_NODE_HOLE && node->state != CUA_NODE_CLAIMED)
            broken = node->state == CUA_NODE_LIVE ? check_live(pool, node) : check_idle(pool, node);
        if (broken)
            return broken;
        count_node(pool, node, seen);
        cursor += node->block.bytes;
    }
    return cursor == region->range.base + region->range.bytes ? NULL
                                                              : "nodes do not fill their region";
}

static const char *check_bins(const cua_bins *bins, census *seen)
{
    for (size_t row = 0; row < CUA_ROWS; row++) {
        if (bins->columns[row] && !(bins->rows >> row & 1))
            return "a row's bit disagrees with its bins";
        for (uint64_t bits = bins->columns[row]; bits; bits &= bits - 1) {
            size_t bin = row * CUA_COLUMNS + cua_lowest_bit(bits);
            if (!bins->heads[bin])
                return "an empty bin has its bit set";
            for (const cua_node *node = bins->heads[bin]; node; node = node->chain) {
                if (node->state != CUA_NODE_IDLE || node->region->bins != bins ||
                    node->bin != bin || cua_bin_of(node->block.bytes) != bin ||
                    *node->chained_from != node)
                    return "a node is in the wrong bin";
                seen->idle_nodes--;
            }
        }
    }
    return NULL;
}

static uint64_t length_of(const cua_link *list)
{
    uint64_t length = 0;
    CUA_LIST_EACH (link, list)
        length++;
    return length;
}

/* Counts the census back down through the indexes. */
static const char *check_indexes(const cua_pool *pool, census *seen)
{
    const char *broken = NULL;
    for (size_t i = 0; i < CUA_COUNT(pool->segment_bins) && !broken; i++)
        broken = check_bins(&pool->segment_bins[i], seen);
    for (size_t i = 0; i < CUA_COUNT(pool->page_bins) && !broken; i++)
        broken = check_bins(&pool->page_bins[i], seen);
    if (broken)
        return broken;
    if (seen->idle_nodes)
        return "the bins do not hold every idle node";
    if (length_of(&pool->spare_segments) + length_of(&pool->spare_pages) != seen->spare_nodes)
        return "the queues for release do not add up";
    if (length_of(&pool->holes) != seen->holes)
        return "the list of holes is incomplete";
    for (const cua_range *page = cua_ranges_from(&pool->pages, 0); page;
         page = cua_ranges_from(&pool->pages, page->base + 1))
        seen->paged_bytes -= page->bytes;
    return seen->paged_bytes ? "a page lies outside every range" : NULL;
}

const char *cua_pool_check(const cua_pool *pool)
{
    census seen = {0};
    for (const cua_region *region = cua_region_from(pool, 0); region;
         region = cua_region_after(pool, region)) {
        const char *broken = check_region(pool, region, &seen);
        if (broken)
            return broken;
    }
    for (cua_measure measure = 0; measure < CUA_MEASURES; measure++) {
        uint64_t small = seen.measures[CUA_SMALL_POOL][measure];
        uint64_t large = seen.measures[CUA_LARGE_POOL][measure];
        if (cua_tally_now(&pool->tallies[CUA_SMALL_POOL], measure) != small ||
            cua_tally_now(&pool->tallies[CUA_LARGE_POOL], measure) != large ||
            cua_tally_now(&pool->tallies[CUA_BOTH_POOLS], measure) != small + large)
            return "a counter has drifted";
    }
    return check_indexes(pool, &seen);
}
