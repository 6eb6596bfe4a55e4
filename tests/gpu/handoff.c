/* The runtime's calls reach cualloc, and the runtime's own behaviour is kept. Without the preload
 * only the second half is checked. */
#include <cuda.h>
#include <dlfcn.h>

#include "cualloc/cualloc.h"
#include "program.h"

static void expect_live_bytes(uint64_t wanted)
{
    __typeof__(&cualloc_stat) read_stat = dlsym(RTLD_DEFAULT, "cualloc_stat");
    uint64_t bytes = wanted;
    if (read_stat)
        OK(read_stat(0, "allocated_bytes.all.current", &bytes));
    CHECK(bytes == wanted);
}

static void check_malloc_and_free(void)
{
    OK(cudaFree(NULL));
    expect_live_bytes(0);
    void *block = device_bytes(MIB);
    expect_live_bytes(MIB);
    OK(cudaMemset(block, 7, MIB));
    print_digest(block, MIB);
    OK(cudaFree(block));
    expect_live_bytes(0);
    OK(cudaGetLastError());
}

static void check_last_error(void)
{
    void *block = NULL, *kept = device_bytes(MIB);
    CHECK(cudaMalloc(&block, MIB << 24) == cudaErrorMemoryAllocation);
    CHECK(cudaGetLastError() == cudaErrorMemoryAllocation);
    OK(cudaGetLastError());

    OK(cudaFree(kept));
    CHECK(cudaFree(kept) == cudaErrorInvalidValue);
    CHECK(cudaGetLastError() == cudaErrorInvalidValue);
    OK(cudaMalloc(&block, 0));
}

static void check_entry_point(void)
{
    CUresult (*alloc)(CUdeviceptr *, size_t) = NULL;
    CUdeviceptr block = 0;
#if CUDART_VERSION >= 12050
    OK(cudaGetDriverEntryPointByVersion("cuMemAlloc", (void **)&alloc, 12000, 0, NULL));
#else
    OK(cudaGetDriverEntryPoint("cuMemAlloc", (void **)&alloc, 0, NULL));
#endif
    OK(alloc(&block, MIB));
    expect_live_bytes(MIB);
    OK(cudaFree((void *)(uintptr_t)block));
}

int main(void)
{
    check_malloc_and_free();
    check_last_error();
    check_entry_point();

    device_bytes(MIB);
    OK(cudaDeviceReset());
    check_malloc_and_free();
    return 0;
}
