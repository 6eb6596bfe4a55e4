/* host_fault.h: makes malloc, calloc and realloc fail, for the whole process but the simulator. */
#pragma once

#include <stdbool.h>

/* From now on `should_fail` is asked at each allocation. */
void fail_host_allocations_when(bool (*should_fail)(void));
