/* binary.h: one ELF file on disk, opened for its names. It has no lock and holds no descriptor. */
#pragma once

#include "capture/lines.h"

typedef struct cua_binary cua_binary;

/* Returns NULL unless the file, or the running program, has that build id ("" for none). It also
 * opens the file's separate debug info, if that is on this machine. `calls` must outlast it. */
cua_binary *cua_binary_open(const cua_elfutils *calls, const char *path, const char *build_id);

/* Accepts NULL. */
void cua_binary_close(cua_binary *binary);

/* As cua_lines_find, with the symbol table's help. It always stores at least one call. */
size_t cua_binary_find(cua_binary *binary, uint64_t address,
                       cua_source_call calls[CUA_MAX_INLINED]);
