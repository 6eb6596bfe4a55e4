#include "capture/lines.h"

#include <dwarf.h>

enum {
    MAX_NESTING = 128
};

/* libdw's own look-ups need .debug_aranges, which clang leaves out, and walk a whole unit for each
 * address. So units are indexed here, and their functions when a stack first reaches them. */
typedef struct cua_lines_unit {
    Dwarf_Die die;
    bool is_indexed;
    cua_spans functions;
    struct cua_lines_unit *next_indexed;
} unit;

static void add_ranges(const cua_lines *lines, cua_spans *spans, Dwarf_Die *die, void *value)
{
    Dwarf_Addr base, start, end;
    for (ptrdiff_t at = 0; (at = lines->calls->dwarf_ranges(die, at, &base, &start, &end)) > 0;)
        cua_spans_add(spans, start, end, value);
}

bool cua_lines_open(cua_lines *lines, const cua_elfutils *calls, Elf *elf)
{
    *lines = (cua_lines){.calls = calls, .dwarf = calls->dwarf_begin_elf(elf, DWARF_C_READ, NULL)};
    if (!lines->dwarf)
        return false;
    Dwarf_Die die;
    for (Dwarf_CU *at = NULL;
         calls->dwarf_get_units(lines->dwarf, at, &at, NULL, NULL, &die, NULL) == 0;) {
        unit *found = cua_arena_alloc(&lines->arena, 1, sizeof *found);
        if (!found)
            break;
        found->die = die;
        add_ranges(lines, &lines->units, &found->die, found);
    }
    return true;
}

void cua_lines_close(cua_lines *lines)
{
    for (unit *at = lines->indexed; at; at = at->next_indexed)
        cua_spans_destroy(&at->functions);
    cua_spans_destroy(&lines->units);
    cua_arena_destroy(&lines->arena);
    if (lines->dwarf)
        lines->calls->dwarf_end(lines->dwarf);
}

static void index_function(cua_lines *lines, unit *owner, Dwarf_Die *die)
{
    Dwarf_Addr base, start, end;
    if (lines->calls->dwarf_ranges(die, 0, &base, &start, &end) <= 0)
        return;
    Dwarf_Die *kept = cua_arena_alloc(&lines->arena, 1, sizeof *kept);
    if (kept) {
        *kept = *die;
        add_ranges(lines, &owner->functions, kept, kept);
    }
}

/* With -gsplit-dwarf a unit keeps only its lines, and its functions are in a .dwo file. */
static Dwarf_Die root_of(const cua_elfutils *calls, const unit *owner)
{
    uint8_t type;
    Dwarf_Die split;
    bool is_split =
        calls->dwarf_cu_info(owner->die.cu, NULL, &type, NULL, &split, NULL, NULL, NULL) == 0 &&
        type == DW_UT_skeleton && split.cu;
    return is_split ? split : owner->die;
}

/* Functions stand at any depth: in namespaces, in classes and, as lambdas, in other functions. */
static void index_unit(cua_lines *lines, unit *owner)
{
    const cua_elfutils *calls = lines->calls;
    owner->is_indexed = true;
    owner->next_indexed = lines->indexed;
    lines->indexed = owner;
    Dwarf_Die root = root_of(calls, owner), path[MAX_NESTING];
    int depth = calls->dwarf_child(&root, &path[0]) == 0 ? 0 : -1;
    while (depth >= 0) {
        int tag = calls->dwarf_tag(&path[depth]);
        if (tag == DW_TAG_subprogram)
            index_function(lines, owner, &path[depth]);
        if (tag != DW_TAG_inlined_subroutine && depth + 1 < MAX_NESTING &&
            calls->dwarf_child(&path[depth], &path[depth + 1]) == 0) {
            depth++;
            continue;
        }
        while (depth >= 0 && calls->dwarf_siblingof(&path[depth], &path[depth]) != 0)
            depth--;
    }
}

/* Moves `scope` to the block or inlined call directly inside it that holds the address. */
static bool enter_scope(const cua_elfutils *calls, Dwarf_Die *scope, uint64_t address)
{
    Dwarf_Die child;
    for (int end = calls->dwarf_child(scope, &child); !end;
         end = calls->dwarf_siblingof(&child, &child)) {
        if (calls->dwarf_haspc(&child, address) > 0) {
            *scope = child;
            return true;
        }
    }
    return false;
}

static const char *string_of(const cua_elfutils *calls, Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    return calls->dwarf_formstring(calls->dwarf_attr_integrate(die, name, &attribute));
}

static Dwarf_Word number_of(const cua_elfutils *calls, Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number;
    return calls->dwarf_formudata(calls->dwarf_attr_integrate(die, name, &attribute), &number) == 0
               ? number
               : 0;
}

static const char *symbol_of(const cua_elfutils *calls, Dwarf_Die *die)
{
    const char *mangled = string_of(calls, die, DW_AT_linkage_name);
    return mangled ? mangled : string_of(calls, die, DW_AT_name);
}

/* Stores the function at `address` and the calls inlined into it, outermost first. */
static size_t find_scopes(cua_lines *lines, unit *owner, uint64_t address, Dwarf_Die *scopes)
{
    if (!owner->is_indexed)
        index_unit(lines, owner);
    const Dwarf_Die *function = cua_spans_find(&owner->functions, address);
    if (!function)
        return 0;
    Dwarf_Die scope = scopes[0] = *function;
    size_t count = 1;
    while (count < CUA_MAX_INLINED && enter_scope(lines->calls, &scope, address))
        if (lines->calls->dwarf_tag(&scope) == DW_TAG_inlined_subroutine)
            scopes[count++] = scope;
    return count;
}

size_t cua_lines_find(cua_lines *lines, uint64_t address, cua_source_call calls[CUA_MAX_INLINED])
{
    const cua_elfutils *dw = lines->calls;
    unit *owner = cua_spans_find(&lines->units, address);
    Dwarf_Line *row = owner ? dw->dwarf_getsrc_die(&owner->die, address) : NULL;
    int line;
    Dwarf_Files *files;
    if (!row || dw->dwarf_lineno(row, &line) != 0 ||
        dw->dwarf_getsrcfiles(&owner->die, &files, NULL) != 0)
        return 0;
    cua_source_call call = {.folder = string_of(dw, &owner->die, DW_AT_comp_dir),
                            .file = dw->dwarf_linesrc(row, NULL, NULL),
                            .line = (uint32_t)line};
    calls[0] = call;

    /* An inlined call's entry says where its caller stands. */
    Dwarf_Die scopes[CUA_MAX_INLINED];
    size_t count = find_scopes(lines, owner, address, scopes);
    for (size_t i = 0; i < count; i++) {
        Dwarf_Die *scope = &scopes[count - 1 - i];
        call.symbol = symbol_of(dw, scope);
        calls[i] = call;
        call.file = dw->dwarf_filesrc(files, number_of(dw, scope, DW_AT_call_file), NULL, NULL);
        call.line = (uint32_t)number_of(dw, scope, DW_AT_call_line);
    }
    return count ? count : 1;
}
