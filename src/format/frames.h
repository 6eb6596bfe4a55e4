/* frames.h: numbers the distinct frames of many stacks, so that a file holds each one once.
 * All zeros is an empty table. It borrows the frames, which must outlive it. */
#pragma once

#include "base/json.h"
#include "base/map.h"
#include "capture/stack.h"

typedef struct cua_numbered_frame {
    const cua_frame *frame;
    size_t number;
    struct cua_numbered_frame *next;
} cua_numbered_frame;

typedef struct {
    cua_arena arena;
    cua_map by_hash;
    cua_numbered_frame *first, *last;
} cua_frame_table;

/* Writes a stack as an array of frame numbers. Without host memory the JSON's text fails. */
void cua_frame_table_write_stack(cua_frame_table *table, cua_json *json, const char *key,
                                 const cua_stack *stack);

void cua_frame_table_destroy(cua_frame_table *table);
