/* A treap. A node's priority is a hash of its base, so the shape is random without a generator. */
#include "base/ranges.h"

#include <assert.h>
#include <stddef.h>

static uint64_t priority(const cua_range *range)
{
    uint64_t mixed = range->base * UINT64_C(0x9e3779b97f4a7c15);
    return (mixed ^ (mixed >> 32)) * UINT64_C(0xd6e8feb86659fd93);
}

static cua_range **toward(cua_range *node, uint64_t base)
{
    return base < node->base ? &node->below : &node->above;
}

void cua_ranges_insert(cua_ranges *set, cua_range *range)
{
    cua_range **place = &set->root;
    while (*place && priority(*place) > priority(range))
        place = toward(*place, range->base);

    cua_range **below = &range->below, **above = &range->above;
    for (cua_range *node = *place; node;) {
        if (node->base < range->base) {
            *below = node;
            below = &node->above;
            node = node->above;
        } else {
            *above = node;
            above = &node->below;
            node = node->below;
        }
    }
    *below = *above = NULL;
    *place = range;
}

void cua_ranges_remove(cua_ranges *set, cua_range *range)
{
    cua_range **place = &set->root;
    while (*place != range) {
        assert(*place);
        place = toward(*place, range->base);
    }
    cua_range *below = range->below, *above = range->above;
    while (below && above) {
        if (priority(below) > priority(above)) {
            *place = below;
            place = &below->above;
            below = below->above;
        } else {
            *place = above;
            place = &above->below;
            above = above->below;
        }
    }
    *place = below ? below : above;
}

cua_range *cua_ranges_find(const cua_ranges *set, uint64_t addr)
{
    cua_range *node = set->root;
    while (node && addr - node->base >= node->bytes)
        node = *toward(node, addr);
    return node;
}

cua_range *cua_ranges_from(const cua_ranges *set, uint64_t addr)
{
    cua_range *best = NULL;
    for (cua_range *node = set->root; node;) {
        if (node->base >= addr) {
            best = node;
            node = node->below;
        } else {
            node = node->above;
        }
    }
    return best;
}
