#include "runtime/pending.h"

#include <stdlib.h>

#include "base/units.h"
#include "runtime/block.h"
#include "runtime/ipc.h"

/* Fences on different streams pass out of order, but each look at one is a driver call. */
enum {
    MAX_FENCES_SKIPPED = 2
};

typedef struct {
    cua_link link;
    cua_fence *fence;
    cua_block *blocks;
} batch;

static void push(cua_block **list, cua_block *block)
{
    cua_block_state_of(block)->next = *list;
    *list = block;
}

static cua_block *pop(cua_block **list)
{
    cua_block *block = *list;
    if (block)
        *list = cua_block_state_of(block)->next;
    return block;
}

static void move_all(cua_block **to, cua_block **from)
{
    for (cua_block *block; (block = pop(from));)
        push(to, block);
}

static void count(cua_context *context, const cua_block *block, int change)
{
    size_t large = block->requested_bytes > CUA_MIB;
    context->pending_blocks[large] += (uint64_t)change;
    context->pending_bytes[large] += (uint64_t)change * block->bytes;
}

/* Puts the blocks behind the fence, or leaves them where they are without one. */
static void enqueue(cua_context *context, cua_block **blocks, cua_fence *fence)
{
    batch *made = fence ? malloc(sizeof *made) : NULL;
    if (!made) {
        cua_fence_destroy(fence);
        return;
    }
    *made = (batch){.fence = fence, .blocks = *blocks};
    *blocks = NULL;
    cua_list_append(&context->batches, &made->link);
}

static void dissolve(batch *ended, cua_block **into)
{
    move_all(into, &ended->blocks);
    cua_list_remove(&ended->link);
    cua_fence_destroy(ended->fence);
    free(ended);
}

void cua_pending_add(cua_context *context, cua_block *block, cua_fence *fence)
{
    cua_block *alone = NULL;
    cua_block_reclaim(context, block);
    cua_block_state_of(block)->status = CUA_BLOCK_PENDING;
    count(context, block, 1);
    push(&alone, block);
    enqueue(context, &alone, fence);
    move_all(&context->parked, &alone);
}

static bool any_recyclable(cua_block *block)
{
    while (block && cua_block_state_of(block)->exported)
        block = cua_block_state_of(block)->next;
    return block != NULL;
}

CUA_NOINLINE void cua_pending_poll(cua_context *context)
{
    if (any_recyclable(context->parked))
        enqueue(context, &context->parked, cua_fence_after_context(context));

    cua_block *done = NULL;
    unsigned skipped = 0;
    CUA_LIST_EACH_SAFE (link, &context->batches) {
        batch *next = CUA_CONTAINER(link, batch, link);
        cua_fence_progress progress = cua_fence_poll(next->fence);
        if (progress != CUA_FENCE_AHEAD)
            dissolve(next, progress == CUA_FENCE_PASSED ? &done : &context->parked);
        else if (++skipped == MAX_FENCES_SKIPPED)
            break;
    }
    for (cua_block *block; (block = pop(&done));) {
        if (cua_block_state_of(block)->exported) { /* giving it back may wait */
            push(&context->parked, block);
        } else {
            count(context, block, -1);
            cua_pool_free(context->pool, block);
        }
    }
}

/* For a block that this process's work is done with. */
static void let_go(cua_context *context, cua_block *block)
{
    const cua_block_state *state = cua_block_state_of(block);
    cua_extent extent = {0};
    if (state->exported && cua_ipc_is_on_loan(state->buffer_id)) {
        push(&context->parked, block);
        return;
    }
    if (state->exported)
        cua_pool_locate(context->pool, block->addr, &block, &extent);
    count(context, block, -1);
    if (cua_extent_is_whole(&extent)) /* the driver's own handle names it */
        cua_pool_discard(context->pool, block);
    else
        cua_pool_free(context->pool, block);
}

bool cua_pending_settle(cua_context *context, cua_release_need need)
{
    /* Only what is pending before the wait begins is covered by it. */
    cua_block *blocks = NULL;
    cua_link fenced;
    cua_list_init(&fenced);
    move_all(&blocks, &context->parked);
    CUA_LIST_EACH_SAFE (link, &context->batches) {
        cua_list_remove(link);
        cua_list_append(&fenced, link);
    }
    if (!blocks && cua_list_empty(&fenced))
        return false;

    context->gpu->releasing++;
    bool done = cua_fence_reach(context, need);
    context->gpu->releasing--;
    context->gpu->releases += done;
    CUA_LIST_EACH_SAFE (link, &fenced) {
        if (done) {
            dissolve(CUA_CONTAINER(link, batch, link), &blocks);
        } else {
            cua_list_remove(link);
            cua_list_append(&context->batches, link);
        }
    }
    if (!done)
        move_all(&context->parked, &blocks);
    for (cua_block *block; (block = pop(&blocks));)
        let_go(context, block);
    return done;
}

static uint64_t releasable_bytes(const cua_context *context, cua_block *blocks)
{
    uint64_t bytes = 0;
    for (cua_block *block = blocks, *same; block; block = cua_block_state_of(block)->next) {
        cua_extent extent;
        cua_pool_locate(context->pool, block->addr, &same, &extent);
        if (cua_extent_is_whole(&extent))
            bytes += extent.bytes;
        else if (extent.paged) /* its first and last pages may be shared */
            bytes += cua_less(block->bytes, 2 * context->vmm.granule_bytes);
    }
    return bytes;
}

uint64_t cua_pending_releasable_bytes(cua_context *context)
{
    uint64_t bytes = releasable_bytes(context, context->parked);
    CUA_LIST_EACH (link, &context->batches)
        bytes += releasable_bytes(context, CUA_CONTAINER(link, batch, link)->blocks);
    return bytes;
}

void cua_pending_forget(cua_context *context)
{
    CUA_LIST_EACH_SAFE (link, &context->batches)
        dissolve(CUA_CONTAINER(link, batch, link), &context->parked);
    for (cua_block *block; (block = pop(&context->parked));)
        count(context, block, -1);
}
