/* pytorch.h: what PyTorch's caching allocator tells its profiler. Hold no lock. Both calls keep
 * errno, and do nothing for a device on which the monitor has seen no CUDA call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "monitor/monitor.h"

/* A block was handed out or, if `bytes` is negative, taken back. `reserved_bytes` is PyTorch's own
 * total for the device. */
void cua_pytorch_tensor(int ordinal, uint64_t addr, int64_t bytes, uint64_t reserved_bytes);

/* PyTorch has given up on a request and is about to raise OutOfMemoryError. */
void cua_pytorch_out_of_memory(int ordinal, uint64_t bytes);

/* Whether this refusal, on the calling thread, went to PyTorch's allocator. That empties its cache
 * and asks again, and calls the function above if it fails for good. */
bool cua_pytorch_will_retry(cua_account *account, const cua_refusal *refusal);

/* Notices that PyTorch has been loaded. It takes the loader's lock. */
void cua_pytorch_look(void);

/* The ledger's receiver for the stack that this thread has just captured. Only PyTorch has modules;
 * they tell steps from layers also when its cache is off. Any lock may be held. */
cua_receiver cua_pytorch_receiver(void);

#define CUA_PYTORCH_SMALL_SEGMENT_BYTES (UINT64_C(2) << 20)

/* The size of segment that PyTorch asks for when no cached block fits a request. */
uint64_t cua_pytorch_segment_for(uint64_t bytes);
