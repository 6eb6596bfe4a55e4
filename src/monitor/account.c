/* The pool's blocks, and an account's totals. */
#include "base/units.h"
#include "monitor/books.h"
#include "monitor/process.h"
#include "monitor/tracing.h"

void cua_books_review(cua_books *books)
{
    const cua_config *config = &cua_monitor.config;
    books->plain = !config->stack_depth && !config->trace && !books->spilled_bytes &&
                   !cua_books_see_tensors(books);
    books->peak_spilled_bytes = cua_max(books->peak_spilled_bytes, books->spilled_bytes);
    books->peak_needed_bytes =
        cua_max(books->peak_needed_bytes, books->blocks.live_bytes + books->spilled_bytes);
}

/* Kept out of line, so that the plain path saves no registers for it. */
static __attribute__((noinline)) void lend_in_full(cua_books *books, cua_holding *holding,
                                                   cua_stack_id stack, uint64_t addr,
                                                   uint64_t bytes, uint64_t requested_bytes)
{
    cua_ledger_request request = {stack, CUA_VIA_POOL, 0, bytes, requested_bytes};
    cua_ledger_tick(&books->blocks, cua_process_uptime_ns());
    cua_ledger_add(&books->blocks, holding, &request);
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
        cua_ledger_count_in(&books->blocks, bytes);
    } else {
        lend_in_full(books, holding, stack, addr, bytes, requested_bytes);
    }
}

static __attribute__((noinline)) void reclaim_in_full(cua_books *books, const cua_holding *holding,
                                                      uint64_t addr, uint64_t bytes,
                                                      uint64_t requested_bytes)
{
    cua_ledger_tick(&books->blocks, cua_process_uptime_ns());
    if (holding->site == CUA_UNSITED)
        cua_ledger_count_out(&books->blocks, bytes);
    else
        cua_ledger_remove(&books->blocks, holding, bytes, requested_bytes);
    if (books->torch.pooled_bytes)
        cua_books_drop_segments(books, addr, bytes);
    cua_tracing_free(books, CUA_VIA_POOL, addr);
}

CUA_WARM void cua_account_reclaim(cua_account *account, const cua_holding *holding, uint64_t addr,
                                  uint64_t bytes, uint64_t requested_bytes)
{
    cua_books *books = cua_books_of(account);
    if (books->plain && holding->site == CUA_UNSITED)
        cua_ledger_count_out(&books->blocks, bytes);
    else
        reclaim_in_full(books, holding, addr, bytes, requested_bytes);
}

void cua_account_resize(cua_account *account, int64_t bytes, uint64_t driver_ns)
{
    cua_books *books = cua_books_of(account);
    cua_ledger_tick(&books->blocks, cua_process_uptime_ns());
    cua_ledger_resize(&books->blocks, bytes);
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
    cua_ledger_charge(&books->blocks, holding, driver_ns);
    books->misses++;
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

static cua_via leading_allocator(const cua_books *books)
{
    if (cua_books_see_tensors(books))
        return CUA_VIA_PYTORCH;
    bool only_forwarded = books->blocks.alloc_count && !books->pool_used;
    return only_forwarded || !cua_monitor.source.survey ? CUA_VIA_MALLOC : CUA_VIA_POOL;
}

void cua_books_totals(cua_books *books, cua_totals *totals)
{
    const cua_ledger *ledger = cua_books_leader(books);
    bool pytorch = cua_books_see_tensors(books);
    *totals = (cua_totals){
        .allocator = leading_allocator(books),
        .allocated_bytes = ledger->live_bytes,
        .peak_allocated_bytes = ledger->peak_bytes,
        .reserved_bytes = ledger->reserved_bytes,
        .peak_reserved_bytes = ledger->peak_reserved_bytes,
        .live_blocks = cua_ledger_live_blocks(ledger),
        .peak_spilled_bytes = books->peak_spilled_bytes,
        /* PyTorch's tensors include those that lie in host memory. */
        .peak_needed_bytes = cua_max(ledger->peak_bytes, pytorch ? 0 : books->peak_needed_bytes),
        .flushes = books->torch.flushes,
        .counts = books->counts,
    };
    totals->counts.requests = ledger->alloc_count;
    totals->counts.cache_hits =
        cua_less(ledger->alloc_count, pytorch ? books->torch.misses : books->misses);
    totals->counts.steps = ledger->alloc_count ? ledger->steps : books->others.steps;
    if (pytorch)
        totals->counts.retries += books->torch.retries;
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
