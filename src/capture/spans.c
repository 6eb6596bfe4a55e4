#include "capture/spans.h"

#include <stdlib.h>

void cua_spans_add(cua_spans *spans, uint64_t start, uint64_t end, void *value)
{
    /* The linker leaves the debug info of the code that it discards at address 0. */
    if (start == 0 || start >= end)
        return;
    if (spans->count == spans->capacity) {
        size_t capacity = spans->capacity ? spans->capacity * 2 : 64;
        cua_span *items = realloc(spans->items, capacity * sizeof *items);
        if (!items)
            return;
        spans->items = items;
        spans->capacity = capacity;
    }
    spans->items[spans->count++] = (cua_span){start, end, value};
    spans->sorted = false;
}

static int by_start(const void *left, const void *right)
{
    const cua_span *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

void *cua_spans_find(cua_spans *spans, uint64_t address)
{
    if (!spans->sorted && spans->count)
        qsort(spans->items, spans->count, sizeof *spans->items, by_start);
    spans->sorted = true;
    size_t low = 0, high = spans->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (spans->items[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low && address < spans->items[low - 1].end ? spans->items[low - 1].value : NULL;
}

void cua_spans_destroy(cua_spans *spans)
{
    free(spans->items);
    *spans = (cua_spans){0};
}
