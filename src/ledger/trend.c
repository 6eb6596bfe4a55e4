#include "ledger/trend.h"

#include <stdbool.h>

#include "base/units.h"

enum {
    RISES_FOR_MORE_BLOCKS = 4,
    RISES_FOR_LARGER_BLOCKS = 16, /* batches of random size grow this often in a row once in 16! */
    RISES_FOR_A_RHYTHM = 3,
    MISSED_RISES = 4, /* a pause this many times the usual one ends the run */
};

/* Rates are taken from `older` on: the latter half of the run or more, without its warm-up. */
static uint64_t recent_rises(const cua_trend *trend)
{
    uint64_t newer = UINT64_C(1) << (63 - __builtin_clzll(trend->rises));
    return trend->rises - newer / 2;
}

static bool has_stalled(const cua_trend *trend, uint64_t step)
{
    if (trend->rises < RISES_FOR_A_RHYTHM)
        return false;
    uint64_t recent_steps = trend->top.step - trend->older.step;
    return (step - trend->top.step) * recent_rises(trend) > MISSED_RISES * recent_steps;
}

static void end_run(cua_trend *trend, uint64_t level_bytes)
{
    *trend = (cua_trend){.base_bytes = level_bytes,
                         .top.bytes = level_bytes,
                         .longest_run = cua_max(trend->longest_run, trend->rises)};
}

void cua_trend_note(cua_trend *trend, const cua_floor *floor)
{
    if (floor->bytes * 2 < trend->base_bytes + trend->top.bytes) {
        end_run(trend, floor->bytes);
        return;
    }
    if (floor->bytes <= trend->top.bytes)
        return;
    if (has_stalled(trend, floor->step))
        end_run(trend, trend->top.bytes);
    trend->top = *floor;
    trend->rises++;
    if (!(trend->rises & (trend->rises - 1))) {
        trend->older = trend->newer;
        trend->newer = *floor;
    }
}

/* The number of blocks does not depend on the batch size. The whole ledger must gain them too, or
 * they have only passed to this stack from another, as when a full buffer's entries are renewed. */
static bool keeps_more_blocks(const cua_trend *trend)
{
    uint64_t gained = cua_less(trend->top.blocks, trend->older.blocks);
    uint64_t gained_by_all = cua_less(trend->top.all_low_blocks, trend->older.all_low_blocks);
    return trend->rises >= RISES_FOR_MORE_BLOCKS && gained * 2 >= recent_rises(trend) &&
           gained_by_all * 2 >= gained;
}

/* A result that is extended by copying lifts the step's high by twice its own growth. An input that
 * grows because batches are sorted by length lifts it by far more, through all that is computed. */
static bool keeps_larger_blocks(const cua_trend *trend)
{
    uint64_t gained = trend->top.bytes - trend->older.bytes;
    uint64_t lift = cua_less(trend->top.all_high_bytes, trend->older.all_high_bytes);
    bool nearly_every_step = (trend->top.step - trend->older.step) * 7 <= recent_rises(trend) * 8;
    return trend->rises >= RISES_FOR_LARGER_BLOCKS && nearly_every_step && lift * 2 >= gained &&
           lift * 2 <= gained * 5;
}

cua_growth cua_trend_judge(const cua_trend *trend, uint64_t steps)
{
    if (trend->rises <= 2 * trend->longest_run || has_stalled(trend, steps) ||
        !(keeps_more_blocks(trend) || keeps_larger_blocks(trend)))
        return (cua_growth){0};
    uint64_t gained = trend->top.bytes - trend->older.bytes;
    return (cua_growth){trend->rises, cua_max(1, gained / (trend->top.step - trend->older.step))};
}
