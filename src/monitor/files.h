/* files.h: where dumps and traces go, and under what names. */
#pragma once

#include "base/text.h"

/* Pins CUALLOC_DIR, so that the program may change directory afterwards. */
void cua_files_start(void);

/* Adds "DIR/cualloc-HOST[-rankN]-PID-ENDING", and makes DIR if it is missing. Keeps errno. */
void cua_files_path(const char *ending, cua_text *path);
