/* unit.h: cmocka with the headers that it needs first, and what every unit test shares. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* Makes the nth malloc, calloc or realloc from now fail, and all later ones if `persistent`.
 * Zero turns faults off. */
void host_fault_arm(unsigned nth, bool persistent);
bool host_fault_fired(void);

/* The next number of a seeded sequence (SplitMix64). */
static inline uint64_t unit_random(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15u;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
    return z ^ (z >> 31);
}
