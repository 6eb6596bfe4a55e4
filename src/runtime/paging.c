#include "runtime/paging.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/units.h"
#include "runtime/backing.h"
#include "runtime/company.h"
#include "runtime/leftover.h"
#include "runtime/scope.h"

/* One bit for each device that the process has used. */
static _Atomic uint64_t devices_used;

/* Runs a VMM call in relaxed capture mode. It needs no context, so it works after a reset too. */
#define RELAXED(result, call)                    \
    do {                                         \
        cua_scope scope;                         \
        (result) = cua_scope_open(&scope, NULL); \
        if ((result) == CUDA_SUCCESS) {          \
            (result) = cua_libcuda.call;         \
            cua_scope_close(&scope);             \
        }                                        \
    } while (0)

static cua_status reserve(cua_device *device, uint64_t bytes, uint64_t *addr)
{
    CUdeviceptr base = 0;
    CUresult result;
    RELAXED(result, MemAddressReserve(&base, bytes, device->granule_bytes, 0, 0));
    *addr = base;
    return cua_backing_status(result);
}

static void unreserve(cua_device *device, uint64_t addr, uint64_t bytes)
{
    CUresult result;
    (void)device;
    RELAXED(result, MemAddressFree(addr, bytes));
}

static cua_status create(cua_device *device, uint64_t bytes, uint64_t *handle)
{
    cua_context *context = cua_backing_context(device);
    if (!cua_gpu_promise(context->gpu, bytes))
        return CUA_OVER_CAP;
    CUmemGenericAllocationHandle made = 0;
    CUresult result;
    uint64_t start_ns = cua_now_ns();
    RELAXED(result, MemCreate(&made, bytes, &context->vmm.properties, 0));
    context->gpu->promised_bytes -= bytes;
    if (result == CUDA_SUCCESS)
        cua_backing_grew(context, bytes, cua_now_ns() - start_ns);
    *handle = made;
    return cua_backing_status(result);
}

static void destroy(cua_device *device, uint64_t handle, uint64_t bytes)
{
    cua_context *context = cua_backing_context(device);
    uint64_t start_ns = cua_now_ns();
    cua_leftover_release(CUA_LEFTOVER_PAGES, context, handle);
    cua_backing_shrank(context, bytes, cua_now_ns() - start_ns);
}

static cua_status map(cua_device *device, uint64_t addr, uint64_t bytes, uint64_t handle)
{
    cua_mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return CUA_NO_HOST_MEMORY;
    CUresult result;
    RELAXED(result, MemMap(addr, bytes, 0, handle, 0));
    if (result != CUDA_SUCCESS) {
        free(mapping);
        return cua_backing_status(result);
    }
    *mapping = (cua_mapping){{.base = addr, .bytes = bytes}, handle};
    cua_ranges_insert(&cua_backing_context(device)->mappings, &mapping->range);
    cua_thread.grew = true;
    return CUA_OK;
}

static CUresult grant_to_peers(const cua_context *context, uint64_t addr, uint64_t bytes)
{
    CUresult result = CUDA_SUCCESS;
    uint64_t peers = devices_used & ~(UINT64_C(1) << context->ordinal);
    for (; peers && result == CUDA_SUCCESS; peers &= peers - 1) {
        CUdevice peer = __builtin_ctzll(peers);
        int reachable = 0;
        result = cua_libcuda.DeviceCanAccessPeer(&reachable, peer, context->ordinal);
        if (result == CUDA_SUCCESS && reachable)
            result = cua_vmm_grant(peer, addr, bytes);
    }
    return result;
}

static cua_status set_access(cua_device *device, uint64_t addr, uint64_t bytes)
{
    cua_context *context = cua_backing_context(device);
    cua_scope scope;
    uint64_t start_ns = cua_now_ns();
    CUresult result = cua_scope_open(&scope, NULL);
    if (result == CUDA_SUCCESS) {
        result = cua_vmm_grant(context->ordinal, addr, bytes);
        if (result == CUDA_SUCCESS)
            result = grant_to_peers(context, addr, bytes);
        cua_scope_close(&scope);
    }
    cua_thread.driver_ns += cua_now_ns() - start_ns;
    return cua_backing_status(result);
}

static cua_status unmap(cua_device *device, uint64_t addr, uint64_t bytes)
{
    cua_context *context = cua_backing_context(device);
    CUresult result;
    RELAXED(result, MemUnmap(addr, bytes));
    if (result != CUDA_SUCCESS && !context->dead)
        return cua_backing_status(result);
    for (cua_range *range;
         (range = cua_ranges_from(&context->mappings, addr)) && range->base < addr + bytes;) {
        cua_ranges_remove(&context->mappings, range);
        free(CUA_CONTAINER(range, cua_mapping, range));
    }
    return CUA_OK;
}

static bool several(uint64_t devices)
{
    return (devices & (devices - 1)) != 0;
}

void cua_paging_init(cua_context *context)
{
    static const cua_device_paging calls = {reserve, unreserve,  create, destroy,
                                            map,     set_access, unmap};
    cua_scope scope;
    if (!cua_process.config.expandable_segments || several(devices_used) || !cua_company_review() ||
        cua_scope_open(&scope, NULL) != CUDA_SUCCESS)
        return;
    CUresult result = cua_vmm_probe(context->ordinal, &context->vmm);
    cua_scope_close(&scope);
    if (result != CUDA_SUCCESS) {
        CUA_LOG_ONCE(
            "expandable_segments is off: virtual memory management does not work on GPU %d "
            "(CUDA error %d), so requests come from segments",
            context->ordinal, result);
        return;
    }
    context->device.paging = &calls;
    context->device.granule_bytes = context->vmm.granule_bytes;
}

static void open_to_peers(cua_context *context)
{
    cua_scope scope;
    CUresult result = cua_scope_open(&scope, NULL);
    if (result == CUDA_SUCCESS) {
        for (cua_range *range = cua_ranges_from(&context->mappings, 0);
             range && result == CUDA_SUCCESS;
             range = cua_ranges_from(&context->mappings, range->base + range->bytes))
            result = grant_to_peers(context, range->base, range->bytes);
        cua_scope_close(&scope);
    }
    if (result != CUDA_SUCCESS)
        cua_log("other GPUs cannot be given access to the pages of GPU %d (CUDA error %d); run "
                "without expandable_segments",
                context->ordinal, result);
}

void cua_paging_note_device(CUdevice device)
{
    if (!cua_process.config.expandable_segments || device < 0 || device >= CUA_MAX_DEVICES)
        return;
    uint64_t bit = UINT64_C(1) << device, before = atomic_fetch_or(&devices_used, bit);
    if (!before || before & bit || !cua_company_review())
        return;
    CUA_LOG_ONCE("this process uses a second GPU, so new requests come from segments in spite of "
                 "expandable_segments");
    for (cua_context *context = cua_contexts; context; context = context->next) {
        if (cua_context_lock(context)) {
            cua_pool_stop_paging(context->pool);
            open_to_peers(context);
            cua_context_unlock(context);
        }
    }
}
