/* Caps, and spilling to the host. Both are cualloc's own, and hold whether or not it caches. */
#include "case.h"

#define CAP (256 * MIB)
#define CAPPED .conf = "max_memory_mb:256"

static uint64_t reported_total_bytes(void)
{
    size_t free_bytes = 0, total_bytes = 0;
    OK(cuMemGetInfo(&free_bytes, &total_bytes));
    return total_bytes;
}

static void check_refused(size_t bytes)
{
    CUdeviceptr block = 0;
    RETURNS(cuMemAlloc(&block, bytes), CUDA_ERROR_OUT_OF_MEMORY);
}

CASE(a_cap_shows_in_the_memory_figures, PRELOAD, CAPPED)
{
    EQUAL(reported_total_bytes(), CAP);
    EQUAL(reported_free_bytes(), CAP);
    CUdeviceptr block = new_block(CAP / 4);
    BETWEEN(reported_free_bytes(), CAP - CAP / 4 - 20 * MIB, CAP - CAP / 4);
    OK(cuMemFree(block));
    OK(cuCtxSynchronize());
    EQUAL(reported_free_bytes(), CAP);
}

CASE(a_cap_refuses_what_is_over_it_and_nothing_else, PRELOAD | SPEAKS, CAPPED)
{
    check_refused(CAP + 1);
    warm_cache(CAP / 2, MEDIUM);
    CUdeviceptr all = new_block(CAP);
    check_refused(1);
    OK(cuMemFree(all));
    use_each_size();
    AT_MOST(statistic("reserved_bytes.all.peak"), CAP);
    AT_LEAST(times_said("Cause (cap)"), 1);
}

CASE(the_lower_of_two_caps_holds, PRELOAD | SPEAKS,
     .conf = "per_process_memory_fraction:0.02,max_memory_mb:100000")
{
    size_t device_bytes = 0;
    OK(cuDeviceTotalMem(&device_bytes, 0));
    uint64_t cap = reported_total_bytes();
    BETWEEN(cap, device_bytes / 50 - 2 * MIB, device_bytes / 50 + 1);
    new_block(cap / 2);
    check_refused(cap / 2 + 2 * MIB);
}

CASE(a_cap_covers_other_allocators, PRELOAD | SPEAKS, CAPPED)
{
    CUmemGenericAllocationHandle handle = 0, second = 0;
    CUmemAllocationProp memory = device_memory();
    CUdeviceptr block = 0;
    size_t pitch = 0;
    warm_cache(CAP / 2, 64 * MIB);
    OK(cuMemCreate(&handle, 200 * MIB, &memory, 0));
    check_refused(100 * MIB);
    RETURNS(cuMemCreate(&second, 100 * MIB, &memory, 0), CUDA_ERROR_OUT_OF_MEMORY);
    RETURNS(cuMemAllocAsync(&block, 100 * MIB, NULL), CUDA_ERROR_OUT_OF_MEMORY);
    RETURNS(cuMemAllocPitch(&block, &pitch, 64 * KIB, 1600, 4), CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemRelease(handle));
    new_block(200 * MIB);
}

CASE(a_cap_covers_all_contexts_of_a_device, PRELOAD | SPEAKS, CAPPED)
{
    new_block(160 * MIB);
    CUcontext second = new_context(0);
    check_refused(160 * MIB);
    new_block(64 * MIB);
    OK(cuCtxDestroy(second));
    new_block(80 * MIB);
}

static atomic_uint blocks_won;

static void *take_until_refused(void *context)
{
    OK(cuCtxSetCurrent(context));
    for (CUdeviceptr block = 0; cuMemAlloc(&block, CAP / 8) == CUDA_SUCCESS;)
        blocks_won++;
    return NULL;
}

CASE(racing_threads_cannot_overrun_a_cap, PRELOAD, .conf = "max_memory_mb:256,report:never")
{
    pthread_t threads[8];
    for (size_t i = 0; i < CUA_COUNT(threads); i++)
        threads[i] = start_thread(take_until_refused, current_context());
    for (size_t i = 0; i < CUA_COUNT(threads); i++)
        join_thread(threads[i]);
    EQUAL(blocks_won, 8);
}

/* A cap stands in for a full device where a case need not run alone. */
#define SPILLING .conf = "max_memory_mb:64,spill_to_host_mb:100"
#define TOO_LARGE (80 * MIB)

CASE(a_full_device_spills_to_pinned_host_memory, PRELOAD | WHOLE_DEVICE | SPEAKS,
     .conf = "spill_to_host_mb:200")
{
    leave_free(40 * MIB);
    for (unsigned char value = 1; value <= 2; value++) {
        CUdeviceptr block = painted_block(TOO_LARGE, value), base = 0;
        unsigned managed = 1;
        CHECK(holds(block, TOO_LARGE, value));
        OK(cuPointerGetAttribute(&managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, block));
        EQUAL(managed, 0);
        OK(cuMemGetAddressRange(&base, NULL, block + MIB));
        EQUAL(base, block);
    }
    EQUAL(times_said("from host memory"), 1);
    EQUAL(times_said("out of memory"), 0);
}

CASE(spilling_has_a_limit_that_frees_restore, PRELOAD | SPEAKS, SPILLING)
{
    for (int round = 0; round < 3; round++) {
        CUdeviceptr block = new_block(TOO_LARGE);
        check_refused(TOO_LARGE);
        RETURNS(cuMemFree(block + 512), CUDA_ERROR_INVALID_VALUE);
        OK(cuMemFree(block));
        RETURNS(cuMemFree(block), CUDA_ERROR_INVALID_VALUE);
    }
    new_block(TOO_LARGE);
    OK(cuDevicePrimaryCtxReset(0));
    use_device(0);
    new_block(TOO_LARGE);
}

CASE(a_spilled_block_outlives_the_work_that_uses_it, PRELOAD | SPEAKS, SPILLING)
{
    for (int stream_ordered = 0; stream_ordered < 2; stream_ordered++) {
        CUdeviceptr copy = painted_block(SMALL, 0), block = painted_block(TOO_LARGE, 7);
        gate door = closed_gate();
        OK(cuMemcpyDtoDAsync(copy, block, SMALL, door.stream));
        open_gate_soon(&door);
        OK(stream_ordered ? cuMemFreeAsync(block, door.stream) : cuMemFree(block));
        CUdeviceptr next = painted_block(TOO_LARGE, 8);
        finish_gate(&door);
        CHECK(holds(copy, SMALL, 7));
        OK(cuMemFree(next));
    }
}

CASE(free_async_of_a_spilled_block_does_not_wait, PRELOAD | SPEAKS, SPILLING)
{
    CUdeviceptr block = new_block(TOO_LARGE);
    gate door = closed_gate();
    OK(cuMemFreeAsync(block, door.stream));
    finish_gate(&door);
}

CASE(pytorch_is_refused_once_before_a_spill, PRELOAD | SPEAKS, SPILLING)
{
    __typeof__(&stand_in_alloc) from_pytorch =
        dlsym(load_stand_in("libc10_cuda.so"), "stand_in_alloc");
    CUdeviceptr block = 0;
    RETURNS(from_pytorch(cuMemAlloc, &block, TOO_LARGE + MIB), CUDA_ERROR_OUT_OF_MEMORY);
    for (int round = 0; round < 2; round++) {
        RETURNS(from_pytorch(cuMemAlloc, &block, TOO_LARGE), CUDA_ERROR_OUT_OF_MEMORY);
        OK(from_pytorch(cuMemAlloc, &block, TOO_LARGE));
        OK(cuMemFree(block));
    }
    new_block(TOO_LARGE); /* other libraries do not ask twice */
}
