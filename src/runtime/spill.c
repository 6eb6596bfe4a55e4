#include "runtime/spill.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/units.h"
#include "runtime/fence.h"

/* Freed by the program, while work on the device may still touch it. */
typedef struct freed_spill {
    struct freed_spill *next;
    cua_watched watched;
} freed_spill;

static freed_spill *_Atomic unsettled;
static _Atomic uint64_t claimed_bytes; /* by spills that are not on record yet, or any more */

/* PyTorch answers a refusal by emptying its cache and asking again, which often succeeds. */
static bool pytorch_will_retry(const cua_refusal *request)
{
    static CUA_THREAD_LOCAL uint64_t refused_bytes;
    if (!cua_monitor_pytorch_caches() || (request->stack > CUA_STACK_OVERFLOW &&
                                          !cua_stack_passes_through(request->stack, "libc10_cuda")))
        return false;
    bool first = refused_bytes != request->bytes;
    refused_bytes = first ? request->bytes : 0;
    return first;
}

/* The limit is for the whole process. */
static bool claim(uint64_t bytes)
{
    uint64_t limit_bytes = cua_process.config.spill_to_host_bytes;
    if (bytes > limit_bytes)
        return false;
    uint64_t used_bytes = atomic_fetch_add(&claimed_bytes, bytes);
    for (int ordinal = 0; ordinal < CUA_MAX_DEVICES; ordinal++) {
        cua_gpu *gpu = cua_gpu_find(ordinal);
        if (gpu) {
            cua_lock_take(&gpu->account->lock);
            used_bytes += cua_account_spilled_bytes(gpu->account);
            cua_lock_drop(&gpu->account->lock);
        }
    }
    if (used_bytes <= limit_bytes - bytes)
        return true;
    claimed_bytes -= bytes;
    return false;
}

static bool pin(cua_context *context, const cua_refusal *request, CUdeviceptr *addr)
{
    void *host;
    CUdeviceptr mapped = 0;
    uint64_t start_ns = cua_now_ns();
    if (cua_libcuda.MemHostAlloc(&host, request->bytes,
                                 CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP) !=
        CUDA_SUCCESS)
        return false;

    /* Only its record tells the free that this is host memory, and at which address. */
    cua_watched watched = {.via = CUA_VIA_SPILL,
                           .key = (uintptr_t)host,
                           .bytes = request->bytes,
                           .requested_bytes = request->bytes,
                           .context = context->serial,
                           .driver_ns = cua_now_ns() - start_ns,
                           .stack = request->stack};
    if (cua_libcuda.MemHostGetDevicePointer_v2(&mapped, host, 0) == CUDA_SUCCESS &&
        mapped == watched.key) {
        cua_watch_begin(context->account, &watched);
        if (cua_watch_find(CUA_VIA_MALLOC, mapped, &watched)) {
            *addr = mapped;
            return true;
        }
    }
    if (cua_libcuda.MemFreeHost(host) != CUDA_SUCCESS)
        cua_spill_free_later(&watched);
    return false;
}

bool cua_spill_alloc(cua_context *context, const cua_refusal *request, CUdeviceptr *addr)
{
    if (!cua_process.config.spill_to_host_bytes || pytorch_will_retry(request))
        return false;
    cua_spill_settle();
    if (!claim(request->bytes))
        return false;
    bool pinned = pin(context, request, addr);
    claimed_bytes -= request->bytes;
    if (pinned)
        CUA_LOG_ONCE("GPU %d is full: a request of %s, and any later ones that do not fit, come "
                     "from host memory (spill_to_host_mb), which is much slower",
                     context->ordinal, CUA_SIZE(request->bytes));
    return pinned;
}

/* The driver need not wait for the device before it frees host memory. */
static CUresult wait_and_free(const cua_watched *watched)
{
    cua_context *context = cua_contexts;
    while (context && context->serial != watched->context)
        context = context->next;
    if (!context) /* the memory has ended with it */
        return CUDA_SUCCESS;
    CUresult result = cua_fence_wait(context);
    cua_scope scope;
    if (result == CUDA_SUCCESS &&
        (result = cua_scope_open(&scope, context->handle)) == CUDA_SUCCESS) {
        result = cua_libcuda.MemFreeHost((void *)(uintptr_t)watched->key);
        cua_scope_close(&scope);
    }
    return result;
}

static void keep_unsettled(freed_spill *spill)
{
    while (!atomic_compare_exchange_weak(&unsettled, &spill->next, spill)) {
    }
}

CUresult cua_spill_free_later(const cua_watched *watched)
{
    freed_spill *spill = malloc(sizeof *spill);
    if (!spill)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *spill = (freed_spill){.watched = *watched};
    claimed_bytes += watched->bytes;
    keep_unsettled(spill);
    return CUDA_SUCCESS;
}

CUresult cua_spill_free(const cua_watched *watched)
{
    CUresult result = wait_and_free(watched);
    return result == CUA_FENCE_PUT_OFF ? cua_spill_free_later(watched) : result;
}

void cua_spill_settle(void)
{
    for (freed_spill *spill = atomic_exchange(&unsettled, NULL), *next; spill; spill = next) {
        next = spill->next;
        if (wait_and_free(&spill->watched) != CUDA_SUCCESS) {
            keep_unsettled(spill);
            continue;
        }
        claimed_bytes -= spill->watched.bytes;
        free(spill);
    }
}

void cua_spill_note_vmm(void)
{
    if (cua_process.config.spill_to_host_bytes)
        CUA_LOG_ONCE("spill_to_host_mb does not cover memory that the program maps itself; under "
                     "PyTorch, turn its expandable_segments off to use it");
}
