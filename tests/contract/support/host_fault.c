#include "support/host_fault.h"

#include <errno.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define REAL(name) __interceptor_##name
#else
#define REAL(name) __libc_##name
#endif
void *REAL(malloc)(size_t bytes);
void *REAL(calloc)(size_t count, size_t bytes);
void *REAL(realloc)(void *memory, size_t bytes);

static bool (*asked)(void);
static uintptr_t simulator_start, simulator_end;

static int find_simulator(struct dl_phdr_info *info, size_t size, void *user)
{
    (void)size, (void)user;
    if (!strstr(info->dlpi_name, "/libcuda.so"))
        return 0;
    simulator_start = info->dlpi_addr;
    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
         part++)
        if (part->p_type == PT_LOAD)
            simulator_end = info->dlpi_addr + part->p_vaddr + part->p_memsz;
    return 1;
}

void fail_host_allocations_when(bool (*should_fail)(void))
{
    dl_iterate_phdr(find_simulator, NULL);
    asked = should_fail;
}

UNSANITIZED static bool fails(void *caller)
{
    uintptr_t address = (uintptr_t)caller;
    if (!asked || (address >= simulator_start && address < simulator_end) || !asked())
        return false;
    errno = ENOMEM;
    return true;
}

CUA_EXPORT UNSANITIZED void *malloc(size_t bytes)
{
    return fails(__builtin_return_address(0)) ? NULL : REAL(malloc)(bytes);
}

CUA_EXPORT UNSANITIZED void *calloc(size_t count, size_t bytes)
{
    return fails(__builtin_return_address(0)) ? NULL : REAL(calloc)(count, bytes);
}

CUA_EXPORT UNSANITIZED void *realloc(void *memory, size_t bytes)
{
    return fails(__builtin_return_address(0)) ? NULL : REAL(realloc)(memory, bytes);
}
