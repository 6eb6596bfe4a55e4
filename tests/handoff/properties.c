/* Compiled against each release's headers by test_handoff.py, since cudaDeviceProp differs in each.
 */
#include <cuda_runtime_api.h>
#include <stdio.h>

int main(void)
{
    struct {
        struct cudaDeviceProp device;
        int after;
    } guarded = {.after = 7};
    const struct cudaDeviceProp *device = &guarded.device;
    int version;
    void *pointer;
    if (cudaRuntimeGetVersion(&version) || cudaGetDeviceProperties(&guarded.device, 0) ||
        cudaMalloc(&pointer, 1) || cudaFree(pointer))
        return 1;
    printf("%d: %zu %d.%d %d %d %d %zu %d %d\n", version / 1000, device->totalGlobalMem,
           device->major, device->minor, device->multiProcessorCount, device->pciBusID,
           device->l2CacheSize, device->sharedMemPerBlockOptin, device->maxBlocksPerMultiProcessor,
           guarded.after);
    return 0;
}
