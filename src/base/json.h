/* json.h: writes compact JSON into a cua_text; the preload cannot link a JSON library.
 *
 * `key` is NULL for an array's items and for the outermost value. The output is valid UTF-8 and
 * holds no '<', so it can stand inside an HTML script element. A caller that writes much may send
 * out and clear `out` between any two calls. */
#pragma once

#include "base/text.h"

typedef struct {
    cua_text *out;
    bool after_value;
} cua_json;

void cua_json_object(cua_json *json, const char *key);
void cua_json_end_object(cua_json *json);
void cua_json_array(cua_json *json, const char *key);
void cua_json_end_array(cua_json *json);

/* A byte that is not UTF-8 becomes the four characters \xNN. NULL gives null. */
void cua_json_string(cua_json *json, const char *key, const char *value);
void cua_json_uint(cua_json *json, const char *key, uint64_t value);
void cua_json_int(cua_json *json, const char *key, int64_t value);
void cua_json_bool(cua_json *json, const char *key, bool value);
void cua_json_null(cua_json *json, const char *key);

/* Six decimals, in any locale. A value that is not finite or not below 1e12 gives null. */
void cua_json_real(cua_json *json, const char *key, double value);
