#include "config/value.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/units.h"
#include "config/spelling.h"

/* Far beyond any device or wait, and small enough that arithmetic on a setting cannot overflow. */
#define MOST_MEBIBYTES (UINT64_C(1) << 32)
#define MOST_MILLISECONDS (UINT64_C(1) << 40)

enum {
    MOST_DIVISIONS = 1 << 20,
    DOUBLE_DIGITS = 17,
};

CUA_PRINTF(2, 3) static bool add_canonical(cua_value *value, const char *format, ...)
{
    size_t used = strlen(value->canonical);
    va_list args;
    va_start(args, format);
    vsnprintf(value->canonical + used, sizeof value->canonical - used, format, args);
    va_end(args);
    return true;
}

/* Reads digits and steps past them. A number too large for 64 bits becomes the largest. */
static bool take_number(const char **text, uint64_t *number)
{
    if (!isdigit((unsigned char)**text))
        return false;
    char *end;
    *number = strtoull(*text, &end, 10);
    *text = end;
    return true;
}

static bool take_char(const char **text, char expected)
{
    bool found = **text == expected;
    *text += found;
    return found;
}

static bool parse_switch(const char *text, cua_value *value)
{
    const char *word;
    int place = cua_word_find("false|true|0|1|no|yes|off|on", text, &word);
    value->field.on = place % 2 == 1;
    return place >= 0 && add_canonical(value, "%s", value->field.on ? "True" : "False");
}

static bool parse_number(const cua_value_rule *rule, const char *text, cua_value *value)
{
    return take_number(&text, &value->field.number) && !*text &&
           value->field.number <= rule->most &&
           add_canonical(value, "%" PRIu64, value->field.number);
}

static bool parse_mebibytes(const cua_value_rule *rule, const char *text, cua_value *value)
{
    if (!cua_size_parse(text, CUA_MIB, &value->field.number) || value->field.number % CUA_MIB)
        return false;
    uint64_t mebibytes = value->field.number / CUA_MIB;
    return mebibytes >= rule->least && mebibytes <= MOST_MEBIBYTES &&
           add_canonical(value, "%" PRIu64, mebibytes);
}

static bool parse_milliseconds(const char *text, cua_value *value)
{
    if (!take_number(&text, &value->field.number) || value->field.number > MOST_MILLISECONDS)
        return false;
    if (!strcasecmp(text, "s"))
        value->field.number *= CUA_NS_PER_S / CUA_NS_PER_MS;
    else if (*text && strcasecmp(text, "ms") != 0)
        return false;
    return value->field.number <= MOST_MILLISECONDS &&
           add_canonical(value, "%" PRIu64, value->field.number);
}

static bool parse_fraction(const char *text, bool allows_one, cua_value *value)
{
    char *end;
    double fraction = value->field.fraction = strtod(text, &end);
    if (*end || !(fraction > 0 && (fraction < 1 || (allows_one && fraction == 1))))
        return false;
    for (int digits = 1; digits <= DOUBLE_DIGITS; digits++) {
        snprintf(value->canonical, sizeof value->canonical, "%.*g", digits, fraction);
        if (strtod(value->canonical, NULL) == fraction)
            break;
    }
    return true;
}

static bool take_power_of_two(const char **text, uint64_t *number)
{
    return take_number(text, number) && *number <= MOST_DIVISIONS && !(*number & (*number - 1));
}

static void fill_slots(cua_divisions *divisions, size_t from, size_t to, uint64_t count)
{
    for (size_t slot = from; slot < to; slot++)
        divisions->slots[slot] = (uint32_t)count;
}

static bool parse_division_list(const char *text, cua_value *value)
{
    cua_divisions *divisions = &value->field.divisions;
    const size_t slot_count = CUA_COUNT(divisions->slots);
    size_t after_last = 0;

    add_canonical(value, "[");
    for (bool first = true; !take_char(&text, ']'); first = false) {
        if (!first && !take_char(&text, ','))
            return false;
        uint64_t mebibytes = 0, count;
        if (!take_char(&text, '>') && (!take_power_of_two(&text, &mebibytes) || !mebibytes))
            return false;
        if ((!take_char(&text, ':') && !take_char(&text, '=')) || !take_power_of_two(&text, &count))
            return false;
        add_canonical(value, "%s", first ? "" : ",");
        if (mebibytes) {
            size_t slot = cua_min((uint64_t)__builtin_ctzll(mebibytes), slot_count - 1);
            fill_slots(divisions, after_last ? slot : 0, slot + 1, count);
            after_last = slot + 1;
            add_canonical(value, "%" PRIu64 ":%" PRIu64, mebibytes, count);
        } else {
            fill_slots(divisions, after_last, slot_count, count);
            add_canonical(value, ">:%" PRIu64, count);
        }
    }
    return !*text && add_canonical(value, "]");
}

static bool parse_divisions(const char *text, cua_value *value)
{
    if (take_char(&text, '['))
        return parse_division_list(text, value);
    uint64_t count;
    if (!take_power_of_two(&text, &count) || !count || *text)
        return false;
    fill_slots(&value->field.divisions, 0, CUA_COUNT(value->field.divisions.slots), count);
    return add_canonical(value, "%" PRIu64, count);
}

/* One plain word or one list of them, so that the canonical string parses back to the same. */
static bool parse_text(const char *text, cua_value *value)
{
    const char *at = text;
    bool list = take_char(&at, '[');
    while (isalnum((unsigned char)*at) || (*at && strchr(list ? "._-:,>" : "._-", *at)))
        at++;
    return at > text && (!list || take_char(&at, ']')) && !*at && add_canonical(value, "%s", text);
}

bool cua_value_parse(const cua_value_rule *rule, const char *text, cua_value *value)
{
    memset(value, 0, sizeof *value);
    const char *word;
    int place = cua_word_find(rule->words, text, &word);
    if (place >= 0) {
        if (rule->kind == CUA_MILLISECONDS)
            value->field.number = CUA_NEVER;
        else
            value->field.choice = (unsigned)place;
        return add_canonical(value, "%.*s", (int)strlen(text), word);
    }
    switch (rule->kind) {
    case CUA_SWITCH:
        return parse_switch(text, value);
    case CUA_NUMBER:
        return parse_number(rule, text, value);
    case CUA_MEBIBYTES:
        return parse_mebibytes(rule, text, value);
    case CUA_MILLISECONDS:
        return parse_milliseconds(text, value);
    case CUA_FRACTION:
    case CUA_OPEN_FRACTION:
        return parse_fraction(text, rule->kind == CUA_FRACTION, value);
    case CUA_DIVISIONS:
        return parse_divisions(text, value);
    case CUA_TEXT:
        return parse_text(text, value);
    case CUA_CHOICE:
        break;
    }
    return false;
}

void cua_value_describe(const cua_value_rule *rule, cua_text *out)
{
    static const char *const kinds[] = {
        [CUA_SWITCH] = "True or False",
        [CUA_CHOICE] = "",
        [CUA_NUMBER] = "a whole number",
        [CUA_MEBIBYTES] = "a whole number of MiB",
        [CUA_MILLISECONDS] = "a whole number of milliseconds",
        [CUA_FRACTION] = "a fraction such as 0.8, above 0 and up to 1",
        [CUA_OPEN_FRACTION] = "a fraction such as 0.8, above 0 and below 1",
        [CUA_DIVISIONS] = "a power of two, a list of them such as [64:8,512:4,>:2]",
        [CUA_TEXT] = "a word, a number or a list in [ ]",
    };
    cua_text_puts(out, kinds[rule->kind]);
    if (rule->least)
        cua_text_printf(out, " from %" PRIu64, rule->least);
    if (rule->most)
        cua_text_printf(out, " up to %" PRIu64, rule->most);

    bool first = rule->kind == CUA_CHOICE;
    for (const char *word = rule->words; word && *word; first = false) {
        size_t length = strcspn(word, "|");
        const char *before = rule->kind != CUA_CHOICE ? ", or " : word[length] ? ", " : " or ";
        cua_text_printf(out, "%s%.*s", first ? "" : before, (int)length, word);
        word += length + (word[length] == '|');
    }
}
