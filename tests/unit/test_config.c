#include "support/unit.h"

#include <errno.h>
#include <string.h>

#include "base/units.h"
#include "config/value.h"

typedef struct {
    unsigned errors, notes;
} heard;

static void count_message(void *user, bool is_error, const char *message)
{
    heard *messages = user;
    assert_true(strlen(message) > 0);
    *(is_error ? &messages->errors : &messages->notes) += 1;
}

static cua_config parsed(const char *string)
{
    cua_config config;
    assert_true(cua_config_parse(&config, string, NULL, NULL));
    return config;
}

static void every_default_obeys_its_own_rule(void **state)
{
    (void)state;
    cua_value value;
    for (const cua_option *option = cua_options; option->fallback; option++) {
        assert_true(cua_value_parse(&option->rule, option->fallback, &value));
        assert_string_equal(value.canonical, option->fallback);
    }
    cua_config config = parsed(NULL);
    assert_int_equal(config.max_split_bytes, 0);
    assert_int_equal(config.large_segment_bytes, 20 * CUA_MIB);
    assert_int_equal(config.release_after_ms, 5000);
    assert_int_equal(config.stack_depth, 32);
    assert_int_equal(cua_config_cap_bytes(&config, CUA_GIB), CUA_NEVER);
}

static void values_reach_their_fields(void **state)
{
    (void)state;
    cua_config config = parsed("max_split_size_mb:1.5G,cache:never,fill:poison,sync_on_free:event,"
                               "report:exit,release_after_ms:never,trace:on,stack_depth:0,"
                               "garbage_collection_threshold:.25,spill_to_host_mb:3");
    assert_int_equal(config.max_split_bytes, 1536 * CUA_MIB);
    assert_int_equal(config.cache, CUA_CACHE_NEVER);
    assert_int_equal(config.fill, CUA_FILL_POISON);
    assert_int_equal(config.sync_on_free, CUA_SYNC_EVENT);
    assert_int_equal(config.report, CUA_REPORT_EXIT);
    assert_int_equal(config.release_after_ms, CUA_NEVER);
    assert_true(config.trace && !config.cupti && !config.stack_depth);
    assert_true(config.garbage_collection_threshold == 0.25);
    assert_int_equal(config.spill_to_host_bytes, 3 * CUA_MIB);
    assert_true(cua_config_given(&config, "fill") && !cua_config_given(&config, "cupti"));
}

static void division_lists_fill_the_slots_as_pytorch_does(void **state)
{
    (void)state;
    const uint32_t expected[] = {8, 8, 8, 0, 0, 4, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2};
    cua_config config = parsed("roundup_power2_divisions:[4:8,32:4,>:2]");
    assert_memory_equal(config.roundup_power2_divisions.slots, expected, sizeof expected);
}

static void the_lower_cap_holds(void **state)
{
    (void)state;
    cua_config config = parsed("max_memory_mb:1024,per_process_memory_fraction:0.5");
    assert_int_equal(cua_config_cap_bytes(&config, CUA_GIB), CUA_GIB / 2);
    assert_int_equal(cua_config_cap_bytes(&config, 4 * CUA_GIB), CUA_GIB);
    config = parsed("per_process_memory_fraction:1.0");
    assert_int_equal(cua_config_cap_bytes(&config, CUA_GIB), CUA_NEVER);
}

static void a_bad_pair_costs_only_itself(void **state)
{
    (void)state;
    cua_config config;
    heard messages = {0};
    errno = EDOM;
    assert_false(cua_config_parse(&config,
                                  "stack_depth:4,stack_depth:99999999999999999999,backend:native,"
                                  "max_memory_mb:8,192,roundup_power2_divisions:[4:8,>:2,cupti:1",
                                  count_message, &messages));
    assert_int_equal(errno, EDOM);
    assert_int_equal(messages.errors, 3);
    assert_int_equal(messages.notes, 1);
    assert_string_equal(config.given, "stack_depth:4,backend:native,cupti:True");
    assert_int_equal(config.max_memory_bytes, 0);
}

static void the_longest_values_all_fit(void **state)
{
    (void)state;
    static const size_t longest_number = sizeof "2.2250738585072014e-308";
    size_t bytes = 1;
    for (size_t i = 0; i < CUA_OPTION_COUNT; i++) {
        cua_value_kind kind = cua_options[i].rule.kind;
        bytes += strlen(cua_options[i].key) + strlen(":,");
        bytes += kind == CUA_TEXT || kind == CUA_DIVISIONS ? CUA_VALUE_BYTES : longest_number;
    }
    assert_true(bytes <= CUA_GIVEN_BYTES);
}

static void no_host_memory_gives_the_defaults(void **state)
{
    (void)state;
    cua_config config;
    host_fault_arm(1, true);
    bool valid = cua_config_parse(&config, "stack_depth:4", NULL, NULL);
    host_fault_arm(0, false);
    assert_false(valid);
    assert_int_equal(config.stack_depth, 32);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_default_obeys_its_own_rule),
        cmocka_unit_test(values_reach_their_fields),
        cmocka_unit_test(division_lists_fill_the_slots_as_pytorch_does),
        cmocka_unit_test(the_lower_cap_holds),
        cmocka_unit_test(a_bad_pair_costs_only_itself),
        cmocka_unit_test(the_longest_values_all_fit),
        cmocka_unit_test(no_host_memory_gives_the_defaults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
