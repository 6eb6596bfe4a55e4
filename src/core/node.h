/* node.h: one stretch of a region's addresses. The nodes of a region tile it, in address order. */
#pragma once

#include "base/list.h"
#include "core/pool.h"

/* Every address and size is a multiple of this. */
#define CUA_ALIGN_BITS 9
#define CUA_ALIGN_BYTES (UINT64_C(1) << CUA_ALIGN_BITS)

typedef enum {
    CUA_NODE_IDLE,
    CUA_NODE_LIVE,
    CUA_NODE_CLAIMED, /* about to be live; in no bin or queue */
    CUA_NODE_HOLE,    /* reserved addresses with no page beneath them */
    CUA_NODE_STUCK,   /* mapped but without access: the device failed during a rollback */
    CUA_NODE_WALL,    /* the neighbour of each region's first and last node */
} cua_node_state;

typedef struct cua_node {
    cua_block block;
    struct cua_node *prev, *next;
    struct cua_region *region;

    /* In a bin while idle, in the table of addresses while live. Sharing these links is what makes
     * a free cheaper than it is with a cua_map. */
    struct cua_node *chain, **chained_from;

    cua_link queued; /* among the holes or in a queue of spare nodes; next is NULL if in neither */
    uint32_t idle_tick;
    uint16_t bin;
    uint8_t state;
} cua_node;

static inline uint64_t cua_node_end(const cua_node *node)
{
    return node->block.addr + node->block.bytes;
}

static inline cua_node *cua_node_queued_at(cua_link *link)
{
    return CUA_CONTAINER(link, cua_node, queued);
}

static inline void cua_chain_push(cua_node **head, cua_node *node)
{
    cua_node *first = *head;
    node->chain = first;
    node->chained_from = head;
    if (first)
        first->chained_from = &node->chain;
    *head = node;
}

static inline void cua_chain_remove(cua_node *node)
{
    cua_node *after = node->chain, **from = node->chained_from;
    *from = after;
    if (after)
        after->chained_from = from;
}
