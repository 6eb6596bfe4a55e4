/* The monitor's life, and its accounts. */
#include <stdlib.h>

#include "base/log.h"
#include "monitor/books.h"
#include "monitor/files.h"
#include "monitor/live.h"
#include "monitor/publish.h"
#include "monitor/pytorch.h"
#include "monitor/summary.h"
#include "monitor/tracing.h"

_Static_assert((int)CUA_VIA_COUNT <= (int)CUA_LEDGER_KINDS, "a via is a ledger's kind");

cua_monitor_state cua_monitor;

static void warn_of_setting(void *user, bool is_error, const char *message)
{
    (void)user;
    cua_log(is_error ? "CUALLOC_CONF: %s (skipped)" : "CUALLOC_CONF: %s", message);
}

const cua_config *cua_monitor_start(const cua_monitor_source *source)
{
    cua_monitor.source = *source;
    cua_config_parse(&cua_monitor.config, getenv("CUALLOC_CONF"), warn_of_setting, NULL);
    cua_files_start();
    cua_monitor.started = true;
    cua_summary_start();
    cua_live_start();
    return &cua_monitor.config;
}

void cua_monitor_finish(void)
{
    if (!cua_monitor_active())
        return;
    cua_live_stop();
    cua_summary_update(true);
    cua_publish_exit();
    CUA_EACH_BOOKS(books)
    {
        cua_lock_take(&books->account.lock);
        cua_tracing_end(books);
        cua_lock_drop(&books->account.lock);
    }
}

void cua_monitor_abandon(void)
{
    cua_monitor.abandoned = true;
}

static void destroy_books(cua_books *books)
{
    for (int name = 0; name < CUA_LEDGER_COUNT; name++)
        cua_ledger_destroy(&books->ledgers[name]);
    free(books);
}

static cua_books *create_books(int ordinal, const cua_card *card)
{
    cua_books *books = calloc(1, sizeof *books);
    if (!books)
        return NULL;
    for (int name = 0; name < CUA_LEDGER_COUNT; name++) {
        if (!cua_ledger_init(&books->ledgers[name])) {
            destroy_books(books);
            return NULL;
        }
    }
    books->account.lock.rank = CUA_RANK_ACCOUNT;
    books->account.ordinal = ordinal;
    books->account.card = *card;
    cua_books_review(books);
    return books;
}

cua_account *cua_account_open(int ordinal, const cua_card *card)
{
    if (ordinal < 0 || ordinal >= CUA_MAX_DEVICES || !cua_monitor_active())
        return NULL;
    if (cua_monitor.books[ordinal])
        return cua_account_find(ordinal);
    cua_pytorch_look();
    cua_books *books = create_books(ordinal, card), *none = NULL;
    if (!books)
        return NULL;
    int limit = cua_monitor.device_limit;
    while (limit <= ordinal &&
           !atomic_compare_exchange_weak(&cua_monitor.device_limit, &limit, ordinal + 1))
        continue;
    if (!atomic_compare_exchange_strong(&cua_monitor.books[ordinal], &none, books))
        destroy_books(books);
    return cua_account_find(ordinal);
}

cua_account *cua_account_find(int ordinal)
{
    if (ordinal < 0 || ordinal >= CUA_MAX_DEVICES || cua_monitor.abandoned)
        return NULL;
    cua_books *books = cua_monitor.books[ordinal];
    return books ? &books->account : NULL;
}

cua_books *cua_books_from(int ordinal)
{
    for (; ordinal < cua_monitor.device_limit; ordinal++) {
        cua_account *account = cua_account_find(ordinal);
        if (account)
            return cua_books_of(account);
    }
    return NULL;
}

cua_stack_id cua_monitor_stack(void)
{
    if (!cua_monitor.config.stack_depth || cua_monitor.abandoned)
        return CUA_STACK_NONE;
    return cua_stack_capture((unsigned)cua_monitor.config.stack_depth);
}

void cua_monitor_step(void)
{
    CUA_EACH_BOOKS(books)
    {
        cua_lock_take(&books->account.lock);
        for (int name = 0; name < CUA_LEDGER_COUNT; name++)
            cua_ledger_mark_step(cua_books_ledger_now(books, name));
        cua_tracing_step(books);
        cua_lock_drop(&books->account.lock);
    }
}
