/* check.h: assertions for programs that must run where no test library is installed. A failed
 * check says where and why on standard error, and ends the process at once. */
#pragma once

#include <cuda.h>
#include <stdint.h>

#include "base/macros.h"

enum {
    EXIT_SKIPPED = 77
};

_Noreturn void fail_at(const char *file, int line, const char *format, ...) CUA_PRINTF(3, 4);
_Noreturn void skip(const char *reason);

void check_result(const char *file, int line, const char *call, CUresult got, CUresult wanted);
void check_between(const char *file, int line, const char *what, uint64_t got, uint64_t least,
                   uint64_t most);

#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("not true: %s", #condition))
#define RETURNS(call, wanted) check_result(__FILE__, __LINE__, #call, call, wanted)
#define OK(call) check_result(__FILE__, __LINE__, #call, call, CUDA_SUCCESS)
#define BETWEEN(value, least, most) check_between(__FILE__, __LINE__, #value, value, least, most)
#define AT_LEAST(value, least) BETWEEN(value, least, UINT64_MAX)
#define AT_MOST(value, most) BETWEEN(value, 0, most)
#define EQUAL(value, wanted)                                                          \
    do {                                                                              \
        uint64_t wanted_value = (wanted);                                             \
        check_between(__FILE__, __LINE__, #value, value, wanted_value, wanted_value); \
    } while (0)

/* Tests `condition` again and again until it holds. A process that waits for ever is ended by its
 * parent, so no result depends on how busy the machine is. */
#define EVENTUALLY(condition) \
    while (!(condition))      \
    pause_ms(2)

void pause_ms(unsigned ms);
