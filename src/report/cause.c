#include "report/cause.h"

#include <inttypes.h>
#include <string.h>

/* The driver needs some room of its own, so a refusal is odd only with this much to spare. */
#define REFUSED_MARGIN_BYTES (256 * CUA_MIB)
/* A context and its libraries alone can come to this. */
#define USUAL_OUTSIDE_BYTES (1536 * CUA_MIB)
#define MUCH_OUTSIDE_SHARE 0.15
#define MUCH_IDLE_SHARE 0.15

static bool known(uint64_t bytes)
{
    return bytes != CUA_UNKNOWN;
}

static uint64_t reserved_bytes(const cua_figures *f)
{
    return known(f->reserved_bytes) ? f->reserved_bytes : f->allocated_bytes;
}

static uint64_t idle_bytes(const cua_figures *f)
{
    return cua_less(reserved_bytes(f), f->allocated_bytes);
}

/* The two below are 0 where the figures do not tell. */
static uint64_t outside_bytes(const cua_figures *f)
{
    if (!known(f->total_bytes))
        return 0;
    return cua_less(cua_less(f->total_bytes, f->free_bytes), reserved_bytes(f));
}

static uint64_t short_bytes(const cua_figures *f)
{
    return known(f->tried_bytes) ? cua_less(f->tried_bytes, f->free_bytes) : 0;
}

static bool packing_would_cover(const cua_figures *f)
{
    return known(f->free_bytes) && known(f->tried_bytes) && idle_bytes(f) >= short_bytes(f);
}

uint64_t cua_cause_over_limit_bytes(const cua_figures *f)
{
    if (!known(f->limit_bytes) || !known(f->tried_bytes))
        return 0;
    uint64_t held_bytes = known(reserved_bytes(f)) ? reserved_bytes(f) : 0;
    return cua_less(f->tried_bytes, cua_less(f->limit_bytes, held_bytes));
}

static bool over_limit(const cua_figures *f)
{
    return f->capped || cua_cause_over_limit_bytes(f);
}

bool cua_cause_much_is_idle(uint64_t idle, uint64_t reserved)
{
    return idle && (double)idle >= MUCH_IDLE_SHARE * (double)reserved;
}

static bool much_is_outside(const cua_figures *f)
{
    uint64_t outside = outside_bytes(f);
    return outside > USUAL_OUTSIDE_BYTES &&
           (double)outside > MUCH_OUTSIDE_SHARE * (double)f->total_bytes &&
           outside >= short_bytes(f) && outside >= idle_bytes(f);
}

static cua_cause judge_outside(const cua_figures *f)
{
    if (!known(f->process_bytes))
        return CUA_CAUSE_OUTSIDE;
    return cua_less(f->process_bytes, reserved_bytes(f)) > outside_bytes(f) / 2
               ? CUA_CAUSE_SAME_PROCESS
               : CUA_CAUSE_OTHER_PROCESS;
}

static cua_cause judge(const cua_figures *f)
{
    if (f->benign)
        return CUA_CAUSE_BENIGN;
    if (f->enormous || (known(f->tried_bytes) && f->tried_bytes > f->total_bytes))
        return CUA_CAUSE_OVERSIZE;
    if (known(reserved_bytes(f)) && reserved_bytes(f) > f->total_bytes)
        return CUA_CAUSE_SPILL;
    if (!known(f->tried_bytes))
        return CUA_CAUSE_UNKNOWN;
    if (over_limit(f) && !short_bytes(f))
        return CUA_CAUSE_CAP;
    if (known(f->free_bytes) && cua_less(f->free_bytes, f->tried_bytes) >= REFUSED_MARGIN_BYTES)
        return CUA_CAUSE_REFUSED;
    if (!known(reserved_bytes(f)) || (!known(f->free_bytes) && !known(f->total_bytes)))
        return CUA_CAUSE_UNKNOWN;
    if (much_is_outside(f))
        return judge_outside(f);
    if (packing_would_cover(f) && cua_cause_much_is_idle(idle_bytes(f), reserved_bytes(f)))
        return CUA_CAUSE_FRAGMENTATION;
    return CUA_CAUSE_FULL;
}

cua_cause cua_cause_judge(const cua_figures *f)
{
    cua_cause cause = judge(f);
    if (!f->cut_short)
        return cause;
    /* That took nothing for idle. It stands if it also holds with as much idle as can be. */
    cua_figures most = *f;
    uint64_t used_bytes = cua_less(f->total_bytes, known(f->free_bytes) ? f->free_bytes : 0);
    most.reserved_bytes = cua_max(f->allocated_bytes, cua_min(f->process_bytes, used_bytes));
    bool settled = cause == CUA_CAUSE_OVERSIZE || cause == CUA_CAUSE_SPILL ||
                   (known(f->free_bytes) && judge(&most) == cause);
    return settled ? cause : CUA_CAUSE_UNKNOWN;
}

const char *cua_cause_name(cua_cause cause)
{
    static const char *const names[] = {
        [CUA_CAUSE_UNKNOWN] = "unknown",
        [CUA_CAUSE_BENIGN] = "benign",
        [CUA_CAUSE_OVERSIZE] = "oversize",
        [CUA_CAUSE_SPILL] = "spill",
        [CUA_CAUSE_CAP] = "cap",
        [CUA_CAUSE_REFUSED] = "refused",
        [CUA_CAUSE_OTHER_PROCESS] = "other_process",
        [CUA_CAUSE_SAME_PROCESS] = "same_process",
        [CUA_CAUSE_OUTSIDE] = "outside",
        [CUA_CAUSE_FRAGMENTATION] = "fragmentation",
        [CUA_CAUSE_FULL] = "full",
        [CUA_CAUSE_LEAK] = "leak",
        [CUA_CAUSE_SPIKE] = "spike",
        [CUA_CAUSE_PINNED] = "pinned",
        [CUA_CAUSE_PENDING] = "pending",
        [CUA_CAUSE_STARVATION] = "starvation",
        [CUA_CAUSE_NONE] = "none",
    };
    return names[cause];
}

void cua_cause_add_shortfall(const cua_figures *f, cua_text *why)
{
    if (short_bytes(f))
        cua_text_printf(why, " The request is %s short.", CUA_SIZE(short_bytes(f)));
    else if (known(f->tried_bytes) && known(f->free_bytes))
        cua_text_printf(why, " The driver could not give %s of its last %s.",
                        CUA_SIZE(f->tried_bytes), CUA_SIZE(f->free_bytes));
}

static bool pages_would_help(const cua_figures *f)
{
    return (f->pytorch || f->cualloc) && !f->expandable && !f->narrow_gaps;
}

bool cua_cause_has_setting(const cua_figures *f)
{
    return pages_would_help(f) || f->pool_at_fault;
}

static void advise_setting(const cua_figures *f, const char *setting, cua_text *advice)
{
    const char *variable = f->pytorch ? "PYTORCH_CUDA_ALLOC_CONF" : "CUALLOC_CONF";
    if (f->configured)
        cua_text_printf(advice, "add %s to %s%s", setting, variable,
                        f->pytorch ? " (or PYTORCH_ALLOC_CONF, if you use that)" : "");
    else
        cua_text_printf(advice, "set %s=%s", variable, setting);
}

void cua_cause_advise_packing(const cua_figures *f, cua_text *advice)
{
    if (pages_would_help(f)) {
        advise_setting(f, "expandable_segments:True", advice);
        cua_text_puts(advice, " so that idle pieces can serve a request of any size.");
        if (f->pool_at_fault)
            cua_text_puts(advice, " The gaps are in cualloc's own pool: cache:never gives the "
                                  "driver's behaviour back.");
        return;
    }
    if (f->pool_at_fault) {
        advise_setting(f, "cache:never", advice);
        cua_text_puts(advice, ", which gives the driver's behaviour back: the gaps are in "
                              "cualloc's own pool.");
    } else {
        cua_text_puts(advice, "allocate long-lived blocks first and together.");
    }
    if (f->expandable)
        cua_text_puts(advice, " Expandable segments are on already.");
    else if (f->narrow_gaps)
        cua_text_puts(advice, " Expandable segments free only whole pages, and these gaps hold too "
                              "few.");
}

static void add_packing_gain(const cua_figures *f, cua_text *advice)
{
    if (idle_bytes(f))
        cua_text_printf(advice, " Allocator settings could win back %s at most.",
                        CUA_SIZE(idle_bytes(f)));
}

static void explain_oversize(const cua_figures *f, cua_text *why, cua_text *advice)
{
    if (f->enormous) {
        cua_text_puts(why, "the request is for more than 1 EB, which no device has.");
        cua_text_puts(advice, "look for a negative, overflowed or uninitialised size. No setting "
                              "will help.");
        return;
    }
    cua_text_printf(why, "one request of %s is larger than the whole GPU, which has %s.",
                    CUA_SIZE(f->tried_bytes), CUA_SIZE(f->total_bytes));
    cua_text_puts(advice, "check the input or the shape behind that size, or work on it in "
                          "pieces. No setting will help.");
}

static void explain_spill(const cua_figures *f, cua_text *why, cua_text *advice)
{
    cua_text_printf(why,
                    "the job holds %s on a GPU of %s, so the driver was already paging %s to host "
                    "memory, and that ran out too.",
                    CUA_SIZE(reserved_bytes(f)), CUA_SIZE(f->total_bytes),
                    CUA_SIZE(reserved_bytes(f) - f->total_bytes));
    cua_text_puts(advice, "a smaller batch or model, or a larger GPU. The job will also run much "
                          "faster once it fits.");
}

static void explain_cap(const cua_figures *f, cua_text *why, cua_text *advice)
{
    if (known(f->limit_bytes))
        cua_text_printf(why, "a cap of %s refused the request", CUA_SIZE(f->limit_bytes));
    else
        cua_text_puts(why, "the allocator's own cap refused the request");
    if (known(reserved_bytes(f)))
        cua_text_printf(why, ", with %s reserved already", CUA_SIZE(reserved_bytes(f)));
    cua_text_puts(why, ".");
    if (known(f->free_bytes))
        cua_text_printf(why, " The GPU itself has room: %s is free.", CUA_SIZE(f->free_bytes));

    const char *likely = f->cualloc ? "per_process_memory_fraction or max_memory_mb in CUALLOC_CONF"
                         : f->pytorch
                             ? "PyTorch's cap: torch.cuda.set_per_process_memory_fraction, or "
                               "per_process_memory_fraction in PYTORCH_CUDA_ALLOC_CONF"
                             : "the memory pool's limit";
    cua_text_printf(advice, "raise or remove %s.", f->limit ? f->limit : likely);
    uint64_t needed = reserved_bytes(f) + f->tried_bytes;
    bool passes =
        !known(f->limit_bytes) || needed > f->limit_bytes; /* a cap counts other calls too */
    if (known(reserved_bytes(f)) && known(f->tried_bytes) && passes)
        cua_text_printf(advice, " This request needs a cap of at least %s.", CUA_SIZE(needed));
    add_packing_gain(f, advice);
    uint64_t over = cua_cause_over_limit_bytes(f);
    if (over && idle_bytes(f) >= over && cua_cause_much_is_idle(idle_bytes(f), reserved_bytes(f)) &&
        cua_cause_has_setting(f)) {
        cua_text_puts(advice, " To stay under the cap, ");
        cua_cause_advise_packing(f, advice);
    }
}

static void explain_refused(const cua_figures *f, cua_text *why, cua_text *advice)
{
    cua_text_printf(why, "the request was refused although %s is free, %s more than it needs.",
                    CUA_SIZE(f->free_bytes), CUA_SIZE(cua_less(f->free_bytes, f->tried_bytes)));
    cua_text_puts(advice, "look for another job that took memory at that moment, a limit of WSL or "
                          "the container, or a lack of host memory.");
    if (f->pytorch)
        cua_text_puts(advice, " Check for torch.cuda.set_per_process_memory_fraction too.");
}

static void explain_other_process(const cua_figures *f, cua_text *why, cua_text *advice)
{
    uint64_t others = cua_less(outside_bytes(f), cua_less(f->process_bytes, reserved_bytes(f)));
    if (f->neighbour_count > 1)
        cua_text_printf(why, "%" PRIu64 " other processes hold", f->neighbour_count);
    else
        cua_text_puts(why, f->neighbour_count ? "another process holds" : "other processes hold");
    cua_text_printf(why, " %s of this GPU.",
                    CUA_SIZE(f->neighbour_bytes ? f->neighbour_bytes : others));
    cua_cause_add_shortfall(f, why);

    if (f->holder)
        cua_text_printf(advice, "end %s, or pick another GPU.", f->holder);
    else
        cua_text_puts(advice, "find them with nvidia-smi and end stale ones, or pick another GPU.");
    if (f->neighbour_count != 1 || f->ranked)
        cua_text_printf(advice, " If %s of this job, make each pick its GPU first%s.",
                        f->neighbour_count == 1 ? "it is a rank" : "they are ranks",
                        f->pytorch ? " (torch.cuda.set_device, map_location)" : "");
    add_packing_gain(f, advice);
}

static void advise_async_pool(cua_text *advice)
{
    cua_text_puts(advice, "release what cudaFreeAsync may have left idle in the driver's pool: "
                          "synchronise and call cudaMemPoolTrimTo, or lower the pool's release "
                          "threshold. With cupti:True in CUALLOC_CONF, reports show that memory as "
                          "async_pool.");
}

static bool may_have_preallocated(const cua_figures *f)
{
    if (!f->holder)
        return !f->calls_seen;
    return strstr(f->holder, "tensorflow") || strstr(f->holder, "xla");
}

static void explain_same_process(const cua_figures *f, cua_text *why, cua_text *advice)
{
    cua_text_printf(why, "this process holds %s of the GPU outside the allocator",
                    CUA_SIZE(cua_less(f->process_bytes, reserved_bytes(f))));
    if (f->holder)
        cua_text_printf(why, ", the largest part through %s", f->holder);
    cua_text_puts(why, ".");
    cua_cause_add_shortfall(f, why);
    if (may_have_preallocated(f))
        cua_text_puts(advice, "limit the library that takes it. TensorFlow and JAX take most of a "
                              "GPU at start, unless TF_FORCE_GPU_ALLOW_GROWTH=true or "
                              "XLA_PYTHON_CLIENT_PREALLOCATE=false.");
    else if (f->async_pool)
        advise_async_pool(advice);
    else if (f->holder)
        cua_text_printf(advice, "make %s take less, or release what it holds before the request.",
                        f->holder);
    else
        cua_text_puts(advice, "find out which contexts, modules and libraries hold it: run again "
                              "with cupti:True in CUALLOC_CONF.");
    add_packing_gain(f, advice);
}

static void explain_outside(const cua_figures *f, cua_text *why, cua_text *advice)
{
    cua_text_printf(why,
                    "%s of this GPU is held outside the allocator, by another process or by "
                    "another library in this one.",
                    CUA_SIZE(outside_bytes(f)));
    cua_cause_add_shortfall(f, why);
    cua_text_puts(advice, "look in nvidia-smi for stale workers and for ranks on the wrong GPU");
    cua_text_puts(advice,
                  f->calls_seen ? "." : ", and check whether TensorFlow or JAX is loaded too.");
    if (f->async_pool) {
        cua_text_puts(advice, " Or ");
        advise_async_pool(advice);
    }
    add_packing_gain(f, advice);
}

static void explain_fragmentation(const cua_figures *f, cua_text *why, cua_text *advice)
{
    cua_text_printf(why,
                    "%s is idle in the cache (%.0f%% of what is reserved) and %s is free. Together "
                    "they would cover the request, but not in one usable piece.",
                    CUA_SIZE(idle_bytes(f)),
                    100.0 * (double)idle_bytes(f) / (double)reserved_bytes(f),
                    CUA_SIZE(f->free_bytes));
    cua_cause_advise_packing(f, advice);
}

static void advise_full(const cua_figures *f, cua_text *advice)
{
    cua_text_puts(advice, f->cualloc ? "hold less at once (a smaller batch or problem), or use a "
                                       "larger GPU."
                                     : "a smaller batch, mixed precision, activation checkpointing "
                                       "or a larger GPU.");
    if (!known(f->reserved_bytes) || !known(f->allocated_bytes) || f->opaque_bytes)
        return;
    if (f->rounder && f->rounding_bytes && f->rounding_bytes + idle_bytes(f) >= short_bytes(f)) {
        cua_text_printf(advice, " Or remove %s: rounding takes %s.", f->rounder,
                        CUA_SIZE(f->rounding_bytes));
    } else if (!idle_bytes(f)) {
        cua_text_puts(advice, " No setting will help: nothing is idle in the cache.");
    } else if (!short_bytes(f) && !packing_would_cover(f)) {
        add_packing_gain(f, advice);
    } else if (!packing_would_cover(f)) {
        cua_text_printf(advice,
                        " No setting will help: perfect packing would win back %s at most, which "
                        "would not cover this request.",
                        CUA_SIZE(idle_bytes(f)));
    } else {
        cua_text_printf(advice,
                        " Perfect packing would win back %s at most, enough for this one request "
                        "but perhaps not for the next. For that, ",
                        CUA_SIZE(idle_bytes(f)));
        cua_cause_advise_packing(f, advice);
    }
}

static void explain_full(const cua_figures *f, cua_text *why, cua_text *advice)
{
    uint64_t live = known(f->allocated_bytes) ? f->allocated_bytes : f->reserved_bytes;
    cua_text_printf(why, "the job does not fit: %s is in use", CUA_SIZE(live));
    if (known(f->total_bytes))
        cua_text_printf(why, " on a GPU of %s", CUA_SIZE(f->total_bytes));
    if (outside_bytes(f) && !f->cut_short)
        cua_text_printf(why, ", and %s is held outside the allocator", CUA_SIZE(outside_bytes(f)));
    cua_text_puts(why, ".");
    if (known(f->tried_bytes) && f->tried_bytes > live)
        cua_text_printf(why, " This one request, of %s, is larger than all that is live.",
                        CUA_SIZE(f->tried_bytes));
    cua_cause_add_shortfall(f, why);
    if (over_limit(f) && short_bytes(f))
        cua_text_puts(why, " It also passes a cap, but would fail without that too.");
    advise_full(f, advice);
}

static void explain_benign(const cua_figures *f, cua_text *why, cua_text *advice)
{
    cua_text_puts(why, "this is no failure: the program wanted scratch space");
    if (known(f->tried_bytes))
        cua_text_printf(why, " of %s", CUA_SIZE(f->tried_bytes));
    cua_text_puts(why, " and went on without it.");
    cua_text_puts(advice, "nothing. With more free memory it might run faster.");
}

static void explain_unknown(const cua_figures *f, cua_text *why, cua_text *advice)
{
    if (known(f->tried_bytes))
        cua_text_printf(why, "a request of %s failed, but ", CUA_SIZE(f->tried_bytes));
    cua_text_puts(why, "there are too few figures to tell why.");
    if (f->cut_short)
        cua_text_puts(why, " The message breaks off before it says how much is reserved.");
    cua_text_puts(advice, "run the job again as `cualloc run -- COMMAND`, which reports who holds "
                          "the GPU's memory when it fails.");
}

void cua_cause_explain(const cua_figures *figures, cua_cause cause, cua_text *why, cua_text *advice)
{
    static void (*const explainers[])(const cua_figures *, cua_text *, cua_text *) = {
        [CUA_CAUSE_UNKNOWN] = explain_unknown,
        [CUA_CAUSE_BENIGN] = explain_benign,
        [CUA_CAUSE_OVERSIZE] = explain_oversize,
        [CUA_CAUSE_SPILL] = explain_spill,
        [CUA_CAUSE_CAP] = explain_cap,
        [CUA_CAUSE_REFUSED] = explain_refused,
        [CUA_CAUSE_OTHER_PROCESS] = explain_other_process,
        [CUA_CAUSE_SAME_PROCESS] = explain_same_process,
        [CUA_CAUSE_OUTSIDE] = explain_outside,
        [CUA_CAUSE_FRAGMENTATION] = explain_fragmentation,
        [CUA_CAUSE_FULL] = explain_full,
    };
    if (cause < CUA_COUNT(explainers))
        explainers[cause](figures, why, advice);
}
