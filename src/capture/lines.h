/* lines.h: the source lines behind an address, from one file's DWARF. It has no lock. */
#pragma once

#include "base/arena.h"
#include "capture/elfutils.h"
#include "capture/spans.h"

enum {
    CUA_MAX_INLINED = 64
};

/* One call at an address. Strings are NULL where unknown, and last as long as the file is open. */
typedef struct {
    const char *symbol; /* mangled */
    const char *folder; /* what `file` is relative to, if it is */
    const char *file;
    uint32_t line;
} cua_source_call;

typedef struct {
    const cua_elfutils *calls;
    Dwarf *dwarf;
    cua_spans units;
    struct cua_lines_unit *indexed;
    cua_arena arena;
} cua_lines;

/* Returns false, with nothing to close, if the file has no DWARF. */
bool cua_lines_open(cua_lines *lines, const cua_elfutils *calls, Elf *elf);

/* Accepts all zeros. */
void cua_lines_close(cua_lines *lines);

/* Stores the calls at `address`, from the innermost inlined one to the function that holds them.
 * Returns their number, which is 0 if the debug info does not cover the address. */
size_t cua_lines_find(cua_lines *lines, uint64_t address, cua_source_call calls[CUA_MAX_INLINED]);
