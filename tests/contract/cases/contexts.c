/* Memory belongs to a context, and ends with it. */
#include "case.h"

static CUcontext owner_of(CUdeviceptr block)
{
    CUcontext context = NULL;
    OK(cuPointerGetAttribute(&context, CU_POINTER_ATTRIBUTE_CONTEXT, block));
    return context;
}

static bool primary_is_active(void)
{
    unsigned flags = 0;
    int active = 0;
    OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
    return active;
}

/* Leaves live, idle and fenced memory behind, and returns one of the live blocks. */
static CUdeviceptr leave_memory_behind(void)
{
    new_block(256 * MIB);
    warm_cache(128 * MIB, MEDIUM);
    OK(cuMemFreeAsync(new_block(LARGE), new_stream()));
    return new_block(SMALL);
}

static void check_fresh_start(CUdeviceptr stale, uint64_t free_before)
{
    AT_LEAST(driver_free_bytes(), free_before - DRIFT);
    CHECK(!is_allocated(stale));
    RETURNS(cuMemFree(stale), CUDA_ERROR_INVALID_VALUE);
    if (way_has(PRELOAD))
        EQUAL(live_bytes() + reserved_bytes(), 0);
    use_each_size();
}

CASE(a_reset_frees_everything, WHOLE_DEVICE)
{
    uint64_t free_before = driver_free_bytes();
    CUdeviceptr stale = leave_memory_behind();
    OK(cuDevicePrimaryCtxReset(0));
    use_device(0);
    check_fresh_start(stale, free_before);
}

/* This is the form that the CUDA runtime calls. */
CASE(a_reset_by_the_old_entry_point_frees_everything, WHOLE_DEVICE)
{
    CUresult (*reset)(CUdevice) =
        dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuDevicePrimaryCtxReset");
    uint64_t free_before = driver_free_bytes();
    CUdeviceptr stale = leave_memory_behind();
    OK(reset(0));
    use_device(0);
    check_fresh_start(stale, free_before);
}

CASE(the_last_release_frees_everything, WHOLE_DEVICE)
{
    uint64_t free_before = driver_free_bytes();
    CUdeviceptr stale = leave_memory_behind();
    OK(cuDevicePrimaryCtxRelease(0));
    CHECK(!primary_is_active());
    use_device(0);
    check_fresh_start(stale, free_before);
}

CASE(destroying_a_context_frees_everything, WHOLE_DEVICE)
{
    uint64_t free_before = driver_free_bytes();
    CUcontext context = new_context(0);
    CUdeviceptr stale = leave_memory_behind();
    OK(cuCtxDestroy(context));
    check_fresh_start(stale, free_before);
}

CASE(a_release_that_is_not_the_last_frees_nothing, ALWAYS)
{
    use_device(0);
    CUdeviceptr block = painted_block(SMALL, 6);
    OK(cuDevicePrimaryCtxRelease(0));
    use_each_size();
    CHECK(holds(block, SMALL, 6));
    OK(cuMemFree(block));
}

CASE(a_reused_context_handle_inherits_nothing, ALWAYS, .env = "CUALLOC_SIM_REUSE=1")
{
    for (int round = 0; round < 3; round++) {
        CUcontext context = new_context(0);
        use_each_size();
        new_block(SMALL);
        OK(cuCtxDestroy(context));
    }
}

CASE(contexts_on_one_device_share_no_memory, ALWAYS)
{
    CUcontext primary = current_context();
    use_each_size();
    CUcontext second = new_context(0);
    EACH_SIZE (bytes) {
        CUdeviceptr block = new_block(bytes);
        CHECK(owner_of(block) == second);
        OK(cuMemFree(block));
    }

    OK(cuCtxSetCurrent(primary));
    CUdeviceptr kept = painted_block(SMALL, 6);
    CHECK(owner_of(kept) == primary);
    OK(cuCtxDestroy(second));
    CHECK(holds(kept, SMALL, 6));
    OK(cuMemFree(kept));
}

CASE(a_reset_spares_other_contexts, ALWAYS)
{
    use_each_size();
    new_context(0);
    CUdeviceptr kept = painted_block(SMALL, 6);
    OK(cuDevicePrimaryCtxReset(0));
    use_each_size();
    CHECK(holds(kept, SMALL, 6));
    OK(cuMemFree(kept));
}

CASE(one_contexts_idle_memory_does_not_starve_another, WHOLE_DEVICE)
{
    CUcontext primary = current_context(), second = new_context(0);
    leave_free(384 * MIB);
    warm_cache(256 * MIB, 64 * MIB);
    OK(cuCtxSetCurrent(primary));
    new_block(300 * MIB);
    OK(cuCtxDestroy(second));
}

CASE(each_device_serves_its_own_memory, TWO_DEVICES | SPEAKS)
{
    for (int round = 0; round < 4; round++) {
        CUcontext context = use_device(round % 2);
        EACH_SIZE (bytes) {
            CUdeviceptr block = painted_block(bytes, 1);
            int ordinal = -1;
            OK(cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, block));
            EQUAL(ordinal, round % 2);
            CHECK(owner_of(block) == context);
            OK(cuMemFree(block));
        }
    }
}

CASE(a_peer_that_is_gone_is_not_waited_for, TWO_DEVICES | SPEAKS)
{
    CUcontext owner = current_context();
    CUdeviceptr block = new_block(SMALL);
    use_device(1);
    OK(cuCtxEnablePeerAccess(owner, 0));
    OK(cuDevicePrimaryCtxReset(1));
    OK(cuCtxSetCurrent(owner));
    OK(cuMemFree(block));
    use_each_size();
}

CASE(a_former_peer_is_not_waited_for, TWO_DEVICES | NEW_DRIVER | SPEAKS)
{
    CUcontext owner = current_context();
    CUdeviceptr block = new_block(SMALL);
    CUcontext peer = use_device(1);
    OK(cuCtxEnablePeerAccess(owner, 0));
    OK(cuCtxDisablePeerAccess(owner));
    gate door = closed_gate();
    OK(cuCtxSetCurrent(owner));
    OK(cuMemFree(block));
    OK(cuCtxSetCurrent(peer));
    finish_gate(&door);
}

CASE(calls_before_cuinit_give_the_drivers_codes, COLD)
{
    CUdeviceptr block = 0;
    size_t bytes = 0;
    int count = 0;
    RETURNS(cuMemAlloc(&block, SMALL), CUDA_ERROR_NOT_INITIALIZED);
    RETURNS(cuMemFree(512), CUDA_ERROR_NOT_INITIALIZED);
    RETURNS(cuMemGetInfo(&bytes, &bytes), CUDA_ERROR_NOT_INITIALIZED);
    RETURNS(cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED);
    use_device(0);
    use_each_size();
}

CASE(no_context_gets_nothing_from_the_cache, ALWAYS)
{
    CUdeviceptr block = 0;
    size_t bytes = 0;
    use_each_size();
    OK(cuCtxSetCurrent(NULL));
    RETURNS(cuMemAlloc(&block, SMALL), CUDA_ERROR_INVALID_CONTEXT);
    RETURNS(cuMemAllocPitch(&block, &bytes, 8, 8, 4), CUDA_ERROR_INVALID_CONTEXT);
    RETURNS(cuMemGetInfo(&bytes, &bytes), CUDA_ERROR_INVALID_CONTEXT);
}

CASE(a_free_with_no_context_gives_the_drivers_code, ALWAYS)
{
    CUdeviceptr block = new_block(SMALL), native = 0;
    OK(DRIVER(cuMemAlloc)(&native, SMALL));
    OK(cuCtxSetCurrent(NULL));
    RETURNS(cuMemFree(block), DRIVER(cuMemFree)(native));
    CHECK(current_context() == NULL);
}

static void *destroy_context(void *context)
{
    OK(cuCtxDestroy(context));
    return NULL;
}

static void check_dead_context(CUdeviceptr stale, CUdeviceptr stale_native)
{
    CUdeviceptr block = 0;
    CUresult refusal = DRIVER(cuMemAlloc)(&block, SMALL);
    CHECK(refusal != CUDA_SUCCESS);
    RETURNS(cuMemAlloc(&block, SMALL), refusal);
    RETURNS(cuMemFree(stale), DRIVER(cuMemFree)(stale_native));
}

CASE(a_destroyed_context_gets_nothing_from_the_cache, ALWAYS)
{
    CUcontext context = new_context(0);
    CUdeviceptr stale = new_block(SMALL), native = 0;
    OK(DRIVER(cuMemAlloc)(&native, SMALL));
    use_each_size();
    join_thread(start_thread(destroy_context, context));
    check_dead_context(stale, native);
}

CASE(a_reset_context_gets_nothing_until_it_is_retained, SIMULATOR)
{
    CUdeviceptr stale = new_block(SMALL), native = 0;
    OK(DRIVER(cuMemAlloc)(&native, SMALL));
    use_each_size();
    OK(cuDevicePrimaryCtxReset(0));
    check_dead_context(stale, native);
    CHECK(!primary_is_active());
}

CASE(a_call_between_resets_hides_neither, ALWAYS)
{
    for (int round = 0; round < 3; round++) {
        CUdeviceptr block = 0;
        use_each_size();
        OK(cuDevicePrimaryCtxReset(0));
        (void)cuMemAlloc(&block, SMALL);
        use_device(0);
    }
}

CASE(a_failed_reset_loses_nothing, SIMULATOR)
{
    CUdeviceptr block = painted_block(SMALL, 6);
    CUALLOC_SIM(fail)("cuDevicePrimaryCtxReset", 1, false, CUDA_ERROR_UNKNOWN);
    RETURNS(cuDevicePrimaryCtxReset(0), CUDA_ERROR_UNKNOWN);
    use_each_size();
    CHECK(holds(block, SMALL, 6));
    OK(cuMemFree(block));
}

CASE(the_idle_timer_survives_resets, SIMULATOR, .conf = "release_after_ms:1")
{
    for (unsigned round = 0; round < 100; round++) {
        warm_cache(4 * LARGE, LARGE);
        pause_ms(round % 4);
        OK(cuDevicePrimaryCtxReset(0));
        use_device(0);
    }
    cualloc_sim_usage usage = CUALLOC_SIM(usage_of)(0);
    EQUAL(usage.held_bytes + usage.reservations + usage.events, 0);
}

#if CUDA_VERSION >= 12040
static CUgreenCtx use_green_context(void)
{
    CUdevResource all;
    CUdevResourceDesc description = NULL;
    CUgreenCtx green = NULL;
    CUcontext context = NULL;
    OK(cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM));
    OK(cuDevResourceGenerateDesc(&description, &all, 1));
    OK(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    OK(cuCtxFromGreenCtx(&context, green));
    OK(cuCtxSetCurrent(context));
    return green;
}

/* `worker` queues a write to a block that `freer` then frees. */
static void check_wait_across(CUcontext worker, CUcontext freer)
{
    OK(cuCtxSetCurrent(freer));
    CUdeviceptr block = new_block(LARGE);
    OK(cuCtxSetCurrent(worker));
    gate door = closed_gate();
    OK(cuMemsetD8Async(block, 1, SMALL, door.stream));
    open_gate_soon(&door);

    OK(cuCtxSetCurrent(freer));
    OK(cuMemFree(block));
    CUdeviceptr next = painted_block(LARGE, 2);
    finish_gate(&door);
    CHECK(holds(next, LARGE, 2));
}

CASE(a_free_waits_across_green_contexts, NEW_DRIVER)
{
    CUcontext primary = current_context();
    use_green_context();
    CUcontext green = current_context();
    check_wait_across(green, primary);
    check_wait_across(primary, green);
}

CASE(a_green_context_shares_the_primarys_pool, NEW_DRIVER | CACHE)
{
    CUcontext primary = current_context();
    use_each_size();
    OK(cuCtxSynchronize());
    uint64_t before = driver_allocations();
    CUgreenCtx green = use_green_context();
    CUdeviceptr block = painted_block(LARGE, 6);
    EQUAL(driver_allocations(), before);

    OK(cuCtxSetCurrent(primary));
    OK(cuGreenCtxDestroy(green));
    CHECK(holds(block, LARGE, 6));
    OK(cuMemFree(block));
}

CASE(a_green_context_can_be_the_last_release, NEW_DRIVER | WHOLE_DEVICE)
{
    uint64_t free_before = driver_free_bytes();
    CUgreenCtx green = use_green_context();
    OK(cuDevicePrimaryCtxRelease(0));
    CUdeviceptr stale = leave_memory_behind();
    OK(cuGreenCtxDestroy(green));
    CHECK(!primary_is_active());
    use_device(0);
    check_fresh_start(stale, free_before);
}
#endif
