#include "monitor/files.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "monitor/process.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

/* Absolute and ending in a slash, or "" for wherever the program is at the time. */
static char folder[PATH_MAX];

void cua_files_start(void)
{
    const char *given = getenv("CUALLOC_DIR");
    if (!given || !*given)
        return;
    if (*given != '/' && getcwd(folder, sizeof folder - 1))
        folder[strlen(folder)] = '/';
    size_t used = strlen(folder);
    bool has_slash = given[strlen(given) - 1] == '/';
    snprintf(folder + used, sizeof folder - used, "%s%s", given, has_slash ? "" : "/");
}

/* A failure shows when the file is opened, with a better message. */
static void make_folders(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU | S_IRWXG | S_IRWXO);
        *slash = '/';
    }
}

void cua_files_path_of(uint64_t rank, uint64_t pid, const char *ending, cua_text *path)
{
    cua_host_name host = cua_process_host();
    cua_text_printf(path, "%scualloc-%.*s", folder, (int)strspn(host.text, NAME_CHARACTERS),
                    host.text);
    if (rank != CUA_UNKNOWN)
        cua_text_printf(path, "-rank%" PRIu64, rank);
    cua_text_printf(path, "-%" PRIu64 "-%s", pid, ending);
}

void cua_files_path(const char *ending, cua_text *path)
{
    int saved_errno = errno;
    cua_files_path_of(cua_process_rank(), (uint64_t)getpid(), ending, path);
    if (!path->failed)
        make_folders(path->data);
    errno = saved_errno;
}
