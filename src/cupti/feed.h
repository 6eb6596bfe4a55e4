/* feed.h: the module's way into the ledger, whether that is the preload's or its own.
 *
 * A callback may come from a driver call that the preload makes with an account locked. So what
 * callbacks learn is posted, which any thread may do at any time, and is entered later, in order.
 */
#pragma once

#include "monitor/cupti_link.h"

/* The monitor in use. It is set before any callback is enabled. */
extern const cua_cupti_link *cua_feed;

static inline bool cua_feed_is_alone(void)
{
    return cua_feed == &cua_cupti_own_link;
}

/* Alone, this opens the account from what NVML knows. NULL if there is none. */
cua_account *cua_feed_account(int ordinal);

/* Replaces any record with the same key; one of no bytes only ends it. */
void cua_feed_post(int ordinal, const cua_watched *watched);
void cua_feed_post_context_end(int ordinal, uint64_t context);

/* Enters what was posted; the caller holds no account's lock. A post for a GPU that has no account
 * yet waits for the next post, or for a call with `retry`. */
void cua_feed_enter(bool retry);
