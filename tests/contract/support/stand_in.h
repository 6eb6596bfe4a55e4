/* stand_in.h: the one function of each stand-in library. */
#pragma once

#include <cuda.h>

#include "base/macros.h"

CUA_EXPORT CUresult stand_in_alloc(CUresult (*alloc)(CUdeviceptr *, size_t), CUdeviceptr *block,
                                   size_t bytes);
