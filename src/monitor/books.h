/* books.h: the monitor's own state. Only this folder includes it. */
#pragma once

#include "base/ranges.h"
#include "format/trace.h"
#include "monitor/monitor.h"

/* Memory that the pools did not serve. */
typedef struct cua_record {
    cua_watched watched;
    cua_holding holding;
    uint64_t ticket;
    unsigned holds;          /* a VMM handle's references and mappings */
    bool lent_to_pytorch;    /* it is one of PyTorch's segments or pages */
    struct cua_record *next; /* while several are being ended */
} cua_record;

typedef struct {
    cua_range range;
    uint64_t handle;
} cua_mapping;

/* Records are found by address or by one of these kinds of handle. */
enum {
    CUA_KEYS_ADDRESS,
    CUA_KEYS_VMM,
    CUA_KEYS_ARRAY,
    CUA_KEYS_MODULE,
    CUA_KEYS_CONTEXT,
    CUA_KEYS_GRAPH,
    CUA_KEYS_POOL,
    CUA_KEYS_COUNT
};

/* A segment or page of PyTorch's cache. */
typedef struct {
    cua_range range;
    cua_via via; /* how PyTorch came by it; VMM for a page */
} cua_torch_segment;

typedef struct cua_tensor {
    uint64_t addr, bytes;
    cua_holding holding;
    struct cua_tensor *next_spare;
} cua_tensor;

typedef struct {
    cua_map tensors;
    cua_tensor *spare;
    cua_ranges segments;
    uint64_t pooled_bytes; /* of the segments, those that came from cualloc's pool */
    uint64_t retries, flushes;
    bool shrunk;             /* since the last miss */
    uint64_t pool_driver_ns; /* what the pool's last miss took, until a tensor is charged for it */
} cua_torch_books;

typedef enum {
    CUA_BLOCKS,  /* the pool's blocks and forwarded cuMemAlloc */
    CUA_TENSORS, /* PyTorch's */
    CUA_ASYNC,   /* stream-ordered allocations */
    CUA_OTHERS,  /* every other record */
    CUA_LEDGER_COUNT,
} cua_ledger_name;

/* All that is known of one GPU. The account's lock guards it. */
typedef struct {
    cua_account account;
    bool plain; /* a block of the pool needs counting and nothing else */
    cua_ledger ledgers[CUA_LEDGER_COUNT];
    cua_torch_books torch;

    cua_map records[CUA_KEYS_COUNT];
    cua_ranges mappings;
    uint64_t tickets;

    bool pool_used;
    uint64_t pool_bytes, charged_bytes;
    uint64_t spilled_bytes, peak_spilled_bytes, peak_needed_bytes;
    uint64_t misses[CUA_LEDGER_COUNT]; /* requests that needed the driver */
    cua_counts counts;      /* but for requests, cache_hits and steps, which the ledgers have */
    uint64_t refused_bytes; /* of a refusal that the program may yet recover from, or 0 */

    cua_trace *trace;
    bool traced_enough; /* the trace has ended or could not begin */
} cua_books;

typedef struct {
    cua_config config;
    cua_monitor_source source;
    atomic_bool started, abandoned;
    _Atomic(cua_books *) books[CUA_MAX_DEVICES];
    atomic_int device_limit; /* above every ordinal in use */
} cua_monitor_state;

extern cua_monitor_state cua_monitor;

/* Visits each GPU in use, with `books` declared as its books. */
#define CUA_EACH_BOOKS(books)                              \
    for (cua_books * (books) = cua_books_from(0); (books); \
         (books) = cua_books_from((books)->account.ordinal + 1))

/* The first whose ordinal is at least this, or NULL. */
cua_books *cua_books_from(int ordinal);

static inline cua_books *cua_books_of(const cua_account *account)
{
    return CUA_CONTAINER(account, cua_books, account);
}

/* False before the start and in the child of a fork. */
static inline bool cua_monitor_active(void)
{
    return cua_monitor.started && !cua_monitor.abandoned;
}

/* The rest needs the account's lock. */

static inline bool cua_books_see_tensors(const cua_books *books)
{
    return books->ledgers[CUA_TENSORS].alloc_count > 0;
}

/* The ledger of the allocator that the program mainly uses. Its blocks are laid out in segments and
 * make the peak; all other memory is only shared out by library. */
cua_ledger_name cua_books_leader(const cua_books *books);

static inline cua_ledger_name cua_ledger_for(cua_via via)
{
    if (via == CUA_VIA_POOL || via == CUA_VIA_MALLOC)
        return CUA_BLOCKS;
    return via == CUA_VIA_PYTORCH ? CUA_TENSORS : via == CUA_VIA_ASYNC ? CUA_ASYNC : CUA_OTHERS;
}

/* The same ledger, brought up to the present time for an event. */
cua_ledger *cua_books_ledger_now(cua_books *books, cua_ledger_name name);

/* Call after a change to anything that `plain` or the true peak depends on. */
void cua_books_review(cua_books *books);

void cua_books_totals(const cua_books *books, cua_totals *totals);
cua_record *cua_books_record(const cua_books *books, cua_via via, uint64_t key);

/* Forgets PyTorch's segments that start in this range, which has gone back to where it came from.
 */
void cua_books_drop_segments(cua_books *books, uint64_t addr, uint64_t bytes);
