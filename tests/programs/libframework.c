/* A library that takes GPU memory by many calls, as JAX and NCCL do. */
#include <cuda.h>

#define MIB ((size_t)1 << 20)

/* Returns 0 if all succeeded. */
int framework_start(void);

int framework_start(void)
{
    CUcontext context;
    CUdeviceptr plain, pooled, managed;
    CUmemGenericAllocationHandle handle;
    CUarray array;
    CUmemAllocationProp pinned = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUDA_ARRAY_DESCRIPTOR image = {2048, 2048, CU_AD_FORMAT_FLOAT, 1};
    return cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
           cuMemAlloc(&plain, MIB) || cuMemAllocAsync(&pooled, 64 * MIB, NULL) ||
           cuMemCreate(&handle, 256 * MIB, &pinned, 0) ||
           cuMemAllocManaged(&managed, 8 * MIB, CU_MEM_ATTACH_GLOBAL) ||
           cuArrayCreate(&array, &image);
}
