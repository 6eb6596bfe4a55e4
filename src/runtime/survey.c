#include "runtime/survey.h"

#include "runtime/backing.h"
#include "runtime/block.h"

/* Pages differ in size, but the pool cuts its extents so that each goes back whole or not at all.
 */
static void add_extent(void *survey, const cua_extent *extent)
{
    cua_survey_segment(survey, extent->base, extent->bytes, extent->paged ? extent->bytes : 0,
                       extent->size_class == CUA_SEGMENT_SMALL);
}

static void add_block(void *survey, cua_block *block)
{
    const cua_block_state *state = cua_block_state_of(block);
    cua_survey_block(survey, block->addr, block->bytes, block->requested_bytes,
                     state->status == CUA_BLOCK_PENDING ? NULL : &state->holding);
}

static void survey_pools(cua_account *account, cua_survey *survey)
{
    for (cua_context *context = cua_contexts; context; context = context->next) {
        if (context->account != account || !context->pool)
            continue;
        assert(!cua_pool_check(context->pool));
        cua_pool_walk(context->pool, &(cua_pool_visitor){add_extent, add_block}, survey);
    }
}

static uint64_t driver_free_bytes(cua_account *account)
{
    uint64_t bytes = CUA_UNKNOWN;
    bool entered = cua_process_enter(); /* false on a thread that is inside a hook already */
    for (cua_context *context = cua_contexts; context && bytes == CUA_UNKNOWN;
         context = context->next)
        if (context->account == account)
            bytes = cua_backing_free_bytes(context);
    if (entered)
        cua_process_leave(CUDA_SUCCESS);
    return bytes;
}

const cua_monitor_source cua_survey_source = {.free_bytes = driver_free_bytes,
                                              .survey = survey_pools};
