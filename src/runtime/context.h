/* context.h: our record of one life of a CUDA context, with its pool.
 *
 * A record is never freed or reused, so a pointer to one stays valid and the list of them needs no
 * lock to walk. A reset gives the same handle a new record. */
#pragma once

#include "base/list.h"
#include "base/ranges.h"
#include "core/pool.h"
#include "driver/vmm.h"
#include "runtime/gpu.h"
#include "runtime/process.h"

typedef struct cua_context cua_context;

/* A context whose work may touch another's memory. */
typedef struct cua_accessor {
    struct cua_accessor *next;
    cua_context *context;
    atomic_bool enabled;
} cua_accessor;

struct cua_context {
    cua_context *_Atomic next; /* in cua_contexts */
    cua_context *older;        /* every record ever made, for leak checkers to find */
    CUcontext handle;
    uint64_t key;    /* the driver's id for it, or its handle where the driver has no ids */
    uint64_t serial; /* ours */
    CUdevice ordinal;
    cua_gpu *gpu;
    cua_account *account;
    atomic_bool primary;
    bool poolable; /* the pool's alignment satisfies this device */

    cua_accessor *_Atomic accessors;
    _Atomic CUstream fill_stream;

    atomic_uint pins;   /* threads in a driver call of ours on this context */
    atomic_uint ending; /* calls under way that may destroy it */
    atomic_bool dead;

    /* The account's lock guards the rest. */
    unsigned visitors;
    cua_pool *pool;
    cua_device device; /* what the pool sees */
    uint64_t last_buffer_id;

    cua_link batches;                             /* freed blocks behind a fence, oldest first */
    cua_block *parked;                            /* freed blocks with no fence yet */
    uint64_t pending_bytes[2], pending_blocks[2]; /* of both kinds, by small and large pool */

    cua_vmm vmm;
    cua_ranges mappings; /* of the page engine */
};

/* The contexts that were alive when last seen. */
extern __attribute__((visibility("hidden"))) cua_context *_Atomic cua_contexts;

cua_context *cua_context_adopt_current(uint64_t key);
bool cua_context_key_without_ids(uint64_t *key);

/* The record of the current context (of its primary, for a green one), made on first sight. NULL if
 * there is none, it is dead, or no record can be made: the driver then gets the call. Hold no lock.
 */
static inline cua_context *cua_context_current(void)
{
    unsigned long long id;
    uint64_t key;
    if (CUA_LIKELY(cua_libcuda.CtxGetId(NULL, &id) == CUDA_SUCCESS))
        key = id;
    else if (!cua_context_key_without_ids(&key))
        return NULL;
    cua_context *context = cua_thread.context;
    if (CUA_LIKELY(context && cua_thread.context_key == key && !context->dead))
        return context;
    return cua_context_adopt_current(key);
}

/* The same for any handle, and for the context of a stream. */
cua_context *cua_context_of(CUcontext handle);
cua_context *cua_context_of_stream(CUstream stream);

/* The live record with this handle, if one has been made. */
cua_context *cua_context_find(CUcontext handle);

/* Notes that `handle` stands for a green context, and that it no longer does. */
bool cua_context_add_green(void *green, CUcontext handle);
void cua_context_remove_green(void *green);

/* Takes the account's lock, or returns false without it if the context is dead. */
static inline bool cua_context_lock(cua_context *context)
{
    cua_lock_take(&context->account->lock);
    if (CUA_LIKELY(!context->dead))
        return true;
    cua_lock_drop(&context->account->lock);
    return false;
}

static inline void cua_context_unlock(cua_context *context)
{
    cua_lock_drop(&context->account->lock);
}

/* The same, around calls that may let go of the lock for a while: the pool outlives the visit even
 * if the context dies meanwhile. */
bool cua_context_visit(cua_context *context);
void cua_context_end_visit(cua_context *context);

/* The driver has destroyed the context. Drops its pool, live blocks too. Hold no lock. */
void cua_context_retire(cua_context *context);
