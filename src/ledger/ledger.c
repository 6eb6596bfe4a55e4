#include "ledger/ledger.h"

#include <stdlib.h>

#include "base/units.h"

enum {
    FIRST_SITES = 64,
    TRACKED_SHARE = 1024, /* a site gets a track once it has held this part of the peak */
    FREES_FOR_A_HISTORY = 3,
};

_Static_assert(sizeof(cua_holding) <= 16, "the runtime keeps it in a block's spare words");

/* The first sites are those of CUA_STACK_OVERFLOW, one for each kind, so there is always one. */
bool cua_ledger_init(cua_ledger *ledger)
{
    cua_timeline_init(&ledger->timeline);
    ledger->sites = malloc(FIRST_SITES * sizeof *ledger->sites);
    if (!ledger->sites)
        return false;
    for (unsigned kind = 0; kind < CUA_LEDGER_KINDS; kind++)
        ledger->sites[kind] = (cua_ledger_site){.stack = CUA_STACK_OVERFLOW, .kind = kind};
    ledger->site_count = CUA_LEDGER_KINDS;
    ledger->site_capacity = FIRST_SITES;
    return true;
}

void cua_ledger_destroy(cua_ledger *ledger)
{
    cua_timeline_destroy(&ledger->timeline);
    cua_map_destroy(&ledger->site_index);
    free(ledger->sites);
}

static uint64_t site_key(cua_stack_id stack, unsigned kind)
{
    return (uint64_t)stack * CUA_LEDGER_KINDS + kind + 1;
}

/* The map holds indices, since sites move; 0 is never one of them. */
static uint32_t look_up(const cua_ledger *ledger, cua_stack_id stack, unsigned kind)
{
    return (uint32_t)(uintptr_t)cua_map_get(&ledger->site_index, site_key(stack, kind));
}

static CUA_COLD uint32_t open_site(cua_ledger *ledger, cua_stack_id stack, unsigned kind)
{
    uint32_t index = ledger->site_count;
    if (stack == CUA_STACK_OVERFLOW || index == CUA_LEDGER_MAX_SITES)
        return kind;
    if (index == ledger->site_capacity) {
        cua_ledger_site *sites = realloc(ledger->sites, sizeof *sites * 2 * index);
        if (!sites)
            return kind;
        ledger->sites = sites;
        ledger->site_capacity *= 2;
    }
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is never used as a pointer. */
    if (!cua_map_put(&ledger->site_index, site_key(stack, kind), (void *)(uintptr_t)index))
        return kind;
    ledger->sites[index] = (cua_ledger_site){.stack = stack, .kind = kind};
    return ledger->site_count++;
}

const cua_ledger_site *cua_ledger_find(const cua_ledger *ledger, cua_stack_id stack, unsigned kind)
{
    uint32_t index = look_up(ledger, stack, kind);
    return index ? &ledger->sites[index] : NULL;
}

static uint64_t held_in(const cua_ledger_site *site, const cua_saved *saved, uint64_t epoch)
{
    return saved->epoch == epoch ? saved->bytes : site->live_bytes;
}

uint64_t cua_ledger_at_peak(const cua_ledger *ledger, const cua_ledger_site *site)
{
    return held_in(site, &site->at_peak, ledger->peak_epoch);
}

uint64_t cua_ledger_at_high(const cua_ledger *ledger, const cua_ledger_site *site)
{
    return held_in(site, &site->at_high, ledger->high_epoch);
}

static CUA_COLD void close_stretch(cua_ledger *ledger)
{
    cua_timeline *timeline = &ledger->timeline;
    for (size_t i = 0; i < timeline->track_count; i++) {
        cua_track *track = timeline->tracks[i];
        track->bytes[timeline->count] = cua_ledger_at_high(ledger, &ledger->sites[track->site]);
    }
    cua_timeline_close(timeline, ledger->high_bytes, ledger->high_reserved_bytes);
    ledger->high_bytes = ledger->live_bytes;
    ledger->high_reserved_bytes = ledger->reserved_bytes;
    ledger->high_epoch++;
}

void cua_ledger_tick(cua_ledger *ledger, uint64_t now_ns)
{
    ledger->now_ns = cua_max(ledger->now_ns, now_ns);
    while (CUA_UNLIKELY(now_ns >= cua_timeline_end_ns(&ledger->timeline)))
        close_stretch(ledger);
}

static void end_step(cua_ledger *ledger, uint64_t low_blocks)
{
    ledger->steps++;
    ledger->last_low_blocks = low_blocks;
    ledger->last_high_bytes = ledger->step_high_bytes;
    ledger->step_low_blocks = cua_ledger_live_blocks(ledger);
    ledger->step_high_bytes = ledger->live_bytes;
}

void cua_ledger_mark_step(cua_ledger *ledger)
{
    if (!ledger->marked) {
        /* What was inferred until now is in another unit. */
        for (uint32_t i = 0; i < ledger->site_count; i++) {
            ledger->sites[i].floor = (cua_floor){0};
            ledger->sites[i].trend = (cua_trend){0};
        }
        ledger->steps = 0;
        ledger->pace = (cua_pace){0};
        ledger->marked = true;
    }
    end_step(ledger, ledger->step_low_blocks);
}

/* Steps do not visit the sites either. This tells a trend of those since the site last changed. */
static void catch_up(const cua_ledger *ledger, const cua_ledger_site *site, cua_trend *trend)
{
    cua_floor floor = site->floor;
    floor.all_low_blocks = ledger->last_low_blocks;
    floor.all_high_bytes = ledger->last_high_bytes;
    if (floor.step < ledger->steps)
        cua_trend_note(trend, &floor);
    if (++floor.step < ledger->steps) {
        floor.bytes = site->live_bytes;
        floor.blocks = site->live_blocks;
        cua_trend_note(trend, &floor);
    }
}

cua_growth cua_ledger_growth(const cua_ledger *ledger, const cua_ledger_site *site)
{
    cua_trend trend = site->trend;
    catch_up(ledger, site, &trend);
    return cua_trend_judge(&trend, site->live_bytes, ledger->alloc_count);
}

/* Saves all that depends on what the site has held until now. */
static void prepare_change(const cua_ledger *ledger, cua_ledger_site *site)
{
    site->at_peak = (cua_saved){ledger->peak_epoch, cua_ledger_at_peak(ledger, site)};
    site->at_high = (cua_saved){ledger->high_epoch, cua_ledger_at_high(ledger, site)};
    if (site->floor.step != ledger->steps) {
        catch_up(ledger, site, &site->trend);
        site->earlier_sizes = site->sizes;
        site->floor = (cua_floor){.step = ledger->steps,
                                  .bytes = site->live_bytes,
                                  .blocks = site->live_blocks,
                                  .allocs = ledger->alloc_count};
    }
}

static void infer_step(cua_ledger *ledger, uint32_t index, cua_receiver receiver)
{
    cua_moment now = {ledger->steps, ledger->alloc_count, ledger->free_count};
    cua_beat *beat = &ledger->sites[index].beat;
    if (cua_pace_note(&ledger->pace, index, beat, receiver, now))
        end_step(ledger, cua_pace_level(&ledger->pace, beat, ledger->step_low_blocks));
}

void cua_ledger_add(cua_ledger *ledger, cua_holding *holding, const cua_ledger_request *request)
{
    uint32_t index = look_up(ledger, request->stack, request->kind);
    if (!index)
        index = open_site(ledger, request->stack, request->kind);
    if (!ledger->marked)
        infer_step(ledger, index, request->receiver);

    cua_ledger_site *site = &ledger->sites[index];
    prepare_change(ledger, site);
    site->live_bytes += request->bytes;
    site->live_blocks++;
    site->alloc_count++;
    site->rounding_bytes += request->bytes - request->requested_bytes;
    site->largest_request_bytes = cua_max(site->largest_request_bytes, request->requested_bytes);
    double size = (double)(int64_t)request->requested_bytes;
    site->sizes.sum += size;
    site->sizes.square_sum += size * size;
    if (site->live_bytes > site->own_peak_bytes) {
        site->own_peak_bytes = site->live_bytes;
        if (!site->track && site->live_bytes >= ledger->peak_bytes / TRACKED_SHARE)
            site->track = cua_timeline_add_track(&ledger->timeline, index);
    }

    cua_ledger_count_in(ledger, request->bytes);
    ledger->step_high_bytes = cua_max(ledger->step_high_bytes, ledger->live_bytes);
    *holding = (cua_holding){index, ledger->now_ns};
}

void cua_ledger_remove(cua_ledger *ledger, const cua_holding *holding, uint64_t bytes,
                       uint64_t requested_bytes)
{
    cua_ledger_site *site = &ledger->sites[holding->site];
    prepare_change(ledger, site);
    site->live_bytes -= bytes;
    site->live_blocks--;
    site->rounding_bytes -= bytes - requested_bytes;
    site->lifetime_ns += (double)(int64_t)(ledger->now_ns - holding->born_ns);
    site->floor.bytes = cua_min(site->floor.bytes, site->live_bytes);
    site->floor.blocks = cua_min(site->floor.blocks, site->live_blocks);

    cua_ledger_count_out(ledger, bytes);
    ledger->step_low_blocks = cua_min(ledger->step_low_blocks, cua_ledger_live_blocks(ledger));
}

void cua_ledger_resize(cua_ledger *ledger, int64_t bytes)
{
    ledger->reserved_bytes += (uint64_t)bytes;
    ledger->high_reserved_bytes = cua_max(ledger->high_reserved_bytes, ledger->reserved_bytes);
    ledger->peak_reserved_bytes = cua_max(ledger->peak_reserved_bytes, ledger->reserved_bytes);
}

void cua_ledger_charge(cua_ledger *ledger, const cua_holding *holding, uint64_t driver_ns)
{
    if (holding->site != CUA_UNSITED)
        ledger->sites[holding->site].driver_ns += driver_ns;
}

uint64_t cua_ledger_usual_request(const cua_ledger *ledger, const cua_ledger_site *site)
{
    bool has_earlier = site->floor.step == ledger->steps && site->earlier_sizes.sum > 0;
    cua_sizes sizes = has_earlier ? site->earlier_sizes : site->sizes;
    if (site->alloc_count - site->live_blocks < FREES_FOR_A_HISTORY || sizes.sum <= 0)
        return 0;
    return (uint64_t)(sizes.square_sum / sizes.sum + 0.5);
}
