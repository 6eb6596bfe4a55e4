/* scan.h: cuts a settings string, as people type and paste it, into keys and values. */
#pragma once

#include "config/value.h"

typedef struct {
    char key[64];                /* in lower case; empty if the pair has none */
    char value[CUA_VALUE_BYTES]; /* without white space; empty if the pair has none */
    bool too_long;               /* the value was cut short */
} cua_pair;

/* Adds `string` to `out` without quotation marks, and with typographic spaces and punctuation in
 * their ASCII forms. */
void cua_scan_tidy(const char *string, cua_text *out);

/* Reads the next pair of a tidy string and steps past it. Returns false at the end. */
bool cua_scan_pair(const char **cursor, cua_pair *pair);
