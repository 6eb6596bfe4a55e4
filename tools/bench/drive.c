/* Plays a workload against one allocator, and prints what it measured as JSON.
 *
 * usage: bench_drive PEER_LIBRARY WORKLOAD THREADS ROUNDS
 *
 * A workload (see workloads.py) is a header and then operations. The first part warms the allocator
 * up; the second is timed ROUNDS times and leaves the same blocks live as it found. Each thread
 * plays it all with blocks of its own. The status is 1 if memory ran out. */
#include <dlfcn.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/macros.h"
#include "base/units.h"
#include "peers/peer.h"
#include "sim/control.h"

enum {
    FRAMES = 16,
    MAX_THREADS = 64,
    EXIT_USAGE = 2
};

typedef struct {
    uint64_t slot_count, warm_count, timed_count;
} header;

/* Allocates `bytes` into a slot, from one of several call sites; or frees it, if `site` is -1. */
typedef struct {
    uint64_t bytes;
    uint32_t slot;
    int32_t site;
} operation;

static __typeof__(&peer_alloc) allocate;
static __typeof__(&peer_free) release;
static header workload;
static operation *operations;
static CUcontext context;
static unsigned rounds;
static pthread_barrier_t together;
static uint64_t fastest_ns = UINT64_MAX;

static void stop(int status, const char *why)
{
    fprintf(stderr, "bench_drive: %s\n", why);
    _exit(status);
}

/* Distinct return addresses, so that the stacks differ as a real program's do. */
#define SITE(n)                                                               \
    __attribute__((noinline)) static void site_##n(void **slot, size_t bytes) \
    {                                                                         \
        *slot = allocate(bytes);                                              \
        __asm__ volatile("" ::"i"(n));                                        \
    }
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define SITES(X) EIGHT(X, 1) EIGHT(X, 2) EIGHT(X, 3) EIGHT(X, 4)
SITES(SITE)
#define ADDRESS(n) site_##n,
static void (*const sites[])(void **, size_t) = {SITES(ADDRESS)};

static inline void play(const operation *next, uint64_t count, void **slots)
{
    for (const operation *end = next + count; next < end; next++) {
        if (next->site < 0) {
            release(slots[next->slot], next->bytes);
            continue;
        }
        sites[(unsigned)next->site % CUA_COUNT(sites)](&slots[next->slot], next->bytes);
        if (!slots[next->slot])
            stop(EXIT_FAILURE, "out of memory");
    }
}

/* callgrind counts within this function alone. */
__attribute__((noinline)) static void timed_round(void **slots)
{
    play(operations + workload.warm_count, workload.timed_count, slots);
}

static void play_all(void **slots)
{
    play(operations, workload.warm_count, slots);
    for (unsigned round = 0; round < rounds; round++) {
        static uint64_t start_ns;
        if (pthread_barrier_wait(&together)) /* true on one thread */
            start_ns = cua_now_ns();
        pthread_barrier_wait(&together);
        timed_round(slots);
        if (pthread_barrier_wait(&together))
            fastest_ns = cua_min(fastest_ns, cua_now_ns() - start_ns);
        pthread_barrier_wait(&together);
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): it is there to deepen the stack. */
__attribute__((noinline)) static void descend(unsigned frames, void **slots)
{
    if (frames)
        descend(frames - 1, slots);
    else
        play_all(slots);
    __asm__ volatile("");
}

static void *run_thread(void *unused)
{
    void **slots = calloc(workload.slot_count, sizeof *slots);
    if (!slots || cuCtxSetCurrent(context) != CUDA_SUCCESS)
        stop(EXIT_USAGE, "a thread cannot start");
    descend(FRAMES, slots);
    free(slots);
    return unused;
}

static void load_workload(const char *path)
{
    FILE *file = fopen(path, "rb");
    if (!file || fread(&workload, sizeof workload, 1, file) != 1)
        stop(EXIT_USAGE, "cannot read the workload");
    size_t count = workload.warm_count + workload.timed_count;
    operations = calloc(count, sizeof *operations);
    if (!operations || fread(operations, sizeof *operations, count, file) != count)
        stop(EXIT_USAGE, "the workload is cut short");
    fclose(file);
}

static void load_peer(const char *path)
{
    void *peer = dlopen(path, RTLD_NOW);
    if (!peer)
        stop(EXIT_USAGE, dlerror());
    allocate = dlsym(peer, "peer_alloc");
    release = dlsym(peer, "peer_free");
    if (cuInit(0) != CUDA_SUCCESS || cuDevicePrimaryCtxRetain(&context, 0) != CUDA_SUCCESS ||
        cuCtxSetCurrent(context) != CUDA_SUCCESS ||
        !((__typeof__(&peer_start))dlsym(peer, "peer_start"))())
        stop(EXIT_USAGE, "CUDA or the allocator does not start");
}

int main(int argc, char **argv)
{
    pthread_t threads[MAX_THREADS];
    unsigned thread_count = argc == 5 ? (unsigned)strtoul(argv[3], NULL, 10) : 0;
    if (!thread_count || thread_count > MAX_THREADS)
        stop(EXIT_USAGE, "usage: bench_drive PEER_LIBRARY WORKLOAD THREADS ROUNDS");
    rounds = (unsigned)strtoul(argv[4], NULL, 10);
    load_workload(argv[2]);
    load_peer(argv[1]);

    pthread_barrier_init(&together, NULL, thread_count);
    for (unsigned i = 0; i < thread_count; i++)
        if (pthread_create(&threads[i], NULL, run_thread, NULL) != 0)
            stop(EXIT_USAGE, "a thread cannot start");
    for (unsigned i = 0; i < thread_count; i++)
        pthread_join(threads[i], NULL);

    printf("{\"fastest_round_ns\": %" PRIu64, rounds ? fastest_ns : 0);
    if (CUALLOC_SIM(present))
        printf(", \"peak_reserved_bytes\": %" PRIu64 ", \"malloc_calls\": %" PRIu64
               ", \"map_calls\": %" PRIu64,
               CUALLOC_SIM(usage_of)(0).peak_bytes, CUALLOC_SIM(calls)("cuMemAlloc"),
               CUALLOC_SIM(calls)("cuMemMap"));
    puts("}");
    return EXIT_SUCCESS;
}
