/* status.h: how a call failed. */
#pragma once

#include "base/macros.h"

typedef enum {
    CUA_OK,
    CUA_NO_DEVICE_MEMORY,
    CUA_OVER_CAP,
    CUA_NO_HOST_MEMORY,
    CUA_DEVICE_ERROR, /* the driver failed for a reason other than lack of memory */
    CUA_UNSUPPORTED,
    CUA_BAD_INPUT,
    CUA_IO_ERROR,
} cua_status;

/* One line for the user that names the cause. It may quote raw input, so print it with cua_log. */
typedef struct {
    char text[512];
} cua_error;

/* Fills *error and returns `status`. */
cua_status cua_fail(cua_error *error, cua_status status, const char *format, ...) CUA_PRINTF(3, 4);
