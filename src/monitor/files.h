/* files.h: where dumps and traces go, and under what names. */
#pragma once

#include "base/text.h"

#define CUA_FILES_TRACE_ENDING "gpu%d.trace" /* takes the GPU's ordinal */

/* Pins CUALLOC_DIR, so that the program may change directory afterwards. */
void cua_files_start(void);

/* Adds "DIR/cualloc-HOST[-rankN]-PID-ENDING", and makes DIR if it is missing. Keeps errno. */
void cua_files_path(const char *ending, cua_text *path);

/* Adds the same path for another process of this host, and makes nothing. */
void cua_files_path_of(uint64_t rank, uint64_t pid, const char *ending, cua_text *path);
