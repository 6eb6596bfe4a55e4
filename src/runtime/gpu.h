/* gpu.h: what all the contexts on one device share: its account, its cap, and making room on it. */
#pragma once

#include "core/pool.h"
#include "driver/libcuda.h"
#include "monitor/monitor.h"

/* It lives for good. The account's lock guards the fields that change. */
typedef struct {
    cua_account *account;
    uint64_t promised_bytes; /* counted against the cap while the driver is being asked */
    unsigned releasing;      /* calls that are giving memory back, to a pool or the driver */
    uint64_t releases;       /* and those that have finished */
    cua_pool_stats ended;    /* of the pools whose contexts are gone */
} cua_gpu;

/* Returns NULL if the driver will not describe the device, or without host memory. Hold no lock. */
cua_gpu *cua_gpu_open(CUdevice device);
cua_gpu *cua_gpu_find(int ordinal);

/* Counts `bytes` against the cap until the caller subtracts them from promised_bytes, or returns
 * false if they do not fit. The caller holds the lock. */
bool cua_gpu_promise(cua_gpu *gpu, uint64_t bytes);

/* Gives back all that the pools on this device can, waiting for the device if need be. Returns the
 * bytes. Hold no lock. */
uint64_t cua_gpu_trim(cua_gpu *gpu);

/* After a refusal: trims, and returns whether memory has come back, through any thread,
 * since `releases` had the value *seen, which it updates. Hold no lock. */
bool cua_gpu_make_room(cua_gpu *gpu, uint64_t *seen);

/* Threads that keep freeing could otherwise keep a hopeless request trying for ever. */
enum {
    CUA_MAX_RETRIES = 8
};
