#include "runtime/stream_capture.h"

#include <pthread.h>
#include <stdlib.h>

#include "runtime/backing.h"
#include "runtime/handlers.h"
#include "runtime/timer.h"

/* A capture can end with its stream or its context too, so each is remembered. */
typedef struct capture {
    struct capture *next;
    CUstream stream;
    pthread_t thread; /* tells one per-thread stream from another */
    const cua_context *context;
} capture;

static cua_lock lock = {.rank = CUA_RANK_LEAF};
static capture *captures;

bool cua_stream_is_captured(CUstream stream)
{
    CUstreamCaptureStatus status;
    return cua_process_capturing() && stream && stream != CU_STREAM_LEGACY &&
           cua_libcuda.StreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/* Pages cannot be unmapped during a capture. If the idle ones are most of what the program could
 * still allocate, they go back first. */
static void give_back_idle_pages(cua_context *context)
{
    cua_pool_stats stats;
    if (!context->device.paging || !cua_context_visit(context))
        return;
    cua_pool_read_stats(context->pool, &stats);
    if (stats.releasable_bytes > cua_backing_free_bytes(context))
        cua_pool_trim(context->pool, UINT64_MAX, CUA_RELEASE_IF_QUIET);
    cua_context_end_visit(context);
}

/* Counts the capture before it begins, and lets our calls that would invalidate it finish. Returns
 * NULL without host memory: a capture with no record could never be seen to end. */
static capture *announce(CUstream stream)
{
    capture *coming = malloc(sizeof *coming);
    if (!coming)
        return NULL;
    *coming = (capture){NULL, stream, pthread_self(), cua_context_of_stream(stream)};
    for (cua_context *context = cua_contexts; context; context = context->next)
        give_back_idle_pages(context);

    cua_process.captures++;
    for (cua_context *context = cua_contexts; context; context = context->next) {
        cua_process_drain(&context->pins);
        if (context->device.paging && cua_context_lock(context)) /* unmapping holds the lock */
            cua_context_unlock(context);
    }
    return coming;
}

static bool end(capture *ended)
{
    if (!ended)
        return false;
    free(ended);
    cua_process.captures--;
    cua_timer_wake();
    return true;
}

static CUresult began(capture *begun, CUresult result)
{
    if (result != CUDA_SUCCESS) {
        end(begun);
        return result;
    }
    cua_lock_take(&lock);
    begun->next = captures;
    captures = begun;
    cua_lock_drop(&lock);
    return result;
}

/* Unlinks one capture: that of `stream`, or if that is NULL one of `context`. */
static capture *take(CUstream stream, const cua_context *context)
{
    cua_lock_take(&lock);
    capture **place = &captures, *found;
    for (; (found = *place); place = &found->next) {
        bool mine = stream != CU_STREAM_PER_THREAD || pthread_equal(found->thread, pthread_self());
        if (stream ? found->stream == stream && mine : found->context == context) {
            *place = found->next;
            break;
        }
    }
    cua_lock_drop(&lock);
    return found;
}

void cua_stream_capture_forget(const cua_context *context)
{
    while (end(take(NULL, context))) {
    }
}

/* Some errors end a capture and others leave it running, so the stream is asked. */
static CUresult maybe_ended(CUstream stream, CUresult result)
{
    CUstreamCaptureStatus status;
    if (stream && (result == CUDA_SUCCESS ||
                   (cua_libcuda.StreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
                    status == CU_STREAM_CAPTURE_STATUS_NONE)))
        end(take(stream, NULL));
    return result;
}

#define X(symbol, name, version, flags, parameters, arguments)                                  \
    CUresult cua_on_##symbol parameters                                                         \
    {                                                                                           \
        capture *coming = announce(cua_libcuda_stream(stream, flags));                          \
        return coming ? began(coming, cua_libcuda.symbol arguments) : CUDA_ERROR_OUT_OF_MEMORY; \
    }
CUA_CAPTURE_BEGIN_HOOKS(X)
#undef X

#define X(symbol, name, version, flags, parameters, arguments)                               \
    CUresult cua_on_##symbol parameters                                                      \
    {                                                                                        \
        return maybe_ended(cua_libcuda_stream(stream, flags), cua_libcuda.symbol arguments); \
    }
CUA_CAPTURE_END_HOOKS(X)
#undef X

#define X(symbol, name, version, flags, parameters, arguments)                \
    CUresult cua_on_##symbol parameters                                       \
    {                                                                         \
        CUresult result = cua_libcuda.symbol arguments;                       \
        return result == CUDA_SUCCESS ? maybe_ended(stream, result) : result; \
    }
CUA_STREAM_DESTROY_HOOKS(X)
#undef X
