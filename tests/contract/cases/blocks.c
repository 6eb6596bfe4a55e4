/* Allocating and freeing: what a block is, and the codes for each misuse. */
#include <errno.h>

#include "case.h"

static const size_t odd_sizes[] = {1,   255,     256,     511,      513,          4097,
                                   MIB, MIB + 1, 2 * MIB, 10 * MIB, 20 * MIB - 1, 20 * MIB + 1};

CASE(blocks_keep_their_own_bytes, ALWAYS)
{
    CUdeviceptr blocks[CUA_COUNT(odd_sizes)] = {0};
    for (size_t round = 0; round < 3; round++) {
        for (size_t i = round % 2; i < CUA_COUNT(blocks); i += round ? 2 : 1) {
            if (blocks[i])
                OK(cuMemFree(blocks[i]));
            blocks[i] = painted_block(odd_sizes[i], (unsigned char)(i + 1));
        }
        for (size_t i = 0; i < CUA_COUNT(blocks); i++)
            CHECK(holds(blocks[i], odd_sizes[i], (unsigned char)(i + 1)));
    }
}

CASE(blocks_are_aligned_for_textures, ALWAYS)
{
    int alignment = 0;
    OK(cuDeviceGetAttribute(&alignment, CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, 0));
    for (size_t i = 0; i < CUA_COUNT(odd_sizes); i++)
        EQUAL(new_block(odd_sizes[i]) % cua_max(512, (uint64_t)alignment), 0);
}

CASE(freed_blocks_are_served_again_without_the_driver, CACHE)
{
    use_each_size();
    uint64_t before = driver_allocations();
    AT_LEAST(before, 1);
    for (int round = 0; round < 5; round++) {
        OK(cuCtxSynchronize());
        use_each_size();
    }
    EQUAL(driver_allocations(), before);
}

CASE(pitch_is_the_drivers, ALWAYS)
{
    static const size_t widths[] = {1, 500, 512, 513, 70000};
    for (size_t i = 0; i < CUA_COUNT(widths); i++) {
        CUdeviceptr block = 0, native = 0;
        size_t pitch = 0, native_pitch = 0, rows = 37;
        OK(cuMemAllocPitch(&block, &pitch, widths[i], rows, 4));
        OK(DRIVER(cuMemAllocPitch)(&native, &native_pitch, widths[i], rows, 4));
        EQUAL(pitch, native_pitch);

        CUdeviceptr next = painted_block(pitch * rows, 2);
        paint(block, pitch * rows, 1);
        CHECK(holds(next, pitch * rows, 2));
        OK(cuMemFree(block));
    }
}

CASE(bad_pitch_requests_give_the_drivers_codes, SPEAKS)
{
    static const struct {
        size_t width, rows;
        unsigned element_bytes;
    } requests[] = {{0, 8, 4},        {8, 0, 4},           {8, 8, 3},
                    {SIZE_MAX, 2, 4}, {512, SIZE_MAX, 16}, {512, (SIZE_MAX >> 9) + 2, 4}};
    CUdeviceptr block = 0;
    size_t pitch = 0;
    use_each_size();
    for (size_t i = 0; i < CUA_COUNT(requests); i++) {
        size_t width = requests[i].width, rows = requests[i].rows;
        unsigned element = requests[i].element_bytes;
        RETURNS(cuMemAllocPitch(&block, &pitch, width, rows, element),
                DRIVER(cuMemAllocPitch)(&block, &pitch, width, rows, element));
    }
}

CASE(size_zero_is_refused, ALWAYS)
{
    CUdeviceptr block = 0;
    use_each_size();
    RETURNS(cuMemAlloc(&block, 0), CUDA_ERROR_INVALID_VALUE);
}

CASE(huge_sizes_do_not_wrap_around, SPEAKS)
{
    static const size_t sizes[] = {SIZE_MAX,           SIZE_MAX - 511,
                                   SIZE_MAX - 2 * MIB, SIZE_MAX - 20 * MIB,
                                   SIZE_MAX / 2 + 1,   (size_t)1 << 46};
    CUdeviceptr kept = painted_block(SMALL, 7), block = 0;
    for (size_t i = 0; i < CUA_COUNT(sizes); i++) {
        CUresult native = DRIVER(cuMemAlloc)(&block, sizes[i]);
        CHECK(native != CUDA_SUCCESS);
        RETURNS(cuMemAlloc(&block, sizes[i]), native);
    }
    CHECK(holds(kept, SMALL, 7));
    use_each_size();
}

CASE(null_results_give_the_drivers_codes, ALWAYS)
{
    size_t bytes = 0;
    use_each_size();
    RETURNS(cuMemAlloc(NULL, SMALL), CUDA_ERROR_INVALID_VALUE);
    RETURNS(cuMemAllocPitch(NULL, &bytes, 8, 8, 4), CUDA_ERROR_INVALID_VALUE);
    RETURNS(cuMemGetInfo(NULL, &bytes), DRIVER(cuMemGetInfo)(NULL, &bytes));
    RETURNS(cuMemGetInfo(&bytes, NULL), DRIVER(cuMemGetInfo)(&bytes, NULL));
}

CASE(freeing_null_gives_the_drivers_code, ALWAYS)
{
    RETURNS(cuMemFree(0), DRIVER(cuMemFree)(0));
    use_each_size();
    RETURNS(cuMemFree(0), DRIVER(cuMemFree)(0));
}

/* The first block stands at the start of its segment: passed on to the driver, a second free of it
 * would take its neighbour too. */
CASE(a_double_free_is_refused_and_spares_the_neighbours, ALWAYS)
{
    EACH_SIZE (bytes) {
        CUdeviceptr first = new_block(bytes), second = painted_block(bytes, 9);
        OK(cuMemFree(first));
        RETURNS(cuMemFree(first), CUDA_ERROR_INVALID_VALUE);
        CHECK(holds(second, bytes, 9));
        CHECK(new_block(bytes) != new_block(bytes));
    }
}

CASE(an_interior_free_is_refused_and_frees_nothing, ALWAYS)
{
    EACH_SIZE (bytes) {
        CUdeviceptr block = painted_block(bytes, 9);
        RETURNS(cuMemFree(block + 1), CUDA_ERROR_INVALID_VALUE);
        RETURNS(cuMemFree(block + bytes - 512), CUDA_ERROR_INVALID_VALUE);
        painted_block(bytes, 1);
        CHECK(holds(block, bytes, 9));
        OK(cuMemFree(block));
    }
}

CASE(freeing_host_memory_is_refused, ALWAYS)
{
    static char host[64];
    use_each_size();
    RETURNS(cuMemFree((CUdeviceptr)(uintptr_t)host), CUDA_ERROR_INVALID_VALUE);
}

CASE(memory_from_other_calls_is_freed_by_the_driver, ALWAYS)
{
    CUdeviceptr kept = painted_block(SMALL, 3), unseen = 0, managed = 0, pooled = 0;
    CUstream stream = new_stream();
    OK(DRIVER(cuMemAlloc)(&unseen, SMALL));
    OK(cuMemAllocManaged(&managed, SMALL, CU_MEM_ATTACH_GLOBAL));
    OK(cuMemAllocAsync(&pooled, SMALL, stream));
    OK(cuStreamSynchronize(stream));

    OK(cuMemFree(unseen));
    OK(cuMemFree(managed));
    OK(cuMemFree(pooled));
    RETURNS(DRIVER(cuMemFree)(unseen), CUDA_ERROR_INVALID_VALUE);
    RETURNS(DRIVER(cuMemFree)(managed), CUDA_ERROR_INVALID_VALUE);
    CHECK(holds(kept, SMALL, 3));
}

enum {
    RACERS = 4,
    RACES = 50
};

typedef struct {
    CUcontext context;
    CUdeviceptr block;
    atomic_uint winners;
} free_race;

static void *race_to_free(void *argument)
{
    free_race *race = argument;
    OK(cuCtxSetCurrent(race->context));
    if (cuMemFree(race->block) == CUDA_SUCCESS)
        race->winners++;
    return NULL;
}

CASE(of_racing_frees_of_one_block_one_succeeds, CACHE)
{
    for (int round = 0; round < RACES; round++) {
        free_race race = {.context = current_context(), .block = new_block(SMALL)};
        gate door = closed_gate();
        pthread_t racers[RACERS];
        for (int i = 0; i < RACERS; i++)
            racers[i] = start_thread(race_to_free, &race);
        pause_ms(1);
        finish_gate(&door);
        for (int i = 0; i < RACERS; i++)
            join_thread(racers[i]);
        EQUAL(race.winners, 1);
    }
}

CASE(running_out_is_an_error_that_the_program_survives, WHOLE_DEVICE | SPEAKS)
{
    CUdeviceptr kept = painted_block(MEDIUM, 4), block = 0;
    leave_free(256 * MIB);
    for (int attempt = 0; attempt < 3; attempt++)
        RETURNS(cuMemAlloc(&block, GIB), CUDA_ERROR_OUT_OF_MEMORY);
    EQUAL(times_said("CUDA out of memory. Tried to allocate 1024.00 MiB"), way_has(PRELOAD));
    CHECK(holds(kept, MEDIUM, 4));
    use_each_size();
}

/* A real driver sets errno as it likes. */
#define KEEPS_ERRNO(call) (errno = EDOM, (void)(call), CHECK(errno == EDOM))

CASE(errno_is_kept, SIMULATOR | PRELOAD | SPEAKS, .env = "CUALLOC_DIR=/proc/no/such/folder")
{
    CUdeviceptr block = 0;
    CUipcMemHandle handle;
    size_t bytes = 0;
    KEEPS_ERRNO(cuMemAlloc(&block, SMALL));
    KEEPS_ERRNO(cuMemGetInfo(&bytes, &bytes));
    KEEPS_ERRNO(cuIpcGetMemHandle(&handle, block));
    KEEPS_ERRNO(cuMemFree(block));
    KEEPS_ERRNO(cuMemFree(block));
    KEEPS_ERRNO(cuMemAlloc(&block, 1024 * GIB));
    KEEPS_ERRNO(cuMemAllocAsync(&block, 1024 * GIB, NULL));
    KEEPS_ERRNO(CUALLOC(trim)(0));
    KEEPS_ERRNO(CUALLOC(step)());
    KEEPS_ERRNO(CUALLOC(dump)(NULL, NULL, 0));
    KEEPS_ERRNO(cuDevicePrimaryCtxReset(0));
}

static void check_fill(unsigned char value)
{
    EACH_SIZE (bytes) {
        for (int round = 0; round < 2; round++) {
            CUdeviceptr block = new_block(bytes + 3);
            CHECK(holds(block, bytes + 3, value));
            paint(block, bytes + 3, 0x11);
            OK(cuMemFree(block));
        }
    }
}

CASE(fill_zero_clears_new_and_reused_blocks, PRELOAD, .conf = "fill:zero")
{
    check_fill(0);
}

/* All ones: NaN in every floating-point type, and -1 in every integer. */
CASE(fill_poison_marks_new_and_reused_blocks, PRELOAD, .conf = "fill:poison")
{
    check_fill(0xFF);
}
