#include "runtime/gpu.h"

#include <string.h>

#include "base/units.h"
#include "runtime/context.h"
#include "runtime/handlers.h"
#include "runtime/leftover.h"
#include "runtime/pending.h"
#include "runtime/spill.h"

static cua_gpu gpus[CUA_MAX_DEVICES];
static atomic_bool opened[CUA_MAX_DEVICES];

cua_gpu *cua_gpu_find(int ordinal)
{
    return ordinal >= 0 && ordinal < CUA_MAX_DEVICES && opened[ordinal] ? &gpus[ordinal] : NULL;
}

static bool describe(CUdevice device, cua_card *card)
{
    size_t total_bytes;
    CUuuid uuid = {0};
    if (cua_libcuda.DeviceTotalMem_v2(&total_bytes, device) != CUDA_SUCCESS)
        return false;
    *card = (cua_card){.total_bytes = total_bytes,
                       .cap_bytes = cua_config_cap_bytes(&cua_process.config, total_bytes),
                       .simulated = cua_libcuda.simulated};
    cua_libcuda.DeviceGetName(card->name, sizeof card->name - 1, device);
    if (cua_libcuda.DeviceGetUuid_v2(&uuid, device) != CUDA_SUCCESS)
        cua_libcuda.DeviceGetUuid(&uuid, device);
    memcpy(card->uuid, uuid.bytes, sizeof card->uuid);
    return true;
}

cua_gpu *cua_gpu_open(CUdevice device)
{
    cua_card card;
    if (device < 0 || device >= CUA_MAX_DEVICES || opened[device] || !describe(device, &card))
        return cua_gpu_find(device);
    cua_account *account = cua_account_open(device, &card);
    if (!account)
        return NULL;
    cua_lock_take(&account->lock);
    if (!opened[device]) {
        gpus[device].account = account;
        opened[device] = true;
    }
    cua_lock_drop(&account->lock);
    return &gpus[device];
}

static uint64_t room_under_cap(const cua_gpu *gpu, uint64_t idle_bytes)
{
    uint64_t charged_bytes = cua_account_charged_bytes(gpu->account) + gpu->promised_bytes;
    return cua_less(gpu->account->card.cap_bytes, cua_less(charged_bytes, idle_bytes));
}

bool cua_gpu_promise(cua_gpu *gpu, uint64_t bytes)
{
    if (gpu->account->card.cap_bytes != CUA_NEVER && bytes > room_under_cap(gpu, 0))
        return false;
    gpu->promised_bytes += bytes;
    return true;
}

uint64_t cua_gpu_trim(cua_gpu *gpu)
{
    uint64_t bytes = 0;
    cua_leftover_retry();
    cua_spill_settle();
    for (cua_context *context = cua_contexts; context; context = context->next) {
        if (context->gpu != gpu || !cua_context_visit(context))
            continue;
        cua_pending_settle(context, CUA_RELEASE_WAITING);
        bytes += cua_pool_trim(context->pool, UINT64_MAX, CUA_RELEASE_WAITING);
        cua_context_end_visit(context);
    }
    return bytes;
}

bool cua_gpu_make_room(cua_gpu *gpu, uint64_t *seen)
{
    cua_lock *lock = &gpu->account->lock;
    cua_gpu_trim(gpu);
    cua_lock_take(lock);
    /* The program cannot know that another thread of ours has memory on its way back. */
    while (gpu->releasing && gpu->releases == *seen) {
        cua_lock_drop(lock);
        cua_process_pause();
        cua_lock_take(lock);
    }
    bool progress = gpu->releases != *seen;
    *seen = gpu->releases;
    cua_lock_drop(lock);
    return progress;
}

/* What a trim would give back. The caller holds the lock. */
static uint64_t releasable_bytes(const cua_gpu *gpu)
{
    uint64_t bytes = 0;
    for (cua_context *context = cua_contexts; context; context = context->next) {
        if (context->gpu == gpu && !context->dead) {
            cua_pool_stats stats;
            cua_pending_poll(context);
            cua_pool_read_stats(context->pool, &stats);
            bytes += stats.releasable_bytes + cua_pending_releasable_bytes(context);
        }
    }
    return bytes;
}

CUresult cua_on_MemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    cua_context *context = cua_context_current();
    if (!context)
        return cua_libcuda.MemGetInfo_v2(free_bytes, total_bytes);

    /* Under the lock, so that no memory is counted both in the cache and with the driver. */
    cua_gpu *gpu = context->gpu;
    cua_lock_take(&gpu->account->lock);
    CUresult result = cua_libcuda.MemGetInfo_v2(free_bytes, total_bytes);
    if (result == CUDA_SUCCESS && free_bytes) {
        uint64_t idle_bytes = releasable_bytes(gpu);
        *free_bytes = cua_min(cua_min(*free_bytes + idle_bytes, gpu->account->card.total_bytes),
                              room_under_cap(gpu, idle_bytes));
    }
    if (result == CUDA_SUCCESS && total_bytes)
        *total_bytes = cua_min(*total_bytes, gpu->account->card.cap_bytes);
    cua_lock_drop(&gpu->account->lock);
    return result;
}
