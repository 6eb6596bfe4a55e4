#include "report/verdict.h"

#include <inttypes.h>
#include <string.h>

#include "report/breakdown.h"
#include "report/gains.h"
#include "report/label.h"

enum {
    WARM_UP_STEPS = 2,           /* growth shows only after so many */
    MOST_TURNS_OF_A_PASS = 4096, /* layers or time steps */
    LEAK_SHARE = 10,  /* a leak matters once it is one part in so many of what the process holds */
    SPIKE_FACTOR = 4, /* a spike is this many times the site's usual request, */
    SPIKE_SHARE = 20, /* and one part in so many of the GPU */
    PIN_FACTOR = 8,   /* a block pins its segment if it strands this many times its own size */
    GAIN_SHARE = 4,   /* with no failure, a setting must free one part in so many of the stranded */
};

/* Less stranded memory than this is not worth a warning while nothing fails. */
#define NOTABLE_STRANDED_BYTES (64 * CUA_MIB)

typedef struct {
    const cua_snapshot *snapshot;
    const cua_snapshot_device *device;
    const cua_holders *holders;
    const cua_failure *failure; /* NULL if nothing failed here */
    cua_breakdown breakdown;
    cua_figures figures;
    uint64_t short_bytes, leaked_bytes;
} evidence;

const cua_failure *cua_current_failure(const cua_snapshot *snapshot)
{
    bool current = !strcmp(snapshot->reason, "oom") || !strcmp(snapshot->reason, "pytorch");
    if (!current || !snapshot->failure)
        return NULL;
    return cua_snapshot_find_device(snapshot, snapshot->failure->ordinal) ? snapshot->failure
                                                                          : NULL;
}

const cua_snapshot_device *cua_leading_device(const cua_snapshot *snapshot)
{
    const cua_failure *failure = cua_current_failure(snapshot);
    if (failure)
        return cua_snapshot_find_device(snapshot, failure->ordinal);
    const cua_snapshot_device *best = NULL;
    for (size_t i = 0; i < snapshot->device_count; i++) {
        if (!best || snapshot->devices[i].peak_allocated_bytes > best->peak_allocated_bytes)
            best = &snapshot->devices[i];
    }
    return best;
}

static bool is_paged(const cua_snapshot_device *device)
{
    for (size_t i = 0; i < device->segment_count; i++) {
        if (device->segments[i].page_bytes && device->segments[i].via == device->allocator)
            return true;
    }
    return false;
}

static const char *name_limit(const cua_snapshot *snapshot)
{
    bool fraction = strstr(snapshot->conf, "per_process_memory_fraction:");
    if (strstr(snapshot->conf, "max_memory_mb:"))
        return fraction ? "per_process_memory_fraction and max_memory_mb in CUALLOC_CONF"
                        : "max_memory_mb in CUALLOC_CONF";
    return fraction ? "per_process_memory_fraction in CUALLOC_CONF" : NULL;
}

/* The driver rounds large blocks up to 2 MiB, which the pool does not. */
static const char *name_rounder(const cua_snapshot_device *device, const char *conf)
{
    if (device->allocator == CUA_VIA_MALLOC)
        return strstr(conf, "cache:never") ? "cache:never" : NULL;
    return strstr(conf, "roundup_power2_divisions:") ? "roundup_power2_divisions" : NULL;
}

/* Without NVML's figure for this process, our own records or the neighbours' may still settle on
 * which side most of the outside memory lies. */
static uint64_t process_bytes(const evidence *e)
{
    const uint64_t *parts = e->breakdown.bytes;
    uint64_t own = parts[CUA_PART_OTHER_CALLS] + parts[CUA_PART_CONTEXT];
    bool settled = e->device->process_bytes != CUA_UNKNOWN || parts[CUA_PART_NEIGHBOURS] ||
                   own > parts[CUA_PART_UNATTRIBUTED];
    return settled ? parts[CUA_PART_LIVE] + parts[CUA_PART_IDLE] + own : CUA_UNKNOWN;
}

static bool is_from_pytorch_cache(const cua_stack *stack)
{
    for (size_t i = 0; i < stack->frame_count; i++) {
        if (strstr(cua_path_tail(stack->frames[i].module), "libc10_cuda"))
            return true;
    }
    return false;
}

/* To an observer, each of PyTorch's segments looks like one live block. */
static uint64_t opaque_bytes(const evidence *e)
{
    const cua_snapshot_device *device = e->device;
    bool observed = e->failure && e->failure->may_recover && device->allocator != CUA_VIA_PYTORCH;
    uint64_t bytes = 0;
    for (size_t i = 0; observed && i < device->site_count; i++) {
        const cua_site *site = &device->sites[i];
        if (site->via != CUA_VIA_ASYNC && is_from_pytorch_cache(&site->stack))
            bytes += site->live_bytes;
    }
    return bytes;
}

/* The share that is the largest part of what this process holds outside the allocator, or NULL. */
static const cua_share *leading_share(const evidence *e)
{
    const cua_share *share = cua_largest_share(e->device);
    bool measured = e->device->process_bytes != CUA_UNKNOWN;
    uint64_t rest_bytes = e->breakdown.bytes[CUA_PART_CONTEXT] +
                          (measured ? 0 : e->breakdown.bytes[CUA_PART_UNATTRIBUTED]);
    return share && share->bytes >= rest_bytes ? share : NULL;
}

/* Only CUPTI tells what is idle in the driver's pools. Without it, that passes for context. */
static bool suspects_async_pool(const evidence *e)
{
    const cua_share *share = leading_share(e);
    if (share)
        return share->via == CUA_VIA_ASYNC_POOL;
    for (size_t i = 0; i < e->device->site_count; i++) {
        if (e->device->sites[i].via == CUA_VIA_ASYNC && e->device->sites[i].free_count)
            return true;
    }
    return false;
}

static cua_figures gather_figures(const evidence *e)
{
    const cua_snapshot_device *device = e->device;
    bool pytorch = device->allocator == CUA_VIA_PYTORCH;
    const char *conf = pytorch ? e->snapshot->pytorch_conf : e->snapshot->conf;
    uint64_t tried = e->failure ? e->failure->tried_bytes : CUA_UNKNOWN;
    return (cua_figures){
        .tried_bytes = tried,
        .total_bytes = device->total_bytes,
        .free_bytes = device->free_bytes,
        .allocated_bytes = e->breakdown.bytes[CUA_PART_LIVE],
        .reserved_bytes = e->breakdown.bytes[CUA_PART_LIVE] + e->breakdown.bytes[CUA_PART_IDLE],
        .limit_bytes = device->cap_bytes,
        .process_bytes = process_bytes(e),
        .enormous = tried != CUA_UNKNOWN && tried >= CUA_ENORMOUS_BYTES,
        .pytorch = pytorch,
        .cualloc = !pytorch,
        .expandable = is_paged(device) || strstr(conf, "expandable_segments:True"),
        .configured = *conf,
        .capped = e->failure && e->failure->capped,
        .limit = device->cap_bytes == CUA_UNKNOWN ? NULL : name_limit(e->snapshot),
        .rounder = name_rounder(device, conf),
        .rounding_bytes = device->rounding_bytes,
        .ranked = e->snapshot->rank != CUA_UNKNOWN,
        .neighbour_count = device->neighbour_count,
        .neighbour_bytes = e->breakdown.bytes[CUA_PART_NEIGHBOURS],
        .calls_seen = strcmp(e->snapshot->reason, "pytorch") != 0,
        .async_pool = suspects_async_pool(e),
        .opaque_bytes = opaque_bytes(e),
    };
}

/* The size to judge by. A call that names none is taken to have lacked very little. */
static uint64_t presumed_request(const cua_figures *figures)
{
    if (figures->tried_bytes != CUA_UNKNOWN || figures->free_bytes == CUA_UNKNOWN)
        return figures->tried_bytes;
    return figures->capped ? 0 : cua_min(figures->free_bytes + 1, figures->total_bytes);
}

static uint64_t releasable_bytes(const evidence *e)
{
    return cua_less(e->breakdown.bytes[CUA_PART_IDLE],
                    e->device->stranded_bytes + e->device->pending_bytes);
}

static void weigh_settings(evidence *e)
{
    cua_gains gains = cua_gains_of(e->device);
    uint64_t wanted = e->failure ? cua_max(e->short_bytes, cua_cause_over_limit_bytes(&e->figures))
                                 : releasable_bytes(e) + e->device->stranded_bytes / GAIN_SHARE;
    e->figures.narrow_gaps = gains.by_pages_bytes < wanted;
    e->figures.pool_at_fault = gains.by_driver_bytes >= cua_max(1, wanted);
}

static bool is_starved(const evidence *e)
{
    return e->failure->via != e->device->allocator && e->device->allocator != CUA_VIA_MALLOC &&
           releasable_bytes(e) >= e->short_bytes;
}

static uint64_t held_bytes(const evidence *e)
{
    return e->breakdown.bytes[CUA_PART_LIVE] + e->breakdown.bytes[CUA_PART_OTHER_CALLS];
}

static bool is_leaking(const evidence *e)
{
    return e->leaked_bytes && e->leaked_bytes >= held_bytes(e) / LEAK_SHARE;
}

/* Whether the cause may well lie within a cache that was not seen into. */
static bool is_opaque(const evidence *e)
{
    return e->figures.opaque_bytes >= cua_max(e->short_bytes, held_bytes(e) / 2);
}

/* The stack that failed may be new though its line is not: an unusual shape can choose another
 * kernel. The line's largest habit then stands in. */
static uint64_t usual_request(const evidence *e)
{
    cua_place failed = cua_place_of(&e->failure->stack);
    if (e->failure->usual_request_bytes || !failed.line)
        return e->failure->usual_request_bytes;
    uint64_t usual = 0, hash = cua_place_hash(&failed);
    for (size_t i = 0; i < e->device->site_count; i++) {
        const cua_site *site = &e->device->sites[i];
        cua_place place = cua_place_of(&site->stack);
        if (site->via == e->failure->via && cua_place_hash(&place) == hash)
            usual = cua_max(usual, site->usual_request_bytes);
    }
    return usual;
}

static bool is_spike(const evidence *e)
{
    uint64_t usual = usual_request(e), tried = e->failure->tried_bytes;
    return usual && tried != CUA_UNKNOWN && tried / SPIKE_FACTOR >= usual &&
           tried >= e->breakdown.whole_bytes / SPIKE_SHARE && tried - usual >= e->short_bytes;
}

static bool is_pending(const evidence *e)
{
    uint64_t pending = e->device->pending_bytes;
    return pending >= e->short_bytes && pending > e->breakdown.bytes[CUA_PART_IDLE] / 2;
}

static bool is_pinned(const evidence *e)
{
    uint64_t pinned = 0;
    for (size_t i = 0; i < e->device->segment_count; i++) {
        const cua_snapshot_segment *segment = &e->device->segments[i];
        for (size_t j = 0; j < segment->block_count; j++) {
            const cua_snapshot_block *block = &segment->blocks[j];
            if (block->stranded_bytes / PIN_FACTOR >= block->bytes)
                pinned += block->stranded_bytes;
        }
    }
    return pinned > e->device->stranded_bytes / 2 && e->holders->count;
}

/* History explains why memory ran short. It does not overrule a cause that lies elsewhere. */
static cua_cause sharpen(const evidence *e, cua_cause cause)
{
    bool inside = cause == CUA_CAUSE_FULL || cause == CUA_CAUSE_FRAGMENTATION;
    if (!inside && cause != CUA_CAUSE_SAME_PROCESS)
        return cause;
    if (is_opaque(e))
        return CUA_CAUSE_UNKNOWN;
    if (inside && is_starved(e))
        return CUA_CAUSE_STARVATION;
    if (inside && is_pending(e))
        return CUA_CAUSE_PENDING;
    if (cause == CUA_CAUSE_FRAGMENTATION && is_pinned(e))
        return CUA_CAUSE_PINNED;
    if (is_leaking(e) && e->leaked_bytes >= e->short_bytes)
        return CUA_CAUSE_LEAK;
    return cause == CUA_CAUSE_FULL && is_spike(e) ? CUA_CAUSE_SPIKE : cause;
}

/* What packing has cost the job so far. Gaps that each step fills again cost nothing. */
static uint64_t never_used_bytes(const cua_snapshot_device *device)
{
    return cua_less(device->peak_reserved_bytes, device->peak_allocated_bytes);
}

static cua_cause judge_without_failure(const evidence *e)
{
    const cua_snapshot_device *device = e->device;
    uint64_t stranded = device->stranded_bytes;
    if (is_leaking(e))
        return CUA_CAUSE_LEAK;
    if (stranded < NOTABLE_STRANDED_BYTES ||
        !cua_cause_much_is_idle(stranded, device->reserved_bytes) ||
        !cua_cause_much_is_idle(never_used_bytes(device), device->peak_reserved_bytes))
        return CUA_CAUSE_NONE;
    return is_pinned(e) ? CUA_CAUSE_PINNED : CUA_CAUSE_FRAGMENTATION;
}

static bool passes_through(const cua_stack *stack, const cua_frame *frame)
{
    for (const cua_frame *it = stack->frames; it < stack->frames + stack->frame_count; it++) {
        if (it->line == frame->line && cua_frame_hash(0, it) == cua_frame_hash(0, frame))
            return true;
    }
    return false;
}

/* The innermost frame of the user's through which all the ranked holders are reached, or NULL. A
 * kept loss makes every line of a model grow, and the fault is where the model is called. */
static const cua_frame *find_common_caller(const cua_holders *holders, size_t count)
{
    const cua_stack *stack = &holders->ranked[0]->sum.stack;
    for (const cua_frame *it = stack->frames; it < stack->frames + stack->frame_count; it++) {
        size_t reached = 0;
        while (reached < count && passes_through(&holders->ranked[reached]->sum.stack, it))
            reached++;
        if (reached == count && !it->library && it->line)
            return it;
    }
    return NULL;
}

static void describe_leak(const evidence *e, cua_text *why)
{
    size_t count = cua_holders_rank(e->holders, CUA_HOLDER_FIGURE(leaked_bytes));
    const cua_holder *top = e->holders->ranked[0];
    cua_text_printf(why, "%s has grown by %s per step for %s, and now holds %s.", top->label,
                    CUA_SIZE(top->sum.growth_bytes_per_step),
                    CUA_COUNTED(top->sum.rising_steps, "step"), CUA_SIZE(top->sum.live_bytes));
    if (count == 1)
        return;
    cua_text_printf(why, " With %s that also grew, the gain is %s.",
                    CUA_COUNTED(count - 1, "other line"), CUA_SIZE(e->leaked_bytes));
    const cua_frame *caller = find_common_caller(e->holders, count);
    if (caller) {
        cua_text_puts(why, " All of it is reached from ");
        cua_frame_label(&top->sum.stack, caller, why);
        cua_text_puts(why, ".");
    }
}

/* The first pass through a deep model keeps a block at every turn, just as a leak does. */
static bool may_be_first_pass(const evidence *e)
{
    const cua_holder *top = cua_holders_top(e->holders, CUA_HOLDER_FIGURE(leaked_bytes));
    uint64_t steps = e->device->counts.steps;
    return !e->device->steps_marked && steps && steps <= MOST_TURNS_OF_A_PASS &&
           top->sum.rising_steps + WARM_UP_STEPS >= steps;
}

static void explain_leak(const evidence *e, cua_verdict *verdict)
{
    describe_leak(e, &verdict->why);
    cua_text_puts(&verdict->advice,
                  e->figures.pytorch
                      ? "find what keeps those tensors: evaluate under torch.no_grad(), and store "
                        "loss.item() or .detach().cpu(), not the tensor."
                      : "free those blocks when the step is done with them.");
    cua_text_puts(&verdict->advice,
                  " A smaller batch or a setting would only put the failure off.");
    if (may_be_first_pass(e))
        cua_text_puts(&verdict->advice,
                      " But these steps are inferred, and the growth began with the first: if they "
                      "are the layers or time steps of one pass, nothing leaks and that pass needs "
                      "a smaller batch.");
}

static void explain_spike(const evidence *e, cua_verdict *verdict)
{
    uint64_t usual = cua_max(1, usual_request(e));
    cua_text_printf(&verdict->why,
                    "this request is %" PRIu64 " times the %s that the same line usually asks for, "
                    "which would have fitted.",
                    e->failure->tried_bytes / usual, CUA_SIZE(usual));
    cua_text_puts(&verdict->advice, "look at the input of this step: drop, cut or split over-long "
                                    "samples, or batch by total size, not by count.");
}

static void explain_pinned(const evidence *e, cua_verdict *verdict)
{
    const cua_holder *top = cua_holders_top(e->holders, CUA_HOLDER_FIGURE(sum.stranded_bytes));
    cua_text_printf(
        &verdict->why,
        "small live blocks keep %s of idle memory from going back to the driver. %s "
        "pins %s of it with %s of %s in all.",
        CUA_SIZE(e->device->stranded_bytes), top->label, CUA_SIZE(top->sum.stranded_bytes),
        CUA_COUNTED(top->sum.pinning_blocks, "block"), CUA_SIZE(top->sum.pinning_bytes));
    cua_text_puts(&verdict->advice,
                  "make those blocks before the large temporary ones, or keep them on the host.");
    if (cua_cause_has_setting(&e->figures)) {
        cua_text_puts(&verdict->advice, " Or ");
        cua_cause_advise_packing(&e->figures, &verdict->advice);
    }
}

static void explain_pending(const evidence *e, cua_verdict *verdict)
{
    cua_text_printf(&verdict->why,
                    "%s has been freed but cannot be reused until work on another stream ends. It "
                    "only looks like fragmentation.",
                    CUA_SIZE(e->device->pending_bytes));
    cua_text_printf(&verdict->advice,
                    "keep the host from running so far ahead of the GPU: synchronise that stream "
                    "before the request%s.",
                    e->figures.pytorch ? ", or replace record_stream with stream waits"
                                       : ", or free before a stream capture begins");
}

static void explain_starvation(const evidence *e, cua_verdict *verdict)
{
    cua_text_quote(&verdict->why, *e->failure->call ? e->failure->call : "a call");
    cua_text_printf(&verdict->why,
                    " failed outside %s's cache, while %s that could go back to the driver sits "
                    "idle in it.",
                    e->figures.pytorch ? "PyTorch" : "cualloc", CUA_SIZE(releasable_bytes(e)));
    cua_text_puts(&verdict->advice,
                  e->figures.pytorch
                      ? "call torch.cuda.empty_cache() before that call, or start that "
                        "library before the cache has grown."
                      : "call cualloc_trim() first. The cache cannot shrink by itself during a "
                        "stream capture.");
}

static void explain_opaque(const evidence *e, cua_verdict *verdict)
{
    cua_text_printf(&verdict->why,
                    "PyTorch holds %s, but only its segments were seen, not the tensors in them. "
                    "They count as live though part may be idle, so the job may be fragmented or "
                    "may not fit.",
                    CUA_SIZE(e->figures.opaque_bytes));
    cua_cause_add_shortfall(&e->figures, &verdict->why);
    cua_text_puts(&verdict->advice,
                  "run the job again without --observe, to see inside PyTorch's cache. Or give "
                  "PyTorch's own error message to `cualloc explain`.");
}

static void explain_by_figures(const evidence *e, cua_verdict *verdict)
{
    const cua_neighbour *neighbour = cua_largest_neighbour(e->device);
    const cua_share *share = leading_share(e);
    cua_text holder = {0};
    if (verdict->cause == CUA_CAUSE_OTHER_PROCESS && neighbour) {
        cua_text_printf(&holder, "pid %" PRIu64 "%s", neighbour->pid, *neighbour->name ? " (" : "");
        cua_text_quote(&holder, neighbour->name);
        cua_text_puts(&holder, *neighbour->name ? ")" : "");
    } else if (verdict->cause == CUA_CAUSE_SAME_PROCESS && share) {
        cua_text_quote(&holder, *share->library ? share->library : cua_via_name(share->via));
    }
    cua_figures figures = e->figures;
    figures.holder = holder.length ? holder.data : NULL;
    cua_cause_explain(&figures, verdict->cause, &verdict->why, &verdict->advice);
    cua_text_destroy(&holder);
    bool plain = e->failure->via == e->device->allocator || e->failure->via == CUA_VIA_MALLOC;
    bool could_spill = plain && !strcmp(e->snapshot->reason, "oom") && !e->failure->may_recover &&
                       !strstr(e->snapshot->conf, "spill_to_host_mb:");
    if (verdict->cause == CUA_CAUSE_FULL && could_spill)
        cua_text_puts(&verdict->advice, " To learn how much the job needs, let it run on slowly in "
                                        "host memory: spill_to_host_mb in CUALLOC_CONF.");
    if (verdict->cause == CUA_CAUSE_FRAGMENTATION &&
        e->device->largest_idle_bytes >= figures.tried_bytes)
        cua_text_printf(&verdict->why,
                        " A piece of %s is idle, but is kept for another stream or for requests "
                        "of another size.",
                        CUA_SIZE(e->device->largest_idle_bytes));
}

static void explain_without_failure(const evidence *e, cua_verdict *verdict)
{
    const cua_snapshot_device *device = e->device;
    uint64_t idle = e->breakdown.bytes[CUA_PART_IDLE];
    cua_text_printf(&verdict->why, "%s is live, and the peak was %s.",
                    CUA_SIZE(device->allocated_bytes), CUA_SIZE(device->peak_allocated_bytes));
    if (idle)
        cua_text_printf(&verdict->why,
                        " Of the %s idle in the cache, %s could go back to the driver and %s is "
                        "stranded between live blocks.",
                        CUA_SIZE(idle), CUA_SIZE(releasable_bytes(e)),
                        CUA_SIZE(device->stranded_bytes));
    if (device->stranded_bytes && device->peak_allocated_bytes > device->allocated_bytes)
        cua_text_printf(&verdict->why, " The most ever reserved was %s over the peak.",
                        CUA_SIZE(never_used_bytes(device)));
    if (verdict->cause == CUA_CAUSE_FRAGMENTATION)
        cua_cause_advise_packing(&e->figures, &verdict->advice);
    else if (!strcmp(e->snapshot->reason, "pytorch")) /* its failure may be older than its trace */
        cua_text_printf(&verdict->why,
                        " If the job ran out of memory here, settings could win back %s at most.",
                        CUA_SIZE(device->stranded_bytes));
}

static void explain(const evidence *e, cua_verdict *verdict)
{
    static void (*const with_history[CUA_CAUSE_NONE + 1])(const evidence *, cua_verdict *) = {
        [CUA_CAUSE_LEAK] = explain_leak,
        [CUA_CAUSE_SPIKE] = explain_spike,
        [CUA_CAUSE_PINNED] = explain_pinned,
        [CUA_CAUSE_PENDING] = explain_pending,
        [CUA_CAUSE_STARVATION] = explain_starvation,
    };
    if (with_history[verdict->cause]) {
        with_history[verdict->cause](e, verdict);
        cua_cause_add_shortfall(&e->figures, &verdict->why);
    } else if (verdict->cause == CUA_CAUSE_UNKNOWN && is_opaque(e)) {
        explain_opaque(e, verdict);
    } else if (e->failure) {
        explain_by_figures(e, verdict);
    } else {
        explain_without_failure(e, verdict);
    }
    if (verdict->cause != CUA_CAUSE_LEAK && is_leaking(e)) {
        cua_text_puts(&verdict->why, " There may be a leak too: ");
        describe_leak(e, &verdict->why);
    }
}

cua_verdict cua_verdict_reach(const cua_snapshot *snapshot, const cua_snapshot_device *device,
                              const cua_holders *holders)
{
    const cua_failure *failure = cua_current_failure(snapshot);
    evidence e = {
        .snapshot = snapshot,
        .device = device,
        .holders = holders,
        .failure = failure && failure->ordinal == device->ordinal ? failure : NULL,
        .breakdown = cua_breakdown_of(device),
    };
    e.figures = gather_figures(&e);
    for (size_t i = 0; i < holders->count; i++)
        e.leaked_bytes += holders->items[i].leaked_bytes;

    cua_verdict verdict = {0};
    if (e.failure) {
        cua_figures presumed = e.figures;
        presumed.tried_bytes = presumed_request(&e.figures);
        e.short_bytes = cua_max(1, cua_less(presumed.tried_bytes, device->free_bytes));
        verdict.cause = sharpen(&e, cua_cause_judge(&presumed));
    } else {
        verdict.cause = judge_without_failure(&e);
    }
    weigh_settings(&e);
    explain(&e, &verdict);
    return verdict;
}

void cua_verdict_destroy(cua_verdict *verdict)
{
    cua_text_destroy(&verdict->why);
    cua_text_destroy(&verdict->advice);
}
