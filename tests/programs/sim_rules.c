/* What tests rely on in the simulator itself, beyond CUDA's contract. It runs the rule that its
 * argument names, or lists them. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "sim/control.h"

#define MIB ((size_t)1 << 20)
#define GIB (1024 * MIB)

#define EXPECT(condition)                                           \
    do {                                                            \
        if (!(condition)) {                                         \
            fprintf(stderr, "line %d: %s\n", __LINE__, #condition); \
            exit(1);                                                \
        }                                                           \
    } while (0)
#define OK(call) EXPECT((call) == CUDA_SUCCESS)

static CUcontext context;
static CUstream stream;

static CUdeviceptr allocate(size_t bytes)
{
    CUdeviceptr address;
    OK(cuMemAlloc(&address, bytes));
    return address;
}

static unsigned char byte_at(CUdeviceptr address)
{
    unsigned char value;
    EXPECT(cualloc_sim_read(&value, address, 1));
    return value;
}

static uint64_t held(void)
{
    return cualloc_sim_usage_of(0).held_bytes;
}

static void small_requests_pack_and_large_ones_round(void)
{
    CUdeviceptr first = allocate(1), second = allocate(MIB), third = allocate(MIB + 1);
    EXPECT(held() == 512 + MIB + 2 * MIB);
    EXPECT(first > second && second > third && third % (2 * MIB) == 0);
    OK(cuMemFree(third));
    EXPECT(allocate(MIB + 1) < third);
}

static void a_uniform_device_costs_no_host_memory(void)
{
    CUdeviceptr all = allocate(80 * GIB), more;
    EXPECT(cuMemAlloc(&more, 1) == CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemsetD8(all, 3, 80 * GIB));
    OK(cuMemsetD8(all + 79 * GIB - 1, 7, 2));
    OK(cuMemcpyDtoD(all, all + 78 * GIB, 2 * GIB));
    OK(cuCtxSynchronize());
    EXPECT(byte_at(all + GIB - 1) == 7 && byte_at(all + GIB) == 7 && byte_at(all + GIB + 1) == 3);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    EXPECT((size_t)usage.ru_maxrss * 1024 < 256 * MIB);
}

static void a_missing_wait_corrupts(void)
{
    CUdeviceptr block = allocate(1);
    OK(cuMemsetD8Async(block, 1, 1, stream));
    OK(cuMemsetD8(block, 2, 1));
    OK(cuStreamSynchronize(NULL));
    EXPECT(byte_at(block) == 2);
    EXPECT(cuStreamQuery(stream) == CUDA_ERROR_NOT_READY);
    OK(cuStreamQuery(stream));
    EXPECT(byte_at(block) == 1);
}

static void work_on_unmapped_memory_breaks_its_context(void)
{
    CUdeviceptr block;
    OK(cuMemAllocAsync(&block, 1, NULL));
    OK(cuMemsetD8Async(block, 1, 1, stream));
    OK(cuMemFree(block));
    EXPECT(cuCtxSynchronize() == CUDA_ERROR_ILLEGAL_ADDRESS);
    EXPECT(cuMemAlloc(&block, 1) == CUDA_ERROR_ILLEGAL_ADDRESS);
    OK(cuDevicePrimaryCtxReset(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    allocate(1);
}

static atomic_bool flag;

static bool wait_for_flag(const void *arguments)
{
    return flag && cualloc_sim_fill(*(const CUdeviceptr *)arguments, 9, 1);
}

static void *raise_flag_once_blocked(void *unused)
{
    while (!cualloc_sim_usage_of(0).waiters)
        sched_yield();
    flag = true;
    return unused;
}

static void a_free_waits_for_a_kernel_that_waits_for_the_host(void)
{
    CUdeviceptr block = allocate(1);
    OK(cualloc_sim_queue(stream, wait_for_flag, &block, sizeof block));
    pthread_t host;
    EXPECT(!pthread_create(&host, NULL, raise_flag_once_blocked, NULL));
    OK(cuMemFree(allocate(1)));
    EXPECT(byte_at(block) == 9);
    pthread_join(host, NULL);
}

static void the_first_launch_takes_memory(void)
{
    CUmodule module;
    CUfunction kernel;
    OK(cuModuleLoadData(&module, ".global .align 4 .u32 table[256];\n.entry idle() { ret; }"));
    OK(cuModuleGetFunction(&kernel, module, "idle"));
    EXPECT(held() == 2 * MIB + 1024);
    CUdeviceptr most = allocate(80 * GIB - 32 * MIB);
    EXPECT(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL) ==
           CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemFree(most));
    for (int i = 0; i < 2; i++)
        OK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    EXPECT(held() == 34 * MIB + 1024);
}

static void a_limit_takes_memory(void)
{
    OK(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, GIB));
    EXPECT(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, MIB) == CUDA_ERROR_OUT_OF_MEMORY && held() == GIB);
    OK(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, MIB));
    EXPECT(held() == MIB);
    OK(cuDevicePrimaryCtxReset(0));
    EXPECT(held() == 0);
}

static void a_graph_keeps_its_memory_until_trimmed(void)
{
    CUdeviceptr result = allocate(1), scratch;
    CUgraph graph;
    CUgraphExec exec;
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuMemAllocAsync(&scratch, GIB, stream));
    OK(cuMemsetD8Async(scratch, 5, 1, stream));
    OK(cuMemcpyDtoDAsync(result, scratch, 1, stream));
    OK(cuMemFreeAsync(scratch, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiate(&exec, graph, 0));
    OK(cuGraphDestroy(graph));
    EXPECT(held() < GIB);
    OK(cuGraphLaunch(exec, stream));
    OK(cuGraphExecDestroy(exec));
    OK(cuStreamSynchronize(stream));
    EXPECT(byte_at(result) == 5 && held() == GIB + 512);
    OK(cuDeviceGraphMemTrim(0));
    EXPECT(held() == 512);
}

static void the_nth_call_fails_once_or_for_good(void)
{
    CUdeviceptr block;
    cualloc_sim_fail("cuMemAlloc", 2, false, CUDA_ERROR_UNKNOWN);
    allocate(1);
    EXPECT(cuMemAlloc(&block, 1) == CUDA_ERROR_UNKNOWN);
    allocate(1);
    EXPECT(cualloc_sim_calls("cuMemAlloc") == 3 && cualloc_sim_failures() == 1 && held() == 1024);
    cualloc_sim_fail(NULL, 1, true, CUDA_ERROR_UNKNOWN);
    EXPECT(cuCtxSynchronize() == CUDA_ERROR_UNKNOWN && cuMemAlloc(&block, 1) == CUDA_ERROR_UNKNOWN);
    cualloc_sim_fail(NULL, 0, false, CUDA_SUCCESS);
    allocate(1);
}

static const char *symbol_for(const char *name, int version, cuuint64_t flags)
{
    void *function;
    Dl_info found;
    OK(cuGetProcAddress(name, &function, version, flags, NULL));
    return function && dladdr(function, &found) ? found.dli_sname : "";
}

static void a_look_up_honours_version_and_flags(void)
{
    const cuuint64_t per_thread = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    EXPECT(!strcmp(symbol_for("cuMemAlloc", 3010, 0), "cuMemAlloc"));
    EXPECT(!strcmp(symbol_for("cuMemAlloc", 12000, per_thread), "cuMemAlloc_v2"));
    EXPECT(!strcmp(symbol_for("cuCtxSynchronize", 12090, 0), "cuCtxSynchronize"));
    EXPECT(!strcmp(symbol_for("cuCtxSynchronize", 13000, 0), "cuCtxSynchronize_v2"));
    EXPECT(!strcmp(symbol_for("cuStreamBeginCapture", 10010, per_thread),
                   "cuStreamBeginCapture_v2_ptsz"));
    EXPECT(!*symbol_for("cuCtxRecordEvent", 12040, 0) && !*symbol_for("cuMemAlloc_v2", 13000, 0));
}

#define RULE(name)  \
    {               \
#name, name \
    }
static const struct {
    const char *name;
    void (*check)(void);
} rules[] = {
    RULE(small_requests_pack_and_large_ones_round),
    RULE(a_uniform_device_costs_no_host_memory),
    RULE(a_missing_wait_corrupts),
    RULE(work_on_unmapped_memory_breaks_its_context),
    RULE(a_free_waits_for_a_kernel_that_waits_for_the_host),
    RULE(the_first_launch_takes_memory),
    RULE(a_limit_takes_memory),
    RULE(a_graph_keeps_its_memory_until_trimmed),
    RULE(the_nth_call_fails_once_or_for_good),
    RULE(a_look_up_honours_version_and_flags),
};

int main(int argc, char **argv)
{
    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++) {
        if (argc == 1) {
            puts(rules[i].name);
        } else if (!strcmp(argv[1], rules[i].name)) {
            OK(cuInit(0));
            OK(cuDevicePrimaryCtxRetain(&context, 0));
            OK(cuCtxSetCurrent(context));
            OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
            rules[i].check();
            return 0;
        }
    }
    return argc > 1;
}
