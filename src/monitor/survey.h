/* survey.h: one GPU's part of a snapshot. It is copied under the account's lock, then arranged and
 * named with no lock held. A lack of host memory shows in the arena. */
#pragma once

#include "monitor/books.h"

/* What a site of the snapshot needs until it has been named. */
typedef struct {
    cua_stack_id stack;
    bool leads;     /* it is of the allocator that the program sees */
    uint32_t index; /* its place once the sites that hold nothing are gone, or CUA_NO_SITE */
} cua_site_note;

struct cua_survey {
    cua_books *books;
    cua_snapshot_device *device;
    cua_arena *arena, *scratch; /* the snapshot's, and one that is freed sooner */

    cua_site_note *notes; /* one for each of the device's sites */
    cua_ledger_name leader;
    uint32_t first_site[CUA_LEDGER_COUNT]; /* where each ledger's begin */
    cua_snapshot_block *blocks;            /* of all segments */
    size_t block_count;

    uint64_t unsited_pool_bytes, idle_pool_bytes; /* where the pool does not lead */
};

/* Fills in the device's totals, samples, sites, segments and blocks. Takes the account's lock. */
void cua_survey_copy(cua_survey *survey);

/* Fills in the card and its free memory. Call it next, since naming takes time. */
void cua_survey_card(cua_survey *survey);

/* Puts each block in its segment, names the sites, and sums the shares. */
void cua_survey_arrange(cua_survey *survey, cua_symbols *symbols);

/* Fills in the other processes on the card. Call it last. */
void cua_survey_neighbours(cua_survey *survey);
