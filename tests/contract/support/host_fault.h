/* host_fault.h: makes malloc, calloc and realloc fail, for the whole process but the simulator. */
#pragma once

#include <stdbool.h>

/* For code that runs inside malloc, which is called before a sanitizer has set a thread up. */
#define UNSANITIZED __attribute__((no_sanitize("address", "thread", "undefined")))

/* From now on `should_fail`, which must be UNSANITIZED, is asked at each allocation. */
void fail_host_allocations_when(bool (*should_fail)(void));
