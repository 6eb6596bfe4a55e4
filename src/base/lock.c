#include "base/lock.h"

#include <assert.h>
#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

static void futex(cua_lock *lock, int operation, unsigned value)
{
    int saved_errno = errno;
    syscall(SYS_futex, &lock->state, operation, value, NULL, NULL, 0);
    errno = saved_errno;
}

void cua_lock_wait(cua_lock *lock)
{
    while (atomic_exchange_explicit(&lock->state, 2, memory_order_acquire))
        futex(lock, FUTEX_WAIT_PRIVATE, 2);
}

void cua_lock_wake(cua_lock *lock)
{
    futex(lock, FUTEX_WAKE_PRIVATE, 1);
}

#ifndef NDEBUG
static CUA_THREAD_LOCAL unsigned held_ranks;

void cua_lock_check_take(const cua_lock *lock)
{
    assert(held_ranks >> lock->rank == 0 && "locks must be taken in rising rank");
    held_ranks |= 1u << lock->rank;
}

void cua_lock_check_drop(const cua_lock *lock)
{
    assert(held_ranks & 1u << lock->rank && "the lock is not held");
    held_ranks &= ~(1u << lock->rank);
}
#endif

bool cua_lock_take_within(cua_lock *lock, unsigned limit_ms)
{
    int saved_errno = errno;
    unsigned expected = 0;
    while (!atomic_compare_exchange_strong(&lock->state, &expected, 1) && limit_ms--) {
        usleep(1000);
        expected = 0;
    }
    errno = saved_errno;
    if (expected == 0)
        cua_lock_check_take(lock);
    return expected == 0;
}
