/* attempt.h: a call that takes device memory straight from the driver. It is held to the cap, tried
 * again after the pools have made room, recorded, and reported if it fails:
 *
 *     cua_attempt attempt = cua_attempt_in(context, CUA_VIA_MANAGED, "cuMemAllocManaged", bytes);
 *     while (cua_attempt_next(&attempt))
 *         attempt.result = cua_libcuda.MemAllocManaged(addr, bytes, flags);
 *     return cua_attempt_end(&attempt, addr);
 *
 * Hold no lock. */
#pragma once

#include "runtime/context.h"

typedef struct {
    CUresult result;
    cua_refusal request;
    cua_gpu *gpu;     /* NULL if unknown: the call is then made once, as it is */
    uint64_t context; /* the serial of the context whose end frees the memory, or 0 */
    uint64_t promised_bytes, releases_seen, start_ns, driver_ns;
    unsigned tries;
} cua_attempt;

/* `call` is a string literal, and `bytes` may be CUA_UNKNOWN. */
cua_attempt cua_attempt_on(cua_gpu *gpu, cua_via via, const char *call, uint64_t bytes);
cua_attempt cua_attempt_in(const cua_context *context, cua_via via, const char *call,
                           uint64_t bytes);

/* Whether no trim could make room. A trim waits for the device, so it is not tried in vain. */
static inline bool cua_attempt_is_hopeless(const cua_gpu *gpu, uint64_t bytes)
{
    return bytes != CUA_UNKNOWN && bytes > gpu->account->card.total_bytes;
}

/* Whether to make the call, or to make it again. */
bool cua_attempt_next(cua_attempt *attempt);

/* Records a success under *key, unless `key` is NULL, and returns the result. */
CUresult cua_attempt_end(cua_attempt *attempt, const CUdeviceptr *key);

/* The same, but leaves it to the caller to report a refusal. */
CUresult cua_attempt_settle(cua_attempt *attempt, const CUdeviceptr *key);

/* Reports the refusal and returns CUDA_ERROR_OUT_OF_MEMORY. */
CUresult cua_attempt_refuse(cua_account *account, const cua_refusal *request);

/* A call that frees such memory: begin before it, and end with its result. */
typedef struct {
    cua_watched watched;
    uint64_t ticket; /* 0 if the memory is not on record */
    uint64_t start_ns;
} cua_release;

cua_release cua_release_begin(cua_via via, uint64_t key);
CUresult cua_release_end(const cua_release *release, CUresult result);
