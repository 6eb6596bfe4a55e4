#include "capture/unwind.h"

#include <errno.h>
#include <execinfo.h>
#include <stdint.h>

#include "base/library.h"
#include "base/macros.h"
#include "capture/readable.h"
#include "capture/stack.h"

#ifdef __aarch64__
#define ARCH "aarch64"
#else
#define ARCH "x86_64"
#endif

enum {
    SMALLEST_PAGE_BYTES = 4096,
    UNWIND_BAD_ADDRESS = -8, /* -UNW_EINVAL */
};

/* The start of unw_accessors_t. The soname fixes it, so building needs no header of libunwind. */
typedef struct {
    void *find_proc_info, *put_unwind_info, *get_dyn_info_list_addr;
    int (*access_mem)(void *space, uintptr_t address, uintptr_t *value, int write, void *cursor);
} unwind_accessors;

/* libunwind's own accessor tests an address by writing it into a pipe. Once the program has closed
 * that pipe and opened files under the same numbers, it would read from one and write to the other.
 */
__attribute__((no_sanitize("address", "thread", "alignment"))) static int
access_memory(void *space, uintptr_t address, uintptr_t *value, int write, void *cursor)
{
    static CUA_THREAD_LOCAL uintptr_t good_page = UINTPTR_MAX;
    (void)space;
    (void)cursor;
    uintptr_t *word = (uintptr_t *)address;
    if (write) {
        *word = *value;
        return 0;
    }
    const char *last_byte = (const char *)(word + 1) - 1;
    uintptr_t page = address / SMALLEST_PAGE_BYTES;
    if (page != good_page && !cua_is_readable(word))
        return UNWIND_BAD_ADDRESS;
    if ((uintptr_t)last_byte / SMALLEST_PAGE_BYTES != page && !cua_is_readable(last_byte))
        return UNWIND_BAD_ADDRESS;
    good_page = page;
    *value = *word;
    return 0;
}

/* Linked, or opened globally, libunwind would replace the program's C++ unwinder. */
static cua_unwinder *open_libunwind(void)
{
    void *library = cua_library_open(CUA_BUNDLED("libunwind.so.8"));
    if (!library)
        return NULL;
    unwind_accessors *(*accessors_of)(void *) =
        cua_library_find(library, "_U" ARCH "_get_accessors");
    void **local_space = cua_library_find(library, "_UL" ARCH "_local_addr_space");
    if (!accessors_of || !local_space)
        return NULL;
    __atomic_store_n(&accessors_of(*local_space)->access_mem, access_memory, __ATOMIC_RELAXED);
    return cua_library_find(library, "unw_backtrace");
}

cua_unwinder *cua_unwinder_choose(void)
{
    int before = errno;
#ifdef __SANITIZE_THREAD__
    /* libunwind locks a mutex at a thread's exit, when the sanitizer is done with it. */
    cua_unwinder *chosen = NULL;
#else
    cua_unwinder *chosen = open_libunwind();
#endif
    chosen = chosen ? chosen : backtrace;
    void *address;
    chosen(&address, 1); /* each sets itself up on first use */
    errno = before;
    return chosen;
}

bool cua_stack_has_libunwind(void)
{
    return open_libunwind() != NULL;
}
