#include "runtime/block.h"

bool cua_block_locate(uint64_t addr, cua_place *place)
{
    for (cua_context *context = cua_contexts; context; context = context->next) {
        if (!cua_context_lock(context))
            continue;
        if (cua_pool_locate(context->pool, addr, &place->block, &place->extent)) {
            cua_block *block = place->block;
            if (block && (cua_block_state_of(block)->status != CUA_BLOCK_LENT ||
                          addr - block->addr >= block->requested_bytes))
                place->block = NULL;
            place->context = context;
            return true;
        }
        cua_context_unlock(context);
    }
    return false;
}
