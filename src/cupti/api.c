#include "cupti/api.h"

#include <dlfcn.h>

#include "base/library.h"
#include "driver/toolkit.h"

/* The simulator's stand-in has only this name, so that no program mistakes it for its own CUPTI. */
#define UNVERSIONED "libcupti.so"

static const char *const names[] = {"libcupti.so.13", "libcupti.so.12", "libcupti.so.11.8",
                                    UNVERSIONED, NULL};

cua_cupti_api cua_cupti;

typedef struct {
    CUpti_CallbackFunc callback;
    cua_error *error;
    bool subscribed, taken;
} attempt;

static bool bind_calls(void *library)
{
    bool complete = true;
#define X(name)                                        \
    cua_cupti.name = cua_library_find(library, #name); \
    complete &= cua_cupti.name != NULL;
    CUA_CUPTI_CALLS(X)
#undef X
    return complete && cua_cupti.cuptiGetVersion(&cua_cupti.version) == CUPTI_SUCCESS;
}

/* Returns whether the search is over. */
static bool try_library(void *user, const char *path)
{
    attempt *state = user;
    void *library = cua_library_open(path);
    if (!library || !bind_calls(library))
        return false;
    CUptiResult result = cua_cupti.cuptiSubscribe(&cua_cupti.subscriber, state->callback, NULL);
    const char *reason = "an unknown error";
    state->subscribed = result == CUPTI_SUCCESS;
    state->taken = result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    if (state->taken) {
        cua_fail(state->error, CUA_UNSUPPORTED, "another profiler holds CUPTI");
    } else if (!state->subscribed) {
        cua_cupti.cuptiGetResultString(result, &reason);
        cua_fail(state->error, CUA_UNSUPPORTED,
                 "%s does not work with this driver (%s); use a CUPTI no newer than the driver",
                 path, reason);
    }
    return state->subscribed || state->taken;
}

/* Two copies of CUPTI may not get on, so one that the program has is the only one to try. */
static bool try_loaded(attempt *state)
{
    for (size_t i = 0; names[i]; i++) {
        if (dlopen(names[i], RTLD_LAZY | RTLD_NOLOAD)) {
            try_library(state, names[i]);
            return true;
        }
        (void)dlerror();
    }
    return false;
}

cua_status cua_cupti_subscribe(CUpti_CallbackFunc callback, cua_error *error)
{
    attempt state = {.callback = callback, .error = error};
    cua_fail(error, CUA_UNSUPPORTED, "libcupti was not found; add its folder to LD_LIBRARY_PATH");
    void *driver = cua_library_open("libcuda.so.1");
    cua_cupti.simulated = driver && cua_library_find(driver, "cualloc_sim_present");
    if (cua_cupti.simulated)
        try_library(&state, UNVERSIONED);
    else if (!try_loaded(&state))
        cua_toolkit_search(names, try_library, &state);
    return state.subscribed ? CUA_OK : CUA_UNSUPPORTED;
}

void cua_cupti_enable(CUpti_CallbackDomain domain, CUpti_CallbackId id)
{
    /* An older CUPTI refuses a call that it does not know, and then no program can make it. */
    (void)cua_cupti.cuptiEnableCallback(1, cua_cupti.subscriber, domain, id);
}

bool cua_cupti_describe_context(CUcontext context, cua_cupti_context *described)
{
    uint32_t device, id;
    if (!context || cua_cupti.cuptiGetDeviceId(context, &device) != CUPTI_SUCCESS ||
        cua_cupti.cuptiGetContextId(context, &id) != CUPTI_SUCCESS)
        return false;
    *described = (cua_cupti_context){(int)device, cua_cupti_context_key(id)};
    return true;
}
