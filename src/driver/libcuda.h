/* libcuda.h: the real driver's functions, found in the copy that the program has loaded. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "driver/entries.h"

/* What a function returns if this driver does not have it. */
#define CUA_MISSING CUDA_ERROR_NOT_SUPPORTED

typedef struct {
/* NOLINTBEGIN(bugprone-macro-parentheses): these are declarators. */
#define X(symbol, name, version, flags, parameters, arguments) CUresult(*symbol) parameters;
    CUA_HOOKS(X)
#undef X
#define X(symbol, parameters) CUresult(*symbol) parameters;
    CUA_CALLS(X)
#undef X
    /* NOLINTEND(bugprone-macro-parentheses) */
    bool simulated;
} cua_libcuda_functions;

/* Once bound it never changes, and every member can be called. */
extern __attribute__((visibility("hidden"))) cua_libcuda_functions cua_libcuda;

/* Returns whether cua_libcuda is filled in. It never loads the driver, so it returns false until
 * the program has. It may clear a pending dlerror. */
bool cua_libcuda_bind(void);

CUresult cua_libcuda_missing(void);
#define CUA_LIBCUDA_HAS(symbol) ((void *)cua_libcuda.symbol != (void *)cua_libcuda_missing)

/* No allocation starts here. Asking the driver about it yields its answer for a bad pointer. */
#define CUA_NO_SUCH_ADDR ((CUdeviceptr)0x200)

/* The stream that a call with these look-up flags means by `stream`. */
static inline CUstream cua_libcuda_stream(CUstream stream, int flags)
{
    return !stream && flags == CUA_PER_THREAD ? CU_STREAM_PER_THREAD : stream;
}

/* The attribute's value, or 0. */
int cua_libcuda_attribute(CUdevice device, CUdevice_attribute attribute);
