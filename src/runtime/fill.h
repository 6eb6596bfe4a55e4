/* fill.h: the `fill` setting. */
#pragma once

#include "runtime/context.h"

/* Fills new memory and waits for that alone, not for the program's work. Hold no lock. */
CUresult cua_fill(cua_context *context, CUdeviceptr addr, uint64_t bytes);
