/* text.h: a string that grows. All zeros is an empty one. Running out of host memory sets `failed`
 * and drops all later additions, so a caller checks once, at the end. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"

typedef struct {
    char *data;
    size_t length, capacity;
    bool failed;
} cua_text;

void cua_text_add(cua_text *text, const char *bytes, size_t length);
void cua_text_puts(cua_text *text, const char *string);
void cua_text_printf(cua_text *text, const char *format, ...) CUA_PRINTF(2, 3);
void cua_text_vprintf(cua_text *text, const char *format, va_list args) CUA_PRINTF(2, 0);

/* Adds a string from outside so that a terminal shows it as text: control characters, direction
 * overrides and bytes that are not UTF-8 become \xNN. */
void cua_text_quote(cua_text *text, const char *string);

/* Never NULL. Valid until the next change. */
const char *cua_text_string(const cua_text *text);

void cua_text_clear(cua_text *text);
void cua_text_destroy(cua_text *text);

/* Returns the length of the UTF-8 character that `string` starts with and stores it in *code, or
 * returns 0 if the bytes are not UTF-8. Unlike mbrtowc it does not depend on the host's locale. */
size_t cua_utf8_decode(const char *string, uint32_t *code);

/* Adds `string` as cua_text_quote does, and as one word of a command that is for pasting. */
void cua_text_shell_word(cua_text *text, const char *string);
