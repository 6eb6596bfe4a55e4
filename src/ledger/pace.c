#include "ledger/pace.h"

enum {
    MOST_LAYERS = 256 /* a loop that turns more often than this between falls is an outer one */
};

static bool is_inner(const cua_beat *beat)
{
    return beat->falls * MOST_LAYERS > beat->turns;
}

/* For a site that has come round twice within what the present pace calls one step. */
static bool takes_over(const cua_pace *pace, const cua_beat *beat)
{
    if (!pace->site)
        return true;
    /* One that had no part in the last step belongs to another loop, such as evaluation. */
    bool other_loop = !beat->seen_before || beat->seen_before + 1 < beat->seen_in;
    return other_loop && !is_inner(beat);
}

bool cua_pace_note(cua_pace *pace, cua_beat *beat, const cua_pace_event *event)
{
    if (event->receiver == CUA_NO_PACE)
        return false;
    beat->turns++;
    beat->falls += event->live_blocks < beat->live_blocks;
    beat->live_blocks = event->live_blocks;

    uint64_t step = event->steps + 1;
    bool again = beat->seen_in == step;
    bool round = beat->seen_in && beat->receiver == event->receiver && event->frees > beat->frees;
    bool outer = pace->inner && !is_inner(beat);
    bool begins =
        round && (pace->site == event->site + 1 || outer || (again && takes_over(pace, beat)));
    if (begins)
        *pace = (cua_pace){event->site + 1, is_inner(beat)};
    if (begins || !again) {
        beat->seen_before = beat->seen_in;
        beat->seen_in = step + begins;
        beat->receiver = event->receiver;
        beat->frees = event->frees;
    }
    return begins;
}
