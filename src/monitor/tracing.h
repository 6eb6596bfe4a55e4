/* tracing.h: chooses the events that go into a device's trace: what the program asked for, which
 * under PyTorch is its tensors. The caller holds the account's lock. */
#pragma once

#include "monitor/books.h"

/* The trace for an event of this kind, opened if need be, or NULL if it is not to be recorded. */
cua_trace *cua_tracing_for(cua_books *books, cua_via via);

static inline void cua_tracing_alloc(cua_books *books, cua_via via, uint64_t addr, uint64_t bytes)
{
    cua_trace *trace = cua_monitor.config.trace ? cua_tracing_for(books, via) : NULL;
    if (trace)
        cua_trace_alloc(trace, addr, bytes);
}

static inline void cua_tracing_free(cua_books *books, cua_via via, uint64_t addr)
{
    if (books->trace && cua_tracing_for(books, via))
        cua_trace_free(books->trace, addr);
}

void cua_tracing_step(cua_books *books);
void cua_tracing_oom(cua_books *books, cua_via via, uint64_t bytes);

/* Drops what has been recorded, since it turns out to be the segments beneath PyTorch's tensors. */
void cua_tracing_restart(cua_books *books);
void cua_tracing_end(cua_books *books);
