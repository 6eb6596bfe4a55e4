#include "format/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"

/* These two return 0 or an errno value. */
static int fill_and_close(int fd, const cua_text *content, mode_t mode)
{
    (void)fchmod(fd, mode); /* some network file systems have no modes */
    int problem = cua_write_all(fd, cua_text_string(content), content->length) ? 0 : errno;
    return close(fd) != 0 && !problem ? errno : problem;
}

static int replace(const char *path, const cua_text *content, mode_t mode)
{
    const char *slash = strrchr(path, '/');
    int folder_length = slash ? (int)(slash - path) + 1 : 0;
    char draft[PATH_MAX];
    if (snprintf(draft, sizeof draft, "%.*s.cualloc-XXXXXX", folder_length, path) >= PATH_MAX)
        return ENAMETOOLONG;
    int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return errno;
    int problem = fill_and_close(fd, content, mode);
    if (!problem && rename(draft, path) != 0)
        problem = errno;
    if (problem)
        unlink(draft);
    return problem;
}

cua_status cua_file_replace(const char *path, const cua_text *content, mode_t mode,
                            cua_error *error)
{
    struct stat existing;
    if (stat(path, &existing) == 0 && !S_ISREG(existing.st_mode))
        return cua_fail(error, CUA_IO_ERROR, "cannot write %s: it is not a regular file", path);
    int problem = content->failed ? ENOMEM : replace(path, content, mode);
    if (!problem)
        return CUA_OK;
    return cua_fail(error, problem == ENOMEM ? CUA_NO_HOST_MEMORY : CUA_IO_ERROR,
                    "cannot write %s: %s", path, strerror(problem));
}
