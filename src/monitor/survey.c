/* The part of a survey that holds the account's lock. */
#include "monitor/survey.h"

#include <string.h>

#include "base/units.h"
#include "monitor/pytorch.h"

enum {
    CHARTED_SHARE = 512 /* a site's timeline is kept if it has held this part of the peak */
};

static void copy_totals(cua_survey *survey)
{
    cua_snapshot_device *device = survey->device;
    cua_totals totals;
    cua_books_totals(survey->books, &totals);
    device->allocator = totals.allocator;
    device->peak_allocated_bytes = totals.peak_allocated_bytes;
    device->peak_reserved_bytes = totals.peak_reserved_bytes;
    device->peak_time_ns = survey->books->ledgers[survey->leader].peak_time_ns;
    device->spilled_bytes = survey->books->spilled_bytes;
    device->peak_spilled_bytes = totals.peak_spilled_bytes;
    device->peak_needed_bytes = totals.peak_needed_bytes;
    device->counts = totals.counts;
    device->steps_marked = survey->books->ledgers[survey->leader].marked;
}

static void copy_samples(cua_survey *survey, const cua_ledger *ledger)
{
    const cua_timeline *timeline = &ledger->timeline;
    cua_sample *samples = cua_arena_alloc(survey->arena, timeline->count + 1, sizeof *samples);
    if (!samples)
        return;
    for (size_t i = 0; i < timeline->count; i++)
        samples[i] = (cua_sample){(i + 1) * timeline->stretch_ns, timeline->allocated_bytes[i],
                                  timeline->reserved_bytes[i]};
    samples[timeline->count] =
        (cua_sample){ledger->now_ns, ledger->high_bytes, ledger->high_reserved_bytes};
    survey->device->samples = samples;
    survey->device->sample_count = timeline->count + 1;
}

static uint64_t *copy_track(cua_arena *arena, const cua_ledger *ledger, const cua_ledger_site *site)
{
    if (!site->track || site->own_peak_bytes < ledger->peak_bytes / CHARTED_SHARE)
        return NULL;
    size_t closed = ledger->timeline.count;
    uint64_t *bytes = cua_arena_alloc(arena, closed + 1, sizeof *bytes);
    if (bytes) {
        memcpy(bytes, site->track->bytes, closed * sizeof *bytes);
        bytes[closed] = cua_ledger_at_high(ledger, site);
    }
    return bytes;
}

static cua_site copy_site(const cua_ledger *ledger, const cua_ledger_site *site)
{
    uint64_t frees = site->alloc_count - site->live_blocks;
    cua_growth growth = cua_ledger_growth(ledger, site);
    return (cua_site){
        .via = (cua_via)site->kind,
        .live_bytes = site->live_bytes,
        .live_blocks = site->live_blocks,
        .own_peak_bytes = site->own_peak_bytes,
        .rounding_bytes = site->rounding_bytes,
        .spilled_bytes = site->kind == CUA_VIA_SPILL ? site->own_peak_bytes : 0,
        .alloc_count = site->alloc_count,
        .free_count = frees,
        .mean_lifetime_ns = frees ? (uint64_t)(site->lifetime_ns / (double)frees) : 0,
        .driver_ns = site->driver_ns,
        .usual_request_bytes = cua_ledger_usual_request(ledger, site),
        .largest_request_bytes = site->largest_request_bytes,
        .rising_steps = growth.steps,
        .growth_bytes_per_step = growth.bytes_per_step,
    };
}

static void copy_sites(cua_survey *survey, cua_ledger_name name)
{
    const cua_ledger *ledger = &survey->books->ledgers[name];
    cua_snapshot_device *device = survey->device;
    bool leads = name == survey->leader;
    uint32_t first = survey->first_site[name] = (uint32_t)device->site_count;
    for (uint32_t i = 0; i < ledger->site_count; i++) {
        const cua_ledger_site *site = &ledger->sites[i];
        cua_site *copy = &device->sites[first + i];
        *copy = copy_site(ledger, site);
        if (leads) {
            copy->at_peak_bytes = cua_ledger_at_peak(ledger, site);
            copy->timeline_bytes = copy_track(survey->arena, ledger, site);
        }
        survey->notes[first + i] = (cua_site_note){.stack = site->stack, .leads = leads};
    }
    device->site_count += ledger->site_count;
}

static void add_segment(cua_survey *survey, const cua_snapshot_segment *segment)
{
    cua_snapshot_device *device = survey->device;
    cua_snapshot_segment *segments =
        cua_arena_extend(survey->arena, device->segments, device->segment_count, sizeof *segments);
    if (segments) {
        segments[device->segment_count++] = *segment;
        device->segments = segments;
    }
}

static void add_block(cua_survey *survey, const cua_snapshot_block *block)
{
    cua_snapshot_block *blocks =
        cua_arena_extend(survey->scratch, survey->blocks, survey->block_count, sizeof *blocks);
    if (blocks) {
        blocks[survey->block_count++] = *block;
        survey->blocks = blocks;
    }
}

/* The tensors inside this block answer for it, so its own site must not. */
static void discount(cua_site *site, uint64_t bytes, uint64_t requested_bytes)
{
    site->live_bytes -= bytes;
    site->live_blocks--;
    site->rounding_bytes -= bytes - requested_bytes;
    site->rising_steps = site->growth_bytes_per_step = 0;
}

void cua_survey_segment(cua_survey *survey, uint64_t addr, uint64_t bytes, uint64_t page_bytes,
                        bool small)
{
    if (survey->leader == CUA_BLOCKS)
        add_segment(survey, &(cua_snapshot_segment){.addr = addr,
                                                    .bytes = bytes,
                                                    .page_bytes = page_bytes,
                                                    .via = CUA_VIA_POOL,
                                                    .small = small});
}

void cua_survey_block(cua_survey *survey, uint64_t addr, uint64_t bytes, uint64_t requested_bytes,
                      const cua_holding *holding)
{
    bool sited = holding && holding->site != CUA_UNSITED;
    uint32_t site = sited ? survey->first_site[CUA_BLOCKS] + holding->site : CUA_NO_SITE;
    if (survey->leader == CUA_BLOCKS) {
        add_block(survey, &(cua_snapshot_block){.addr = addr,
                                                .bytes = bytes,
                                                .requested_bytes = requested_bytes,
                                                .site = site,
                                                .pending = !holding});
    } else if (cua_ranges_find(&survey->books->torch.segments, addr)) {
        if (sited)
            discount(&survey->device->sites[site], bytes, requested_bytes);
    } else if (holding) {
        survey->idle_pool_bytes = cua_less(survey->idle_pool_bytes, bytes);
        survey->unsited_pool_bytes += sited ? 0 : bytes;
    }
}

static void copy_record(cua_survey *survey, const cua_record *record)
{
    const cua_watched *watched = &record->watched;
    cua_ledger_name name = cua_ledger_for(watched->via);
    uint32_t site = survey->first_site[name] + record->holding.site;
    if (record->lent_to_pytorch) {
        discount(&survey->device->sites[site], watched->bytes, watched->requested_bytes);
    } else if (name == survey->leader) {
        add_segment(survey, &(cua_snapshot_segment){.addr = watched->key,
                                                    .bytes = watched->bytes,
                                                    .via = CUA_VIA_MALLOC});
        add_block(survey, &(cua_snapshot_block){.addr = watched->key,
                                                .bytes = watched->bytes,
                                                .requested_bytes = watched->requested_bytes,
                                                .site = site});
    }
}

/* Pages that touch make one segment. */
static void copy_torch_segment(cua_survey *survey, const cua_torch_segment *segment)
{
    const cua_range *range = &segment->range;
    uint64_t page_bytes = segment->via == CUA_VIA_VMM ? range->bytes : 0;
    size_t count = survey->device->segment_count;
    cua_snapshot_segment *last = count ? &survey->device->segments[count - 1] : NULL;
    if (last && page_bytes && last->page_bytes == page_bytes &&
        last->addr + last->bytes == range->base) {
        last->bytes += page_bytes;
        return;
    }
    add_segment(survey,
                &(cua_snapshot_segment){.addr = range->base,
                                        .bytes = range->bytes,
                                        .page_bytes = page_bytes,
                                        .via = CUA_VIA_PYTORCH,
                                        .small = range->bytes == CUA_PYTORCH_SMALL_SEGMENT_BYTES});
}

static void copy_tensors(cua_survey *survey)
{
    const cua_torch_books *torch = &survey->books->torch;
    for (const cua_range *range = cua_ranges_from(&torch->segments, 0); range;
         range = cua_ranges_from(&torch->segments, range->base + 1))
        copy_torch_segment(survey, CUA_CONTAINER(range, cua_torch_segment, range));
    size_t cursor = 0;
    for (const cua_tensor *tensor; (tensor = cua_map_next(&torch->tensors, &cursor));)
        add_block(survey, &(cua_snapshot_block){.addr = tensor->addr,
                                                .bytes = tensor->bytes,
                                                .requested_bytes = tensor->bytes,
                                                .site = survey->first_site[CUA_TENSORS] +
                                                        tensor->holding.site});
}

static void copy_books(cua_survey *survey)
{
    cua_books *books = survey->books;
    size_t sites = 0;
    for (int name = 0; name < CUA_LEDGER_COUNT; name++)
        sites += books->ledgers[name].site_count;
    survey->device->sites = cua_arena_alloc(survey->arena, sites, sizeof(cua_site));
    survey->notes = cua_arena_alloc(survey->scratch, sites, sizeof(cua_site_note));
    if (!survey->device->sites || !survey->notes)
        return;
    survey->leader = cua_books_leader(books);
    copy_samples(survey, cua_books_ledger_now(books, survey->leader));
    copy_totals(survey);
    for (int name = 0; name < CUA_LEDGER_COUNT; name++)
        copy_sites(survey, name);

    copy_tensors(survey);
    if (survey->leader != CUA_BLOCKS)
        survey->idle_pool_bytes = cua_less(books->pool_bytes, books->torch.pooled_bytes);
    if (cua_monitor.source.survey)
        cua_monitor.source.survey(&books->account, survey);
    for (int keys = 0; keys < CUA_KEYS_COUNT; keys++) {
        size_t cursor = 0;
        for (const cua_record *record; (record = cua_map_next(&books->records[keys], &cursor));)
            copy_record(survey, record);
    }
}

void cua_survey_copy(cua_survey *survey)
{
    cua_lock_take(&survey->books->account.lock);
    copy_books(survey);
    cua_lock_drop(&survey->books->account.lock);
}
