/* A library that interposes as others do, and so needs dlsym to know who called it. */
#include <dlfcn.h>
#include <stddef.h>

int chain_length(void);
int chain_finds_itself(void);

/* How many copies of this library are loaded, from this one on. */
int chain_length(void)
{
    static _Thread_local int inside;
    if (inside)
        return -1000; /* RTLD_NEXT led back here */
    inside = 1;
    int (*next)(void) = dlsym(RTLD_NEXT, "chain_length");
    int length = 1 + (next ? next() : 0);
    inside = 0;
    return length;
}

/* RTLD_DEFAULT takes in the caller's own scope, even if it was opened with RTLD_LOCAL. */
int chain_finds_itself(void)
{
    return dlsym(RTLD_DEFAULT, "chain_finds_itself") != NULL;
}
