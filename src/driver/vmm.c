#include "driver/vmm.h"

static CUmemLocation on_device(CUdevice device)
{
    return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
}

CUresult cua_vmm_grant(CUdevice device, uint64_t addr, uint64_t bytes)
{
    CUmemAccessDesc grant = {on_device(device), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return cua_libcuda.MemSetAccess(addr, bytes, &grant, 1);
}

static CUresult try_mapping(const cua_vmm *vmm, CUdeviceptr addr)
{
    CUmemGenericAllocationHandle handle;
    CUresult result = cua_libcuda.MemCreate(&handle, vmm->granule_bytes, &vmm->properties, 0);
    if (result != CUDA_SUCCESS)
        return result;
    result = cua_libcuda.MemMap(addr, vmm->granule_bytes, 0, handle, 0);
    if (result == CUDA_SUCCESS) {
        result = cua_vmm_grant(vmm->properties.location.id, addr, vmm->granule_bytes);
        cua_libcuda.MemUnmap(addr, vmm->granule_bytes);
    }
    cua_libcuda.MemRelease(handle);
    return result;
}

static CUresult try_page(cua_vmm *vmm)
{
    size_t granule_bytes;
    CUdeviceptr addr;
    CUresult result = cua_libcuda.MemGetAllocationGranularity(&granule_bytes, &vmm->properties,
                                                              CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    if (result == CUDA_SUCCESS)
        result = cua_libcuda.MemAddressReserve(&addr, granule_bytes, 0, 0, 0);
    if (result != CUDA_SUCCESS)
        return result;
    vmm->granule_bytes = granule_bytes;
    result = try_mapping(vmm, addr);
    cua_libcuda.MemAddressFree(addr, granule_bytes);
    return result;
}

CUresult cua_vmm_probe(CUdevice device, cua_vmm *vmm)
{
    if (!cua_libcuda_attribute(device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED))
        return CUDA_ERROR_NOT_SUPPORTED;

    *vmm = (cua_vmm){
        .properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = on_device(device)}};
    if (cua_libcuda_attribute(device,
                              CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        vmm->properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

    /* WSL 2 advertises RDMA and then refuses access to pages that ask for it. */
    if (cua_libcuda_attribute(device,
                              CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)) {
        vmm->properties.allocFlags.gpuDirectRDMACapable = 1;
        if (try_page(vmm) == CUDA_SUCCESS)
            return CUDA_SUCCESS;
        vmm->properties.allocFlags.gpuDirectRDMACapable = 0;
    }
    return try_page(vmm);
}
