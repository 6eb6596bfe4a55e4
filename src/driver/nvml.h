/* nvml.h: what NVIDIA's management library knows of a GPU and of the processes on it.
 *
 * NVML is optional. The first call opens it, which takes the loader's lock, so hold none of ours.
 * Nothing here calls CUDA, so a CUPTI callback may use it. Thread-safe; errno may change. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"

enum {
    CUA_UUID_BYTES = 16
};

typedef struct {
    char name[96];
    unsigned char uuid[CUA_UUID_BYTES];
    uint64_t total_bytes, free_bytes; /* as CUDA counts: without what the firmware reserves */
} cua_nvml_card;

typedef struct {
    uint64_t pid;     /* as the host counts, which inside a container is not as getpid does */
    uint64_t bytes;   /* UINT64_MAX where the driver cannot tell */
    const char *name; /* without its folder; "" if unknown */
} cua_nvml_process;

typedef struct {
    char text[48];
} cua_uuid_text;

/* As nvidia-smi prints it: "GPU-5d1e…". */
cua_uuid_text cua_uuid_format(const unsigned char uuid[CUA_UUID_BYTES]);

/* NULL if NVML works, else why it does not. */
const char *cua_nvml_problem(void);

/* Each of these returns false if NVML is missing or has no answer. */

/* The driver's release, such as "580.65.06". */
bool cua_nvml_driver_version(char *version, unsigned capacity);

bool cua_nvml_card_by_uuid(const unsigned char uuid[CUA_UUID_BYTES], cua_nvml_card *card);

/* The GPU that CUDA numbers `ordinal` under CUDA_VISIBLE_DEVICES. Only CUDA knows which of unlike
 * GPUs it ranks first, so among those this needs UUIDs there, or CUDA_DEVICE_ORDER=PCI_BUS_ID. */
bool cua_nvml_card_by_ordinal(int ordinal, cua_nvml_card *card);

/* Every compute or graphics process on the GPU, once each and this one included. The list lives in
 * `arena`. */
bool cua_nvml_processes(const unsigned char uuid[CUA_UUID_BYTES], cua_arena *arena,
                        cua_nvml_process **processes, size_t *count);
