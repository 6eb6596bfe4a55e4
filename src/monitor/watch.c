/* Memory that the pools did not serve. */
#include <stdlib.h>

#include "base/units.h"
#include "monitor/books.h"
#include "monitor/publish.h"
#include "monitor/pytorch.h"
#include "monitor/tracing.h"

/* The ticket for memory that could not be recorded. No record has it. */
#define NO_RECORD UINT64_MAX

static const struct {
    int keys;
    bool charged;     /* counts against the cap */
    bool driver_call; /* the program made a call to get it, and will make one to free it */
} vias[CUA_VIA_COUNT] = {
    [CUA_VIA_MALLOC] = {CUA_KEYS_ADDRESS, true, true},
    [CUA_VIA_SPILL] = {CUA_KEYS_ADDRESS, false, true},
    [CUA_VIA_ASYNC] = {CUA_KEYS_ADDRESS, true, true},
    [CUA_VIA_VMM] = {CUA_KEYS_VMM, true, true},
    [CUA_VIA_MANAGED] = {CUA_KEYS_ADDRESS, false, true},
    [CUA_VIA_ARRAY] = {CUA_KEYS_ARRAY, true, true},
    [CUA_VIA_MODULE] = {CUA_KEYS_MODULE, false, false},
    [CUA_VIA_CONTEXT] = {CUA_KEYS_CONTEXT, false, false},
    [CUA_VIA_GRAPH] = {CUA_KEYS_GRAPH, false, false},
    [CUA_VIA_ASYNC_POOL] = {CUA_KEYS_POOL, false, false},
};

/* A handle may be 0, which a map cannot hold. */
static uint64_t map_key(uint64_t key)
{
    return ~key;
}

cua_record *cua_books_record(const cua_books *books, cua_via via, uint64_t key)
{
    return cua_map_get(&books->records[vias[via].keys], map_key(key));
}

/* Adds a record's bytes to the account's figures, or takes them away if `sign` is -1. */
static void count(cua_books *books, const cua_watched *watched, int sign, uint64_t driver_ns)
{
    int64_t bytes = sign * (int64_t)watched->bytes;
    cua_ledger_resize(&books->ledgers[cua_ledger_for(watched->via)], bytes);
    if (watched->via == CUA_VIA_SPILL)
        books->spilled_bytes += (uint64_t)bytes;
    if (vias[watched->via].charged)
        books->charged_bytes += (uint64_t)bytes;
    if (vias[watched->via].driver_call) {
        books->counts.driver_allocs += sign > 0;
        books->counts.driver_frees += sign < 0;
        books->counts.driver_ns += driver_ns;
    }
    cua_books_review(books);
}

static void end_record(cua_books *books, cua_record *record, uint64_t driver_ns)
{
    const cua_watched *watched = &record->watched;
    cua_ledger *ledger = cua_books_ledger_now(books, cua_ledger_for(watched->via));
    cua_ledger_charge(ledger, &record->holding, driver_ns);
    cua_ledger_remove(ledger, &record->holding, watched->bytes, watched->requested_bytes);
    count(books, watched, -1, driver_ns);
    if (vias[watched->via].keys == CUA_KEYS_ADDRESS && record->lent_to_pytorch)
        cua_books_drop_segments(books, watched->key, watched->bytes);
    cua_tracing_free(books, watched->via, watched->key);
    cua_map_take(&books->records[vias[watched->via].keys], map_key(watched->key));
    free(record);
}

static uint64_t begin_record(cua_books *books, const cua_watched *watched)
{
    cua_record *record = cua_books_record(books, watched->via, watched->key);
    if (record)
        end_record(books, record, 0);
    record = malloc(sizeof *record);
    if (!record ||
        !cua_map_put(&books->records[vias[watched->via].keys], map_key(watched->key), record)) {
        free(record);
        return NO_RECORD;
    }
    uint64_t ticket = ++books->tickets * CUA_MAX_DEVICES + (uint64_t)books->account.ordinal;
    *record = (cua_record){.watched = *watched, .ticket = ticket, .holds = 1};
    if (!watched->requested_bytes || watched->requested_bytes > watched->bytes)
        record->watched.requested_bytes = watched->bytes;

    cua_ledger *ledger = cua_books_ledger_now(books, cua_ledger_for(watched->via));
    cua_ledger_request request = {watched->stack, watched->via,
                                  vias[watched->via].driver_call ? cua_pytorch_receiver()
                                                                 : CUA_NO_PACE,
                                  watched->bytes, record->watched.requested_bytes};
    cua_ledger_add(ledger, &record->holding, &request);
    cua_ledger_charge(ledger, &record->holding, watched->driver_ns);
    books->misses[cua_ledger_for(watched->via)]++;
    count(books, watched, 1, watched->driver_ns);
    cua_tracing_alloc(books, watched->via, watched->key, request.requested_bytes);
    return ticket;
}

uint64_t cua_watch_begin(cua_account *account, const cua_watched *watched)
{
    if (!cua_monitor_active())
        return NO_RECORD;
    cua_books *books = cua_books_of(account);
    cua_lock_take(&account->lock);
    uint64_t ticket = begin_record(books, watched);
    bool recovered = books->refused_bytes && watched->requested_bytes == books->refused_bytes;
    if (recovered)
        books->refused_bytes = 0;
    cua_lock_drop(&account->lock);
    if (recovered)
        cua_publish_recovery(watched->requested_bytes);
    return ticket;
}

/* Finds a record on any device. If there is one, the account in *owner is left locked. */
static cua_record *seize(cua_via via, uint64_t key, cua_books **owner)
{
    CUA_EACH_BOOKS(books)
    {
        cua_lock_take(&books->account.lock);
        cua_record *record = cua_books_record(books, via, key);
        if (record) {
            *owner = books;
            return record;
        }
        cua_lock_drop(&books->account.lock);
    }
    return NULL;
}

uint64_t cua_watch_find(cua_via via, uint64_t key, cua_watched *found)
{
    cua_books *books;
    const cua_record *record = seize(via, key, &books);
    if (!record)
        return 0;
    uint64_t ticket = record->ticket;
    if (found)
        *found = record->watched;
    cua_lock_drop(&books->account.lock);
    return ticket;
}

void cua_watch_end(cua_via via, uint64_t key, uint64_t ticket, uint64_t driver_ns)
{
    cua_account *account = cua_account_find((int)(ticket % CUA_MAX_DEVICES));
    if (!account)
        return;
    cua_lock_take(&account->lock);
    cua_record *record = cua_books_record(cua_books_of(account), via, key);
    if (record && record->ticket == ticket)
        end_record(cua_books_of(account), record, driver_ns);
    cua_lock_drop(&account->lock);
}

void cua_watch_end_context(cua_account *account, uint64_t context)
{
    if (!context || !cua_monitor_active())
        return;
    cua_books *books = cua_books_of(account);
    cua_lock_take(&account->lock);
    cua_record *doomed = NULL;
    for (int keys = 0; keys < CUA_KEYS_COUNT; keys++) {
        size_t cursor = 0;
        for (cua_record *record; (record = cua_map_next(&books->records[keys], &cursor));) {
            if (record->watched.context == context) {
                record->next = doomed;
                doomed = record;
            }
        }
    }
    for (cua_record *next; doomed; doomed = next) {
        next = doomed->next;
        end_record(books, doomed, 0);
    }
    cua_lock_drop(&account->lock);
}

static void release_handle(cua_books *books, cua_record *record, uint64_t driver_ns)
{
    if (--record->holds)
        books->counts.driver_ns += driver_ns;
    else
        end_record(books, record, driver_ns);
}

void cua_watch_hold(uint64_t handle, int change, uint64_t driver_ns)
{
    cua_books *books;
    cua_record *record = seize(CUA_VIA_VMM, handle, &books);
    if (!record)
        return;
    if (change > 0)
        record->holds++;
    else
        release_handle(books, record, driver_ns);
    cua_lock_drop(&books->account.lock);
}

/* Removes the mappings that start in the range. The first one is charged with the time. */
static void unmap(cua_books *books, uint64_t addr, uint64_t bytes, uint64_t driver_ns)
{
    for (cua_range *range;
         (range = cua_ranges_from(&books->mappings, addr)) && range->base - addr < bytes;) {
        cua_mapping *mapping = CUA_CONTAINER(range, cua_mapping, range);
        cua_ranges_remove(&books->mappings, range);
        cua_books_drop_segments(books, range->base, range->bytes);
        cua_record *record = cua_books_record(books, CUA_VIA_VMM, mapping->handle);
        if (record) {
            record->lent_to_pytorch = false;
            release_handle(books, record, driver_ns);
        }
        driver_ns = 0;
        free(mapping);
    }
}

void cua_watch_map(uint64_t addr, uint64_t bytes, uint64_t handle)
{
    cua_books *books;
    cua_record *record = seize(CUA_VIA_VMM, handle, &books);
    if (!record)
        return;
    cua_mapping *mapping = malloc(sizeof *mapping);
    if (mapping) {
        record->holds++;
        unmap(books, addr, bytes, 0); /* what was there has gone, even if word of it is late */
        *mapping = (cua_mapping){{.base = addr, .bytes = bytes}, handle};
        cua_ranges_insert(&books->mappings, &mapping->range);
    }
    cua_lock_drop(&books->account.lock);
}

void cua_watch_unmap(uint64_t addr, uint64_t bytes, uint64_t driver_ns)
{
    CUA_EACH_BOOKS(books)
    {
        cua_lock_take(&books->account.lock);
        unmap(books, addr, bytes, driver_ns);
        cua_lock_drop(&books->account.lock);
    }
}
