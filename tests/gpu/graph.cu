// A graph that is captured, and then replayed, while other blocks come and go.
#include "program.h"

constexpr unsigned COUNT = 1 << 20, BLOCK = 256;

__global__ void add(float *sum, const float *term)
{
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    sum[index] += term[index];
}

int main()
{
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    float *sum = device_floats(COUNT, 1), *term = device_floats(COUNT, 2);
    void *early = device_bytes(MIB);
    OK(cudaStreamCreate(&stream));

    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    add<<<COUNT / BLOCK, BLOCK, 0, stream>>>(sum, term);
    OK(cudaFree(early));
    auto *copy = static_cast<float *>(device_bytes(COUNT * sizeof(float)));
    OK(cudaMemcpyAsync(copy, sum, COUNT * sizeof(float), cudaMemcpyDeviceToDevice, stream));
    add<<<COUNT / BLOCK, BLOCK, 0, stream>>>(copy, term);
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&exec, graph, 0));

    for (unsigned round = 0; round < 20; round++) {
        OK(cudaGraphLaunch(exec, stream));
        OK(cudaFree(device_floats(COUNT + round, round)));
        print_digest(copy, COUNT * sizeof(float));
    }
    return 0;
}
