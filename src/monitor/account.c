/* The pool's blocks, and an account's totals. */
#include "base/units.h"
#include "monitor/books.h"
#include "monitor/process.h"
#include "monitor/pytorch.h"
#include "monitor/tracing.h"

cua_ledger_name cua_books_leader(const cua_books *books)
{
    if (cua_books_see_tensors(books))
        return CUA_TENSORS;
    const cua_ledger *async = &books->ledgers[CUA_ASYNC], *blocks = &books->ledgers[CUA_BLOCKS];
    bool mainly_async =
        async->alloc_count > blocks->alloc_count && async->peak_bytes > blocks->peak_bytes;
    return mainly_async ? CUA_ASYNC : CUA_BLOCKS;
}

cua_ledger *cua_books_ledger_now(cua_books *books, cua_ledger_name name)
{
    cua_ledger_tick(&books->ledgers[name], cua_process_uptime_ns());
    return &books->ledgers[name];
}

void cua_books_review(cua_books *books)
{
    const cua_config *config = &cua_monitor.config;
    books->plain = !config->stack_depth && !config->trace && !books->spilled_bytes &&
                   !cua_books_see_tensors(books);
    books->peak_spilled_bytes = cua_max(books->peak_spilled_bytes, books->spilled_bytes);
    books->peak_needed_bytes = cua_max(
        books->peak_needed_bytes, books->ledgers[CUA_BLOCKS].live_bytes + books->spilled_bytes);
}

/* Kept out of line, so that the plain path saves no registers for it. */
static __attribute__((noinline)) void lend_in_full(cua_books *books, cua_holding *holding,
                                                   cua_stack_id stack, uint64_t addr,
                                                   uint64_t bytes, uint64_t requested_bytes)
{
    cua_ledger_request request = {stack, CUA_VIA_POOL, cua_pytorch_receiver(), bytes,
                                  requested_bytes};
    cua_ledger_add(cua_books_ledger_now(books, CUA_BLOCKS), holding, &request);
    if (books->spilled_bytes)
        cua_books_review(books);
    cua_tracing_alloc(books, CUA_VIA_POOL, addr, requested_bytes);
}

CUA_WARM void cua_account_lend(cua_account *account, cua_holding *holding, cua_stack_id stack,
                               uint64_t addr, uint64_t bytes, uint64_t requested_bytes)
{
    cua_books *books = cua_books_of(account);
    if (books->plain) {
        holding->site = CUA_UNSITED;
        cua_ledger_count_in(&books->ledgers[CUA_BLOCKS], bytes);
    } else {
        lend_in_full(books, holding, stack, addr, bytes, requested_bytes);
    }
}

static __attribute__((noinline)) void reclaim_in_full(cua_books *books, const cua_holding *holding,
                                                      uint64_t addr, uint64_t bytes,
                                                      uint64_t requested_bytes)
{
    cua_ledger *ledger = cua_books_ledger_now(books, CUA_BLOCKS);
    if (holding->site == CUA_UNSITED)
        cua_ledger_count_out(ledger, bytes);
    else
        cua_ledger_remove(ledger, holding, bytes, requested_bytes);
    if (books->torch.pooled_bytes)
        cua_books_drop_segments(books, addr, bytes);
    cua_tracing_free(books, CUA_VIA_POOL, addr);
}

CUA_WARM void cua_account_reclaim(cua_account *account, const cua_holding *holding, uint64_t addr,
                                  uint64_t bytes, uint64_t requested_bytes)
{
    cua_books *books = cua_books_of(account);
    if (books->plain && holding->site == CUA_UNSITED)
        cua_ledger_count_out(&books->ledgers[CUA_BLOCKS], bytes);
    else
        reclaim_in_full(books, holding, addr, bytes, requested_bytes);
}

void cua_account_resize(cua_account *account, int64_t bytes, uint64_t driver_ns)
{
    cua_books *books = cua_books_of(account);
    cua_ledger_resize(cua_books_ledger_now(books, CUA_BLOCKS), bytes);
    books->pool_bytes += (uint64_t)bytes;
    books->pool_used = true;
    books->charged_bytes += (uint64_t)bytes;
    books->counts.driver_allocs += bytes > 0;
    books->counts.driver_frees += bytes < 0;
    books->counts.driver_ns += driver_ns;
}

void cua_account_missed(cua_account *account, const cua_holding *holding, uint64_t driver_ns,
                        bool retried)
{
    cua_books *books = cua_books_of(account);
    cua_ledger_charge(&books->ledgers[CUA_BLOCKS], holding, driver_ns);
    books->misses[CUA_BLOCKS]++;
    books->counts.retries += retried;
    books->torch.pool_driver_ns = driver_ns;
}

uint64_t cua_account_charged_bytes(const cua_account *account)
{
    return cua_books_of(account)->charged_bytes;
}

uint64_t cua_account_spilled_bytes(const cua_account *account)
{
    return cua_books_of(account)->spilled_bytes;
}

static cua_via allocator_of(const cua_books *books, cua_ledger_name leader)
{
    if (leader == CUA_TENSORS)
        return CUA_VIA_PYTORCH;
    bool pooled =
        books->pool_used || (cua_monitor.source.survey && !books->ledgers[CUA_BLOCKS].alloc_count);
    return leader == CUA_BLOCKS && pooled ? CUA_VIA_POOL : CUA_VIA_MALLOC;
}

void cua_books_totals(const cua_books *books, cua_totals *totals)
{
    cua_ledger_name leader = cua_books_leader(books);
    const cua_ledger *ledger = &books->ledgers[leader];
    *totals = (cua_totals){
        .allocator = allocator_of(books, leader),
        .allocated_bytes = ledger->live_bytes,
        .peak_allocated_bytes = ledger->peak_bytes,
        .reserved_bytes = ledger->reserved_bytes,
        .peak_reserved_bytes = ledger->peak_reserved_bytes,
        .live_blocks = cua_ledger_live_blocks(ledger),
        .peak_spilled_bytes = books->peak_spilled_bytes,
        .peak_needed_bytes = ledger->peak_bytes,
        .flushes = books->torch.flushes,
        .counts = books->counts,
    };
    totals->counts.requests = ledger->alloc_count;
    totals->counts.cache_hits = cua_less(ledger->alloc_count, books->misses[leader]);
    totals->counts.steps = ledger->steps;
    /* PyTorch's tensors already include those that lie in host memory. */
    if (leader == CUA_TENSORS)
        totals->counts.retries += books->torch.retries;
    else
        totals->peak_needed_bytes = cua_max(ledger->peak_bytes, books->peak_needed_bytes);
}

void cua_account_totals(cua_account *account, cua_totals *totals)
{
    *totals = (cua_totals){0};
    if (!cua_monitor_active())
        return;
    cua_lock_take(&account->lock);
    cua_books_totals(cua_books_of(account), totals);
    cua_lock_drop(&account->lock);
}
