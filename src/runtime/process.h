/* process.h: the runtime's start, its end at exit or fork, and the way in and out of it. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/macros.h"
#include "config/config.h"
#include "driver/libcuda.h"

typedef enum {
    CUA_PROCESS_DORMANT, /* the program has not initialised the driver */
    CUA_PROCESS_RUNNING,
    CUA_PROCESS_FORKED, /* a child of a running process: every call goes to the driver */
} cua_process_phase;

typedef struct {
    _Atomic cua_process_phase phase;
    atomic_uint captures; /* stream captures under way, in any context */
    cua_config config;    /* fixed once running */
} cua_process_state;

typedef struct {
    bool inside;
    int saved_errno;
    int *errno_at;                      /* NULL until the thread first enters */
    struct cua_deferred_free *deferred; /* frees that came from inside our own driver calls */
    struct cua_context *context;        /* the one last seen current, and its identity */
    uint64_t context_key;

    /* What the pool's device calls did during the present request. */
    CUresult device_error;
    uint64_t driver_ns;
    bool grew;
} cua_thread_state;

extern __attribute__((visibility("hidden"))) cua_process_state cua_process;
extern __attribute__((visibility("hidden"))) CUA_THREAD_LOCAL cua_thread_state cua_thread;

bool cua_process_enter_slowly(void);
void cua_process_run_deferred(void);

/* Starts the runtime if need be. Returns false if the call is to go straight to the driver: CUDA is
 * not initialised, this is a forked child, or the thread is inside one of our own driver calls. */
static inline bool cua_process_enter(void)
{
    if (CUA_UNLIKELY(cua_thread.inside || !cua_thread.errno_at ||
                     atomic_load_explicit(&cua_process.phase, memory_order_acquire) !=
                         CUA_PROCESS_RUNNING))
        return cua_process_enter_slowly();
    cua_thread.inside = true;
    cua_thread.saved_errno = *cua_thread.errno_at;
    return true;
}

static inline bool cua_process_enter_if_started(void)
{
    return cua_process.phase == CUA_PROCESS_RUNNING && cua_process_enter();
}

/* Restores errno and returns `result`. */
static inline CUresult cua_process_leave(CUresult result)
{
    if (CUA_UNLIKELY(cua_thread.deferred))
        cua_process_run_deferred();
    *cua_thread.errno_at = cua_thread.saved_errno;
    cua_thread.inside = false;
    return result;
}

/* cuMemFree for a caller that could not enter. */
CUresult cua_process_free_unentered(CUdeviceptr addr);

static inline bool cua_process_capturing(void)
{
    return cua_process.captures != 0;
}

/* Sleeps for a moment, in a loop that waits for another thread. */
void cua_process_pause(void);

/* Waits until the threads that `count` counts are done, or are surely blocked in the driver: they
 * may be waiting for a kernel that in turn waits for this thread. */
void cua_process_drain(const atomic_uint *count);

/* Evaluates a call that uses files or sockets. They are cancellation points, and the driver's calls
 * are not. */
#define CUA_UNCANCELLABLE(call)                                        \
    __extension__({                                                    \
        int cancel_state;                                              \
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state); \
        __auto_type outcome = (call);                                  \
        pthread_setcancelstate(cancel_state, NULL);                    \
        outcome;                                                       \
    })
