/* backing.h: the device that a context's pool sees, over the real driver. */
#pragma once

#include "runtime/context.h"

/* Fills in context->device. The context is current. */
void cua_backing_init(cua_context *context);

static inline cua_context *cua_backing_context(cua_device *device)
{
    return CUA_CONTAINER(device, cua_context, device);
}

/* The pool's word for a driver's result. An error is kept in cua_thread, for the program. */
cua_status cua_backing_status(CUresult result);

/* Account for memory that came from the driver or went back. The caller holds the lock. */
void cua_backing_grew(cua_context *context, uint64_t bytes, uint64_t driver_ns);
void cua_backing_shrank(cua_context *context, uint64_t bytes, uint64_t driver_ns);

/* What the driver has free, or CUA_UNKNOWN. Never waits. */
uint64_t cua_backing_free_bytes(cua_context *context);
