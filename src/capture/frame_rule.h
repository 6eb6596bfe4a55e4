/* frame_rule.h: reads from a module's unwind tables how to step from one frame to its caller. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The caller's stack pointer is a fixed distance from this frame's stack or frame pointer, and what
 * the call saved lies at fixed distances from there. Compilers lay out nearly every frame so. */
typedef struct {
    int32_t size;
    int32_t return_address_at;
    int32_t frame_pointer_at; /* 0 if the caller's is still in its register */
    bool from_frame_pointer;
} cua_frame_rule;

/* `table` is a loaded module's PT_GNU_EH_FRAME, or NULL. Returns false for a frame of any other
 * kind, such as a signal's or the outermost. */
bool cua_frame_rule_find(const void *table, uintptr_t return_address, cua_frame_rule *rule);
