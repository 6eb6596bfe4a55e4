/* CUDA arrays. */
#include "driver/footprint.h"
#include "runtime/attempt.h"
#include "runtime/handlers.h"

static cua_attempt attempt_array(const char *call, uint64_t bytes)
{
    return cua_attempt_in(cua_context_current(), CUA_VIA_ARRAY, call, bytes ? bytes : CUA_UNKNOWN);
}

/* `array` is NULL unless the call succeeded. */
static CUresult end_array(cua_attempt *attempt, const void *array)
{
    CUdeviceptr key = attempt->request.bytes == CUA_UNKNOWN ? 0 : (uintptr_t)array;
    return cua_attempt_end(attempt, &key);
}

CUresult cua_on_ArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape)
{
    cua_attempt attempt = attempt_array("cuArrayCreate", cua_footprint_of_flat_array(shape));
    while (cua_attempt_next(&attempt))
        attempt.result = cua_libcuda.ArrayCreate_v2(array, shape);
    return end_array(&attempt, attempt.result == CUDA_SUCCESS ? *array : NULL);
}

CUresult cua_on_Array3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    cua_attempt attempt = attempt_array("cuArray3DCreate", cua_footprint_of_array(shape, 1));
    while (cua_attempt_next(&attempt))
        attempt.result = cua_libcuda.Array3DCreate_v2(array, shape);
    return end_array(&attempt, attempt.result == CUDA_SUCCESS ? *array : NULL);
}

CUresult cua_on_MipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                     unsigned levels)
{
    cua_attempt attempt =
        attempt_array("cuMipmappedArrayCreate", cua_footprint_of_array(shape, levels));
    while (cua_attempt_next(&attempt))
        attempt.result = cua_libcuda.MipmappedArrayCreate(array, shape, levels);
    return end_array(&attempt, attempt.result == CUDA_SUCCESS ? *array : NULL);
}

CUresult cua_on_ArrayDestroy(CUarray array)
{
    cua_release release = cua_release_begin(CUA_VIA_ARRAY, (uintptr_t)array);
    return cua_release_end(&release, cua_libcuda.ArrayDestroy(array));
}

CUresult cua_on_MipmappedArrayDestroy(CUmipmappedArray array)
{
    cua_release release = cua_release_begin(CUA_VIA_ARRAY, (uintptr_t)array);
    return cua_release_end(&release, cua_libcuda.MipmappedArrayDestroy(array));
}
