#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>

cua_status cua_fail(cua_error *error, cua_status status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(error->text, sizeof error->text, format, args);
    va_end(args);
    return status;
}
