#include "driver/footprint.h"

#include "base/units.h"

enum {
    SMALL_UNIT_BYTES = 512,
    MAX_LEVELS = 32,
};

uint64_t cua_footprint_of_block(uint64_t requested_bytes)
{
    uint64_t unit = requested_bytes <= CUA_MIB ? SMALL_UNIT_BYTES : 2 * CUA_MIB;
    return cua_max(requested_bytes, cua_round_up(requested_bytes, unit));
}

/* Packed and compressed formats count as one byte a channel, which few of them exceed. */
static unsigned channel_bytes(CUarray_format format)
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

uint64_t cua_footprint_of_array(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)
{
    if (!shape || shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return 0;
    bool layered = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    double elements = 0;
    for (unsigned level = 0; level < cua_min(cua_max(levels, 1), MAX_LEVELS); level++)
        elements += (double)cua_max(shape->Width >> level, 1) *
                    (double)cua_max(shape->Height >> level, 1) *
                    (double)cua_max(shape->Depth >> (layered ? 0 : level), 1);
    double bytes = elements * shape->NumChannels * channel_bytes(shape->Format);
    return bytes < 0x1p63 ? (uint64_t)bytes : 0;
}

uint64_t cua_footprint_of_flat_array(const CUDA_ARRAY_DESCRIPTOR *shape)
{
    if (!shape)
        return 0;
    CUDA_ARRAY3D_DESCRIPTOR solid = {.Width = shape->Width,
                                     .Height = shape->Height,
                                     .Format = shape->Format,
                                     .NumChannels = shape->NumChannels};
    return cua_footprint_of_array(&solid, 1);
}
