#include "capture/binary.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "capture/modules.h"
#include "capture/origin.h"

#define DEBUG_FOLDER "/usr/lib/debug"

struct cua_binary {
    const cua_elfutils *calls;
    Elf *elf, *debug_elf;
    cua_spans functions;
    cua_lines lines;
};

static bool has_build_id(const cua_elfutils *calls, Elf *elf, const char *wanted)
{
    char build_id[CUA_BUILD_ID_CAPACITY] = "";
    for (Elf_Scn *section = NULL; (section = calls->elf_nextscn(elf, section));) {
        GElf_Shdr header;
        if (!calls->gelf_getshdr(section, &header) || header.sh_type != SHT_NOTE)
            continue;
        const Elf_Data *data = calls->elf_getdata(section, NULL);
        if (data && data->d_buf)
            cua_build_id_read(data->d_buf, data->d_size, build_id);
    }
    return strcmp(build_id, wanted) == 0;
}

/* The path may come from a dump, so it may name a pipe or a device. */
static Elf *open_elf(const cua_elfutils *calls, const char *path, const char *build_id)
{
    struct stat status;
    int fd =
        stat(path, &status) == 0 && S_ISREG(status.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return NULL;
    Elf *elf = calls->elf_begin(fd, ELF_C_READ_MMAP, NULL);
    if (elf && (calls->elf_cntl(elf, ELF_C_FDDONE) != 0 || !has_build_id(calls, elf, build_id))) {
        calls->elf_end(elf);
        elf = NULL;
    }
    close(fd);
    return elf;
}

CUA_PRINTF(3, 4)
static void try_debug_file(cua_binary *binary, const char *build_id, const char *format, ...)
{
    if (binary->debug_elf)
        return;
    cua_text path = {0};
    va_list args;
    va_start(args, format);
    cua_text_vprintf(&path, format, args);
    va_end(args);
    if (!path.failed)
        binary->debug_elf = open_elf(binary->calls, cua_text_string(&path), build_id);
    cua_text_destroy(&path);
}

/* Looks where GDB does. */
static void open_debug_file(cua_binary *binary, const char *path, const char *build_id)
{
    if (strlen(build_id) <= 2)
        return;
    try_debug_file(binary, build_id, DEBUG_FOLDER "/.build-id/%.2s/%s.debug", build_id,
                   build_id + 2);
    GElf_Word checksum;
    const char *link = binary->calls->dwelf_elf_gnu_debuglink(binary->elf, &checksum);
    if (!link)
        return;
    int folder = (int)(basename(path) - path);
    try_debug_file(binary, build_id, "%.*s.debug/%s", folder, path, link);
    try_debug_file(binary, build_id, DEBUG_FOLDER "%.*s%s", folder, path, link);
    try_debug_file(binary, build_id, "%.*s%s", folder, path, link);
}

static void index_symbols(cua_binary *binary, Elf *elf, unsigned section_type)
{
    const cua_elfutils *calls = binary->calls;
    for (Elf_Scn *section = NULL; (section = calls->elf_nextscn(elf, section));) {
        GElf_Shdr header;
        if (!calls->gelf_getshdr(section, &header) || header.sh_type != section_type)
            continue;
        Elf_Data *data = calls->elf_getdata(section, NULL);
        GElf_Sym symbol;
        for (int i = 0; calls->gelf_getsym(data, i, &symbol); i++)
            if (GELF_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF)
                cua_spans_add(&binary->functions, symbol.st_value, symbol.st_value + symbol.st_size,
                              calls->elf_strptr(elf, header.sh_link, symbol.st_name));
    }
}

cua_binary *cua_binary_open(const cua_elfutils *calls, const char *path, const char *build_id)
{
    cua_binary *binary = calloc(1, sizeof *binary);
    if (!binary)
        return NULL;
    binary->calls = calls;
    binary->elf = open_elf(calls, path, build_id);
    if (!binary->elf && *build_id) /* a program that was rebuilt while it ran */
        binary->elf = open_elf(calls, "/proc/self/exe", build_id);
    if (!binary->elf) {
        free(binary);
        return NULL;
    }
    /* The system's debug files are large and compressed, and reports fold their frames away. */
    if (!cua_lines_open(&binary->lines, calls, binary->elf) && !cua_origin_module_is_library(path))
        open_debug_file(binary, path, build_id);
    if (binary->debug_elf)
        cua_lines_open(&binary->lines, calls, binary->debug_elf);
    index_symbols(binary, binary->debug_elf ? binary->debug_elf : binary->elf, SHT_SYMTAB);
    if (!binary->functions.count)
        index_symbols(binary, binary->elf, SHT_DYNSYM);
    return binary;
}

void cua_binary_close(cua_binary *binary)
{
    if (!binary)
        return;
    cua_lines_close(&binary->lines);
    cua_spans_destroy(&binary->functions);
    binary->calls->elf_end(binary->debug_elf);
    binary->calls->elf_end(binary->elf);
    free(binary);
}

size_t cua_binary_find(cua_binary *binary, uint64_t address, cua_source_call calls[CUA_MAX_INLINED])
{
    size_t count = cua_lines_find(&binary->lines, address, calls);
    if (!count)
        calls[count++] = (cua_source_call){0};
    /* DWARF gives a lambda or a function in an unnamed namespace only its bare name. */
    const char *symbol = cua_spans_find(&binary->functions, address);
    if (symbol)
        calls[count - 1].symbol = symbol;
    return count;
}
