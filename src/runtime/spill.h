/* spill.h: pinned host memory, mapped for the device, in place of a failure. Hold no lock. */
#pragma once

#include "runtime/attempt.h"

/* Serves a request that the device has refused, or returns false. The context is current. */
bool cua_spill_alloc(cua_context *context, const cua_refusal *request, CUdeviceptr *addr);

/* Free a record whose `via` is CUA_VIA_SPILL. The first waits for the device if it may. The second
 * never does, and leaves the memory to cua_spill_settle. */
CUresult cua_spill_free(const cua_watched *watched);
CUresult cua_spill_free_later(const cua_watched *watched);

/* Waits for the device, if there is such memory, and gives it back. */
void cua_spill_settle(void);

/* Tells the user, if spill is on, that the memory just refused is of a kind that cannot spill. */
void cua_spill_note_vmm(void);
