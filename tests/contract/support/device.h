/* device.h: short ways to use a GPU, real or simulated. Any call that should work is checked. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/units.h"
#include "cualloc/cualloc.h"
#include "sim/control.h"
#include "support/check.h"

#define KIB CUA_KIB
#define MIB CUA_MIB
#define GIB CUA_GIB

/* One size from each of cualloc's classes: two that share segments, and a whole allocation. */
#define SMALL (48 * KIB)
#define MEDIUM (3 * MIB)
#define LARGE (40 * MIB)
#define EACH_SIZE(bytes)                                                       \
    for (size_t bytes = SMALL; (bytes); (bytes) = (bytes) == SMALL    ? MEDIUM \
                                                  : (bytes) == MEDIUM ? LARGE  \
                                                                      : 0)

/* What the driver may take or give back by itself between two readings of free memory. */
#define DRIFT (32 * MIB)

/* Looks `name` up in `library` alone, with glibc's own dlsym. */
void *unhooked_symbol(const char *library, const char *name);

/* The driver's own function, whether or not cualloc is loaded: DRIVER(cuMemFree)(block). Where
 * NVIDIA documents no answer, a test asks the driver the same question and compares. */
#define SYMBOL_NAME(function) #function
#define DRIVER(function) \
    ((__typeof__(&(function)))unhooked_symbol("libcuda.so.1", SYMBOL_NAME(function)))

/* A function of cualloc.h, or NULL without the preload: CUALLOC(trim)(0). */
#define CUALLOC(name) ((__typeof__(&cualloc_##name))dlsym(RTLD_DEFAULT, "cualloc_" #name))

/* cualloc's statistics for the current device. */
uint64_t statistic(const char *name);
uint64_t live_bytes(void);
uint64_t reserved_bytes(void);
uint64_t driver_allocations(void);

/* Retains the device's primary context and makes it current. */
CUcontext use_device(CUdevice device);
CUcontext current_context(void);
CUcontext new_context(CUdevice device);

/* A stream that does not wait for the legacy stream. */
CUstream new_stream(void);

CUdeviceptr new_block(size_t bytes);

/* Write and check a small block whole, and of a larger one a stripe in every page and at each end.
 * Both return when their work is done, and wait for no other stream. */
void paint(CUdeviceptr block, size_t bytes, unsigned char value);
bool holds(CUdeviceptr block, size_t bytes, unsigned char value);
CUdeviceptr painted_block(size_t bytes, unsigned char value);

/* Allocates, paints, checks and frees a block of each size. */
void use_each_size(void);

/* Whether cuMemGetAddressRange knows the address. */
bool is_allocated(CUdeviceptr address);

/* Free memory as the driver has it, and as the program is told. */
uint64_t driver_free_bytes(void);
uint64_t reported_free_bytes(void);

/* Takes memory, unseen by cualloc, until the device has about `bytes` free. */
void leave_free(uint64_t bytes);

/* Allocates `total_bytes` in blocks of `block_bytes`, then frees them all. */
void warm_cache(uint64_t total_bytes, size_t block_bytes);

/* Physical memory on device 0, for cuMemCreate. */
CUmemAllocationProp device_memory(void);

pthread_t start_thread(void *(*body)(void *), void *argument);
void join_thread(pthread_t thread);

/* A stream of the current context whose work cannot start until the host opens the gate. It stands
 * for a long kernel, or for one that waits for the host. */
typedef struct {
    CUstream stream;
    atomic_uint *word;
    pthread_t opener;
    bool has_opener;
} gate;

gate closed_gate(void);
gate closed_gate_on(CUstream stream);
bool gate_is_open(const gate *door);

/* Opens it from another thread in a moment, so that this one may wait for the device. */
void open_gate_soon(gate *door);

/* Opens it, if it is still closed, and waits for the stream. */
void finish_gate(gate *door);
