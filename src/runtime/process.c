#include "runtime/process.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "base/log.h"
#include "base/units.h"
#include "monitor/cupti_link.h"
#include "monitor/monitor.h"
#include "runtime/handlers.h"
#include "runtime/survey.h"
#include "runtime/timer.h"

/* Far longer than a thread takes to get into the driver, even on a loaded machine. */
#define DRAIN_LIMIT_NS (2 * CUA_NS_PER_S)

cua_process_state cua_process;
CUA_THREAD_LOCAL cua_thread_state cua_thread;

struct cua_deferred_free {
    struct cua_deferred_free *next;
    CUdeviceptr addr;
};

static void after_fork_in_child(void)
{
    /* The child can make no use of the driver, so it never looks at our locks or tables again. */
    cua_process.phase = CUA_PROCESS_FORKED;
    cua_monitor_abandon();
}

/* The tables stay valid, since destructors that run after this may still free memory. */
static void at_exit(void)
{
    if (!cua_process_enter_if_started())
        return;
    cua_timer_stop();
    cua_monitor_finish();
    cua_process_leave(CUDA_SUCCESS);
}

static void start(void)
{
    if (pthread_atfork(NULL, NULL, after_fork_in_child) != 0 || atexit(at_exit) != 0)
        return;
    cua_process.config = *cua_monitor_start(&cua_survey_source);
    if (cua_process.config.sync_on_free == CUA_SYNC_EVENT && !CUA_LIBCUDA_HAS(CtxRecordEvent)) {
        cua_log("sync_on_free:event needs a driver of CUDA 12.5 or later; each free waits for the "
                "device, as with sync_on_free:device");
        cua_process.config.sync_on_free = CUA_SYNC_DEVICE;
    }
    cua_process.phase = CUA_PROCESS_RUNNING;
}

static void start_once_driver_runs(void)
{
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    static atomic_flag attached = ATOMIC_FLAG_INIT;
    CUcontext current;
    if (!cua_libcuda_bind() || cua_libcuda.CtxGetCurrent(&current) != CUDA_SUCCESS)
        return;
    CUA_UNCANCELLABLE(pthread_once(&started, start));
    /* This opens a library, so it stays outside the once that a constructor may be waiting on. */
    if (cua_process.phase == CUA_PROCESS_RUNNING && !atomic_flag_test_and_set(&attached))
        cua_cupti_attach();
}

CUA_COLD bool cua_process_enter_slowly(void)
{
    if (cua_thread.inside)
        return false;
    cua_thread.inside = true;
    cua_thread.errno_at = &errno;
    cua_thread.saved_errno = errno;
    if (cua_process.phase == CUA_PROCESS_DORMANT)
        start_once_driver_runs();
    if (cua_process.phase == CUA_PROCESS_RUNNING)
        return true;
    cua_process_leave(CUDA_SUCCESS);
    return false;
}

/* Inside our own driver call we may hold the lock that says whose memory this is, and the driver
 * would take a block at a segment's start for the whole segment. So the free is put off. */
CUresult cua_process_free_unentered(CUdeviceptr addr)
{
    if (!cua_thread.inside || !addr || cua_process.phase != CUA_PROCESS_RUNNING)
        return cua_libcuda.MemFree_v2(addr);
    struct cua_deferred_free *deferred = malloc(sizeof *deferred);
    if (!deferred)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *deferred = (struct cua_deferred_free){cua_thread.deferred, addr};
    cua_thread.deferred = deferred;
    return CUDA_SUCCESS;
}

CUA_COLD void cua_process_run_deferred(void)
{
    /* Frees that these frees provoke wait for the thread's next call, so that this one ends. */
    struct cua_deferred_free *deferred = cua_thread.deferred, *next;
    for (cua_thread.deferred = NULL; deferred; deferred = next) {
        next = deferred->next;
        cua_on_MemFree_v2(deferred->addr);
        free(deferred);
    }
}

void cua_process_pause(void)
{
    CUA_UNCANCELLABLE(nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL));
}

void cua_process_drain(const atomic_uint *count)
{
    uint64_t start_ns = cua_now_ns();
    while (*count && cua_now_ns() - start_ns < DRAIN_LIMIT_NS)
        cua_process_pause();
}
