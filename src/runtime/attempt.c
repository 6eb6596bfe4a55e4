#include "runtime/attempt.h"

#include <pthread.h>

#include "base/units.h"
#include "driver/footprint.h"

static uint64_t footprint(const cua_refusal *request)
{
    return request->via == CUA_VIA_MALLOC ? cua_footprint_of_block(request->bytes) : request->bytes;
}

cua_attempt cua_attempt_on(cua_gpu *gpu, cua_via via, const char *call, uint64_t bytes)
{
    /* Calls with no size are frequent and seldom fail, so their stack is taken only if they do. */
    bool sized = gpu && bytes != CUA_UNKNOWN;
    return (cua_attempt){.gpu = gpu,
                         .request = {.via = via,
                                     .call = call,
                                     .bytes = bytes,
                                     .stack = sized ? cua_monitor_stack() : CUA_STACK_NONE}};
}

cua_attempt cua_attempt_in(const cua_context *context, cua_via via, const char *call,
                           uint64_t bytes)
{
    cua_attempt attempt = cua_attempt_on(context ? context->gpu : NULL, via, call, bytes);
    attempt.context = context ? context->serial : 0;
    return attempt;
}

/* Returns false if the cap forbids the call. Managed memory can leave the device, so it is exempt.
 */
static bool admit(cua_attempt *attempt)
{
    cua_gpu *gpu = attempt->gpu;
    bool counted = attempt->request.bytes != CUA_UNKNOWN && attempt->request.via != CUA_VIA_MANAGED;
    uint64_t bytes = counted ? footprint(&attempt->request) : 0;
    cua_lock_take(&gpu->account->lock);
    gpu->promised_bytes -= attempt->promised_bytes;
    attempt->releases_seen = gpu->releases;
    attempt->request.capped = !cua_gpu_promise(gpu, bytes);
    attempt->promised_bytes = attempt->request.capped ? 0 : bytes;
    cua_lock_drop(&gpu->account->lock);
    return !attempt->request.capped;
}

bool cua_attempt_next(cua_attempt *attempt)
{
    if (!attempt->gpu)
        return attempt->tries++ == 0;
    if (attempt->tries)
        attempt->driver_ns += cua_now_ns() - attempt->start_ns;
    while (!attempt->tries ||
           (attempt->result == CUDA_ERROR_OUT_OF_MEMORY && attempt->tries <= CUA_MAX_RETRIES &&
            !cua_attempt_is_hopeless(attempt->gpu, attempt->request.bytes) &&
            cua_gpu_make_room(attempt->gpu, &attempt->releases_seen))) {
        attempt->tries++;
        if (admit(attempt)) {
            attempt->start_ns = cua_now_ns();
            return true;
        }
        attempt->result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    return false;
}

CUresult cua_attempt_settle(cua_attempt *attempt, const CUdeviceptr *key)
{
    cua_gpu *gpu = attempt->gpu;
    if (gpu && attempt->result == CUDA_SUCCESS && key && *key)
        cua_watch_begin(gpu->account, &(cua_watched){.via = attempt->request.via,
                                                     .key = *key,
                                                     .bytes = footprint(&attempt->request),
                                                     .requested_bytes = attempt->request.bytes,
                                                     .context = attempt->context,
                                                     .driver_ns = attempt->driver_ns,
                                                     .stack = attempt->request.stack});
    if (gpu && attempt->promised_bytes) {
        cua_lock_take(&gpu->account->lock);
        gpu->promised_bytes -= attempt->promised_bytes;
        cua_lock_drop(&gpu->account->lock);
    }
    return attempt->result;
}

CUresult cua_attempt_end(cua_attempt *attempt, const CUdeviceptr *key)
{
    if (cua_attempt_settle(attempt, key) != CUDA_ERROR_OUT_OF_MEMORY || !attempt->gpu)
        return attempt->result;
    if (attempt->request.stack == CUA_STACK_NONE)
        attempt->request.stack = cua_monitor_stack();
    return cua_attempt_refuse(attempt->gpu->account, &attempt->request);
}

CUresult cua_attempt_refuse(cua_account *account, const cua_refusal *request)
{
    /* Writing the report passes cancellation points, which the driver's call would not. */
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    cua_monitor_refused(account, request);
    pthread_setcancelstate(state, NULL);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

cua_release cua_release_begin(cua_via via, uint64_t key)
{
    cua_release release = {0};
    release.ticket = key ? cua_watch_find(via, key, &release.watched) : 0;
    release.start_ns = cua_now_ns();
    return release;
}

CUresult cua_release_end(const cua_release *release, CUresult result)
{
    if (result == CUDA_SUCCESS && release->ticket)
        cua_watch_end(release->watched.via, release->watched.key, release->ticket,
                      cua_now_ns() - release->start_ns);
    return result;
}
