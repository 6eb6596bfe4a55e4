/* A model that does not fit: Adam needs its weights, their gradients and two moments of each. */
#include "check.h"

static void *load_weights(size_t bytes)
{
    void *weights;
    CHECK(cudaMalloc(&weights, bytes));
    return weights;
}

static void *allocate_gradients(size_t bytes)
{
    void *gradients;
    CHECK(cudaMalloc(&gradients, bytes));
    return gradients;
}

static void *create_optimizer(size_t weight_bytes)
{
    void *moments;
    CHECK(cudaMalloc(&moments, 2 * weight_bytes));
    return moments;
}

int main(void)
{
    size_t weight_bytes = free_gpu_bytes() / 3;
    void *weights = load_weights(weight_bytes);
    void *gradients = allocate_gradients(weight_bytes);
    void *moments = create_optimizer(weight_bytes);
    CHECK(cudaFree(moments));
    CHECK(cudaFree(gradients));
    CHECK(cudaFree(weights));
    return 0;
}
