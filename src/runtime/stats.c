#include "runtime/stats.h"

#include <string.h>

#include "base/units.h"

enum {
    SMALL,
    LARGE,
    ALL,
    POOLS
};

typedef struct {
    uint64_t current, peak, allocated, freed;
} measure;

#define MEASURES(X) \
    X(allocation)   \
    X(active) X(segment) X(allocated_bytes) X(active_bytes) X(requested_bytes) X(reserved_bytes)

#define SCALARS(X) \
    X(num_alloc_retries) X(num_ooms) X(num_device_alloc) X(num_device_free) X(max_split_size)

typedef struct {
#define X(name) measure name[POOLS];
    MEASURES(X)
#undef X
#define X(name) uint64_t name;
    SCALARS(X)
#undef X
    uint64_t inactive_split_bytes;
} figures;

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): these name members. */
#define FIELD(name, pool, index, field) {#name "." pool "." #field, offsetof(figures, name[index].field)},
#define POOL(name, pool, index) \
    FIELD(name, pool, index, current) FIELD(name, pool, index, peak) \
    FIELD(name, pool, index, allocated) FIELD(name, pool, index, freed)
#define MEASURE(name) POOL(name, "all", ALL) POOL(name, "small_pool", SMALL) POOL(name, "large_pool", LARGE)
#define SCALAR(name) {#name, offsetof(figures, name)},
/* NOLINTEND(bugprone-macro-parentheses) */

static const struct {
    const char *name;
    size_t offset;
} names[] = {
    MEASURES(MEASURE)
    SCALARS(SCALAR)
    {"inactive_split_bytes.all.current", offsetof(figures, inactive_split_bytes)},
};
/* clang-format on */

const char *cua_stats_name(size_t index)
{
    return index < CUA_COUNT(names) ? names[index].name : NULL;
}

bool cua_stats_find(const char *name, size_t *index)
{
    for (*index = 0; *index < CUA_COUNT(names); ++*index)
        if (strcmp(names[*index].name, name) == 0)
            return true;
    return false;
}

/* Peaks of different pools need not coincide, so the highest is kept. */
static void add_gauges(cua_gauge *sum, const cua_gauge *more, bool alive)
{
    for (int pool = 0; pool < POOLS; pool++) {
        sum[pool].current += alive ? more[pool].current : 0;
        sum[pool].peak = cua_max(cua_max(sum[pool].peak, more[pool].peak), sum[pool].current);
        sum[pool].added += more[pool].added;
    }
}

static void add_pool(cua_pool_stats *sum, const cua_context *context)
{
    cua_pool_stats more;
    bool alive = !context->dead;
    cua_pool_read_stats(context->pool, &more);
    add_gauges(sum->blocks, more.blocks, alive);
    add_gauges(sum->live_bytes, more.live_bytes, alive);
    add_gauges(sum->requested_bytes, more.requested_bytes, alive);
    add_gauges(sum->segments, more.segments, alive);
    add_gauges(sum->reserved_bytes, more.reserved_bytes, alive);
    sum->releasable_bytes += alive ? more.releasable_bytes : 0;
    sum->retries += more.retries;
}

void cua_stats_keep_ended(cua_context *context)
{
    add_pool(&context->gpu->ended, context);
}

static measure measure_of(cua_gauge gauge, uint64_t pending)
{
    uint64_t current = gauge.current - pending;
    return (measure){current, gauge.peak, gauge.added, gauge.added - current};
}

static void read_pools(cua_gpu *gpu, figures *out)
{
    uint64_t pending_blocks[POOLS] = {0}, pending_bytes[POOLS] = {0};
    cua_lock_take(&gpu->account->lock);
    cua_pool_stats sum = gpu->ended;
    for (cua_context *context = cua_contexts; context; context = context->next) {
        if (context->gpu != gpu || context->dead)
            continue;
        add_pool(&sum, context);
        for (int pool = SMALL; pool <= LARGE; pool++) {
            pending_blocks[pool] += context->pending_blocks[pool];
            pending_bytes[pool] += context->pending_bytes[pool];
        }
    }
    cua_lock_drop(&gpu->account->lock);

    pending_blocks[ALL] = pending_blocks[SMALL] + pending_blocks[LARGE];
    pending_bytes[ALL] = pending_bytes[SMALL] + pending_bytes[LARGE];
    for (int pool = 0; pool < POOLS; pool++) {
        out->allocation[pool] = measure_of(sum.blocks[pool], pending_blocks[pool]);
        out->active[pool] = measure_of(sum.blocks[pool], 0);
        out->segment[pool] = measure_of(sum.segments[pool], 0);
        out->allocated_bytes[pool] = measure_of(sum.live_bytes[pool], pending_bytes[pool]);
        out->active_bytes[pool] = measure_of(sum.live_bytes[pool], 0);
        out->requested_bytes[pool] = measure_of(sum.requested_bytes[pool], 0);
        out->reserved_bytes[pool] = measure_of(sum.reserved_bytes[pool], 0);
    }
    out->num_alloc_retries = sum.retries;
    out->inactive_split_bytes = cua_less(sum.reserved_bytes[ALL].current,
                                         sum.live_bytes[ALL].current + sum.releasable_bytes);
}

/* The ledger also sees what the pools do not serve: forwarded requests and PyTorch's tensors. */
static void read_ledger(cua_gpu *gpu, figures *out)
{
    cua_totals totals;
    cua_account_totals(gpu->account, &totals);
    out->allocation[ALL].current = totals.live_blocks;
    out->allocated_bytes[ALL].current = totals.allocated_bytes;
    out->allocated_bytes[ALL].peak = totals.peak_allocated_bytes;
    out->reserved_bytes[ALL].current = totals.reserved_bytes;
    out->reserved_bytes[ALL].peak = totals.peak_reserved_bytes;
    out->num_alloc_retries = cua_max(out->num_alloc_retries, totals.counts.retries);
    out->num_ooms = totals.counts.ooms;
    out->num_device_alloc = totals.counts.driver_allocs;
    out->num_device_free = totals.counts.driver_frees;
}

uint64_t cua_stats_read(int ordinal, size_t index)
{
    const cua_config *config = &cua_process.config;
    cua_gpu *gpu = cua_gpu_find(ordinal);
    if (!gpu)
        return 0;
    figures all = {.max_split_size = config->max_split_bytes ? config->max_split_bytes
                                                             : config->large_segment_bytes};
    read_pools(gpu, &all);
    read_ledger(gpu, &all);
    return *(const uint64_t *)((const char *)&all + names[index].offset);
}
