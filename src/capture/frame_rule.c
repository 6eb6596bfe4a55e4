/* The formats are those of the Linux Standard Base, "Exception Frames", and of DWARF, "Call Frame
 * Information". The tables are as trusted as the code that they describe. */
#include "capture/frame_rule.h"

#include <dwarf.h>
#include <string.h>

enum {
#ifdef __aarch64__
    FRAME_POINTER = 29,
    STACK_POINTER = 31,
#else
    FRAME_POINTER = 6,
    STACK_POINTER = 7,
#endif
    MAX_REMEMBERED = 8,
    OPERAND_MASK = 0x3f, /* three instructions carry their operand in their low bits */
    FORMAT_MASK = 0x07,  /* of a pointer's encoding, without the sign */
    NO_BASE = -1,
};

typedef const uint8_t *cursor;

typedef struct {
    int64_t base, size, return_address_at, frame_pointer_at;
} row;

typedef struct {
    uint64_t code_unit, return_register;
    int64_t data_unit;
    int64_t code_left; /* the rows end once this is negative */
    row now, first, remembered[MAX_REMEMBERED];
    unsigned remembered_count;
} machine;

static uint32_t read_fixed(cursor *at, size_t bytes)
{
    uint32_t value = 0;
    memcpy(&value, *at, bytes);
    *at += bytes;
    return value;
}

static int64_t read_number(cursor *at, bool is_signed)
{
    uint64_t value = 0, byte = 0x80;
    unsigned shift = 0;
    for (; byte & 0x80 && shift < 56; shift += 7) {
        byte = *(*at)++;
        value |= (byte & 0x7f) << shift;
    }
    return (int64_t)value - (is_signed && byte & 0x40 ? INT64_C(1) << shift : 0);
}

/* Finds the entry of the last function that starts at or below `address`, and stores that start. */
static cursor find_entry(cursor table, uintptr_t address, uintptr_t *start)
{
    static const uint8_t usual[] = {1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
                                    DW_EH_PE_datarel | DW_EH_PE_sdata4};
    const struct {
        uint8_t encodings[4];
        uint32_t section, count;
        struct {
            int32_t start, entry;
        } functions[];
    } *header = (const void *)table;
    if (!table || memcmp(header->encodings, usual, sizeof usual) != 0)
        return NULL;
    uint32_t low = 0, high = header->count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if ((uintptr_t)(table + header->functions[middle].start) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    if (!low)
        return NULL;
    *start = (uintptr_t)(table + header->functions[low - 1].start);
    return table + header->functions[low - 1].entry;
}

/* Where a register is saved; 0 for nowhere. Only two of them matter. */
static void save(machine *m, int64_t reg, const row *from, int64_t at)
{
    if (reg == FRAME_POINTER)
        m->now.frame_pointer_at = from ? from->frame_pointer_at : at;
    else if ((uint64_t)reg == m->return_register)
        m->now.return_address_at = from ? from->return_address_at : at;
}

static bool run_register_instruction(machine *m, unsigned instruction, cursor *at)
{
    int64_t reg = read_number(at, false);
    switch (instruction) {
    case DW_CFA_offset_extended:
    case DW_CFA_offset_extended_sf:
        save(m, reg, NULL,
             read_number(at, instruction == DW_CFA_offset_extended_sf) * m->data_unit);
        return true;
    case DW_CFA_restore_extended:
        save(m, reg, &m->first, 0);
        return true;
    case DW_CFA_undefined:
    case DW_CFA_same_value:
        save(m, reg, NULL, 0);
        return true;
    case DW_CFA_def_cfa:
        m->now.base = reg;
        m->now.size = read_number(at, false);
        return true;
    case DW_CFA_def_cfa_register:
        m->now.base = reg;
        return true;
    default:
        return false;
    }
}

/* Returns false for an instruction that no rule of ours can express. */
static bool run_instruction(machine *m, cursor *at)
{
    unsigned instruction = *(*at)++, operand = instruction & OPERAND_MASK;
    switch (instruction > OPERAND_MASK ? instruction - operand : instruction) {
    case DW_CFA_advance_loc:
        m->code_left -= (int64_t)(operand * m->code_unit);
        return true;
    case DW_CFA_advance_loc1:
    case DW_CFA_advance_loc2:
    case DW_CFA_advance_loc4:
        m->code_left -=
            (int64_t)(read_fixed(at, 1u << (instruction - DW_CFA_advance_loc1)) * m->code_unit);
        return true;
    case DW_CFA_offset:
        save(m, operand, NULL, read_number(at, false) * m->data_unit);
        return true;
    case DW_CFA_restore:
        save(m, operand, &m->first, 0);
        return true;
    case DW_CFA_def_cfa_offset:
        m->now.size = read_number(at, false);
        return true;
    case DW_CFA_remember_state:
        if (m->remembered_count == MAX_REMEMBERED)
            return false;
        m->remembered[m->remembered_count++] = m->now;
        return true;
    case DW_CFA_restore_state:
        if (!m->remembered_count)
            return false;
        m->now = m->remembered[--m->remembered_count];
        return true;
    case DW_CFA_GNU_args_size:
        read_number(at, false);
        return true;
    case DW_CFA_nop:
    case DW_CFA_GNU_window_save: /* on Arm, says that the return address may be signed */
        return true;
    default:
        return run_register_instruction(m, instruction, at);
    }
}

static bool run(machine *m, cursor at, cursor end)
{
    while (at < end && m->code_left >= 0)
        if (!run_instruction(m, &at))
            return false;
    return true;
}

/* Whether the entries that share this common part have 4-byte addresses, and are no signal's. */
static bool is_usual(const char *letters, cursor data)
{
    for (; *letters == 'P' || *letters == 'L'; letters++) {
        unsigned encoding = *data++;
        if (*letters == 'P')
            data +=
                (encoding & FORMAT_MASK) == DW_EH_PE_udata4 ? sizeof(uint32_t) : sizeof(uint64_t);
    }
    return strcmp(letters, "R") == 0 && (*data & FORMAT_MASK) == DW_EH_PE_udata4;
}

static bool run_common_part(machine *m, cursor at)
{
    uint32_t length = read_fixed(&at, sizeof length);
    cursor end = at + length;
    at += sizeof(uint32_t) + 1; /* its id and version */
    const char *letters = (const char *)at;
    if (*letters != 'z')
        return false;
    at += strlen(letters) + 1;
    m->code_unit = (uint64_t)read_number(&at, false);
    m->data_unit = read_number(&at, true);
    m->return_register = (uint64_t)read_number(&at, false);
    int64_t data_bytes = read_number(&at, false);
    return is_usual(letters + 1, at) && run(m, at + data_bytes, end);
}

bool cua_frame_rule_find(const void *table, uintptr_t return_address, cua_frame_rule *rule)
{
    uintptr_t call = return_address - 1, start;
    cursor at = find_entry(table, call, &start);
    if (!at)
        return false;
    uint32_t length = read_fixed(&at, sizeof length);
    cursor end = at + length, common = at;
    common -= read_fixed(&at, sizeof(uint32_t));
    machine m = {.now.base = NO_BASE, .code_left = (int64_t)(call - start)};
    if (length == UINT32_MAX || !run_common_part(&m, common))
        return false;
    m.first = m.now;

    at += sizeof(uint32_t); /* the start, again */
    if (call - start >= read_fixed(&at, sizeof(uint32_t)))
        return false;
    int64_t data_bytes = read_number(&at, false);
    if (!run(&m, at + data_bytes, end))
        return false;
    *rule = (cua_frame_rule){.size = (int32_t)m.now.size,
                             .return_address_at = (int32_t)m.now.return_address_at,
                             .frame_pointer_at = (int32_t)m.now.frame_pointer_at,
                             .from_frame_pointer = m.now.base == FRAME_POINTER};
    return rule->return_address_at && rule->size == m.now.size &&
           (m.now.base == FRAME_POINTER || m.now.base == STACK_POINTER);
}
