#include "format/frames.h"

#include <string.h>

static uint64_t hash_frame(const cua_frame *frame)
{
    const uint64_t numbers[] = {frame->kind, frame->library, frame->line, frame->offset};
    const char *const strings[] = {frame->function, frame->file, frame->module};
    uint64_t hash = cua_hash(0, numbers, sizeof numbers);
    for (size_t i = 0; i < CUA_COUNT(strings); i++)
        hash = cua_hash(hash, strings[i], strlen(strings[i]) + 1);
    return hash;
}

static const cua_numbered_frame *number_frame(cua_frame_table *table, const cua_frame *frame)
{
    uint64_t hash = hash_frame(frame);
    cua_numbered_frame *entry = cua_map_get(&table->by_hash, hash);
    if (entry)
        return entry;
    entry = cua_arena_alloc(&table->arena, 1, sizeof *entry);
    if (!entry || !cua_map_put(&table->by_hash, hash, entry))
        return NULL;
    *entry = (cua_numbered_frame){.frame = frame, .number = table->by_hash.count - 1};
    *(table->last ? &table->last->next : &table->first) = entry;
    table->last = entry;
    return entry;
}

void cua_frame_table_write_stack(cua_frame_table *table, cua_json *json, const char *key,
                                 const cua_stack *stack)
{
    cua_json_array(json, key);
    for (size_t i = 0; i < stack->frame_count; i++) {
        const cua_numbered_frame *entry = number_frame(table, &stack->frames[i]);
        if (entry)
            cua_json_uint(json, NULL, entry->number);
        else
            json->out->failed = true;
    }
    cua_json_end_array(json);
}

void cua_frame_table_destroy(cua_frame_table *table)
{
    cua_map_destroy(&table->by_hash);
    cua_arena_destroy(&table->arena);
    *table = (cua_frame_table){0};
}
