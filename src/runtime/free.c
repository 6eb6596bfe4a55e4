/* cuMemFree and cuMemFreeAsync. A free first claims its block, so that a second free of the same
 * address fails even while the first is waiting for the device. */
#include "runtime/free.h"

#include "runtime/attempt.h"
#include "runtime/block.h"
#include "runtime/handlers.h"
#include "runtime/leftover.h"
#include "runtime/pending.h"
#include "runtime/spill.h"
#include "runtime/stream_capture.h"
#include "runtime/timer.h"

/* With sync_on_free:event a host that runs far ahead would fill the card with pending blocks.
 * Beyond this share of it, a free waits after all. */
enum {
    PENDING_SHARE_DIVISOR = 4
};

static inline cua_block *claim_in(cua_context *context, CUdeviceptr addr)
{
    if (!cua_context_lock(context))
        return NULL;
    cua_block *block = cua_pool_find(context->pool, addr);
    if (CUA_LIKELY(block && cua_block_state_of(block)->status == CUA_BLOCK_LENT))
        cua_block_state_of(block)->status = CUA_BLOCK_FREEING;
    else
        block = NULL;
    cua_context_unlock(context);
    return block;
}

/* Claims the block that starts at `addr` in any context. Without one, *ours says whether the
 * address is in a pool all the same. Such a free must not reach the driver, which would take the
 * start of a segment for the whole of it. */
static cua_block *claim(CUdeviceptr addr, cua_context **owner, bool *ours)
{
    cua_place place;
    *ours = addr && cua_block_locate(addr, &place);
    if (!*ours)
        return NULL;
    cua_block *block = place.block && place.block->addr == addr ? place.block : NULL;
    if (block)
        cua_block_state_of(block)->status = CUA_BLOCK_FREEING;
    cua_context_unlock(place.context);
    *owner = place.context;
    return block;
}

CUA_COLD static CUresult unclaim(cua_context *context, cua_block *block, CUresult error)
{
    if (cua_context_lock(context)) {
        cua_block_state_of(block)->status = CUA_BLOCK_LENT;
        cua_context_unlock(context);
    }
    return error;
}

CUA_NOINLINE static CUresult put_off(cua_context *context, cua_block *block, cua_fence *fence)
{
    if (cua_context_lock(context)) {
        cua_pending_add(context, block, fence);
        cua_context_unlock(context);
        cua_timer_wake();
    } else {
        cua_fence_destroy(fence);
    }
    return CUDA_SUCCESS;
}

/* No wait of ours is allowed now, but the driver's free is, or the program could not have called
 * it. So a block that is a whole allocation goes back as it would have without us. */
CUA_COLD static CUresult free_during_capture(cua_context *context, cua_block *block)
{
    cua_extent extent;
    if (!cua_context_visit(context))
        return CUDA_SUCCESS;
    cua_pool_locate(context->pool, block->addr, &block, &extent);
    bool whole = cua_extent_is_whole(&extent);
    if (whole) {
        cua_block_reclaim(context, block);
        cua_pool_discard(context->pool, block);
    } else {
        cua_pending_add(context, block, NULL);
    }
    cua_context_end_visit(context);
    if (!whole && cua_process.config.sync_on_free == CUA_SYNC_DEVICE)
        cua_fence_wait_as_driver(context);
    cua_timer_wake();
    return CUDA_SUCCESS;
}

/* The program's free has just waited, so this is the time for whatever else may wait. The caller
 * holds the lock, which this drops. */
CUA_COLD static void catch_up(cua_context *context)
{
    context->visitors++;
    cua_pending_settle(context, CUA_RELEASE_WAITING);
    cua_pool_tidy(context->pool, CUA_RELEASE_WAITING);
    cua_context_end_visit(context);
}

/* `result` is that of the wait for the device. */
CUA_WARM static CUresult free_after_wait(cua_context *context, cua_block *block, CUresult result)
{
    if (CUA_UNLIKELY(result != CUDA_SUCCESS))
        return result == CUA_FENCE_PUT_OFF ? free_during_capture(context, block)
                                           : unclaim(context, block, result);
    if (CUA_UNLIKELY(!cua_context_lock(context)))
        return CUDA_SUCCESS;

    if (CUA_UNLIKELY(cua_block_state_of(block)->exported)) {
        cua_pending_add(context, block, NULL);
    } else {
        cua_block_reclaim(context, block);
        cua_pool_free(context->pool, block);
    }
    if (CUA_UNLIKELY(cua_pending_any(context) || cua_pool_untidy(context->pool)))
        catch_up(context);
    else
        cua_context_unlock(context);
    cua_timer_wake();
    return CUDA_SUCCESS;
}

static CUresult free_behind_fence(cua_context *context, cua_block *block)
{
    if (!cua_context_visit(context))
        return CUDA_SUCCESS;
    cua_pending_poll(context);
    if (cua_pool_untidy(context->pool))
        cua_pool_tidy(context->pool, CUA_RELEASE_IF_QUIET);
    bool must_wait = cua_block_state_of(block)->exported ||
                     context->pending_bytes[0] + context->pending_bytes[1] >
                         context->device.total_bytes / PENDING_SHARE_DIVISOR;
    cua_context_end_visit(context);

    cua_fence *fence = must_wait ? NULL : cua_fence_after_context(context);
    return fence ? put_off(context, block, fence)
                 : free_after_wait(context, block, cua_fence_wait(context));
}

CUA_NOINLINE static CUresult free_claimed(cua_context *context, cua_block *block)
{
    return cua_process.config.sync_on_free == CUA_SYNC_DEVICE
               ? free_after_wait(context, block, cua_fence_wait(context))
               : free_behind_fence(context, block);
}

static CUresult free_foreign(CUdeviceptr addr)
{
    cua_release release = cua_release_begin(CUA_VIA_MALLOC, addr);
    bool spilled = release.ticket && release.watched.via == CUA_VIA_SPILL;
    return cua_release_end(&release, spilled ? cua_spill_free(&release.watched)
                                             : cua_libcuda.MemFree_v2(addr));
}

CUA_COLD static CUresult free_slowly(CUdeviceptr addr)
{
    cua_context *owner;
    bool ours;
    cua_block *block = claim(addr, &owner, &ours);
    if (!ours)
        return free_foreign(addr);

    /* With no live context current, the driver's verdict on the call itself comes first. */
    if (!cua_context_current() && !cua_process_capturing()) {
        CUresult verdict = cua_libcuda.MemFree_v2(CUA_NO_SUCH_ADDR);
        if (verdict != CUDA_ERROR_INVALID_VALUE && verdict != CUDA_SUCCESS)
            return block ? unclaim(owner, block, verdict) : verdict;
    }
    return block ? free_claimed(owner, block) : CUDA_ERROR_INVALID_VALUE;
}

CUA_WARM CUresult cua_on_MemFree_v2(CUdeviceptr addr)
{
    cua_context *context = cua_thread.context;
    CUcontext current;
    cua_block *block;
    if (CUA_UNLIKELY(!context || cua_libcuda.CtxGetCurrent(&current) != CUDA_SUCCESS ||
                     current != context->handle || !(block = claim_in(context, addr))))
        return free_slowly(addr);
    if (CUA_UNLIKELY(cua_process.config.sync_on_free != CUA_SYNC_DEVICE))
        return free_claimed(context, block);
    return free_after_wait(context, block, cua_fence_wait_current(context));
}

void cua_free_unused(cua_context *context, CUdeviceptr addr)
{
    cua_block *block = claim_in(context, addr);
    if (block) {
        put_off(context, block, NULL);
        return;
    }
    cua_release release = cua_release_begin(CUA_VIA_MALLOC, addr);
    if (release.ticket && release.watched.via == CUA_VIA_SPILL)
        cua_spill_free_later(&release.watched);
    else if (!context->dead)
        cua_leftover_release(CUA_LEFTOVER_SEGMENT, context, addr);
    cua_release_end(&release, CUDA_SUCCESS);
}

static CUresult free_foreign_async(CUresult (*call)(CUdeviceptr, CUstream), CUdeviceptr addr,
                                   CUstream stream)
{
    cua_release release = cua_release_begin(CUA_VIA_MALLOC, addr);
    if (!release.ticket || release.watched.via != CUA_VIA_SPILL)
        return cua_release_end(&release, call(addr, stream));
    /* Host memory has no stream-ordered free. */
    return cua_release_end(&release, cua_stream_is_captured(stream)
                                         ? CUDA_ERROR_INVALID_VALUE
                                         : cua_spill_free_later(&release.watched));
}

static CUresult free_async(CUresult (*call)(CUdeviceptr, CUstream), CUdeviceptr addr,
                           CUstream stream)
{
    cua_context *owner;
    CUcontext handle;
    bool ours;
    cua_block *block = claim(addr, &owner, &ours);
    if (!ours)
        return free_foreign_async(call, addr, stream);
    if (!block)
        return CUDA_ERROR_INVALID_VALUE;

    /* A graph can free only its own allocations. */
    CUresult result = cua_stream_is_captured(stream) ? CUDA_ERROR_INVALID_VALUE
                                                     : cua_libcuda.StreamGetCtx(stream, &handle);
    if (result != CUDA_SUCCESS)
        return unclaim(owner, block, result);
    return put_off(owner, block, cua_fence_after_stream(handle, stream));
}

CUresult cua_on_MemFreeAsync(CUdeviceptr addr, CUstream stream)
{
    return free_async(cua_libcuda.MemFreeAsync, addr, stream);
}

CUresult cua_on_MemFreeAsync_ptsz(CUdeviceptr addr, CUstream stream)
{
    return free_async(cua_libcuda.MemFreeAsync_ptsz, addr,
                      cua_libcuda_stream(stream, CUA_PER_THREAD));
}
