/* origin.h: whose code a frame is, judged by its names. */
#pragma once

#include "base/text.h"
#include "capture/stack.h"

/* The driver, the shared runtime, CUPTI, cualloc, or the simulator's stand-ins for them. */
bool cua_origin_module_is_hidden(const char *path);

/* Installed software, or one of the well-known GPU libraries wherever it lies. */
bool cua_origin_module_is_library(const char *path);

/* The same two questions for a named native frame, which also finds a statically linked runtime. */
bool cua_origin_frame_is_hidden(const cua_frame *frame);
bool cua_origin_frame_is_library(const cua_frame *frame);

/* The label where the operation is not known. */
#define CUA_BACKWARD_PASS "backward pass"

/* If PyTorch's backward pass runs through this function, adds a label such as "backward of
 * MulBackward0" and returns true. The innermost such frame gives the best one. */
bool cua_origin_name_backward(const char *function, cua_text *label);
