#include "base/json.h"

#include <inttypes.h>
#include <math.h>

static void add_string(cua_text *out, const char *string)
{
    const char *plain = string;
    cua_text_puts(out, "\"");
    while (*string) {
        uint32_t code;
        size_t length = cua_utf8_decode(string, &code);
        bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
        if (length && !control && code != '"' && code != '\\' && code != '<') {
            string += length;
            continue;
        }
        cua_text_add(out, plain, (size_t)(string - plain));
        if (!length)
            cua_text_printf(out, "\\\\x%02x", (unsigned char)*string);
        else if (code == '"' || code == '\\')
            cua_text_printf(out, "\\%c", *string);
        else
            cua_text_printf(out, "\\u%04" PRIx32, code);
        plain = string += length ? length : 1;
    }
    cua_text_add(out, plain, (size_t)(string - plain));
    cua_text_puts(out, "\"");
}

/* Writes what stands before a value and returns where the value goes. */
static cua_text *begin_value(cua_json *json, const char *key)
{
    if (json->after_value)
        cua_text_puts(json->out, ",");
    if (key) {
        add_string(json->out, key);
        cua_text_puts(json->out, ":");
    }
    json->after_value = true;
    return json->out;
}

void cua_json_object(cua_json *json, const char *key)
{
    cua_text_puts(begin_value(json, key), "{");
    json->after_value = false;
}

void cua_json_end_object(cua_json *json)
{
    cua_text_puts(json->out, "}");
    json->after_value = true;
}

void cua_json_array(cua_json *json, const char *key)
{
    cua_text_puts(begin_value(json, key), "[");
    json->after_value = false;
}

void cua_json_end_array(cua_json *json)
{
    cua_text_puts(json->out, "]");
    json->after_value = true;
}

void cua_json_string(cua_json *json, const char *key, const char *value)
{
    if (value)
        add_string(begin_value(json, key), value);
    else
        cua_json_null(json, key);
}

void cua_json_uint(cua_json *json, const char *key, uint64_t value)
{
    cua_text_printf(begin_value(json, key), "%" PRIu64, value);
}

void cua_json_int(cua_json *json, const char *key, int64_t value)
{
    cua_text_printf(begin_value(json, key), "%" PRId64, value);
}

void cua_json_bool(cua_json *json, const char *key, bool value)
{
    cua_text_puts(begin_value(json, key), value ? "true" : "false");
}

void cua_json_null(cua_json *json, const char *key)
{
    cua_text_puts(begin_value(json, key), "null");
}

void cua_json_real(cua_json *json, const char *key, double value)
{
    if (!(fabs(value) < 1e12)) {
        cua_json_null(json, key);
        return;
    }
    long long millionths = llround(fabs(value) * 1e6);
    cua_text_printf(begin_value(json, key), "%s%lld.%06lld", value < 0 ? "-" : "",
                    millionths / 1000000, millionths % 1000000);
}
