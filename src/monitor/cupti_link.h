/* cupti_link.h: how the CUPTI module feeds the preload's monitor, so that there is one ledger. */
#pragma once

#include "monitor/monitor.h"

/* A monitor's functions, each as in monitor.h or stack.h. The module has a monitor of its own for
 * when it runs alone, and reaches either one through this table. */
typedef struct {
    const char *version; /* first in every release; the module refuses another release's table */
    cua_account *(*account_find)(int ordinal);
    cua_stack_id (*stack)(void);
    cua_stack_id (*stack_label)(const char *label);
    void (*stack_set_call)(const char *name);
    uint64_t (*watch_begin)(cua_account *account, const cua_watched *watched);
    uint64_t (*watch_find)(cua_via via, uint64_t key, cua_watched *found);
    void (*watch_end)(cua_via via, uint64_t key, uint64_t ticket, uint64_t driver_ns);
    void (*watch_end_context)(cua_account *account, uint64_t context);
    /* Names the function that cua_cupti_settle is to call. */
    void (*on_settle)(void (*settle)(void));
} cua_cupti_link;

extern const cua_cupti_link cua_cupti_own_link;

/* The module's entry: from now on it feeds `link`'s monitor. Only the first call can succeed. */
cua_status cualloc_cupti_join(const cua_cupti_link *link, cua_error *error);

/* Opens the module at `path` and joins it to this monitor. */
cua_status cua_cupti_open(const char *path, cua_error *error);

/* Does that with the module beside the preload, if `cupti:True` is set or the driver has
 * injected the module. Call once, after cua_monitor_start, with no lock held. */
void cua_cupti_attach(void);

/* Has the module, if there is one, enter all that CUPTI has seen so far. Hold no account's lock. */
void cua_cupti_settle(void);
