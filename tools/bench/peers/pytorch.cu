// PyTorch's caching allocator, from libc10_cuda.so. PYTORCH_CUDA_ALLOC_CONF chooses its mode.
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/PeerToPeerAccess.h>

#include "peer.h"

namespace allocator = c10::cuda::CUDACachingAllocator;

bool peer_start()
{
    allocator::init(1);
    c10::cuda::detail::init_p2p_access_cache(1);
    return true;
}

void *peer_alloc(size_t bytes)
{
    try {
        return allocator::raw_alloc(bytes);
    } catch (const c10::OutOfMemoryError &) {
        return nullptr;
    }
}

void peer_free(void *block, size_t)
{
    allocator::raw_delete(block);
}
