// What nvcc makes of a kernel and a device variable: the program registers them before main.
#include <cstdio>

__device__ int table[1024];

__global__ void touch()
{
    table[threadIdx.x]++;
}

extern "C" int use_kernel()
{
    int written = 42, read = 0;
    touch<<<1, 32>>>();
    cudaMemcpyToSymbol(table, &written, sizeof written, 100 * sizeof(int));
    cudaMemcpyFromSymbol(&read, table, sizeof read, 100 * sizeof(int));
    std::printf("%s %d\n", cudaGetErrorName(cudaGetLastError()), read);
    return 0;
}
