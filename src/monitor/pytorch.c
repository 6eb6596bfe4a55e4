/* PyTorch's tensors, and the segments beneath them.
 *
 * PyTorch takes new memory only for a tensor, which it then puts at the start of the new segment
 * or across all the new pages. That is how its memory is told from other libraries', with no need
 * for a call stack. */
#include "monitor/pytorch.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/library.h"
#include "base/log.h"
#include "base/units.h"
#include "monitor/books.h"
#include "monitor/process.h"
#include "monitor/publish.h"
#include "monitor/tracing.h"

#define ALLOCATOR_LIBRARY "libc10_cuda"

/* PyTorch's size classes. */
#define SMALL_REQUEST_BYTES CUA_MIB
#define MEDIUM_REQUEST_BYTES (10 * CUA_MIB)
#define MEDIUM_SEGMENT_BYTES (20 * CUA_MIB)

enum {
    ALLOCATOR_DEPTH = 8 /* frames enough to reach the caller of a CUDA call */
};

/* What the driver last told PyTorch on this thread, since its last tensor. */
static CUA_THREAD_LOCAL struct {
    bool refused, capped;
    uint64_t segment_bytes; /* 0 for a page */
} last_refusal;

static atomic_bool loaded;

void cua_pytorch_look(void)
{
    if (!loaded && cua_library_loaded(ALLOCATOR_LIBRARY))
        loaded = true;
}

bool cua_monitor_pytorch_caches(void)
{
    cua_pytorch_look();
    /* Releases differ over other values; taking those for "on" only costs our own cache. */
    const char *off = loaded ? getenv("PYTORCH_NO_CUDA_MEMORY_CACHING") : NULL;
    return loaded && !(off && !strcmp(off, "1"));
}

cua_receiver cua_pytorch_receiver(void)
{
    return loaded ? cua_stack_receiver() : 0;
}

typedef struct {
    cua_text idle, for_pytorch;
} setting_lists;

static void add_pair(cua_text *pairs, const char *key, const char *value)
{
    cua_text_printf(pairs, "%s%s:%s", pairs->length ? "," : "", key, value);
}

static void sort_setting(void *user, const char *key, const char *value, bool given)
{
    static const struct {
        const char *key;
        bool pytorch_has_it;
    } pool_settings[] = {
        {"max_split_size_mb", true},
        {"max_non_split_rounding_mb", true},
        {"roundup_power2_divisions", true},
        {"large_segment_size_mb", true},
        {"garbage_collection_threshold", true},
        {"expandable_segments", true},
        {"release_after_ms", false},
        {"sync_on_free", false},
        {"fill", false},
    };
    setting_lists *lists = user;
    if (!given || !strcmp(value, "auto") || !strcmp(value, "off"))
        return;
    for (size_t i = 0; i < CUA_COUNT(pool_settings); i++) {
        if (strcmp(key, pool_settings[i].key) != 0)
            continue;
        add_pair(&lists->idle, key, value);
        if (pool_settings[i].pytorch_has_it)
            add_pair(&lists->for_pytorch, key, value);
    }
}

static CUA_COLD void note_idle_settings(void)
{
    setting_lists lists = {0};
    if (cua_monitor.config.cache != CUA_CACHE_ALWAYS)
        cua_config_each(&cua_monitor.config, sort_setting, &lists);
    bool portable = lists.for_pytorch.length;
    if (lists.idle.length)
        CUA_LOG_ONCE("%s in CUALLOC_CONF has no effect on tensors, which PyTorch's own cache "
                     "serves. %s %s%s%s",
                     cua_text_string(&lists.idle), portable ? "Use" : "Its settings go in",
                     cua_process_pytorch_variable(), portable ? "=" : ".",
                     cua_text_string(&lists.for_pytorch));
    cua_text_destroy(&lists.idle);
    cua_text_destroy(&lists.for_pytorch);
}

void cua_books_drop_segments(cua_books *books, uint64_t addr, uint64_t bytes)
{
    cua_torch_books *torch = &books->torch;
    for (cua_range *range;
         (range = cua_ranges_from(&torch->segments, addr)) && range->base - addr < bytes;) {
        cua_torch_segment *segment = CUA_CONTAINER(range, cua_torch_segment, range);
        cua_ranges_remove(&torch->segments, range);
        cua_ledger_resize(cua_books_ledger_now(books, CUA_TENSORS), -(int64_t)range->bytes);
        torch->shrunk = true;
        if (segment->via == CUA_VIA_POOL)
            torch->pooled_bytes -= range->bytes;
        free(segment);
    }
}

static bool add_segment(cua_books *books, cua_via via, uint64_t addr, uint64_t bytes)
{
    cua_torch_segment *segment = malloc(sizeof *segment);
    if (!segment)
        return false;
    cua_books_drop_segments(books, addr, bytes);
    *segment = (cua_torch_segment){{.base = addr, .bytes = bytes}, via};
    cua_ranges_insert(&books->torch.segments, &segment->range);
    cua_ledger_resize(&books->ledgers[CUA_TENSORS], (int64_t)bytes);
    if (via == CUA_VIA_POOL)
        books->torch.pooled_bytes += bytes;
    return true;
}

/* Each of these three takes for PyTorch the new memory beneath a tensor, and returns the time that
 * the driver took to provide it. */
static uint64_t adopt_record(cua_books *books, cua_record *record, uint64_t addr, uint64_t bytes)
{
    if (!record || record->lent_to_pytorch)
        return 0;
    record->lent_to_pytorch = add_segment(books, record->watched.via, addr, bytes);
    return record->watched.driver_ns;
}

static uint64_t adopt_pages(cua_books *books, const cua_tensor *tensor)
{
    uint64_t driver_ns = 0;
    for (const cua_range *page = cua_ranges_find(&books->mappings, tensor->addr);
         page && page->base < tensor->addr + tensor->bytes;
         page = cua_ranges_from(&books->mappings, page->base + page->bytes)) {
        uint64_t handle = CUA_CONTAINER(page, cua_mapping, range)->handle;
        driver_ns += adopt_record(books, cua_books_record(books, CUA_VIA_VMM, handle), page->base,
                                  page->bytes);
    }
    return driver_ns;
}

static uint64_t adopt(cua_books *books, const cua_tensor *tensor, uint64_t unexplained_bytes)
{
    cua_record *record = cua_books_record(books, CUA_VIA_MALLOC, tensor->addr);
    if (record)
        return adopt_record(books, record, tensor->addr, record->watched.requested_bytes);
    if (cua_ranges_find(&books->mappings, tensor->addr))
        return adopt_pages(books, tensor);
    /* The pool keeps no record here, but PyTorch's own total shows how much it has just taken. */
    if (!books->pool_used || unexplained_bytes < tensor->bytes ||
        cua_ranges_find(&books->torch.segments, tensor->addr))
        return 0;
    add_segment(books, CUA_VIA_POOL, tensor->addr, unexplained_bytes);
    uint64_t driver_ns = books->torch.pool_driver_ns;
    books->torch.pool_driver_ns = 0;
    return driver_ns;
}

static void remove_tensor(cua_books *books, uint64_t addr)
{
    cua_torch_books *torch = &books->torch;
    cua_tensor *tensor = cua_map_take(&torch->tensors, addr);
    if (!tensor)
        return;
    cua_ledger_remove(cua_books_ledger_now(books, CUA_TENSORS), &tensor->holding, tensor->bytes,
                      tensor->bytes);
    cua_tracing_free(books, CUA_VIA_PYTORCH, addr);
    tensor->next_spare = torch->spare;
    torch->spare = tensor;
}

static cua_tensor *add_tensor(cua_books *books, uint64_t addr, const cua_ledger_request *request)
{
    cua_torch_books *torch = &books->torch;
    remove_tensor(books, addr);
    if (!torch->spare)
        torch->spare = calloc(1, sizeof *torch->spare);
    cua_tensor *tensor = torch->spare;
    if (!tensor || !cua_map_put(&torch->tensors, addr, tensor))
        return NULL;
    torch->spare = tensor->next_spare;
    *tensor = (cua_tensor){.addr = addr, .bytes = request->bytes};

    bool first = !cua_books_see_tensors(books);
    cua_ledger_add(cua_books_ledger_now(books, CUA_TENSORS), &tensor->holding, request);
    if (first) {
        cua_books_review(books);
        cua_tracing_restart(books);
        note_idle_settings();
    }
    cua_tracing_alloc(books, CUA_VIA_PYTORCH, addr, request->bytes);
    return tensor;
}

static cua_ledger_request describe_tensor(uint64_t bytes)
{
    cua_ledger_request request = {CUA_STACK_NONE, CUA_VIA_PYTORCH, CUA_NO_PACE, bytes, bytes};
    if (cua_monitor.config.stack_depth) {
        request.stack = cua_stack_capture_tensor((unsigned)cua_monitor.config.stack_depth);
        request.receiver = cua_stack_receiver();
    }
    return request;
}

static void count_miss(cua_books *books)
{
    books->misses[CUA_TENSORS]++;
    books->torch.flushes += books->torch.shrunk;
    books->torch.shrunk = false;
}

static void tensor_made(cua_books *books, uint64_t addr, uint64_t bytes, uint64_t reserved_bytes)
{
    cua_ledger *ledger = &books->ledgers[CUA_TENSORS];
    cua_ledger_request request = describe_tensor(bytes);
    cua_lock_take(&books->account.lock);
    const cua_tensor *tensor = add_tensor(books, addr, &request);
    uint64_t known_bytes = ledger->reserved_bytes;
    if (tensor && reserved_bytes > known_bytes) {
        uint64_t driver_ns = adopt(books, tensor, reserved_bytes - known_bytes);
        cua_ledger_charge(ledger, &tensor->holding, driver_ns);
        if (ledger->reserved_bytes > known_bytes)
            count_miss(books);
    }
    cua_lock_drop(&books->account.lock);
    last_refusal.refused = false;
}

static void tensor_freed(cua_books *books, uint64_t addr)
{
    cua_lock_take(&books->account.lock);
    remove_tensor(books, addr);
    cua_lock_drop(&books->account.lock);
}

void cua_pytorch_tensor(int ordinal, uint64_t addr, int64_t bytes, uint64_t reserved_bytes)
{
    cua_account *account = cua_account_find(ordinal);
    if (!account || !addr)
        return;
    int saved_errno = errno;
    if (bytes > 0)
        tensor_made(cua_books_of(account), addr, (uint64_t)bytes, reserved_bytes);
    else
        tensor_freed(cua_books_of(account), addr);
    errno = saved_errno;
}

bool cua_monitor_pytorch_asks(cua_stack_id stack)
{
    if (!cua_monitor_pytorch_caches())
        return false;
    if (cua_monitor.config.stack_depth < ALLOCATOR_DEPTH || stack == CUA_STACK_NONE)
        stack = cua_stack_capture(ALLOCATOR_DEPTH);
    bool unknown = stack == CUA_STACK_NONE || stack == CUA_STACK_OVERFLOW;
    return unknown || cua_stack_passes_through(stack, ALLOCATOR_LIBRARY);
}

bool cua_pytorch_will_retry(cua_account *account, const cua_refusal *refusal)
{
    cua_via via = refusal->via;
    bool segment = via == CUA_VIA_POOL || via == CUA_VIA_MALLOC || via == CUA_VIA_SPILL;
    if (!(segment || via == CUA_VIA_VMM) || !cua_monitor_pytorch_asks(refusal->stack))
        return false;
    if (!last_refusal.refused) {
        cua_lock_take(&account->lock);
        cua_books_of(account)->torch.retries++;
        cua_lock_drop(&account->lock);
    }
    last_refusal.refused = true;
    last_refusal.capped = refusal->capped;
    last_refusal.segment_bytes = segment ? refusal->bytes : 0;
    return true;
}

uint64_t cua_pytorch_segment_for(uint64_t bytes)
{
    if (bytes > SMALL_REQUEST_BYTES && bytes < MEDIUM_REQUEST_BYTES)
        return MEDIUM_SEGMENT_BYTES;
    return cua_round_up(bytes, CUA_PYTORCH_SMALL_SEGMENT_BYTES);
}

void cua_pytorch_out_of_memory(int ordinal, uint64_t bytes)
{
    cua_account *account = cua_account_find(ordinal);
    if (!account)
        return;
    int saved_errno = errno;
    cua_refusal refusal = {
        .via = CUA_VIA_PYTORCH,
        .call = "PyTorch's allocator",
        /* The figure in PyTorch's own message. */
        .bytes = last_refusal.refused && last_refusal.segment_bytes
                     ? last_refusal.segment_bytes
                     : cua_pytorch_segment_for(bytes),
        .stack = describe_tensor(bytes).stack,
        /* If it never asked the driver, its own memory fraction stopped it. */
        .capped = !last_refusal.refused || last_refusal.capped,
    };
    last_refusal.refused = false;
    cua_publish_failure(account, &refusal, bytes);
    errno = saved_errno;
}
