/* vmm.h: the driver's virtual memory management, as far as a device really offers it. */
#pragma once

#include <stdint.h>

#include "driver/libcuda.h"

typedef struct {
    CUmemAllocationProp properties; /* for cuMemCreate */
    uint64_t granule_bytes;
} cua_vmm;

/* Takes one page through its whole life, since some platforms advertise what then fails. Returns
 * the first error, or CUDA_ERROR_NOT_SUPPORTED if the device does not advertise VMM. */
CUresult cua_vmm_probe(CUdevice device, cua_vmm *vmm);

/* Lets `device` read and write a run of whole mappings. */
CUresult cua_vmm_grant(CUdevice device, uint64_t addr, uint64_t bytes);
