/* value.h: reads one setting's value. Numbers follow the thread's locale, so the caller sets "C".
 */
#pragma once

#include "config/config.h"

enum {
    CUA_VALUE_BYTES = 192
};

typedef struct {
    union {
        bool on;
        unsigned choice;
        uint64_t number;
        double fraction;
        cua_divisions divisions;
    } field;
    char canonical[CUA_VALUE_BYTES];
} cua_value;

/* `text` holds no white space and is shorter than CUA_VALUE_BYTES. */
bool cua_value_parse(const cua_value_rule *rule, const char *text, cua_value *value);

/* Adds what the rule accepts, such as "True or False". */
void cua_value_describe(const cua_value_rule *rule, cua_text *out);
