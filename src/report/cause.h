/* cause.h: why a request failed, judged from the figures that any OOM message has. */
#pragma once

#include "base/text.h"
#include "format/snapshot.h"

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
} cua_cause;

/* Any size may be CUA_UNKNOWN. */
typedef struct {
    uint64_t tried_bytes, total_bytes, free_bytes, allocated_bytes, reserved_bytes;
    uint64_t limit_bytes, process_bytes;
    bool benign;   /* the message says that it is no failure */
    bool enormous; /* the message gives no size, only that it is beyond any device */
    bool pytorch;  /* advice should name PyTorch's settings */
} cua_figures;

cua_cause cua_cause_judge(const cua_figures *figures);
const char *cua_cause_name(cua_cause cause);

/* Adds the arithmetic to `why` and the next step to `advice`, each as unwrapped sentences. */
void cua_cause_explain(const cua_figures *figures, cua_cause cause, cua_text *why,
                       cua_text *advice);
