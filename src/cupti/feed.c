#include "cupti/feed.h"

#include <stdlib.h>
#include <string.h>

#include "base/list.h"
#include "base/log.h"
#include "cupti/api.h"
#include "driver/nvml.h"

enum {
    MAX_WAITING = 1 << 16
};

typedef struct {
    cua_link link;
    int ordinal;
    bool ends_context;
    cua_watched watched;
} post;

const cua_cupti_link *cua_feed;

static cua_lock posting = {.rank = CUA_RANK_LEAF};
static cua_link posted = {&posted, &posted};
static atomic_bool has_news;
static atomic_uint waiting_count;

static cua_lock entering = {.rank = CUA_RANK_CONTEXTS};
static cua_link taken = {&taken, &taken};

cua_account *cua_feed_account(int ordinal)
{
    cua_account *account = cua_feed->account_find(ordinal);
    if (account || !cua_feed_is_alone())
        return account;
    cua_card card = {
        .total_bytes = CUA_UNKNOWN, .cap_bytes = CUA_NEVER, .simulated = cua_cupti.simulated};
    cua_nvml_card known;
    if (cua_nvml_card_by_ordinal(ordinal, &known)) {
        memcpy(card.name, known.name, sizeof card.name);
        memcpy(card.uuid, known.uuid, sizeof card.uuid);
        card.total_bytes = known.total_bytes;
    } else {
        const char *problem = cua_nvml_problem();
        CUA_LOG_ONCE("the GPU's size and free memory are unknown without NVML: %s",
                     problem ? problem : "among unlike GPUs, set CUDA_DEVICE_ORDER=PCI_BUS_ID");
    }
    return cua_account_open(ordinal, &card);
}

static void add(post content)
{
    /* Opening an account may open NVML, which must not happen under the lock for entering. */
    if (cua_feed_is_alone() && !cua_feed_account(content.ordinal))
        return;
    post *added = waiting_count < MAX_WAITING ? malloc(sizeof *added) : NULL;
    if (!added)
        return;
    *added = content;
    waiting_count++;
    cua_lock_take(&posting);
    cua_list_append(&posted, &added->link);
    has_news = true;
    cua_lock_drop(&posting);
}

void cua_feed_post(int ordinal, const cua_watched *watched)
{
    add((post){.ordinal = ordinal, .watched = *watched});
}

void cua_feed_post_context_end(int ordinal, uint64_t context)
{
    add((post){.ordinal = ordinal, .ends_context = true, .watched.context = context});
}

static void enter(cua_account *account, const post *news)
{
    const cua_watched *watched = &news->watched;
    if (news->ends_context) {
        cua_feed->watch_end_context(account, watched->context);
    } else if (watched->bytes) {
        cua_feed->watch_begin(account, watched);
    } else {
        uint64_t ticket = cua_feed->watch_find(watched->via, watched->key, NULL);
        if (ticket)
            cua_feed->watch_end(watched->via, watched->key, ticket, 0);
    }
}

void cua_feed_enter(bool retry)
{
    if (!has_news && !retry)
        return;
    cua_lock_take(&entering);
    cua_lock_take(&posting);
    CUA_LIST_EACH_SAFE (link, &posted) {
        cua_list_remove(link);
        cua_list_append(&taken, link);
    }
    has_news = false;
    cua_lock_drop(&posting);

    uint64_t passed_over =
        0; /* so that an account that opens meanwhile still gets its posts in order */
    CUA_LIST_EACH_SAFE (link, &taken) {
        post *news = CUA_CONTAINER(link, post, link);
        uint64_t device = UINT64_C(1) << (unsigned)news->ordinal % CUA_MAX_DEVICES;
        cua_account *account = passed_over & device ? NULL : cua_feed->account_find(news->ordinal);
        if (!account) {
            passed_over |= device;
            continue;
        }
        enter(account, news);
        cua_list_remove(link);
        free(news);
        waiting_count--;
    }
    cua_lock_drop(&entering);
}
