/* Reads and writes through the address space, as the device's own MMU would allow them. */
#include <string.h>

#include "sim/driver/memory.h"

/* The bytes from an address up to the end of its chunk or region. */
typedef struct {
    sim_storage *storage; /* NULL for a host address */
    uint64_t offset, bytes;
} run;

/* Set while a kernel touches memory. The copy engines were checked when their work was
 * queued, and reach other devices without peer access. */
static _Thread_local bool by_kernel;

static bool mapping_allows(const sim_region *region, CUdevice device, bool writing)
{
    return (writing ? region->writers : region->readers) & 1U << device;
}

static bool kernel_may_touch(const sim_region *region, bool writing)
{
    CUcontext context = sim_self.executing;
    if (region->physical)
        return mapping_allows(region, context->device, writing);
    return sim_host_addressed(region) || region->kind == SIM_IMPORTED ||
           region->device == context->device || context->peers & 1U << region->device;
}

static bool translate(sim_place place, bool writing, run *found)
{
    *found = (run){NULL, place.address, UINT64_MAX};
    if (place.pageable)
        return true;
    sim_region *region = sim_region_at(place.address);
    if (!region || (by_kernel && !kernel_may_touch(region, writing))) {
        if (sim_self.executing) {
            sim_self.executing->stuck = CUDA_ERROR_ILLEGAL_ADDRESS;
            sim.usage.illegal_accesses++;
        }
        return false;
    }
    uint64_t offset = place.address - region->range.base;
    found->bytes = region->range.bytes - offset;
    if (!sim_host_addressed(region)) {
        found->storage = region->physical ? &region->physical->storage : &region->storage;
        found->offset = offset;
        found->bytes = cua_min(found->bytes, SIM_CHUNK_BYTES - offset % SIM_CHUNK_BYTES);
    }
    return true;
}

static unsigned char *bytes_of(run span, bool writing)
{
    return span.storage ? sim_storage_at(span.storage, span.offset, writing)
                        : sim_host_pointer(span.offset);
}

static void clear(run span, uint64_t bytes)
{
    unsigned char *target = bytes_of(span, false);
    if (target)
        memset(target, 0, bytes);
}

static bool all_zero(const unsigned char *data, uint64_t bytes)
{
    return !data || (!data[0] && !memcmp(data, data + 1, bytes - 1));
}

bool sim_copy_bytes(sim_place to, sim_place from, uint64_t bytes)
{
    while (bytes) {
        run source, target;
        if (!translate(from, false, &source) || !translate(to, true, &target))
            return false;
        uint64_t step = cua_min(bytes, cua_min(source.bytes, target.bytes));
        const unsigned char *data = bytes_of(source, false);
        if (all_zero(data, step))
            clear(target, step);
        else
            memmove(bytes_of(target, true), data, step);
        from.address += step;
        to.address += step;
        bytes -= step;
    }
    return true;
}

/* `to` is aligned to the pattern unless all of its bytes are alike. */
static void repeat(unsigned char *to, uint32_t pattern, uint64_t bytes)
{
    uint64_t done = cua_min(bytes, sizeof pattern);
    memcpy(to, &pattern, done);
    for (; done < bytes; done *= 2)
        memcpy(to + done, to, cua_min(done, bytes - done));
}

bool sim_fill_bytes(uint64_t to, uint32_t pattern, uint64_t bytes)
{
    while (bytes) {
        run target;
        if (!translate((sim_place){.address = to}, true, &target))
            return false;
        uint64_t step = cua_min(bytes, target.bytes);
        if (pattern)
            repeat(bytes_of(target, true), pattern, step);
        else
            clear(target, step);
        to += step;
        bytes -= step;
    }
    return true;
}

static bool translate_word(uint64_t address, bool writing, run *found)
{
    by_kernel = true;
    bool mapped =
        translate((sim_place){.address = address % sizeof(uint32_t) ? 0 : address}, writing, found);
    by_kernel = false;
    return mapped;
}

bool sim_load_word(uint64_t address, uint32_t *value)
{
    run source;
    if (!translate_word(address, false, &source))
        return false;
    atomic_uint *word = (atomic_uint *)bytes_of(source, false);
    *value = word ? *word : 0;
    return true;
}

bool sim_store_word(uint64_t address, uint32_t value)
{
    run target;
    if (!translate_word(address, true, &target))
        return false;
    *(atomic_uint *)bytes_of(target, true) = value;
    return true;
}

bool sim_range_usable(uint64_t address, uint64_t bytes, CUdevice device, bool writing)
{
    for (bool first = true;; first = false) {
        const sim_region *region = sim_region_at(address);
        if (!region || (region->physical ? !mapping_allows(region, device, writing) : !first))
            return false;
        uint64_t here = region->range.base + region->range.bytes - address;
        if (bytes <= here || !region->physical)
            return bytes <= here;
        address += here;
        bytes -= here;
    }
}

static void begin_touch(void)
{
    sim_lock();
    by_kernel = sim_self.executing;
}

static bool end_touch(bool done)
{
    by_kernel = false;
    sim_unlock();
    return done;
}

bool cualloc_sim_read(void *to, CUdeviceptr from, size_t bytes)
{
    begin_touch();
    return end_touch(
        sim_copy_bytes((sim_place){(uintptr_t)to, true}, (sim_place){from, false}, bytes));
}

bool cualloc_sim_write(CUdeviceptr to, const void *from, size_t bytes)
{
    begin_touch();
    return end_touch(
        sim_copy_bytes((sim_place){to, false}, (sim_place){(uintptr_t)from, true}, bytes));
}

bool cualloc_sim_fill(CUdeviceptr to, unsigned char value, size_t bytes)
{
    begin_touch();
    return end_touch(sim_fill_bytes(to, SIM_EVERY_BYTE(value), bytes));
}
