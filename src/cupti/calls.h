/* calls.h: follows the driver's allocating calls. Only for the module alone: with the preload, the
 * hooks have seen each of them already. */
#pragma once

#include "cupti/api.h"

void cua_calls_start(void);

/* CUPTI's callback for any driver call. */
void cua_calls_on_call(CUpti_CallbackId id, const CUpti_CallbackData *call);
