/* spelling.h: how near a mistyped name is to a real one. */
#pragma once

#include <stddef.h>

/* The fewest characters to add, drop or change to turn one into the other (Levenshtein). Only the
 * first 63 of each count. */
size_t cua_edit_distance(const char *typed, const char *name);
