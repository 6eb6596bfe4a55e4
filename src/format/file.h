/* file.h: writes a file whole or not at all. */
#pragma once

#include <sys/types.h>

#include "base/status.h"
#include "base/text.h"

/* Puts `content` at `path` with permissions `mode`. On failure, which includes content that ran out
 * of host memory, what was at `path` is untouched and no other file is left. */
cua_status cua_file_replace(const char *path, const cua_text *content, mode_t mode,
                            cua_error *error);
