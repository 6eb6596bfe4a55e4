/* unwind.h: the return addresses on the calling thread's stack. */
#pragma once

/* Works as glibc's backtrace does. */
typedef int cua_unwinder(void **addresses, int capacity);

/* libunwind's if it can be opened, else glibc's. It takes the loader's lock, so hold none of ours
 * and keep the result. Keeps errno. */
cua_unwinder *cua_unwinder_choose(void);
