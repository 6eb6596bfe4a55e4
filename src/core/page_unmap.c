#include <stdlib.h>

#include "core/pages.h"

cua_page_span cua_pages_whole(const cua_pool *pool, const cua_node *node)
{
    uint64_t base = node->block.addr, end = cua_node_end(node);
    const cua_range *first = &cua_page_at(pool, base)->range;
    const cua_range *last = &cua_page_at(pool, end - 1)->range;
    base = first->base == base ? base : first->base + first->bytes;
    end = last->base + last->bytes == end ? end : last->base;
    return (cua_page_span){base, cua_max(base, end)};
}

uint64_t cua_pages_within(const cua_pool *pool, const cua_node *node)
{
    cua_page_span pages = cua_pages_whole(pool, node);
    return pages.end - pages.base;
}

static bool may_go(const cua_pool *pool, const cua_region *region, const cua_range *page,
                   const cua_page_filter *filter)
{
    uint64_t end = page->base + page->bytes;
    if (page->base < filter->keep_end && end > filter->keep_base)
        return false;
    if (!filter->idle_ticks)
        return true;
    for (size_t i = cua_slot_at(region, page->base); i <= cua_slot_at(region, end - 1); i++)
        if (pool->tick - region->slots[i].used_tick < filter->idle_ticks)
            return false;
    return true;
}

/* The highest run of pages in a node that may go, cut short once it has `bytes`. Taking them from
 * the top keeps the node's start, where the next block would be placed. */
static cua_page_span highest_run(const cua_pool *pool, const cua_node *node,
                                 const cua_page_filter *filter, uint64_t bytes)
{
    cua_page_span pages = cua_pages_whole(pool, node), run = {pages.end, pages.end};
    while (run.base > pages.base && run.end - run.base < bytes) {
        const cua_range *page = &cua_page_at(pool, run.base - 1)->range;
        if (!may_go(pool, node->region, page, filter)) {
            if (run.base < run.end)
                break;
            run.end = page->base;
        }
        run.base = page->base;
    }
    return run;
}

/* Takes a node that covers no page out of the queue, until a free next to it puts it back. */
static bool drop_if_barren(const cua_pool *pool, cua_node *node)
{
    if (cua_pages_within(pool, node))
        return false;
    cua_node_unqueue(node);
    return true;
}

bool cua_pages_any_idle(cua_pool *pool, const cua_page_filter *filter)
{
    CUA_LIST_EACH_SAFE (link, &pool->spare_pages) {
        cua_node *node = cua_node_queued_at(link);
        if (drop_if_barren(pool, node))
            continue;
        cua_page_span run = highest_run(pool, node, filter, 1);
        if (run.base < run.end)
            return true;
    }
    return false;
}

static bool unmap_run(cua_pool *pool, cua_node *node, cua_page_span run, cua_link *loose)
{
    uint64_t bytes = run.end - run.base;
    if (!cua_nodes_reserve(pool, CUA_CONVERT_NODES) ||
        pool->device->paging->unmap(pool->device, run.base, bytes) != CUA_OK)
        return false;
    for (uint64_t addr = run.base; addr < run.end;) {
        cua_page *page = cua_page_at(pool, addr);
        cua_ranges_remove(&pool->pages, &page->range);
        cua_list_append(loose, &page->link);
        addr += page->range.bytes;
    }
    bool mapped_below = run.base > node->block.addr || cua_node_mapped(node->prev);
    bool mapped_above = run.end < cua_node_end(node) || cua_node_mapped(node->next);
    if (mapped_below && mapped_above)
        cua_count_add(pool, node->region, CUA_SEGMENTS, 1);
    if (!mapped_below && !mapped_above)
        cua_count_remove(pool, node->region, CUA_SEGMENTS, 1);
    cua_count_remove(pool, node->region, CUA_RESERVED_BYTES, bytes);
    cua_node_convert(pool, node, run.base, bytes, CUA_NODE_HOLE);
    return true;
}

uint64_t cua_pages_unmap(cua_pool *pool, const cua_page_filter *filter, uint64_t bytes,
                         cua_link *loose)
{
    uint64_t gone = 0;
    CUA_LIST_EACH_SAFE (link, &pool->spare_pages) {
        cua_node *node = cua_node_queued_at(link);
        if (gone >= bytes)
            break;
        for (bool more = !drop_if_barren(pool, node); more && gone < bytes;) {
            cua_page_span run = highest_run(pool, node, filter, bytes - gone);
            more = run.base > node->block.addr; /* else the node itself becomes the hole */
            if (run.base == run.end || !unmap_run(pool, node, run, loose))
                break;
            gone += run.end - run.base;
        }
    }
    return gone;
}

static void destroy_page(cua_pool *pool, cua_page *page)
{
    pool->device->paging->destroy(pool->device, page->handle, page->range.bytes);
    free(page);
}

void cua_pages_destroy(cua_pool *pool, cua_link *loose)
{
    CUA_LIST_EACH_SAFE (link, loose)
        destroy_page(pool, CUA_CONTAINER(link, cua_page, link));
    cua_list_init(loose);
}

void cua_pages_drop_empty_ranges(cua_pool *pool)
{
    CUA_LIST_EACH_SAFE (link, &pool->holes) {
        cua_node *hole = cua_node_queued_at(link);
        if (hole->block.bytes == hole->region->range.bytes) {
            pool->device->paging->unreserve(pool->device, hole->block.addr, hole->block.bytes);
            cua_region_remove(pool, hole->region);
        }
    }
}

uint64_t cua_pages_release(cua_pool *pool, const cua_page_filter *filter, uint64_t bytes)
{
    cua_link loose;
    cua_list_init(&loose);
    uint64_t gone = cua_pages_unmap(pool, filter, bytes, &loose);
    if (gone) {
        cua_pages_destroy(pool, &loose);
        cua_pages_drop_empty_ranges(pool);
        cua_pool_update_limits(pool);
    }
    return gone;
}

void cua_pages_destroy_range(cua_pool *pool, const cua_range *range)
{
    cua_device *device = pool->device;
    for (cua_range *page; (page = cua_ranges_from(&pool->pages, range->base)) &&
                          page->base - range->base < range->bytes;) {
        cua_ranges_remove(&pool->pages, page);
        (void)device->paging->unmap(device, page->base, page->bytes); /* nothing else to try */
        destroy_page(pool, CUA_CONTAINER(page, cua_page, range));
    }
    device->paging->unreserve(device, range->base, range->bytes);
}

void cua_pages_stamp(cua_pool *pool)
{
    if (!pool->pages.root)
        return;
    for (cua_region *region = cua_region_from(pool, 0); region;
         region = cua_region_after(pool, region)) {
        uint64_t reach = 0;
        for (size_t i = 0; i < region->slots_used; i++) {
            cua_slot *slot = &region->slots[i];
            reach = cua_max(reach, slot->reach);
            if (i * CUA_SLOT_BYTES < reach) {
                slot->reach = 0;
                slot->used_tick = pool->tick;
            }
        }
    }
}
