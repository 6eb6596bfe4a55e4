/* Runs out of GPU memory for the reason that its argument names, on a device of 8 GiB.
 * It succeeds if a request was refused. The examples of docs/oom-reports.md come from it. */
#include <cualloc/cualloc.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((size_t)1 << 20)
#define OWN_FRAME __attribute__((noinline)) static

/* A macro, so that the line which asks is the line that the report names. */
#define CHECK(call)                                            \
    do {                                                       \
        cudaError_t result = (call);                           \
        if (result != cudaSuccess)                             \
            exit(result == cudaErrorMemoryAllocation ? 0 : 1); \
    } while (0)

static void end_step(void)
{
    __typeof__(&cualloc_step) mark = (__typeof__(&cualloc_step))dlsym(RTLD_DEFAULT, "cualloc_step");
    if (mark)
        mark();
}

OWN_FRAME void load_weights(size_t layers)
{
    void *layer;
    for (size_t i = 0; i < layers; i++)
        CHECK(cudaMalloc(&layer, 256 * MIB));
}

OWN_FRAME void *forward(size_t bytes)
{
    void *activations;
    CHECK(cudaMalloc(&activations, bytes));
    return activations;
}

OWN_FRAME void keep_outputs(size_t bytes)
{
    void *outputs;
    CHECK(cudaMalloc(&outputs, bytes));
}

static void full(void)
{
    load_weights(28);
    CHECK(cudaFree(forward(1500 * MIB)));
}

static void oversize(void)
{
    load_weights(4);
    CHECK(cudaFree(forward(40000 * MIB)));
}

/* Fits, unless a cap, a neighbour or the driver stands in the way. */
static void modest(void)
{
    load_weights(12);
    CHECK(cudaFree(forward(1500 * MIB)));
}

static void same_process(void)
{
    void *workspace;
    CHECK(cudaMallocAsync(&workspace, 4096 * MIB, 0));
    modest();
}

static void fragmentation(void)
{
    enum {
        TILES = 1500
    };
    static void *tiles[TILES];
    for (int i = 0; i < TILES; i++)
        CHECK(cudaMalloc(&tiles[i], 5 * MIB));
    for (int i = 0; i < TILES; i++)
        CHECK(cudaFree(i % 4 ? tiles[i] : NULL));
    CHECK(cudaFree(forward(1500 * MIB)));
}

static void pinned(void)
{
    enum {
        SAMPLES = 380
    };
    static void *images[SAMPLES], *masks[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        CHECK(cudaMalloc(&images[i], 9 * MIB));
        CHECK(cudaMalloc(&masks[i], 9 * MIB));
        keep_outputs(1536 * 1024);
    }
    for (int i = 0; i < SAMPLES; i++) {
        CHECK(cudaFree(images[i]));
        CHECK(cudaFree(masks[i]));
    }
    CHECK(cudaFree(forward(1500 * MIB)));
}

static void leak(void)
{
    load_weights(8);
    for (size_t step = 0;; step++) {
        void *activations = forward((600 + step * 37 % 200) * MIB);
        keep_outputs(48 * MIB);
        CHECK(cudaFree(activations));
        end_step();
    }
}

/* It marks no steps, and its one pass looks like a leak. */
static void deep(void)
{
    for (int layer = 0; layer < 96; layer++) {
        void *scratch = forward(64 * MIB);
        keep_outputs(128 * MIB);
        CHECK(cudaFree(scratch));
    }
}

static void spike(void)
{
    load_weights(16);
    for (size_t step = 0;; step++) {
        CHECK(cudaFree(forward((step == 50 ? 6000 : 400 + step * 37 % 100) * MIB)));
        end_step();
    }
}

/* During a capture nothing may wait for the device, so a freed block cannot be reused yet. */
static void pending(void)
{
    enum {
        CHUNKS = 300
    };
    static void *chunks[CHUNKS];
    load_weights(16);
    for (int i = 0; i < CHUNKS; i++)
        chunks[i] = forward(10 * MIB);
    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    for (int i = 0; i < CHUNKS; i++)
        CHECK(cudaFree(chunks[i]));
    CHECK(cudaFree(forward(3000 * MIB)));
}

static void free_every_other(size_t tile_bytes)
{
    enum {
        TILES = 1875
    };
    static void *tiles[TILES];
    for (int i = 0; i < TILES; i++)
        CHECK(cudaMalloc(&tiles[i], tile_bytes));
    for (int i = 0; i < TILES; i += 2)
        CHECK(cudaFree(tiles[i]));
    CHECK(cudaFree(forward(1500 * MIB)));
}

/* Its gaps hold no whole page, so even expandable segments cannot use them. */
static void checkerboard(void)
{
    free_every_other(3840 << 10);
}

static void whole_pages(void)
{
    free_every_other(4 * MIB);
}

/* Two blocks fill a segment so far that no third fits. */
static void offcuts(void)
{
    for (int i = 0; i < 760; i++)
        keep_outputs(7 * MIB);
    CHECK(cudaFree(forward(1500 * MIB)));
}

static void idle_pool(void)
{
    cudaMemPool_t pool;
    unsigned long long keep_all = -1;
    void *workspace;
    CHECK(cudaDeviceGetDefaultMemPool(&pool, 0));
    CHECK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
    CHECK(cudaMallocAsync(&workspace, 4096 * MIB, 0));
    CHECK(cudaFreeAsync(workspace, 0));
    CHECK(cudaMallocAsync(&workspace, 64 * MIB, 0));
    modest();
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {
        {"full", full},
        {"oversize", oversize},
        {"modest", modest},
        {"same_process", same_process},
        {"fragmentation", fragmentation},
        {"pinned", pinned},
        {"leak", leak},
        {"deep", deep},
        {"spike", spike},
        {"pending", pending},
        {"checkerboard", checkerboard},
        {"whole_pages", whole_pages},
        {"offcuts", offcuts},
        {"idle_pool", idle_pool},
    };
    for (size_t i = 0; argc == 2 && i < sizeof cases / sizeof *cases; i++) {
        if (!strcmp(argv[1], cases[i].name))
            cases[i].run();
    }
    fputs("no request was refused\n", stderr);
    return 1;
}
