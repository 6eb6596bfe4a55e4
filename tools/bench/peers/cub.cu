// CUB's CachingDeviceAllocator, as it comes.
#include <cub/util_allocator.cuh>

#include "peer.h"

static cub::CachingDeviceAllocator *allocator;

bool peer_start()
{
    allocator = new cub::CachingDeviceAllocator();
    return true;
}

void *peer_alloc(size_t bytes)
{
    void *block;
    return allocator->DeviceAllocate(&block, bytes) == cudaSuccess ? block : nullptr;
}

void peer_free(void *block, size_t)
{
    allocator->DeviceFree(block);
}
