/* readable.h: tests a pointer without risking a fault. */
#pragma once

#include <stdbool.h>

/* Costs one system call, uses no descriptor and keeps errno. */
bool cua_is_readable(const void *address);
