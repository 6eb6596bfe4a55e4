// RMM's pool over cudaMalloc, starting empty like the others.
#include <rmm/mr/device/cuda_memory_resource.hpp>
#include <rmm/mr/device/pool_memory_resource.hpp>

#include "peer.h"

using upstream = rmm::mr::cuda_memory_resource;

static rmm::mr::pool_memory_resource<upstream> *pool;

bool peer_start()
{
    pool = new rmm::mr::pool_memory_resource<upstream>(new upstream(), 0);
    return true;
}

void *peer_alloc(size_t bytes)
{
    try {
        return pool->allocate(bytes);
    } catch (const std::bad_alloc &) {
        return nullptr;
    }
}

void peer_free(void *block, size_t bytes)
{
    pool->deallocate(block, bytes);
}
