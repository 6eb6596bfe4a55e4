/* The calls beneath cudaMalloc and cudaFree: the driver itself, or cualloc when it is preloaded.
 * With ASYNC, those beneath cudaMallocAsync, from a pool that keeps its memory. */
#include <cuda.h>
#include <stdint.h>

#include "peer.h"

#ifdef ASYNC
#define ALLOC(addr, bytes) cuMemAllocAsync(addr, bytes, NULL)
#define FREE(addr) cuMemFreeAsync(addr, NULL)

bool peer_start(void)
{
    CUmemoryPool pool;
    cuuint64_t keep_bytes = UINT64_MAX;
    return cuDeviceGetDefaultMemPool(&pool, 0) == CUDA_SUCCESS &&
           cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_bytes) ==
               CUDA_SUCCESS;
}
#else
#define ALLOC cuMemAlloc
#define FREE cuMemFree

bool peer_start(void)
{
    return true;
}
#endif

void *peer_alloc(size_t bytes)
{
    CUdeviceptr addr;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): as cudaMalloc returns it. */
    return ALLOC(&addr, bytes) == CUDA_SUCCESS ? (void *)(uintptr_t)addr : NULL;
}

void peer_free(void *block, size_t bytes)
{
    (void)bytes;
    FREE((uintptr_t)block);
}
