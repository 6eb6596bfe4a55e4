#include "ledger/pace.h"

#include "base/units.h"

enum {
    MOST_LAYERS = 256, /* a loop that turns more often than this between falls is an outer one */
    PAUSE_GAPS = 8,    /* a gap this many times the one before it is a pause between bursts */
};

static bool is_inner(const cua_beat *beat)
{
    return beat->falls * MOST_LAYERS > beat->turns || beat->paused_time * 3 > beat->busy_time;
}

static void count_turn(cua_beat *beat, cua_moment now)
{
    if (beat->turns++) {
        uint64_t gap = now.allocs - beat->last.allocs;
        bool paused = beat->gap && gap > beat->gap * PAUSE_GAPS;
        *(paused ? &beat->paused_time : &beat->busy_time) += gap;
        beat->gap = gap;
        beat->falls += now.frees - beat->last.frees > gap;
    }
    beat->last = now;
}

/* For a site that has come round, within the present step if `again`. */
static bool leads(const cua_pace *pace, uint32_t site, const cua_beat *beat, bool again)
{
    if (!pace->site || pace->site == site + 1)
        return true;
    /* One that had no part in the last step belongs to another loop, such as evaluation. */
    bool newcomer = again && !beat->regular;
    /* An inner one that has set the pace at most of its turns is all that is seen of its loop, as
     * when gradients are accumulated. It resumes once the other loop has stopped. */
    if (is_inner(beat))
        return newcomer && beat->paced * 2 > beat->turns && beat->last.allocs > pace->due;
    return newcomer || pace->inner;
}

bool cua_pace_note(cua_pace *pace, uint32_t site, cua_beat *beat, cua_receiver receiver,
                   cua_moment now)
{
    if (receiver == CUA_NO_PACE)
        return false;
    bool seen = beat->turns, again = seen && beat->round.steps == now.steps;
    bool same = beat->receiver == receiver;
    if (same || !again)
        count_turn(beat, now);
    bool round = seen && same && now.frees > beat->round.frees;
    bool begins = round && leads(pace, site, beat, again);
    if (begins)
        *pace = (cua_pace){site + 1, is_inner(beat), now.allocs + beat->gap * PAUSE_GAPS};
    if (begins || !again) {
        beat->regular = begins || (seen && beat->round.steps + 1 == now.steps);
        beat->round = now;
        beat->round.steps += begins;
        beat->receiver = receiver;
    }
    return begins;
}

/* If a step is only part of a true one, blocks come and go between them, so only the crests can be
 * compared. They are taken from the latter half or more of this site's own steps: that includes a
 * whole true step, but neither another loop nor a warm-up, whose crests could hide a leak. */
uint64_t cua_pace_level(const cua_pace *pace, cua_beat *beat, uint64_t low_blocks)
{
    beat->paced++;
    if (!(beat->paced & (beat->paced - 1))) {
        beat->older_crest = beat->newer_crest;
        beat->newer_crest = 0;
    }
    beat->newer_crest = cua_max(beat->newer_crest, low_blocks);
    return pace->inner ? cua_max(beat->older_crest, beat->newer_crest) : low_blocks;
}
