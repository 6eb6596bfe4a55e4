/* pace.h: infers the steps of a program that marks none.
 *
 * One site sets the pace: a step ends each time that it comes round again and something has been
 * freed meanwhile. A set-up loop frees nothing, so it makes no steps. A loop over layers is known
 * by memory that is lower at one turn than at the turn before, and yields to the loop around it.
 * All zeros is the start of both structs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The object on whose behalf a site allocates, such as one layer of a model, or 0. A site comes
 * round only with the same one, so a pass through many like layers is not taken for many steps. */
typedef uint64_t cua_receiver;
#define CUA_NO_PACE UINT64_MAX /* as a receiver: this allocation says nothing about steps */

/* One site's part. */
typedef struct {
    cua_receiver receiver; /* at its first allocation of the step */
    uint64_t frees;        /* the ledger's count at that time */
    uint64_t seen_in,
        seen_before;      /* the last two steps in which it allocated, from 1; 0 for none */
    uint64_t live_blocks; /* the ledger's, at its last allocation */
    uint64_t turns, falls;
} cua_beat;

typedef struct {
    uint32_t site; /* plus one */
    bool inner;
} cua_pace;

typedef struct {
    uint32_t site;
    cua_receiver receiver;
    uint64_t steps, frees, live_blocks; /* the ledger's, before this allocation */
} cua_pace_event;

/* Whether this allocation begins a new step. */
bool cua_pace_note(cua_pace *pace, cua_beat *beat, const cua_pace_event *event);
