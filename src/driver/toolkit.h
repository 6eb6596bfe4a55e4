/* toolkit.h: finds a library of the CUDA toolkit, which is often where the loader does not look. */
#pragma once

#include <stdbool.h>

/* Calls `accept` with each of `names` (which ends with NULL), then with each of them under
 * $CUDA_HOME or /usr/local/cuda, until it returns true. Returns whether it did. */
bool cua_toolkit_search(const char *const *names, bool (*accept)(void *user, const char *path),
                        void *user);
