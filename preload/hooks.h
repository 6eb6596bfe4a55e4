/* hooks.h: the functions that stand in for the driver's, under the driver's names. */
#pragma once

#include "base/macros.h"
#include "driver/entries.h"

#define X(symbol, name, version, flags, parameters, arguments) \
    CUA_EXPORT CUresult cua_hook_##symbol parameters __asm__("cu" #symbol);
CUA_HOOKS(X)
#undef X
