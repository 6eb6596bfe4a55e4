/* ranges.h: an ordered set of address ranges that do not overlap. Nodes live inside their owners,
 * so nothing here allocates. Operations take O(log n). All zeros is an empty set. It has no lock.
 */
#pragma once

#include <stdint.h>

typedef struct cua_range {
    uint64_t base, bytes;
    struct cua_range *below, *above;
} cua_range;

typedef struct {
    cua_range *root;
} cua_ranges;

/* Set base and bytes first. The base must not change while the range is in a set. */
void cua_ranges_insert(cua_ranges *set, cua_range *range);
void cua_ranges_remove(cua_ranges *set, cua_range *range);

/* The range that contains `addr`, or NULL. */
cua_range *cua_ranges_find(const cua_ranges *set, uint64_t addr);

/* The lowest range whose base is at least `addr`, or NULL. */
cua_range *cua_ranges_from(const cua_ranges *set, uint64_t addr);
