#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"

static bool make_room(cua_text *text, size_t more)
{
    size_t needed = text->length + more + 1;
    if (!text->failed && needed > text->capacity) {
        size_t capacity = cua_max(cua_max(needed, 256), text->capacity * 2);
        char *data = realloc(text->data, capacity);
        text->failed = !data;
        if (data) {
            text->data = data;
            text->capacity = capacity;
        }
    }
    return !text->failed;
}

void cua_text_add(cua_text *text, const char *bytes, size_t length)
{
    if (!make_room(text, length))
        return;
    memcpy(text->data + text->length, bytes, length);
    text->length += length;
    text->data[text->length] = '\0';
}

void cua_text_puts(cua_text *text, const char *string)
{
    cua_text_add(text, string, strlen(string));
}

void cua_text_vprintf(cua_text *text, const char *format, va_list args)
{
    va_list measured;
    va_copy(measured, args);
    int length = vsnprintf(NULL, 0, format, measured);
    va_end(measured);
    if (length >= 0 && make_room(text, (size_t)length))
        text->length +=
            (size_t)vsnprintf(text->data + text->length, (size_t)length + 1, format, args);
}

void cua_text_printf(cua_text *text, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    cua_text_vprintf(text, format, args);
    va_end(args);
}

size_t cua_utf8_decode(const char *string, uint32_t *code)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)string;
    *code = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4)
        return 0;
    size_t length = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    *code &= 0x7fu >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3fu);
    }
    bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code >= smallest[length] && *code <= 0x10ffff && !surrogate ? length : 0;
}

static bool steers_terminal(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

void cua_text_quote(cua_text *text, const char *string)
{
    while (*string) {
        uint32_t code;
        size_t length = cua_utf8_decode(string, &code);
        if (length && !steers_terminal(code)) {
            cua_text_add(text, string, length);
            string += length;
        } else {
            cua_text_printf(text, "\\x%02x", (unsigned char)*string++);
        }
    }
}

const char *cua_text_string(const cua_text *text)
{
    return text->length ? text->data : "";
}

void cua_text_clear(cua_text *text)
{
    text->length = 0;
    text->failed = false;
}

void cua_text_destroy(cua_text *text)
{
    free(text->data);
    *text = (cua_text){0};
}

void cua_text_shell_word(cua_text *text, const char *string)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
                                "+,-./:=@_";
    const char *quote = !*string || string[strspn(string, plain)] ? "'" : "";
    cua_text safe = {0};
    cua_text_quote(&safe, string);
    cua_text_puts(text, quote);
    for (const char *at = cua_text_string(&safe); *at; at++) {
        if (*at == '\'')
            cua_text_puts(text, "'\\'");
        cua_text_add(text, at, 1);
    }
    cua_text_puts(text, quote);
    text->failed |= safe.failed;
    cua_text_destroy(&safe);
}
