/* Many threads allocate, check and free on nearly full simulated devices.
 *
 * usage: stress OPERATIONS [SEED]
 *
 * An operation is an allocation or a free. Each block carries a number of its own at both ends and
 * at places between, which are checked before it is freed. Blocks pass between threads, and so
 * between devices. Some are freed with a write still queued, which a cache that reuses them too
 * soon would let reach the next owner. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/device.h"

enum {
    THREADS = 32,
    MOST_DEVICES = 4,
    OWN_SLOTS = 24,
    SHARED_SLOTS = 16,
    STAMPS = 4
};

typedef struct {
    CUdeviceptr address;
    uint64_t words, number;
    int device;
} block;

typedef struct {
    uint64_t random, operations, refusals;
    int device;
    CUstream stream;
    block *slots[OWN_SLOTS];
} worker;

static uint64_t operations_per_thread;
static int device_count;
static CUcontext contexts[MOST_DEVICES];
static block *_Atomic shared[SHARED_SLOTS];
static __typeof__(&cualloc_sim_read) read_device;
static __typeof__(&cualloc_sim_write) write_device;

static uint64_t next_random(worker *self)
{
    self->random = self->random * 6364136223846793005u + 1442695040888963407u;
    return self->random >> 24;
}

/* Mostly small, with enough of the other classes to fill the device now and then. */
static uint64_t random_words(worker *self)
{
    uint64_t kind = next_random(self) % 256;
    uint64_t most_bytes = kind < 180   ? 8 * KIB
                          : kind < 240 ? MIB
                          : kind < 255 ? 12 * MIB
                                       : 96 * MIB;
    return 1 + next_random(self) % (most_bytes / sizeof(uint64_t));
}

static CUdeviceptr stamp_address(const block *held, unsigned index)
{
    return held->address + (held->words - 1) * index / (STAMPS - 1) * sizeof(uint64_t);
}

static block *allocate(worker *self)
{
    block made = {.words = random_words(self), .number = self->random, .device = self->device};
    CUresult result = cuMemAlloc(&made.address, made.words * sizeof(uint64_t));
    self->operations++;
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        self->refusals++;
        return NULL;
    }
    OK(result);
    for (unsigned i = 0; i < STAMPS; i++)
        CHECK(write_device(stamp_address(&made, i), &made.number, sizeof made.number));
    block *held = malloc(sizeof *held);
    CHECK(held);
    *held = made;
    return held;
}

static void check_and_free(worker *self, block *held)
{
    for (unsigned i = 0; i < STAMPS; i++) {
        uint64_t found = 0;
        CHECK(read_device(&found, stamp_address(held, i), sizeof found));
        EQUAL(found, held->number);
    }
    uint64_t kind = next_random(self) % 16;
    bool reachable = held->device / 2 == self->device / 2;
    if (kind < 3 && reachable)
        OK(cuMemsetD8Async(held->address, 0xBA, sizeof(uint64_t), self->stream));
    if (kind == 0 && held->device == self->device)
        OK(cuMemFreeAsync(held->address, self->stream));
    else
        OK(cuMemFree(held->address));
    self->operations++;
    free(held);
}

static void do_something_rare(worker *self, const block *held)
{
    CUdeviceptr base = 0;
    uint64_t kind = next_random(self) % 256;
    if (kind == 0 && CUALLOC(trim)) {
        CUALLOC(trim)(CUALLOC_ALL_DEVICES);
    } else if (kind < 64) {
        reported_free_bytes();
    } else if (held) {
        OK(cuMemGetAddressRange(&base, NULL, stamp_address(held, 1)));
        EQUAL(base, held->address);
    }
}

/* Whether the device fills by itself depends on scheduling, so each thread also makes sure of it.
 */
static void ask_for_the_whole_device(worker *self)
{
    size_t total_bytes = 0;
    CUdeviceptr all = 0, obstacle = 0;
    OK(cuDeviceTotalMem(&total_bytes, self->device));
    self->refusals++;
    if (cuMemAlloc(&obstacle, 1) != CUDA_SUCCESS)
        return;
    RETURNS(cuMemAlloc(&all, total_bytes), CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemFree(obstacle));
}

static void *work(void *argument)
{
    worker *self = argument;
    OK(cuCtxSetCurrent(contexts[self->device]));
    self->stream = new_stream();
    while (self->operations < operations_per_thread) {
        block **slot = &self->slots[next_random(self) % OWN_SLOTS];
        uint64_t kind = next_random(self) % 64;
        if (kind == 0) {
            do_something_rare(self, *slot);
        } else if (kind < 4) {
            *slot = atomic_exchange(&shared[next_random(self) % SHARED_SLOTS], *slot);
        } else if (*slot) {
            check_and_free(self, *slot);
            *slot = NULL;
        } else {
            *slot = allocate(self);
        }
    }
    ask_for_the_whole_device(self);
    for (size_t i = 0; i < OWN_SLOTS; i++)
        if (self->slots[i])
            check_and_free(self, self->slots[i]);
    return NULL;
}

/* Devices 0 and 1 are peers, and so are 2 and 3. */
static void start_devices(void)
{
    OK(cuInit(0));
    OK(cuDeviceGetCount(&device_count));
    BETWEEN(device_count, 1, MOST_DEVICES);
    for (int device = 0; device < device_count; device++)
        contexts[device] = use_device(device);
    for (int device = 0; device < device_count; device++) {
        OK(cuCtxSetCurrent(contexts[device]));
        if ((device ^ 1) < device_count)
            OK(cuCtxEnablePeerAccess(contexts[device ^ 1], 0));
    }
}

static void check_nothing_is_left(worker *last)
{
    OK(cuCtxSetCurrent(contexts[last->device]));
    for (size_t i = 0; i < SHARED_SLOTS; i++)
        if (shared[i])
            check_and_free(last, shared[i]);
    CUALLOC_SIM(run_queued)();
    if (CUALLOC(trim)) {
        EQUAL(CUALLOC(dump)("stress.json", NULL, 0), 0);
        CUALLOC(trim)(CUALLOC_ALL_DEVICES);
    }
    for (int device = 0; device < device_count; device++) {
        cualloc_sim_usage usage = CUALLOC_SIM(usage_of)(device);
        EQUAL(usage.illegal_accesses, 0);
        EQUAL(usage.held_bytes, 0);
    }
}

int main(int argc, char **argv)
{
    if (argc < 2 || !CUALLOC_SIM(present))
        FAIL("usage, on the simulator: stress OPERATIONS [SEED]");
    operations_per_thread = strtoull(argv[1], NULL, 10) / THREADS;
    uint64_t seed = argc > 2 ? strtoull(argv[2], NULL, 10) : 1;
    read_device = CUALLOC_SIM(read);
    write_device = CUALLOC_SIM(write);
    start_devices();

    static worker workers[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker){.random = seed * THREADS + i, .device = i % device_count};
        threads[i] = start_thread(work, &workers[i]);
    }
    uint64_t operations = 0, refusals = 0;
    for (int i = 0; i < THREADS; i++) {
        join_thread(threads[i]);
        operations += workers[i].operations;
        refusals += workers[i].refusals;
    }
    check_nothing_is_left(&workers[0]);
    printf("%" PRIu64 " operations, %" PRIu64 " refused, %d threads, %d devices, seed %" PRIu64
           "\n",
           operations, refusals, THREADS, device_count, seed);
    return EXIT_SUCCESS;
}
