/* CUDA arrays. The driver does not say what one takes, so its size is that of its elements. */
#include "base/units.h"
#include "runtime/attempt.h"
#include "runtime/handlers.h"

static double channel_bytes(CUarray_format format)
{
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 4;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    default:
        return 1;
    }
}

static uint64_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    /* These two kinds get their memory later, from VMM handles. */
    if (!shape || shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return CUA_UNKNOWN;
    bool layered = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    double elements = 0;
    for (unsigned level = 0; level < cua_min(cua_max(levels, 1), 32); level++)
        elements += (double)cua_max(shape->Width >> level, 1) *
                    (double)cua_max(shape->Height >> level, 1) *
                    (double)cua_max(layered ? shape->Depth : shape->Depth >> level, 1);
    double bytes = elements * shape->NumChannels * channel_bytes(shape->Format);
    return bytes < 0x1p63 ? (uint64_t)bytes : CUA_UNKNOWN;
}

static cua_attempt attempt_array(const char *call, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                 unsigned levels)
{
    return cua_attempt_in(cua_context_current(), CUA_VIA_ARRAY, call, array_bytes(shape, levels));
}

/* `array` is NULL unless the call succeeded. */
static CUresult end_array(cua_attempt *attempt, const void *array)
{
    CUdeviceptr key = attempt->request.bytes == CUA_UNKNOWN ? 0 : (uintptr_t)array;
    return cua_attempt_end(attempt, &key);
}

CUresult cua_on_ArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape)
{
    if (!shape)
        return cua_libcuda.ArrayCreate_v2(array, shape);
    CUDA_ARRAY3D_DESCRIPTOR flat = {.Width = shape->Width,
                                    .Height = shape->Height,
                                    .Format = shape->Format,
                                    .NumChannels = shape->NumChannels};
    cua_attempt attempt = attempt_array("cuArrayCreate", &flat, 1);
    while (cua_attempt_next(&attempt))
        attempt.result = cua_libcuda.ArrayCreate_v2(array, shape);
    return end_array(&attempt, attempt.result == CUDA_SUCCESS ? *array : NULL);
}

CUresult cua_on_Array3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    cua_attempt attempt = attempt_array("cuArray3DCreate", shape, 1);
    while (cua_attempt_next(&attempt))
        attempt.result = cua_libcuda.Array3DCreate_v2(array, shape);
    return end_array(&attempt, attempt.result == CUDA_SUCCESS ? *array : NULL);
}

CUresult cua_on_MipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                     unsigned levels)
{
    cua_attempt attempt = attempt_array("cuMipmappedArrayCreate", shape, levels);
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
