/* Each hook hands its call to the runtime or, when that is not to be entered, to the driver. */
#include "hooks.h"

#include "driver/libcuda.h"
#include "runtime/handlers.h"
#include "runtime/process.h"

#define X(symbol, name, version, flags, parameters, arguments)                                 \
    CUresult cua_hook_##symbol parameters                                                      \
    {                                                                                          \
        if (CUA_LIKELY(cua_process_enter()))                                                   \
            return cua_process_leave(cua_on_##symbol arguments);                               \
        return cua_libcuda_bind() ? cua_libcuda.symbol arguments : CUDA_ERROR_NOT_INITIALIZED; \
    }
CUA_PLAIN_HOOKS(X)
#undef X

CUresult cua_hook_MemFree_v2(CUdeviceptr addr)
{
    if (CUA_LIKELY(cua_process_enter()))
        return cua_process_leave(cua_on_MemFree_v2(addr));
    return cua_libcuda_bind() ? cua_process_free_unentered(addr) : CUDA_ERROR_NOT_INITIALIZED;
}
