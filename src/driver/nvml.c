#include "driver/nvml.h"

#include <ctype.h>
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/library.h"
#include "base/lock.h"
#include "base/units.h"

enum {
    MAX_PROCESSES = 1024,
    UUID_PREFIX_LENGTH = 4, /* "GPU-" or "MIG-" */
};

#define REQUIRED_CALLS(X)            \
    X(nvmlInit_v2)                   \
    X(nvmlErrorString)               \
    X(nvmlDeviceGetCount_v2)         \
    X(nvmlDeviceGetHandleByIndex_v2) \
    X(nvmlDeviceGetHandleByUUID)     \
    X(nvmlDeviceGetName)             \
    X(nvmlDeviceGetUUID)             \
    X(nvmlDeviceGetMemoryInfo)

#define ALL_CALLS(X)                           \
    REQUIRED_CALLS(X)                          \
    X(nvmlSystemGetDriverVersion)              \
    X(nvmlSystemGetProcessName)                \
    X(nvmlDeviceGetMemoryInfo_v2)              \
    X(nvmlDeviceGetComputeRunningProcesses_v3) \
    X(nvmlDeviceGetGraphicsRunningProcesses_v3)

typedef struct {
#define X(name) __typeof__(name) *(name);
    ALL_CALLS(X)
#undef X
} nvml_calls;

/* Both are fixed once `loaded` is set. */
static nvml_calls nvml;
static const char *problem;
static atomic_bool loaded;

static const char *load(nvml_calls *calls)
{
    void *library = cua_library_open("libnvidia-ml.so.1");
    if (!library)
        return "libnvidia-ml.so.1 was not found";
#define X(name) calls->name = cua_library_find(library, #name);
    ALL_CALLS(X)
#undef X
#define X(name)       \
    if (!calls->name) \
        return "libnvidia-ml.so.1 lacks " #name;
    REQUIRED_CALLS(X)
#undef X
    nvmlReturn_t result = calls->nvmlInit_v2();
    return result == NVML_SUCCESS ? NULL : calls->nvmlErrorString(result);
}

/* Threads may each load it. Waiting for another could deadlock: a caller in a library's constructor
 * holds the loader's lock. */
const char *cua_nvml_problem(void)
{
    static cua_lock lock = {.rank = CUA_RANK_LEAF};
    if (loaded)
        return problem;
    nvml_calls calls = {0};
    const char *reason = load(&calls);
    cua_lock_take(&lock);
    if (!loaded) {
        nvml = calls;
        problem = reason;
        loaded = true;
    }
    cua_lock_drop(&lock);
    return problem;
}

bool cua_nvml_driver_version(char *version, unsigned capacity)
{
    return !cua_nvml_problem() && nvml.nvmlSystemGetDriverVersion &&
           nvml.nvmlSystemGetDriverVersion(version, capacity) == NVML_SUCCESS;
}

cua_uuid_text cua_uuid_format(const unsigned char uuid[CUA_UUID_BYTES])
{
    cua_uuid_text out = {"GPU-"};
    char *at = out.text + UUID_PREFIX_LENGTH;
    for (int i = 0; i < CUA_UUID_BYTES; i++)
        at += sprintf(at, "%s%02x", i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", uuid[i]);
    return out;
}

static bool parse_uuid(const char *text, unsigned char uuid[CUA_UUID_BYTES])
{
    text += strnlen(text, UUID_PREFIX_LENGTH);
    for (int i = 0; i < CUA_UUID_BYTES; i++, text += 2) {
        text += *text == '-';
        if (!isxdigit((unsigned char)text[0]) || !isxdigit((unsigned char)text[1]))
            return false;
        uuid[i] = (unsigned char)strtoul((char[]){text[0], text[1], '\0'}, NULL, 16);
    }
    return true;
}

static nvmlDevice_t device_by_name(const char *uuid)
{
    nvmlDevice_t device;
    return nvml.nvmlDeviceGetHandleByUUID(uuid, &device) == NVML_SUCCESS ? device : NULL;
}

static nvmlDevice_t device_by_uuid(const unsigned char uuid[CUA_UUID_BYTES])
{
    if (cua_nvml_problem())
        return NULL;
    cua_uuid_text name = cua_uuid_format(uuid);
    nvmlDevice_t device = device_by_name(name.text);
    return device ? device : device_by_name(memcpy(name.text, "MIG-", UUID_PREFIX_LENGTH));
}

static nvmlDevice_t device_by_index(unsigned long index)
{
    nvmlDevice_t device;
    return nvml.nvmlDeviceGetHandleByIndex_v2((unsigned)index, &device) == NVML_SUCCESS ? device
                                                                                        : NULL;
}

static bool read_memory(nvmlDevice_t device, cua_nvml_card *card)
{
    nvmlMemory_v2_t exact = {.version = nvmlMemory_v2};
    if (nvml.nvmlDeviceGetMemoryInfo_v2 &&
        nvml.nvmlDeviceGetMemoryInfo_v2(device, &exact) == NVML_SUCCESS) {
        card->total_bytes = cua_less(exact.total, exact.reserved);
        card->free_bytes = exact.free;
        return true;
    }
    nvmlMemory_t plain;
    if (nvml.nvmlDeviceGetMemoryInfo(device, &plain) != NVML_SUCCESS)
        return false;
    card->total_bytes = plain.total;
    card->free_bytes = plain.free;
    return true;
}

static bool read_card(nvmlDevice_t device, cua_nvml_card *card)
{
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    return device && nvml.nvmlDeviceGetUUID(device, uuid, sizeof uuid) == NVML_SUCCESS &&
           parse_uuid(uuid, card->uuid) &&
           nvml.nvmlDeviceGetName(device, card->name, sizeof card->name) == NVML_SUCCESS &&
           read_memory(device, card);
}

bool cua_nvml_card_by_uuid(const unsigned char uuid[CUA_UUID_BYTES], cua_nvml_card *card)
{
    return read_card(device_by_uuid(uuid), card);
}

static unsigned device_count(void)
{
    unsigned count;
    return nvml.nvmlDeviceGetCount_v2(&count) == NVML_SUCCESS ? count : 0;
}

/* NVML counts along the bus. CUDA puts the fastest first, and follows the bus among equals. */
static bool cuda_counts_along_the_bus(void)
{
    const char *order = getenv("CUDA_DEVICE_ORDER");
    if (order && strcmp(order, "PCI_BUS_ID") == 0)
        return true;
    cua_nvml_card first, other;
    if (!read_card(device_by_index(0), &first))
        return false;
    for (unsigned i = 1, count = device_count(); i < count; i++)
        if (!read_card(device_by_index(i), &other) || strcmp(first.name, other.name) != 0)
            return false;
    return true;
}

/* CUDA_VISIBLE_DEVICES may shorten a GPU's UUID, but not that of a MIG instance. */
static nvmlDevice_t device_by_prefix(const char *prefix)
{
    for (unsigned i = 0, count = device_count(); i < count; i++) {
        nvmlDevice_t device = device_by_index(i);
        char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
        if (device && nvml.nvmlDeviceGetUUID(device, uuid, sizeof uuid) == NVML_SUCCESS &&
            strncmp(uuid, prefix, strlen(prefix)) == 0)
            return device;
    }
    return device_by_name(prefix);
}

static nvmlDevice_t device_by_ordinal(int ordinal)
{
    unsigned long index = (unsigned long)ordinal;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible) {
        for (; ordinal > 0 && *visible; visible++)
            ordinal -= *visible == ',';
        char entry[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
        if (sscanf(visible, " %95[^, ]", entry) != 1)
            return NULL;
        if (!isdigit((unsigned char)entry[0]))
            return device_by_prefix(entry);
        index = strtoul(entry, NULL, 10);
    }
    return cuda_counts_along_the_bus() ? device_by_index(index) : NULL;
}

bool cua_nvml_card_by_ordinal(int ordinal, cua_nvml_card *card)
{
    return !cua_nvml_problem() && read_card(device_by_ordinal(ordinal), card);
}

static const char *process_name(unsigned pid, cua_arena *arena)
{
    char path[256];
    if (!nvml.nvmlSystemGetProcessName ||
        nvml.nvmlSystemGetProcessName(pid, path, sizeof path) != NVML_SUCCESS)
        return "";
    return cua_arena_string(arena, basename(path));
}

/* Returns how many entries `query` stored, or -1. */
static int list_processes(__typeof__(nvmlDeviceGetComputeRunningProcesses_v3) *query,
                          nvmlDevice_t device, nvmlProcessInfo_t *infos)
{
    unsigned count = MAX_PROCESSES;
    return query && query(device, &count, infos) == NVML_SUCCESS ? (int)count : -1;
}

static bool is_listed(const cua_nvml_process *processes, size_t count, unsigned pid)
{
    for (size_t i = 0; i < count; i++)
        if (processes[i].pid == pid)
            return true;
    return false;
}

bool cua_nvml_processes(const unsigned char uuid[CUA_UUID_BYTES], cua_arena *arena,
                        cua_nvml_process **processes, size_t *count)
{
    *count = 0;
    nvmlDevice_t device = device_by_uuid(uuid);
    nvmlProcessInfo_t *infos = device ? calloc(MAX_PROCESSES, 2 * sizeof *infos) : NULL;
    if (!infos)
        return false;
    int found = list_processes(nvml.nvmlDeviceGetComputeRunningProcesses_v3, device, infos);
    *processes = NULL;
    if (found >= 0) {
        int graphics =
            list_processes(nvml.nvmlDeviceGetGraphicsRunningProcesses_v3, device, infos + found);
        found += graphics > 0 ? graphics : 0;
        *processes = cua_arena_alloc(arena, (size_t)found, sizeof **processes);
    }
    for (int i = 0; *processes && i < found; i++)
        if (!is_listed(*processes, *count, infos[i].pid))
            (*processes)[(*count)++] = (cua_nvml_process){infos[i].pid, infos[i].usedGpuMemory,
                                                          process_name(infos[i].pid, arena)};
    free(infos);
    return *processes != NULL;
}
