/* resources.h: memory that no allocating call asks for: contexts, and the code of modules. */
#pragma once

#include "cupti/api.h"

void cua_resources_start(void);

/* CUPTI's callbacks: of its resource domain, and of any driver call. */
void cua_resources_on_resource(CUpti_CallbackId id, const CUpti_ResourceData *resource);
void cua_resources_on_call(CUpti_CallbackId id, const CUpti_CallbackData *call);
