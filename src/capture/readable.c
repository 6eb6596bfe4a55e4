#include "capture/readable.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Asked to wake and move no waiter, the kernel does nothing but read the word. No sandbox forbids
 * futexes, as some do process_vm_readv. */
bool cua_is_readable(const void *address)
{
    uintptr_t word = (uintptr_t)address & ~(sizeof(uint32_t) - 1);
    uint32_t other = 0;
    int before = errno;
    bool readable = syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0L, 0L, &other, 0L) == 0 ||
                    errno == EAGAIN;
    errno = before;
    return readable;
}
