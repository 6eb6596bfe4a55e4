/* elfutils.h: libdw and the libelf beneath it, opened on first use. Only calls that read a file
 * which we hand them are listed, so nothing here can reach a debuginfod server. */
#pragma once

#include <elfutils/libdw.h>
#include <elfutils/libdwelf.h>
#include <stdbool.h>

#define CUA_ELFUTILS_CALLS(X)  \
    X(elf_version)             \
    X(elf_begin)               \
    X(elf_cntl)                \
    X(elf_end)                 \
    X(elf_nextscn)             \
    X(elf_getdata)             \
    X(elf_strptr)              \
    X(gelf_getshdr)            \
    X(gelf_getsym)             \
    X(dwelf_elf_gnu_debuglink) \
    X(dwarf_begin_elf)         \
    X(dwarf_end)               \
    X(dwarf_get_units)         \
    X(dwarf_ranges)            \
    X(dwarf_haspc)             \
    X(dwarf_child)             \
    X(dwarf_cu_info)           \
    X(dwarf_siblingof)         \
    X(dwarf_tag)               \
    X(dwarf_attr_integrate)    \
    X(dwarf_formstring)        \
    X(dwarf_formudata)         \
    X(dwarf_getsrc_die)        \
    X(dwarf_lineno)            \
    X(dwarf_linesrc)           \
    X(dwarf_getsrcfiles)       \
    X(dwarf_filesrc)

typedef struct {
#define X(name) __typeof__(name) *(name);
    CUA_ELFUTILS_CALLS(X)
#undef X
} cua_elfutils;

/* Returns false if they are not installed. Thread-safe. */
bool cua_elfutils_open(cua_elfutils *calls);
