/* cause.h: why a request failed, judged from the figures that any OOM message has. */
#pragma once

#include "base/text.h"
#include "base/units.h"
#include "format/snapshot.h"

/* From this size on, a request is reported as "more than 1EB". */
#define CUA_ENORMOUS_BYTES (UINT64_C(1) << 60)

typedef enum {
    CUA_CAUSE_UNKNOWN,
    CUA_CAUSE_BENIGN,
    CUA_CAUSE_OVERSIZE,
    CUA_CAUSE_SPILL,
    CUA_CAUSE_CAP,
    CUA_CAUSE_REFUSED,
    CUA_CAUSE_OTHER_PROCESS,
    CUA_CAUSE_SAME_PROCESS,
    CUA_CAUSE_OUTSIDE,
    CUA_CAUSE_FRAGMENTATION,
    CUA_CAUSE_FULL,
    /* These need history. */
    CUA_CAUSE_LEAK,
    CUA_CAUSE_SPIKE,
    CUA_CAUSE_PINNED,
    CUA_CAUSE_PENDING,
    CUA_CAUSE_STARVATION,
    CUA_CAUSE_NONE, /* nothing failed, and nothing looks wrong */
} cua_cause;

/* Any size may be CUA_UNKNOWN. */
typedef struct {
    uint64_t tried_bytes, total_bytes, free_bytes, allocated_bytes, reserved_bytes;
    uint64_t limit_bytes, process_bytes;
    bool benign;   /* the message says that it is no failure */
    bool enormous; /* the message gives no size, only that it is beyond any device */
    bool pytorch;  /* advice should name PyTorch's settings */

    /* What only some sources know. Zero means no, or unknown. */
    bool cut_short;     /* the message breaks off between what is live and what is reserved */
    bool cualloc;       /* advice should name cualloc's settings */
    bool expandable;    /* expandable segments are on already */
    bool narrow_gaps;   /* the idle pieces hold too few whole pages for those to help */
    bool pool_at_fault; /* the driver alone would have had room, without cualloc's pool */
    bool configured;    /* the allocator's variable holds other settings, which must be kept */
    bool capped;        /* the limit is known to have refused the request */
    const char *limit;  /* where the limit was set, such as "max_memory_mb in CUALLOC_CONF" */
    const char *holder; /* who holds most outside the allocator, such as "pid 4121 (python)" */
    uint64_t neighbour_count, neighbour_bytes; /* other processes on the GPU */
    const char *rounder; /* a setting in force that adds rounding, such as "cache:never" */
    uint64_t rounding_bytes;
    bool ranked;           /* the process is one rank of a job */
    bool calls_seen;       /* CUDA calls were watched, so no library holds memory unnoticed */
    bool async_pool;       /* what is held outside may be idle in a pool of cudaMallocAsync */
    uint64_t opaque_bytes; /* segments of a PyTorch cache whose tensors were not seen */
} cua_figures;

cua_cause cua_cause_judge(const cua_figures *figures);
const char *cua_cause_name(cua_cause cause);

/* Adds the arithmetic to `why` and the next step to `advice`, each as unwrapped sentences that
 * start in lower case, to follow a label. `cause` is what cua_cause_judge gave. */
void cua_cause_explain(const cua_figures *figures, cua_cause cause, cua_text *why,
                       cua_text *advice);

/* Whether a setting would put idle memory to use. */
bool cua_cause_has_setting(const cua_figures *figures);

/* Adds the advice on idle memory: that setting, or else what the program can do. */
void cua_cause_advise_packing(const cua_figures *figures, cua_text *advice);

/* By how much the request would pass the limit; 0 if it would not or the figures do not tell. */
uint64_t cua_cause_over_limit_bytes(const cua_figures *figures);

/* Adds the sentence on how much the request lacked, if the figures tell. */
void cua_cause_add_shortfall(const cua_figures *figures, cua_text *why);

/* Whether `idle_bytes` are so large a share of the reserved memory that packing deserves blame. */
bool cua_cause_much_is_idle(uint64_t idle_bytes, uint64_t reserved_bytes);
