#include "runtime/leftover.h"

#include <stdlib.h>

#include "runtime/fence.h"

typedef struct leftover {
    struct leftover *next;
    cua_leftover_kind kind;
    cua_context *context;
    uint64_t key;
} leftover;

static leftover *_Atomic leftovers;

static bool give_back(const leftover *memory)
{
    bool segment = memory->kind == CUA_LEFTOVER_SEGMENT;
    cua_scope scope;
    if (cua_scope_open(&scope, segment ? memory->context->handle : NULL) != CUDA_SUCCESS)
        return false;
    CUresult result =
        segment ? cua_libcuda.MemFree_v2(memory->key) : cua_libcuda.MemRelease(memory->key);
    cua_scope_close(&scope);
    /* What the driver no longer knows is gone, and its address may be someone else's next time. */
    return result == CUDA_SUCCESS || result == CUDA_ERROR_INVALID_VALUE;
}

static void remember(leftover *memory)
{
    while (!atomic_compare_exchange_weak(&leftovers, &memory->next, memory)) {
    }
}

void cua_leftover_release(cua_leftover_kind kind, cua_context *context, uint64_t key)
{
    leftover memory = {.kind = kind, .context = context, .key = key};
    leftover *kept = give_back(&memory) ? NULL : malloc(sizeof *kept);
    if (kept) {
        *kept = memory;
        remember(kept);
    }
}

/* A free that only passed on its context's lasting error may have taken effect, so it is repeated
 * in a healthy context alone. */
static bool try_again(const leftover *memory)
{
    if (memory->kind == CUA_LEFTOVER_PAGES)
        return give_back(memory);
    if (cua_fence_wait(memory->context) != CUDA_SUCCESS)
        return false;
    if (!cua_scope_pin(memory->context))
        return true;
    bool gone = give_back(memory);
    cua_scope_unpin(memory->context);
    return gone;
}

void cua_leftover_retry(void)
{
    for (leftover *memory = atomic_exchange(&leftovers, NULL), *next; memory; memory = next) {
        next = memory->next;
        if (try_again(memory))
            free(memory);
        else
            remember(memory);
    }
}
