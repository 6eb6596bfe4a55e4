/* timer.h: the thread behind release_after_ms. It runs only while some pool has memory to give
 * back, so it never keeps a process alive. */
#pragma once

#include <stdatomic.h>

#include "base/macros.h"

/* Set while the thread runs, and for good once it is not to run. */
extern __attribute__((visibility("hidden"))) atomic_bool cua_timer_busy;

void cua_timer_start(void);

/* Call after memory has become idle. */
static inline void cua_timer_wake(void)
{
    if (CUA_UNLIKELY(!cua_timer_busy))
        cua_timer_start();
}

/* At exit: once this returns, the thread makes no more driver calls. */
void cua_timer_stop(void);
