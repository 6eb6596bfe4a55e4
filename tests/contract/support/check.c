#include "support/check.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void fail_at(const char *file, int line, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s:%d: ", basename(file), line);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _exit(EXIT_FAILURE);
}

void skip(const char *reason)
{
    fprintf(stderr, "%s\n", reason);
    _exit(EXIT_SKIPPED);
}

static const char *name_of(CUresult result)
{
    const char *name = NULL;
    return cuGetErrorName(result, &name) == CUDA_SUCCESS ? name : "an unknown code";
}

void check_result(const char *file, int line, const char *call, CUresult got, CUresult wanted)
{
    if (got != wanted)
        fail_at(file, line, "%s gave %s (%d), not %s", call, name_of(got), got, name_of(wanted));
}

void check_between(const char *file, int line, const char *what, uint64_t got, uint64_t least,
                   uint64_t most)
{
    if (got < least || got > most)
        fail_at(file, line, "%s is %" PRIu64 ", outside %" PRIu64 " to %" PRIu64, what, got, least,
                most);
}

void pause_ms(unsigned ms)
{
    usleep(ms * 1000);
}
