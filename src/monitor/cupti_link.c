#include "monitor/cupti_link.h"

#include <dlfcn.h>
#include <string.h>

#include "base/library.h"
#include "base/log.h"
#include "base/text.h"
#include "monitor/books.h"

#define MODULE_NAME "libcualloc_cupti.so"

static void (*_Atomic settle_module)(void);

static void on_settle(void (*settle)(void))
{
    settle_module = settle;
}

const cua_cupti_link cua_cupti_own_link = {
    .version = CUALLOC_VERSION,
    .account_find = cua_account_find,
    .stack = cua_monitor_stack,
    .stack_label = cua_stack_label,
    .stack_set_call = cua_stack_set_call,
    .watch_begin = cua_watch_begin,
    .watch_find = cua_watch_find,
    .watch_end = cua_watch_end,
    .watch_end_context = cua_watch_end_context,
    .on_settle = on_settle,
};

void cua_cupti_settle(void)
{
    void (*settle)(void) = settle_module;
    if (settle)
        settle();
}

/* Asked for by name, the loader returns a copy that the driver has injected from anywhere. */
static void *open_module(void)
{
    Dl_info self;
    if (cua_library_loaded(MODULE_NAME) || !dladdr(&settle_module, &self))
        return cua_library_open(MODULE_NAME);
    cua_text path = {0};
    cua_text_add(&path, self.dli_fname, (size_t)(basename(self.dli_fname) - self.dli_fname));
    cua_text_puts(&path, MODULE_NAME);
    void *module = path.failed ? NULL : cua_library_open(cua_text_string(&path));
    cua_text_destroy(&path);
    return module;
}

void cua_cupti_attach(void)
{
    if (!cua_monitor.config.cupti && !cua_library_loaded(MODULE_NAME))
        return;
    void *module = open_module();
    __typeof__(cualloc_cupti_join) *join =
        module ? cua_library_find(module, "cualloc_cupti_join") : NULL;
    if (join)
        join(&cua_cupti_own_link);
    else
        cua_log("going on without CUPTI: " MODULE_NAME " is not beside libcualloc.so");
}
