/* program.h: what the programs of tools/gpu-check.sh share, in C and in CUDA C++. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define MIB ((size_t)1 << 20)

static inline void require_zero(int status, const char *what, const char *file, int line)
{
    if (status != 0) {
        fprintf(stderr, "%s:%d: %s gave %d\n", file, line, what, status);
        exit(EXIT_FAILURE);
    }
}

/* For the runtime, cuBLAS and cuFFT alike: success is 0. */
#define OK(call) require_zero((int)(call), #call, __FILE__, __LINE__)
#define CHECK(condition) OK(!(condition))

static inline void *device_bytes(size_t bytes)
{
    void *block = NULL;
    OK(cudaMalloc(&block, bytes));
    return block;
}

/* Small whole numbers, whose sums are exact in any order. */
static inline float *device_floats(size_t count, unsigned seed)
{
    float *host = (float *)malloc(count * sizeof *host);
    float *block = (float *)device_bytes(count * sizeof *host);
    CHECK(host);
    for (size_t i = 0; i < count; i++)
        host[i] = (float)((i + seed) * 2654435761u >> 20 & 7);
    OK(cudaMemcpy(block, host, count * sizeof *host, cudaMemcpyHostToDevice));
    free(host);
    return block;
}

/* Prints a line that changes with any bit of the device memory. */
static inline void print_digest(const void *block, size_t bytes)
{
    unsigned char *host = (unsigned char *)malloc(bytes);
    uint64_t digest = 0;
    CHECK(host);
    OK(cudaMemcpy(host, block, bytes, cudaMemcpyDeviceToHost));
    for (size_t i = 0; i < bytes; i++)
        digest = (digest + host[i] + 1) * 1099511628211u;
    printf("%zu bytes, digest %016llx\n", bytes, (unsigned long long)digest);
    free(host);
}
