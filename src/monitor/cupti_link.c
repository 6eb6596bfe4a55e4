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

cua_status cua_cupti_open(const char *path, cua_error *error)
{
    void *module = cua_library_open(path);
    __typeof__(cualloc_cupti_join) *join =
        module ? cua_library_find(module, "cualloc_cupti_join") : NULL;
    return join ? join(&cua_cupti_own_link, error)
                : cua_fail(error, CUA_UNSUPPORTED, "cannot load %s", path);
}

void cua_cupti_attach(void)
{
    /* Asked for by name alone, the loader returns a copy that the driver has injected from
     * anywhere. */
    bool injected = cua_library_loaded(MODULE_NAME);
    if (!cua_monitor.config.cupti && !injected)
        return;
    cua_text path = {0};
    Dl_info self;
    if (!injected && dladdr(&settle_module, &self))
        cua_text_add(&path, self.dli_fname, (size_t)(basename(self.dli_fname) - self.dli_fname));
    cua_text_puts(&path, MODULE_NAME);
    cua_error error;
    if (cua_cupti_open(path.failed ? MODULE_NAME : path.data, &error) != CUA_OK)
        cua_log("going on without CUPTI: %s", error.text);
    cua_text_destroy(&path);
}
