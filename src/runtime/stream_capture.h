/* stream_capture.h: keeps count of stream captures, since no query says whether a context has one.
 * While the count is above zero, frees are parked and no context is waited for or fenced. */
#pragma once

#include "runtime/context.h"

bool cua_stream_is_captured(CUstream stream);

/* The context has died, and its captures with it. */
void cua_stream_capture_forget(const cua_context *context);
