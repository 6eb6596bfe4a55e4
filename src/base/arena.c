#include "base/arena.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"

enum {
    CHUNK_BYTES = 64 * 1024
};

struct cua_arena_chunk {
    struct cua_arena_chunk *next;
    size_t used, capacity;
    alignas(max_align_t) char data[];
};

static struct cua_arena_chunk *add_chunk(cua_arena *arena, size_t bytes)
{
    size_t capacity = cua_max(bytes, CHUNK_BYTES);
    struct cua_arena_chunk *chunk = calloc(1, sizeof *chunk + capacity);
    if (!chunk)
        return NULL;
    /* A chunk that one request fills goes second, so that the first keeps serving small ones. */
    struct cua_arena_chunk **place =
        bytes >= CHUNK_BYTES && arena->chunks ? &arena->chunks->next : &arena->chunks;
    chunk->capacity = capacity;
    chunk->next = *place;
    *place = chunk;
    arena->total_bytes += capacity;
    return chunk;
}

void *cua_arena_alloc(cua_arena *arena, size_t count, size_t item_bytes)
{
    struct cua_arena_chunk *chunk = NULL;
    size_t bytes;
    if (!__builtin_mul_overflow(count, item_bytes, &bytes) && bytes < SIZE_MAX / 2) {
        bytes = cua_round_up(bytes, alignof(max_align_t));
        chunk = arena->chunks;
        if (!chunk || chunk->capacity - chunk->used < bytes)
            chunk = add_chunk(arena, bytes);
    }
    if (!chunk) {
        arena->failed = true;
        return NULL;
    }
    chunk->used += bytes;
    return chunk->data + chunk->used - bytes;
}

const char *cua_arena_copy(cua_arena *arena, const char *text, size_t length)
{
    char *copy = length ? cua_arena_alloc(arena, length + 1, 1) : NULL;
    return copy ? memcpy(copy, text, length) : "";
}

const char *cua_arena_string(cua_arena *arena, const char *text)
{
    return text ? cua_arena_copy(arena, text, strlen(text)) : "";
}

void *cua_arena_extend(cua_arena *arena, void *items, size_t count, size_t item_bytes)
{
    if (count & (count - 1)) /* the capacity is the next power of two */
        return items;
    void *grown = cua_arena_alloc(arena, count ? count * 2 : 1, item_bytes);
    return grown && count ? memcpy(grown, items, count * item_bytes) : grown;
}

void cua_arena_destroy(cua_arena *arena)
{
    for (struct cua_arena_chunk *chunk = arena->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
    *arena = (cua_arena){0};
}
