/* map.h: a hash table from non-zero 64-bit keys to non-null pointers. All zeros is an empty map.
 * It has no lock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"

typedef struct {
    uint64_t key; /* 0 in an empty slot */
    void *value;
} cua_map_slot;

typedef struct {
    cua_map_slot *slots;
    size_t capacity, count;
    unsigned shift;
} cua_map;

bool cua_map_grow(cua_map *map);
void cua_map_destroy(cua_map *map);

static inline size_t cua_map_home(const cua_map *map, uint64_t key)
{
    return (key * UINT64_C(0x9e3779b97f4a7c15)) >> map->shift;
}

/* The slot that holds `key`, or the empty one where it would go. The map must have slots. */
static inline cua_map_slot *cua_map_probe(const cua_map *map, uint64_t key)
{
    size_t at = cua_map_home(map, key);
    while (map->slots[at].key != key && map->slots[at].key)
        at = (at + 1) & (map->capacity - 1);
    return &map->slots[at];
}

static inline void *cua_map_get(const cua_map *map, uint64_t key)
{
    return map->count ? cua_map_probe(map, key)->value : NULL;
}

/* Makes sure that the next cua_map_put succeeds. Returns false without host memory. */
static inline bool cua_map_reserve(cua_map *map)
{
    return CUA_LIKELY(map->count < map->capacity / 4) || cua_map_grow(map);
}

/* Adds or replaces. Returns false, changing nothing, without host memory. */
static inline bool cua_map_put(cua_map *map, uint64_t key, void *value)
{
    if (!cua_map_reserve(map))
        return false;
    cua_map_slot *slot = cua_map_probe(map, key);
    map->count += !slot->key;
    *slot = (cua_map_slot){key, value};
    return true;
}

/* Removes `key` and returns its value, or NULL. Other entries may move. */
static inline void *cua_map_take(cua_map *map, uint64_t key)
{
    if (!map->count)
        return NULL;
    cua_map_slot *slots = map->slots;
    size_t mask = map->capacity - 1, hole = (size_t)(cua_map_probe(map, key) - slots);
    void *value = slots[hole].value;
    if (!value)
        return NULL;
    /* Closing the gap, in place of leaving a tombstone, keeps probes short however long it runs. */
    for (size_t at = (hole + 1) & mask; slots[at].key; at = (at + 1) & mask) {
        if (((at - cua_map_home(map, slots[at].key)) & mask) >= ((at - hole) & mask)) {
            slots[hole] = slots[at];
            hole = at;
        }
    }
    slots[hole] = (cua_map_slot){0};
    map->count--;
    return value;
}

/* Returns each value in turn, then NULL. Start *cursor at 0 and leave the map unchanged. */
void *cua_map_next(const cua_map *map, size_t *cursor);

/* A key for a run of bytes (FNV-1a). Pass 0 as `seed`, or an earlier result to extend it. */
uint64_t cua_hash(uint64_t seed, const void *data, size_t bytes);
