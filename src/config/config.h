/* config.h: the settings of CUALLOC_CONF. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/text.h"
#include "config/options.h"

typedef enum {
    CUA_CACHE_AUTO,
    CUA_CACHE_ALWAYS,
    CUA_CACHE_NEVER
} cua_cache_mode;
typedef enum {
    CUA_SYNC_DEVICE,
    CUA_SYNC_EVENT
} cua_sync_mode;
typedef enum {
    CUA_FILL_NONE,
    CUA_FILL_ZERO,
    CUA_FILL_POISON
} cua_fill_mode;
typedef enum {
    CUA_REPORT_OOM,
    CUA_REPORT_EXIT,
    CUA_REPORT_NEVER
} cua_report_mode;

#define CUA_NEVER UINT64_MAX

/* Slot i serves sizes from 2^i MiB to twice that; the first and last also serve all beyond. */
typedef struct {
    uint32_t slots[16];
} cua_divisions;

enum {
    CUA_GIVEN_BYTES = 2304
};

/* Plain data, with one field for each row of options.h. A number that is 0 is off, or left to the
 * allocator's own rule; but release_after_ms is off when it is CUA_NEVER. */
typedef struct {
#define X(key, type, field, ...) type field;
    CUA_OPTIONS(X)
#undef X
    char given[CUA_GIVEN_BYTES]; /* the good pairs that were parsed, in canonical form */
} cua_config;

/* Hears of each pair that was skipped (`is_error`) or that has no effect. */
typedef void cua_config_listener(void *user, bool is_error, const char *message);

/* Sets *config to the defaults, then applies the good pairs of `string`. Returns false if any pair
 * was bad. `string` and `listener` may be NULL. */
bool cua_config_parse(cua_config *config, const char *string, cua_config_listener *listener,
                      void *user);

/* Adds the pairs that were given, in canonical form. */
void cua_config_canonical(const cua_config *config, cua_text *out);

/* Whether the string had a good pair with this key. */
bool cua_config_given(const cua_config *config, const char *key);

/* Calls `visit` with every setting's value in force, as it would be typed. */
void cua_config_each(const cua_config *config,
                     void (*visit)(void *user, const char *key, const char *value, bool given),
                     void *user);

/* The lower of the two caps on a device of this size, or CUA_NEVER. */
uint64_t cua_config_cap_bytes(const cua_config *config, uint64_t total_bytes);
