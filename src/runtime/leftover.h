/* leftover.h: giving memory back to the driver, and remembering what it would not take. Nobody else
 * knows of that memory, so a passing failure would lose it for good. */
#pragma once

#include "runtime/context.h"

typedef enum {
    CUA_LEFTOVER_SEGMENT, /* the address of a cuMemAlloc, which ends with its context */
    CUA_LEFTOVER_PAGES,   /* a handle from cuMemCreate */
} cua_leftover_kind;

/* For a segment this may wait for the device, and the context must not be ending. */
void cua_leftover_release(cua_leftover_kind kind, cua_context *context, uint64_t key);

/* Tries again with all that is remembered. Hold no lock. */
void cua_leftover_retry(void);
