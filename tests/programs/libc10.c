/* Stands for the libc10 of an old PyTorch, whose totals were signed: it calls its own two functions
 * through the PLT, as libc10_cuda does, and they count the calls that reach them. */
#include <stdint.h>

typedef struct {
    int8_t type, index;
} c10_device;

void report_usage(
    void *block, long bytes, long allocated, long reserved,
    c10_device device) __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlllNS_6DeviceE");
void report_failure(long bytes, long allocated, long reserved, c10_device device) __asm__(
    "_ZN3c1027reportOutOfMemoryToProfilerElllNS_6DeviceE");

/* Makes a CPU tensor and a CUDA one in this segment, then fails. Returns the calls that arrived. */
int c10_play(void *segment, long segment_bytes, long tensor_bytes);

static volatile int calls;

__attribute__((weak)) void report_usage(void *block, long bytes, long allocated, long reserved,
                                        c10_device device)
{
    calls += block && bytes == allocated && reserved >= allocated && device.index <= 0;
}

__attribute__((weak)) void report_failure(long bytes, long allocated, long reserved,
                                          c10_device device)
{
    calls += bytes == reserved && allocated && device.type == 1;
}

int c10_play(void *segment, long segment_bytes, long tensor_bytes)
{
    const c10_device cpu = {0, -1}, gpu = {1, 0};
    report_usage(&segment, sizeof segment, sizeof segment, sizeof segment, cpu);
    report_usage(segment, tensor_bytes, tensor_bytes, segment_bytes, gpu);
    report_failure(segment_bytes, tensor_bytes, segment_bytes, gpu);
    return calls;
}
