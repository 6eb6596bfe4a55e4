/* host_fault.h: makes malloc, calloc and realloc fail, for nearly the whole process. */
#pragma once

#include <stdbool.h>

/* For code that runs inside malloc, which is called before a sanitizer has set a thread up. */
#define UNSANITIZED __attribute__((no_sanitize("address", "thread", "undefined")))

/* From now on `should_fail` is asked at each allocation for which `armed`, which must be
 * UNSANITIZED, is true. */
void fail_host_allocations_when(bool (*armed)(void), bool (*should_fail)(void));
