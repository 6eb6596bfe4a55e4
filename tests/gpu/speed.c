/* Prints, for sizes from 2 MiB to 1 GiB: the size in MiB, and the median microseconds of cudaMalloc
 * plus cudaFree, and of cudaMallocAsync plus cudaFreeAsync on a pool that keeps its memory. */
#include <time.h>

#include "program.h"

enum {
    ROUNDS = 101
};

static void plain_pair(size_t bytes)
{
    OK(cudaFree(device_bytes(bytes)));
}

static void async_pair(size_t bytes)
{
    void *block = NULL;
    OK(cudaMallocAsync(&block, bytes, NULL));
    OK(cudaFreeAsync(block, NULL));
}

static double now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int compare(const void *a, const void *b)
{
    double difference = *(const double *)a - *(const double *)b;
    return (difference > 0) - (difference < 0);
}

static double median_us(void (*pair)(size_t), size_t bytes)
{
    double times[ROUNDS];
    for (int i = 0; i < ROUNDS; i++) {
        double start = now_us();
        pair(bytes);
        times[i] = now_us() - start;
    }
    OK(cudaDeviceSynchronize());
    qsort(times, ROUNDS, sizeof *times, compare);
    return times[ROUNDS / 2];
}

int main(void)
{
    cudaMemPool_t pool = NULL;
    uint64_t keep_all = UINT64_MAX;
    OK(cudaDeviceGetDefaultMemPool(&pool, 0));
    OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
    for (size_t bytes = 2 * MIB; bytes <= 1024 * MIB; bytes *= 8) {
        double plain_us = median_us(plain_pair, bytes);
        printf("%zu %.3f %.3f\n", bytes / MIB, plain_us, median_us(async_pair, bytes));
    }
    return 0;
}
