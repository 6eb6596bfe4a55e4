/* pace.h: infers the steps of a program that marks none.
 *
 * One site sets the pace: a step ends each time that it comes round again and something has been
 * freed meanwhile. A set-up loop frees nothing, so it makes no steps. A loop over layers yields to
 * the loop around it. It is known by turns that come in bursts, or at which fewer blocks are live
 * than at the turn before. All zeros is the start of both structs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The object on whose behalf a site allocates, such as one layer of a model, or 0. A site comes
 * round only with the same one, so a pass through many like layers is not taken for many steps. */
typedef uint64_t cua_receiver;
#define CUA_NO_PACE UINT64_MAX /* as a receiver: this allocation says nothing about steps */

/* The ledger's counts before an allocation. */
typedef struct {
    uint64_t steps, allocs, frees;
} cua_moment;

/* One site's part. Its time is counted in the ledger's allocations. */
typedef struct {
    cua_moment round;      /* its first turn in the latest step in which it had one */
    cua_receiver receiver; /* at that turn */
    bool regular;          /* it had a turn in the step before that one too */
    cua_moment last;       /* its latest turn */
    uint64_t turns, falls;
    uint64_t gap, busy_time, paused_time;
    uint64_t paced;                    /* steps that it has ended */
    uint64_t older_crest, newer_crest; /* their highest lows, split at the last power of two */
} cua_beat;

typedef struct {
    uint32_t site; /* plus one */
    bool inner;
    uint64_t due; /* if it has not come round by this time, its loop has stopped */
} cua_pace;

/* Whether this allocation begins a new step. */
bool cua_pace_note(cua_pace *pace, uint32_t site, cua_beat *beat, cua_receiver receiver,
                   cua_moment now);

/* The site has ended a step in which no fewer than `low_blocks` were live. Returns the figure to
 * compare with that of other steps. */
uint64_t cua_pace_level(const cua_pace *pace, cua_beat *beat, uint64_t low_blocks);
