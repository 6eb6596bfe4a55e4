/* Memory that the pool does not serve: managed, stream-ordered, VMM, arrays, modules and graphs. */
#include "base/units.h"
#include "runtime/attempt.h"
#include "runtime/block.h"
#include "runtime/handlers.h"
#include "runtime/spill.h"
#include "runtime/stream_capture.h"

#define RETRIED(via, symbol, name, parameters, arguments)                                    \
    CUresult cua_on_##symbol parameters                                                      \
    {                                                                                        \
        cua_attempt attempt = cua_attempt_in(cua_context_current(), via, name, CUA_UNKNOWN); \
        while (cua_attempt_next(&attempt))                                                   \
            attempt.result = cua_libcuda.symbol arguments;                                   \
        return cua_attempt_end(&attempt, NULL);                                              \
    }

#define X(symbol, name, version, flags, parameters, arguments) \
    RETRIED(CUA_VIA_MODULE, symbol, "cu" #name, parameters, arguments)
CUA_MODULE_HOOKS(X)
#undef X

#define X(symbol, name, version, flags, parameters, arguments) \
    RETRIED(CUA_VIA_GRAPH, symbol, "cu" #name, parameters, arguments)
CUA_GRAPH_HOOKS(X)
#undef X

#define X(symbol, name, version, flags, parameters, arguments) \
    RETRIED(CUA_VIA_CONTEXT, symbol, "cu" #name, parameters, arguments)
CUA_CONTEXT_GROWTH_HOOKS(X)
#undef X

CUresult cua_on_MemAllocManaged(CUdeviceptr *addr, size_t bytes, unsigned flags)
{
    cua_attempt attempt =
        cua_attempt_in(cua_context_current(), CUA_VIA_MANAGED, "cuMemAllocManaged", bytes);
    while (cua_attempt_next(&attempt))
        attempt.result = cua_libcuda.MemAllocManaged(addr, bytes, flags);
    return cua_attempt_end(&attempt, addr);
}

/* Stream-ordered memory outlives a reset. In a capture the call only adds a node to the graph. */
static cua_attempt attempt_async(CUstream stream, const char *call, uint64_t bytes)
{
    cua_context *context = cua_stream_is_captured(stream) ? NULL : cua_context_of_stream(stream);
    return cua_attempt_on(context ? context->gpu : NULL, CUA_VIA_ASYNC, call, bytes);
}

static CUresult alloc_async(CUresult (*call)(CUdeviceptr *, size_t, CUstream), CUdeviceptr *addr,
                            size_t bytes, CUstream stream)
{
    cua_attempt attempt = attempt_async(stream, "cuMemAllocAsync", bytes);
    while (cua_attempt_next(&attempt))
        attempt.result = call(addr, bytes, stream);
    return cua_attempt_end(&attempt, addr);
}

CUresult cua_on_MemAllocAsync(CUdeviceptr *addr, size_t bytes, CUstream stream)
{
    return alloc_async(cua_libcuda.MemAllocAsync, addr, bytes, stream);
}

CUresult cua_on_MemAllocAsync_ptsz(CUdeviceptr *addr, size_t bytes, CUstream stream)
{
    return alloc_async(cua_libcuda.MemAllocAsync_ptsz, addr, bytes,
                       cua_libcuda_stream(stream, CUA_PER_THREAD));
}

static CUresult alloc_from_pool(CUresult (*call)(CUdeviceptr *, size_t, CUmemoryPool, CUstream),
                                CUdeviceptr *addr, size_t bytes, CUmemoryPool pool, CUstream stream)
{
    cua_attempt attempt = attempt_async(stream, "cuMemAllocFromPoolAsync", bytes);
    while (cua_attempt_next(&attempt))
        attempt.result = call(addr, bytes, pool, stream);
    return cua_attempt_end(&attempt, addr);
}

CUresult cua_on_MemAllocFromPoolAsync(CUdeviceptr *addr, size_t bytes, CUmemoryPool pool,
                                      CUstream stream)
{
    return alloc_from_pool(cua_libcuda.MemAllocFromPoolAsync, addr, bytes, pool, stream);
}

CUresult cua_on_MemAllocFromPoolAsync_ptsz(CUdeviceptr *addr, size_t bytes, CUmemoryPool pool,
                                           CUstream stream)
{
    return alloc_from_pool(cua_libcuda.MemAllocFromPoolAsync_ptsz, addr, bytes, pool,
                           cua_libcuda_stream(stream, CUA_PER_THREAD));
}

CUresult cua_on_MemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                          const CUmemAllocationProp *properties, unsigned long long flags)
{
    bool on_device = properties && properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    cua_attempt attempt = cua_attempt_on(on_device ? cua_gpu_open(properties->location.id) : NULL,
                                         CUA_VIA_VMM, "cuMemCreate", bytes);
    while (cua_attempt_next(&attempt))
        attempt.result = cua_libcuda.MemCreate(handle, bytes, properties, flags);
    if (attempt.result == CUDA_ERROR_OUT_OF_MEMORY)
        cua_spill_note_vmm();
    return cua_attempt_end(&attempt, handle);
}

CUresult cua_on_MemRelease(CUmemGenericAllocationHandle handle)
{
    uint64_t start_ns = cua_now_ns();
    CUresult result = cua_libcuda.MemRelease(handle);
    if (result == CUDA_SUCCESS)
        cua_watch_hold(handle, -1, cua_now_ns() - start_ns);
    return result;
}

/* Libraries tell VMM memory by this call. Our pages must look like cuMemAlloc's, as they do in the
 * other queries. */
CUresult cua_on_MemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
    cua_place place;
    if (cua_block_locate((uintptr_t)addr, &place)) {
        cua_context_unlock(place.context);
        if (place.extent.paged)
            return CUDA_ERROR_INVALID_VALUE;
    }
    CUresult result = cua_libcuda.MemRetainAllocationHandle(handle, addr);
    if (result == CUDA_SUCCESS)
        cua_watch_hold(*handle, 1, 0);
    return result;
}

CUresult cua_on_MemMap(CUdeviceptr addr, size_t bytes, size_t offset,
                       CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    cua_attempt attempt =
        cua_attempt_in(cua_context_current(), CUA_VIA_VMM, "cuMemMap", CUA_UNKNOWN);
    while (cua_attempt_next(&attempt))
        attempt.result = cua_libcuda.MemMap(addr, bytes, offset, handle, flags);
    if (attempt.result == CUDA_SUCCESS)
        cua_watch_map(addr, bytes, handle);
    return cua_attempt_end(&attempt, NULL);
}

CUresult cua_on_MemUnmap(CUdeviceptr addr, size_t bytes)
{
    uint64_t start_ns = cua_now_ns();
    CUresult result = cua_libcuda.MemUnmap(addr, bytes);
    if (result == CUDA_SUCCESS)
        cua_watch_unmap(addr, bytes, cua_now_ns() - start_ns);
    return result;
}
