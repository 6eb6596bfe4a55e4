/* trail.h: recognises a native stack that has been seen before, in a few instructions a frame.
 *
 * Known stacks form a tree, innermost frame at the root. Each node holds its frame's rule, which
 * finds the next return address, and that picks the next node; a leaf holds the stack's id. So this
 * is real unwinding, exact for frames of any size, but with nothing to look up and nothing to
 * intern. Thread-safe and bounded; call with no lock held. */
#pragma once

#include "capture/table.h"

/* The registers of a frame that has made a call. */
typedef struct {
    const char *return_address, *stack_pointer, *frame_pointer;
} cua_trailhead;

/* Those of the caller of the function in which this stands. */
#define CUA_TRAILHEAD()                                                  \
    ((cua_trailhead){__builtin_return_address(0), __builtin_dwarf_cfa(), \
                     *(const char **)__builtin_frame_address(0)})

/* Returns CUA_STACK_NONE for a stack that it does not know. Each `kind` of capture has its own
 * tree. */
cua_stack_id cua_trail_follow(const cua_trailhead *head, uintptr_t kind);

/* Adds the stack at `head`, which the unwinder has just recorded from there on, if stepping by the
 * rules finds the very same frames. Keeps errno. */
void cua_trail_learn(const cua_trailhead *head, uintptr_t kind, const cua_stack_record *record);
