#include "driver/toolkit.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/macros.h"

bool cua_toolkit_search(const char *const *names, bool (*accept)(void *user, const char *path),
                        void *user)
{
    static const char *const folders[] = {"lib64", "lib", "extras/CUPTI/lib64"};
    for (const char *const *name = names; *name; name++)
        if (accept(user, *name))
            return true;
    const char *home = getenv("CUDA_HOME");
    for (size_t i = 0; i < CUA_COUNT(folders); i++) {
        for (const char *const *name = names; *name; name++) {
            char path[PATH_MAX];
            int length = snprintf(path, sizeof path, "%s/%s/%s",
                                  home && *home ? home : "/usr/local/cuda", folders[i], *name);
            if (length < PATH_MAX && accept(user, path))
                return true;
        }
    }
    return false;
}
