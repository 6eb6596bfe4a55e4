/* monitor.h: knows what this process holds on each GPU, and tells the user.
 *
 * The preload's runtime and the CUPTI module both feed it. It makes no CUDA call of its own. Calls
 * are thread-safe and take the locks that they need, unless they say that the caller holds one. */
#pragma once

#include "base/lock.h"
#include "base/status.h"
#include "config/config.h"
#include "format/snapshot.h"
#include "ledger/ledger.h"

enum {
    CUA_MAX_DEVICES = 64
};

typedef struct {
    char name[96];
    unsigned char uuid[16];
    uint64_t total_bytes, cap_bytes; /* the cap is CUA_NEVER if there is none */
    bool simulated;
} cua_card;

/* One GPU's records. Its lock also guards the pools on that GPU, so a request takes one lock. */
typedef struct cua_account {
    cua_lock lock;
    int ordinal;
    cua_card card;
} cua_account;

/* Collects the pools' layout for a snapshot: each segment, then its blocks in address order.
 * `holding` is NULL for a block that the program has freed but that cannot be reused yet. */
typedef struct cua_survey cua_survey;
void cua_survey_segment(cua_survey *survey, uint64_t addr, uint64_t bytes, uint64_t page_bytes,
                        bool small);
void cua_survey_block(cua_survey *survey, uint64_t addr, uint64_t bytes, uint64_t requested_bytes,
                      const cua_holding *holding);

/* What the allocator above knows. Either may be NULL; free memory then comes from NVML. */
typedef struct {
    /* The driver's free memory, or CUA_UNKNOWN. Called on any thread, with no account locked. */
    uint64_t (*free_bytes)(cua_account *account);
    /* Called with the account locked. */
    void (*survey)(cua_account *account, cua_survey *survey);
} cua_monitor_source;

/* Call once, when the program first uses CUDA: reads CUALLOC_CONF and warns of what is wrong in
 * it. Returns the settings, which stay valid for good. */
const cua_config *cua_monitor_start(const cua_monitor_source *source);

/* Call once, at exit: writes the last report and dump. Later events are still accepted. */
void cua_monitor_finish(void);

/* Call in the child of a fork: from then on every call does nothing and takes no lock. */
void cua_monitor_abandon(void);

/* Makes the account on first use. It lives for good. NULL without host memory. */
cua_account *cua_account_open(int ordinal, const cua_card *card);
cua_account *cua_account_find(int ordinal);

/* The calling thread's stack by the settings, or CUA_STACK_NONE. Hold no lock. */
cua_stack_id cua_monitor_stack(void);

/* A block of cualloc's pool went to the program or came back. The caller holds the lock. These two
 * are on the hot path and cannot fail. */
void cua_account_lend(cua_account *account, cua_holding *holding, cua_stack_id stack, uint64_t addr,
                      uint64_t bytes, uint64_t requested_bytes);
void cua_account_reclaim(cua_account *account, const cua_holding *holding, uint64_t addr,
                         uint64_t bytes, uint64_t requested_bytes);

/* The pools took memory from the driver or, if negative, gave it back. The caller holds the lock.
 */
void cua_account_resize(cua_account *account, int64_t bytes, uint64_t driver_ns);

/* The request that was just lent needed the driver. The caller holds the lock. */
void cua_account_missed(cua_account *account, const cua_holding *holding, uint64_t driver_ns,
                        bool retried);

/* Memory that the pools did not serve. `key` is its address, or the handle of an array or of VMM
 * memory; it is unique within its `via`, and all the ways that cuMemFree can free share addresses.
 */
typedef struct {
    cua_via via;
    uint64_t key, bytes, requested_bytes;
    uint64_t context; /* the id of the context whose end frees it, or 0 */
    uint64_t driver_ns;
    cua_stack_id stack;
} cua_watched;

/* Returns a ticket for cua_watch_end, never 0. A record that still has the same key is ended. */
uint64_t cua_watch_begin(cua_account *account, const cua_watched *watched);

/* Looks on every device; CUA_VIA_MALLOC finds any kind of address. Returns the record's ticket, or
 * 0. Ask before the driver's free and end it after: the ticket keeps a late end from removing the
 * record of another thread that was given the same address. */
uint64_t cua_watch_find(cua_via via, uint64_t key, cua_watched *found);
void cua_watch_end(cua_via via, uint64_t key, uint64_t ticket, uint64_t driver_ns);
void cua_watch_end_context(cua_account *account, uint64_t context);

/* The program's own VMM calls. A handle is watched from its creation; it lasts until it has been
 * both released and unmapped, and these three keep that count. */
void cua_watch_map(uint64_t addr, uint64_t bytes, uint64_t handle);
void cua_watch_unmap(uint64_t addr, uint64_t bytes, uint64_t driver_ns);
void cua_watch_hold(uint64_t handle, int change, uint64_t driver_ns); /* retain +1, release -1 */

/* The device memory, pooled and watched, that counts against the cap; and the host memory that is
 * spilled. The caller holds the lock. */
uint64_t cua_account_charged_bytes(const cua_account *account);
uint64_t cua_account_spilled_bytes(const cua_account *account);

typedef struct {
    cua_via via;
    const char *call; /* a string literal */
    uint64_t bytes;   /* or CUA_UNKNOWN */
    cua_stack_id stack;
    bool capped, may_recover;
} cua_refusal;

/* A call is about to return "out of memory". Prints the report and writes the dump, unless it is a
 * repeat or PyTorch's allocator is going to try again. Hold no lock. */
void cua_monitor_refused(cua_account *account, const cua_refusal *refusal);

/* Whether PyTorch's caching allocator is loaded and on. Slow until it is; hold no lock. */
bool cua_monitor_pytorch_caches(void);

/* Whether the calling thread's request, made from `stack`, comes from that allocator. It works with
 * CUA_STACK_NONE too. Hold no lock. */
bool cua_monitor_pytorch_asks(cua_stack_id stack);

/* Marks the end of a training step on every device. */
void cua_monitor_step(void);

/* Fills an uninitialised *snapshot, which the caller destroys whatever the result. */
cua_status cua_monitor_snapshot(cua_snapshot *snapshot, const char *reason);

/* Writes a dump to `path` or, if that is NULL, under a name of its own in CUALLOC_DIR. Adds the
 * path that it used to `written`. */
cua_status cua_monitor_dump(const char *path, cua_text *written, cua_error *error);

/* The figures of the allocator that the program sees: PyTorch's where that is watched. */
typedef struct {
    cua_via allocator;
    uint64_t allocated_bytes, peak_allocated_bytes, reserved_bytes, peak_reserved_bytes;
    uint64_t live_blocks, peak_spilled_bytes, peak_needed_bytes;
    uint64_t flushes; /* how often PyTorch gave memory back and then had to get more */
    cua_counts counts;
} cua_totals;

void cua_account_totals(cua_account *account, cua_totals *totals);
