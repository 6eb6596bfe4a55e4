/* A library that matters only for its name, in the list of libraries or on the stack. */
#include "support/stand_in.h"

CUresult stand_in_alloc(CUresult (*alloc)(CUdeviceptr *, size_t), CUdeviceptr *block, size_t bytes)
{
    volatile CUresult result = alloc(block, bytes); /* no tail call, so that this frame stays */
    return result;
}

__attribute__((constructor)) static void on_load(void)
{
    if (stand_in_on_load)
        stand_in_on_load();
}
