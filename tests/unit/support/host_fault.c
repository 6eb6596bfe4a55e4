/* The linker sends the project's own host allocations here (--wrap), so that tests can fail them.
 */
#include "support/unit.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);
void *__real_realloc(void *old, size_t bytes);
void *__wrap_malloc(size_t bytes);
void *__wrap_calloc(size_t count, size_t bytes);
void *__wrap_realloc(void *old, size_t bytes);

static unsigned fail_at, calls;
static bool keeps_failing;

void host_fault_arm(unsigned nth, bool persistent)
{
    fail_at = nth;
    keeps_failing = persistent;
    calls = 0;
}

bool host_fault_fired(void)
{
    return fail_at && calls >= fail_at;
}

static bool fails(void)
{
    return fail_at && (++calls == fail_at || (keeps_failing && calls > fail_at));
}

void *__wrap_malloc(size_t bytes)
{
    return fails() ? NULL : __real_malloc(bytes);
}

void *__wrap_calloc(size_t count, size_t bytes)
{
    return fails() ? NULL : __real_calloc(count, bytes);
}

void *__wrap_realloc(void *old, size_t bytes)
{
    return fails() ? NULL : __real_realloc(old, bytes);
}
/* NOLINTEND(bugprone-reserved-identifier) */
