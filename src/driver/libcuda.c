#include "driver/libcuda.h"

#include <dlfcn.h>

#include "base/library.h"
#include "base/lock.h"

enum {
    CONTEXT_IDS_SINCE = 12000,
    CONTEXT_EVENTS_SINCE = 12050
};

cua_libcuda_functions cua_libcuda;

static atomic_bool bound;
static cua_lock bind_lock = {.rank = CUA_RANK_LEAF};

CUresult cua_libcuda_missing(void)
{
    return CUA_MISSING;
}

static void *find(void *library, const char *symbol)
{
    void *function = cua_library_find(library, symbol);
    return function ? function : (void *)cua_libcuda_missing;
}

static cua_libcuda_functions find_all(void *library)
{
    cua_libcuda_functions found = {
#define X(symbol, ...) .symbol = find(library, "cu" #symbol),
        CUA_HOOKS(X) CUA_CALLS(X)
#undef X
            .simulated = cua_library_find(library, "cualloc_sim_present") != NULL,
    };
    /* A driver may export a function that it only refuses. These two choose whole code paths. */
    int version = 0;
    found.DriverGetVersion(&version);
    if (version && version < CONTEXT_IDS_SINCE)
        found.CtxGetId = (void *)cua_libcuda_missing;
    if (version && version < CONTEXT_EVENTS_SINCE)
        found.CtxRecordEvent = (void *)cua_libcuda_missing;
    return found;
}

bool cua_libcuda_bind(void)
{
    if (atomic_load_explicit(&bound, memory_order_acquire))
        return true;

    /* The look-ups take the loader's lock, which a caller in a constructor already holds. So they
     * run outside ours, and threads that race here each find the same functions. */
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (library) {
        cua_libcuda_functions found = find_all(library);
        cua_lock_take(&bind_lock);
        if (!atomic_load(&bound)) {
            cua_libcuda = found;
            atomic_store(&bound, true);
        }
        cua_lock_drop(&bind_lock);
    }
    dlerror();
    return library != NULL;
}

int cua_libcuda_attribute(CUdevice device, CUdevice_attribute attribute)
{
    int value = 0;
    return cua_libcuda.DeviceGetAttribute(&value, attribute, device) == CUDA_SUCCESS ? value : 0;
}
