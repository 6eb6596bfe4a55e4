/* pending.h: blocks that the program has freed while the device may still be using them. The pool
 * counts them as live until then. The caller holds the context's lock. */
#pragma once

#include "runtime/fence.h"

static inline bool cua_pending_any(const cua_context *context)
{
    return context->pending_blocks[0] + context->pending_blocks[1] != 0;
}

/* Takes a block off the ledger and holds it until `fence` has passed, which it takes over. With no
 * fence it is parked until one can be made. Cannot fail. */
void cua_pending_add(cua_context *context, cua_block *block, cua_fence *fence);

/* Gives the pool the blocks whose fences have passed, and fences the parked ones. Never waits. */
void cua_pending_poll(cua_context *context);

/* Gives the pool all of them, if cua_fence_reach allows. The caller is visiting. Returns whether
 * there were any. */
bool cua_pending_settle(cua_context *context, cua_release_need need);

/* How much of them could go back to the driver. */
uint64_t cua_pending_releasable_bytes(cua_context *context);

/* For a pool that is about to be destroyed. */
void cua_pending_forget(cua_context *context);
