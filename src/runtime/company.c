#include "runtime/company.h"

#include <stdlib.h>

#include "base/library.h"
#include "base/log.h"
#include "runtime/context.h"

_Atomic cua_company_verdict cua_company;

static atomic_bool whole_blocks;

void cua_company_changed(void)
{
    cua_company_verdict pool = CUA_COMPANY_POOL;
    atomic_compare_exchange_strong(&cua_company, &pool, CUA_COMPANY_UNSEEN);
}

bool cua_company_needs_whole_blocks(void)
{
    return whole_blocks;
}

/* A pool would hide an overrun from one block into the next. */
static bool under_compute_sanitizer(void)
{
    return getenv("NV_SANITIZER_INJECTION_PORT_BASE") ||
           cua_library_loaded("libsanitizer-collection.so");
}

static bool communicates(void)
{
    static const char *const prefixes[] = {"libnccl.", "libmpi.", "libmpi_", "libmpich", "libucp.",
                                           "libuct.",  "libucm.", "libucs.", "libfabric"};
    for (size_t i = 0; i < CUA_COUNT(prefixes); i++)
        if (cua_library_loaded(prefixes[i]))
            return true;
    return false;
}

static void stop_sharing(void)
{
    whole_blocks = true;
    if (cua_process.config.expandable_segments)
        CUA_LOG_ONCE("NCCL, MPI, UCX or libfabric is loaded, so each block is a whole driver "
                     "allocation; add cache:always to use expandable_segments all the same");
    for (cua_context *context = cua_contexts; context; context = context->next) {
        if (cua_context_lock(context)) {
            cua_pool_stop_sharing(context->pool);
            cua_context_unlock(context);
        }
    }
}

bool cua_company_review(void)
{
    static _Atomic uint64_t loads_seen;
    cua_cache_mode mode = cua_process.config.cache;
    cua_company_verdict unseen = CUA_COMPANY_UNSEEN;
    if (cua_company == CUA_COMPANY_FORWARD)
        return false;

    uint64_t loads = cua_library_loads();
    bool look = mode == CUA_CACHE_AUTO && loads != loads_seen;
    if (mode == CUA_CACHE_NEVER ||
        (look && (cua_monitor_pytorch_caches() || under_compute_sanitizer()))) {
        cua_company = CUA_COMPANY_FORWARD;
        return false;
    }
    if (look && communicates())
        stop_sharing();
    loads_seen = loads;
    atomic_compare_exchange_strong(&cua_company, &unseen, CUA_COMPANY_POOL);
    return true;
}
