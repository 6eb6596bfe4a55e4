#include "support/unit.h"

#include <errno.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/json.h"
#include "base/log.h"
#include "base/map.h"
#include "base/ranges.h"
#include "base/units.h"

static void sizes_print_as_pytorch_prints_them(void **state)
{
    (void)state;
    assert_string_equal(CUA_SIZE(0), "0 bytes");
    assert_string_equal(CUA_SIZE(1024), "1024 bytes");
    assert_string_equal(CUA_SIZE(1152), "1.12 KiB");
    assert_string_equal(CUA_SIZE(CUA_GIB), "1024.00 MiB");
    assert_string_equal(CUA_SIZE(3 * CUA_GIB / 2), "1.50 GiB");
    assert_string_equal(CUA_SIZE(UINT64_MAX), "17179869184.00 GiB");
}

static void sizes_are_read_as_people_type_them(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {{"2G", 2 * CUA_GIB},
                {"1.5 gb", 3 * CUA_GIB / 2},
                {"512MiB", 512 * CUA_MIB},
                {"7", 7 * CUA_KIB},
                {"7 bytes", 7},
                {"8Gi", 8 * CUA_GIB}};
    static const char *const bad[] = {"", "G", "-1", "1,5G", "2X", "1.2.3", "99999999999T"};
    uint64_t bytes;
    for (size_t i = 0; i < CUA_COUNT(good); i++) {
        assert_true(cua_size_parse(good[i].text, CUA_KIB, &bytes));
        assert_int_equal(bytes, good[i].bytes);
    }
    for (size_t i = 0; i < CUA_COUNT(bad); i++)
        assert_false(cua_size_parse(bad[i], 1, &bytes));
}

static void map_and_ranges_agree_with_an_array(void **state)
{
    (void)state;
    enum {
        SLOTS = 500,
        SPACING = 4096
    };
    static cua_range nodes[SLOTS];
    bool present[SLOTS] = {0};
    cua_map map = {0};
    cua_ranges set = {0};
    uint64_t seed = 1;

    for (int step = 0; step < 50000; step++) {
        size_t i = unit_random(&seed) % SLOTS, next = i;
        uint64_t base = (i + 1) * SPACING;
        while (next < SLOTS && !present[next])
            next++;
        assert_ptr_equal(cua_map_get(&map, base), present[i] ? &nodes[i] : NULL);
        assert_ptr_equal(cua_ranges_find(&set, base + 99), present[i] ? &nodes[i] : NULL);
        assert_null(cua_ranges_find(&set, base + 100));
        assert_ptr_equal(cua_ranges_from(&set, base), next < SLOTS ? &nodes[next] : NULL);
        if (present[i]) {
            assert_ptr_equal(cua_map_take(&map, base), &nodes[i]);
            cua_ranges_remove(&set, &nodes[i]);
        } else {
            nodes[i] = (cua_range){.base = base, .bytes = 100};
            assert_true(cua_map_put(&map, base, &nodes[i]));
            cua_ranges_insert(&set, &nodes[i]);
        }
        present[i] = !present[i];
    }
    cua_map_destroy(&map);
}

static void arena_arrays_keep_their_items_as_they_grow(void **state)
{
    (void)state;
    cua_arena arena = {0};
    size_t *items = NULL;
    for (size_t count = 0; count < 50000; count++) {
        items = cua_arena_extend(&arena, items, count, sizeof *items);
        items[count] = count;
    }
    for (size_t i = 0; i < 50000; i++)
        assert_int_equal(items[i], i);
    assert_null(cua_arena_alloc(&arena, SIZE_MAX, 2));
    assert_true(arena.failed);
    cua_arena_destroy(&arena);
}

static void outside_text_stays_text(void **state)
{
    (void)state;
    const char *hostile = "\x1b[2J</script>\"\xff\xc3\xa9";
    cua_text out = {0};
    cua_text_quote(&out, hostile);
    assert_string_equal(out.data, "\\x1b[2J</script>\"\\xff\xc3\xa9");

    cua_text_clear(&out);
    cua_json json = {.out = &out};
    cua_json_array(&json, NULL);
    cua_json_string(&json, NULL, hostile);
    cua_json_real(&json, NULL, -1.5);
    cua_json_end_array(&json);
    assert_string_equal(out.data, "[\"\\u001b[2J\\u003c/script>\\\"\\\\xff\xc3\xa9\",-1.500000]");
    cua_text_destroy(&out);
}

static void text_remembers_that_host_memory_ran_out(void **state)
{
    (void)state;
    cua_text out = {0};
    host_fault_arm(1, false);
    cua_text_puts(&out, "lost");
    cua_text_puts(&out, "dropped too");
    host_fault_arm(0, false);
    assert_true(out.failed);
    assert_string_equal(cua_text_string(&out), "");
}

static void writing_to_a_closed_pipe_raises_no_signal(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    close(ends[0]);
    assert_false(cua_write_all(ends[1], "x", 1));
    assert_int_equal(errno, EPIPE);
    close(ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_print_as_pytorch_prints_them),
        cmocka_unit_test(sizes_are_read_as_people_type_them),
        cmocka_unit_test(map_and_ranges_agree_with_an_array),
        cmocka_unit_test(arena_arrays_keep_their_items_as_they_grow),
        cmocka_unit_test(outside_text_stays_text),
        cmocka_unit_test(text_remembers_that_host_memory_ran_out),
        cmocka_unit_test(writing_to_a_closed_pipe_raises_no_signal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
