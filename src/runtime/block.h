/* block.h: what the runtime keeps in each of the pool's live blocks, and finding one by address. */
#pragma once

#include <assert.h>

#include "runtime/context.h"

enum {
    CUA_BLOCK_ALIGNMENT = 512
};

typedef enum {
    CUA_BLOCK_LENT,    /* the program has it */
    CUA_BLOCK_FREEING, /* a free is waiting for the device */
    CUA_BLOCK_PENDING, /* freed, but work on the device may still touch it */
} cua_block_status;

typedef struct __attribute__((may_alias)) {
    union {
        cua_holding holding; /* until it is pending */
        cua_block *next;     /* from then on */
    };
    uint64_t buffer_id;
    uint8_t status;
    bool exported; /* another process may have it open, so it is not simply recycled */
    bool sync_memops;
} cua_block_state;

static_assert(sizeof(cua_block_state) <= sizeof(((cua_block *)0)->owner), "it must fit");

static inline cua_block_state *cua_block_state_of(cua_block *block)
{
    return (cua_block_state *)block->owner;
}

/* Takes a block off the ledger. The caller holds the lock. */
static inline void cua_block_reclaim(cua_context *context, cua_block *block)
{
    cua_account_reclaim(context->account, &cua_block_state_of(block)->holding, block->addr,
                        block->bytes, block->requested_bytes);
}

/* Where an address lies. `block` is NULL unless the program holds the byte at that address. */
typedef struct {
    cua_context *context;
    cua_block *block;
    cua_extent extent;
} cua_place;

/* Returns whether the address is in any pool's address space, and if so with that context locked.
 */
bool cua_block_locate(uint64_t addr, cua_place *place);

static inline bool cua_extent_is_whole(const cua_extent *extent)
{
    return extent->size_class == CUA_SEGMENT_WHOLE && !extent->paged;
}

/* A block as pointer queries describe it: a copy, which needs no lock. */
typedef struct {
    uint64_t addr, bytes, buffer_id;
    CUcontext context;
    bool paged, sync_memops;
} cua_block_view;
