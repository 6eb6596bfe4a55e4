/* dump_syntax.h: the first half of reading a dump: from bytes to JSON that claims to be one. */
#pragma once

#include <jansson.h>

#include "base/status.h"

/* Applies the limits of dump_reader.h, and checks the format's name and version. The caller
 * releases *root, which is NULL on failure. */
cua_status cli_dump_load_json(const char *data, size_t length, json_t **root, cua_error *error);
