/* spelling.h: matches what was typed against real names. */
#pragma once

#include <stddef.h>

/* The fewest characters to add, drop or change to turn one into the other (Levenshtein). Only the
 * first 63 of each count. */
size_t cua_edit_distance(const char *typed, const char *name);

/* The place of `text`, in any letter case, among words divided by '|'; or -1. `*found` is then
 * where that word starts. `words` may be NULL. */
int cua_word_find(const char *words, const char *text, const char **found);
