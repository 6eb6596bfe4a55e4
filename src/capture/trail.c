#include "capture/trail.h"

#include <errno.h>

#include "base/lock.h"
#include "base/units.h"
#include "capture/frame_rule.h"
#include "capture/readable.h"

#define MAX_BYTES (16 * CUA_MIB)

enum {
    BUCKET_BITS = 16
};

/* Only `latest` changes once a node is linked in, so readers need no lock. */
typedef struct node {
    const void *key;                   /* a return address or, below the top, a kind */
    const struct node *_Atomic latest; /* the child to try first; never NULL */
    cua_frame_rule rule;
    bool halts; /* it has an id or a module */
    cua_stack_id id;
    const cua_module
        *unloadable; /* the frame's module, if the stack enters it here and it could go */
    const struct node *parent, *next_in_bucket;
} node;

static const node nowhere = {.key = &nowhere, .halts = true};
static node top = {.latest = &nowhere};
static const node *_Atomic buckets[1 << BUCKET_BITS];

static cua_lock lock = {.rank = CUA_RANK_STACKS};
static cua_arena arena;

static const node *_Atomic *bucket_of(const node *parent, const void *key)
{
    return &buckets[((uintptr_t)parent ^ (uintptr_t)key << 16) * UINT64_C(0x9e3779b97f4a7c15) >>
                    (64 - BUCKET_BITS)];
}

static inline const node *child_of(const node *parent, const void *key)
{
    const node *child = atomic_load_explicit(&parent->latest, memory_order_acquire);
    if (CUA_LIKELY(child->key == key))
        return child;
    child = atomic_load_explicit(bucket_of(parent, key), memory_order_acquire);
    while (child && (child->key != key || child->parent != parent))
        child = child->next_in_bucket;
    return child ? child : &nowhere;
}

static inline const char *caller_stack_pointer(const cua_trailhead *frame,
                                               const cua_frame_rule *rule)
{
    return (rule->from_frame_pointer ? frame->frame_pointer : frame->stack_pointer) + rule->size;
}

static inline void step(cua_trailhead *frame, const cua_frame_rule *rule)
{
    const char *caller = frame->stack_pointer = caller_stack_pointer(frame, rule);
    frame->return_address = *(const char *const *)(caller + rule->return_address_at);
    if (rule->frame_pointer_at)
        frame->frame_pointer = *(const char *const *)(caller + rule->frame_pointer_at);
}

cua_stack_id cua_trail_follow(const cua_trailhead *head, uintptr_t kind)
{
    cua_trailhead frame = *head;
    const node *at = child_of(&top, (const void *)kind);
    if (at == &nowhere)
        return CUA_STACK_NONE;
    for (bool refreshed = false;; step(&frame, &at->rule)) {
        at = child_of(at, frame.return_address);
        if (CUA_LIKELY(!at->halts))
            continue;
        if (at->unloadable) { /* another library may be there now, with other frames */
            if (!refreshed)
                cua_modules_refresh();
            refreshed = true;
            if (!at->unloadable->loaded)
                return CUA_STACK_NONE;
        }
        if (at->id || !at->unloadable)
            return at->id;
    }
}

static const node *add(const node *parent, const node *content)
{
    node *added = arena.total_bytes < MAX_BYTES ? cua_arena_alloc(&arena, 1, sizeof *added) : NULL;
    if (!added)
        return NULL;
    const node *_Atomic *bucket = bucket_of(parent, content->key);
    *added = (node){.key = content->key,
                    .latest = &nowhere,
                    .rule = content->rule,
                    .halts = content->id || content->unloadable,
                    .id = content->id,
                    .unloadable = content->unloadable,
                    .parent = parent,
                    .next_in_bucket = *bucket};
    *bucket = added;
    ((node *)parent)->latest = added;
    return added;
}

/* Finds the frame's rule, and tries it with care against what the unwinder found. */
static bool find_rule(cua_trailhead frame, const cua_module *module, const void *next,
                      cua_frame_rule *rule)
{
    if (!module ||
        !cua_frame_rule_find(module->unwind_table, (uintptr_t)frame.return_address, rule))
        return false;
    const char *caller = caller_stack_pointer(&frame, rule);
    if (!cua_is_readable(caller + rule->return_address_at) ||
        (rule->frame_pointer_at && !cua_is_readable(caller + rule->frame_pointer_at)))
        return false;
    step(&frame, rule);
    return frame.return_address == next;
}

/* The node for the record's frame `index`, which `frame` describes. NULL if it cannot have one. */
static const node *extend(const node *parent, const cua_trailhead *frame,
                          const cua_stack_record *record, unsigned index, bool enters_module)
{
    const cua_module *module = record->modules[index];
    node wanted = {.key = frame->return_address,
                   .id = index + 1 == record->shape.native_count ? record->id : CUA_STACK_NONE,
                   .unloadable = enters_module && cua_module_may_unload(module) ? module : NULL};
    if (wanted.key != record->words[index])
        return NULL;
    const node *known = child_of(parent, wanted.key);
    if (known != &nowhere && known->unloadable == wanted.unloadable)
        return known;
    if (!wanted.id && !find_rule(*frame, module, record->words[index + 1], &wanted.rule))
        return NULL;
    return add(parent, &wanted); /* ahead of any node of a library that has gone */
}

void cua_trail_learn(const cua_trailhead *head, uintptr_t kind, const cua_stack_record *record)
{
    cua_trailhead frame = *head;
    int before = errno;
    cua_lock_take(&lock);
    const node *at = child_of(&top, (const void *)kind);
    if (at == &nowhere)
        at = add(&top, &(node){.key = (const void *)kind});
    for (unsigned i = 0; at && i < record->shape.native_count; i++) {
        at = extend(at, &frame, record, i, i == 0 || record->modules[i] != record->modules[i - 1]);
        if (!at || at->id)
            break;
        step(&frame, &at->rule);
    }
    cua_lock_drop(&lock);
    errno = before;
}
