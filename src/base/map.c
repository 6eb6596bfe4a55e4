#include "base/map.h"

#include <stdlib.h>

bool cua_map_grow(cua_map *map)
{
    size_t capacity = map->capacity ? map->capacity * 2 : 64;
    cua_map grown = {.slots = calloc(capacity, sizeof(cua_map_slot)),
                     .capacity = capacity,
                     .count = map->count,
                     .shift = 64 - (unsigned)__builtin_ctzll(capacity)};
    if (!grown.slots)
        return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].key)
            *cua_map_probe(&grown, map->slots[i].key) = map->slots[i];
    free(map->slots);
    *map = grown;
    return true;
}

void cua_map_destroy(cua_map *map)
{
    free(map->slots);
    *map = (cua_map){0};
}

void *cua_map_next(const cua_map *map, size_t *cursor)
{
    while (*cursor < map->capacity) {
        void *value = map->slots[(*cursor)++].value;
        if (value)
            return value;
    }
    return NULL;
}

uint64_t cua_hash(uint64_t seed, const void *data, size_t bytes)
{
    uint64_t hash = seed ^ UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < bytes; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * UINT64_C(0x100000001b3);
    return hash ? hash : 1;
}
