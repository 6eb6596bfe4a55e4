/* dump.h: a snapshot as versioned JSON. */
#pragma once

#include "base/status.h"
#include "base/text.h"
#include "format/snapshot.h"

void cua_dump_render(const cua_snapshot *snapshot, cua_text *out);

/* Writes it atomically, readable by its owner only. A failure leaves no file behind. */
cua_status cua_dump_save(const cua_snapshot *snapshot, const char *path, cua_error *error);
