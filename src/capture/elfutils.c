#include "capture/elfutils.h"

#include "base/library.h"

bool cua_elfutils_open(cua_elfutils *calls)
{
    void *library = cua_library_open(CUA_BUNDLED("libdw.so.1"));
    if (!library)
        return false;
#define X(name)                                     \
    calls->name = cua_library_find(library, #name); \
    complete &= calls->name != NULL;
    bool complete = true;
    CUA_ELFUTILS_CALLS(X)
#undef X
    return complete && calls->elf_version(EV_CURRENT) != EV_NONE;
}
