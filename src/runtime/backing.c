/* The lock is let go around each driver call that can block, so that one thread's wait never holds
 * up another's allocation. */
#include "runtime/backing.h"

#include "base/units.h"
#include "runtime/fence.h"
#include "runtime/leftover.h"
#include "runtime/paging.h"

cua_status cua_backing_status(CUresult result)
{
    if (result == CUDA_SUCCESS)
        return CUA_OK;
    cua_thread.device_error = result;
    return result == CUDA_ERROR_OUT_OF_MEMORY ? CUA_NO_DEVICE_MEMORY : CUA_DEVICE_ERROR;
}

void cua_backing_grew(cua_context *context, uint64_t bytes, uint64_t driver_ns)
{
    cua_thread.grew = true;
    cua_thread.driver_ns += driver_ns;
    cua_account_resize(context->account, (int64_t)bytes, driver_ns);
}

void cua_backing_shrank(cua_context *context, uint64_t bytes, uint64_t driver_ns)
{
    context->gpu->releases++;
    cua_thread.driver_ns += driver_ns;
    cua_account_resize(context->account, -(int64_t)bytes, driver_ns);
}

/* Lets go of the lock and pins the context. Returns false, with the lock, if the context is dead.
 */
static bool leave_for_driver(cua_context *context)
{
    if (context->dead)
        return false;
    cua_context_unlock(context);
    if (cua_scope_pin(context))
        return true;
    cua_lock_take(&context->account->lock);
    return false;
}

static void return_from_driver(cua_context *context)
{
    cua_scope_unpin(context);
    cua_lock_take(&context->account->lock);
}

static cua_status alloc_segment(cua_device *device, uint64_t bytes, uint64_t *addr)
{
    cua_context *context = cua_backing_context(device);
    if (!cua_gpu_promise(context->gpu, bytes))
        return CUA_OVER_CAP;
    CUdeviceptr base = 0;
    CUresult result = CUDA_ERROR_CONTEXT_IS_DESTROYED;
    uint64_t start_ns = cua_now_ns();
    if (leave_for_driver(context)) {
        cua_scope scope;
        result = cua_scope_open(&scope, context->handle);
        if (result == CUDA_SUCCESS) {
            result = cua_libcuda.MemAlloc_v2(&base, bytes);
            cua_scope_close(&scope);
        }
        return_from_driver(context);
    }
    context->gpu->promised_bytes -= bytes;
    if (result == CUDA_SUCCESS) {
        cua_backing_grew(context, bytes, cua_now_ns() - start_ns);
        *addr = base;
    }
    return cua_backing_status(result);
}

static void release_segment(cua_device *device, uint64_t addr, uint64_t bytes)
{
    cua_context *context = cua_backing_context(device);
    uint64_t start_ns = cua_now_ns();
    context->gpu->releasing++;
    if (leave_for_driver(context)) {
        cua_leftover_release(CUA_LEFTOVER_SEGMENT, context, addr);
        return_from_driver(context);
    }
    context->gpu->releasing--;
    cua_backing_shrank(context, bytes, cua_now_ns() - start_ns);
}

static bool may_release(cua_device *device, cua_release_need need)
{
    cua_context *context = cua_backing_context(device);
    /* cuMemFree does its own waiting with the lock let go, and in relaxed mode it is legal during a
     * capture. Unmapping is neither, so pages wait here first. */
    if (need == CUA_RELEASE_WAITING && !context->mappings.root)
        return true;
    return cua_fence_reach(context, need) && !cua_process_capturing();
}

static uint64_t free_bytes(cua_device *device)
{
    return cua_backing_free_bytes(cua_backing_context(device));
}

uint64_t cua_backing_free_bytes(cua_context *context)
{
    size_t bytes = 0, total_bytes;
    cua_scope scope;
    if (!cua_scope_try_pin(context))
        return CUA_UNKNOWN;
    CUresult result = cua_scope_open(&scope, context->handle);
    if (result == CUDA_SUCCESS) {
        result = cua_libcuda.MemGetInfo_v2(&bytes, &total_bytes);
        cua_scope_close(&scope);
    }
    cua_scope_unpin(context);
    return result == CUDA_SUCCESS ? bytes : CUA_UNKNOWN;
}

void cua_backing_init(cua_context *context)
{
    context->device = (cua_device){.alloc = alloc_segment,
                                   .release = release_segment,
                                   .may_release = may_release,
                                   .free_bytes = free_bytes,
                                   .total_bytes = context->account->card.total_bytes,
                                   .cap_bytes = context->account->card.cap_bytes};
    cua_paging_init(context);
}
