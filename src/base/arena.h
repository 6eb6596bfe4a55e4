/* arena.h: host memory that is freed all at once. All zeros is an empty arena. It has no lock. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    struct cua_arena_chunk *chunks;
    size_t total_bytes;
    bool failed; /* some request found no host memory */
} cua_arena;

/* Room for `count` items, zeroed and aligned for any type; NULL without host memory. */
void *cua_arena_alloc(cua_arena *arena, size_t count, size_t item_bytes);

/* A terminated copy of `length` bytes; "" without host memory. */
const char *cua_arena_copy(cua_arena *arena, const char *text, size_t length);

/* The same for a string. NULL gives "". */
const char *cua_arena_string(cua_arena *arena, const char *text);

/* Returns an array with room for one item after the `count` that `items` holds, moving them if need
 * be; NULL without host memory. `items` is NULL or came from this function. */
void *cua_arena_extend(cua_arena *arena, void *items, size_t count, size_t item_bytes);

void cua_arena_destroy(cua_arena *arena);
