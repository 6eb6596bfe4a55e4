/* spans.h: address ranges that are collected first and searched afterwards. All zeros is empty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t start, end;
    void *value;
} cua_span;

typedef struct {
    cua_span *items;
    size_t count, capacity;
    bool sorted;
} cua_spans;

/* Without host memory the range is left out. */
void cua_spans_add(cua_spans *spans, uint64_t start, uint64_t end, void *value);

/* The value of the last range to start at or below `address`, if it holds the address; or NULL. */
void *cua_spans_find(cua_spans *spans, uint64_t address);

void cua_spans_destroy(cua_spans *spans);
