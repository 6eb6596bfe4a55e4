/* check.h: ends the program when a CUDA call fails. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

#define MIB ((size_t)1 << 20)

/* The driver's error numbers are the runtime's too, so this serves both. */
#define CHECK(call)                                                               \
    do {                                                                          \
        cudaError_t error = (cudaError_t)(call);                                  \
        if (error != cudaSuccess) {                                               \
            fprintf(stderr, "%s failed: %s\n", #call, cudaGetErrorString(error)); \
            exit(EXIT_FAILURE);                                                   \
        }                                                                         \
    } while (0)

/* The examples that run out of memory size themselves by this, so that they do on any GPU. */
static inline size_t free_gpu_bytes(void)
{
    size_t free_bytes, total_bytes;
    CHECK(cudaMemGetInfo(&free_bytes, &total_bytes));
    return free_bytes;
}
