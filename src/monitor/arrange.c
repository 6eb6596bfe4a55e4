/* The part of a survey that needs no lock. */
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "monitor/survey.h"

/* Blocks and segments both begin with their address. */
static int by_address(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static void add_share(cua_survey *survey, cua_via via, const char *library, uint64_t bytes)
{
    cua_snapshot_device *device = survey->device;
    if (!bytes)
        return;
    for (size_t i = 0; i < device->share_count; i++) {
        if (device->shares[i].via == via && !strcmp(device->shares[i].library, library)) {
            device->shares[i].bytes += bytes;
            return;
        }
    }
    cua_share *shares =
        cua_arena_extend(survey->arena, device->shares, device->share_count, sizeof *shares);
    if (shares) {
        shares[device->share_count++] = (cua_share){via, library, bytes};
        device->shares = shares;
    }
}

/* The file that called CUDA. */
static const char *library_of(const cua_stack *stack)
{
    for (size_t i = 0; i < stack->frame_count; i++) {
        if (stack->frames[i].kind == CUA_FRAME_NATIVE && *stack->frames[i].module)
            return basename(stack->frames[i].module);
    }
    return "";
}

/* Beside PyTorch's tensors, a site that holds nothing most likely made their segments. */
static bool is_of_interest(const cua_survey *survey, const cua_site *site, bool leads)
{
    bool beneath_tensors = !leads && survey->device->allocator == CUA_VIA_PYTORCH;
    return beneath_tensors ? site->live_blocks || site->spilled_bytes : site->alloc_count > 0;
}

static void name_sites(cua_survey *survey, cua_symbols *symbols)
{
    cua_snapshot_device *device = survey->device;
    uint32_t kept = 0;
    for (size_t i = 0; i < device->site_count; i++) {
        cua_site site = device->sites[i];
        cua_site_note *note = &survey->notes[i];
        note->index = CUA_NO_SITE;
        if (!is_of_interest(survey, &site, note->leads))
            continue;
        site.stack = cua_symbols_resolve(symbols, note->stack, survey->arena);
        if (!note->leads && site.via != CUA_VIA_SPILL)
            add_share(survey, site.via, library_of(&site.stack), site.live_bytes);
        if (cua_monitor.config.stack_depth) {
            note->index = kept;
            device->sites[kept++] = site;
        }
    }
    device->site_count = kept;
    add_share(survey, CUA_VIA_POOL, "", survey->unsited_pool_bytes);
    add_share(survey, CUA_VIA_POOL, "cualloc's idle cache", survey->idle_pool_bytes);
}

static bool contains(const cua_snapshot_segment *segment, const cua_snapshot_block *block)
{
    return block->addr >= segment->addr &&
           block->addr + block->bytes <= segment->addr + segment->bytes;
}

/* A tensor whose memory came by a route that the hooks do not see is its own segment. */
static void house_strays(cua_survey *survey)
{
    cua_snapshot_device *device = survey->device;
    size_t known = device->segment_count, at = 0;
    for (size_t i = 0; i < survey->block_count; i++) {
        const cua_snapshot_block *block = &survey->blocks[i];
        while (at < known && device->segments[at].addr + device->segments[at].bytes <= block->addr)
            at++;
        if (at < known && device->segments[at].addr < block->addr + block->bytes)
            continue;
        cua_snapshot_segment *segments = cua_arena_extend(survey->arena, device->segments,
                                                          device->segment_count, sizeof *segments);
        if (!segments)
            return;
        segments[device->segment_count++] = (cua_snapshot_segment){
            .addr = block->addr, .bytes = block->bytes, .via = device->allocator};
        device->segments = segments;
    }
}

static void sort_segments(cua_snapshot_device *device)
{
    if (device->segment_count)
        qsort(device->segments, device->segment_count, sizeof *device->segments, by_address);
}

static void place_blocks(cua_survey *survey)
{
    cua_snapshot_device *device = survey->device;
    cua_snapshot_block *placed =
        cua_arena_alloc(survey->arena, survey->block_count, sizeof *placed);
    size_t next = 0;
    for (size_t i = 0; placed && i < device->segment_count; i++) {
        cua_snapshot_segment *segment = &device->segments[i];
        segment->blocks = placed;
        device->reserved_bytes += segment->bytes;
        for (; next < survey->block_count &&
               survey->blocks[next].addr < segment->addr + segment->bytes;
             next++) {
            cua_snapshot_block block = survey->blocks[next];
            if (!contains(segment, &block))
                continue;
            if (block.site != CUA_NO_SITE)
                block.site = survey->notes[block.site].index;
            device->allocated_bytes += block.pending ? 0 : block.bytes;
            *placed++ = block;
            segment->block_count++;
        }
    }
}

void cua_survey_arrange(cua_survey *survey, cua_symbols *symbols)
{
    name_sites(survey, symbols);
    if (survey->block_count)
        qsort(survey->blocks, survey->block_count, sizeof *survey->blocks, by_address);
    sort_segments(survey->device);
    house_strays(survey);
    sort_segments(survey->device);
    place_blocks(survey);
}
