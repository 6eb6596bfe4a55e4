// Writes just past a block, into what a pool would have made its neighbour.
#include "program.h"

constexpr size_t BYTES = 1024;

__global__ void overrun(char *block)
{
    block[BYTES] = 1;
}

int main()
{
    overrun<<<1, 1>>>(static_cast<char *>(device_bytes(BYTES)));
    return cudaDeviceSynchronize();
}
