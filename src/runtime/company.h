/* company.h: adapts the cache to what else is in the process: PyTorch's own cache, libraries that
 * register or export whole allocations, and compute-sanitizer. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

typedef enum {
    CUA_COMPANY_UNSEEN, /* a library may have been loaded since the last look */
    CUA_COMPANY_POOL,
    CUA_COMPANY_FORWARD,
} cua_company_verdict;

extern __attribute__((visibility("hidden"))) _Atomic cua_company_verdict cua_company;

/* Asks for a new look before the next allocation. Safe anywhere, at any time. */
void cua_company_changed(void);

/* Looks at the loaded libraries, and returns whether the pool serves requests. Hold no lock. */
bool cua_company_review(void);

/* Whether every block must be a whole driver allocation. */
bool cua_company_needs_whole_blocks(void);
