#include "config/scan.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define BLANKS " \t"
#define BREAKS ",;\r\n"
#define ASSIGNS ":="

static const char *ascii_form(uint32_t code)
{
    switch (code) {
    case '"':
    case '\'':
    case '`':
    case 0x2018: /* curly quotation marks */
    case 0x2019:
    case 0x201c:
    case 0x201d:
    case 0x200b: /* zero-width space */
    case 0xfeff: /* byte order mark */
        return "";
    case 0x00a0: /* no-break space */
    case 0x3000: /* ideographic space */
        return " ";
    case 0xff0c: /* full-width punctuation */
    case 0xff1b:
        return ",";
    case 0xff1a:
        return ":";
    default:
        return NULL;
    }
}

void cua_scan_tidy(const char *string, cua_text *out)
{
    while (*string) {
        uint32_t code;
        size_t length = cua_utf8_decode(string, &code);
        const char *form = length ? ascii_form(code) : NULL;
        length += !length;
        cua_text_add(out, form ? form : string, form ? strlen(form) : length);
        string += length;
    }
}

static bool is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

static size_t key_length(const char *at)
{
    return strcspn(at, BLANKS BREAKS ASSIGNS);
}

/* If a word and then ':' or '=' stand at `at`, returns what follows them. */
static const char *after_assignment(const char *at)
{
    at += key_length(at);
    at += strspn(at, BLANKS);
    return is_one_of(*at, ASSIGNS) ? at + 1 : NULL;
}

/* Steps over separators, and over the "export PYTORCH_CUDA_ALLOC_CONF=" of a pasted shell line. */
static const char *skip_preamble(const char *at)
{
    static const char command[] = "export ", suffix[] = "ALLOC_CONF";
    const size_t suffix_length = sizeof suffix - 1;
    for (;;) {
        at += strspn(at, BLANKS BREAKS);
        size_t length = key_length(at);
        const char *rest = after_assignment(at);
        if (!strncmp(at, command, sizeof command - 1))
            at += length;
        else if (rest && length >= suffix_length &&
                 !strncasecmp(at + length - suffix_length, suffix, suffix_length))
            at = rest;
        else
            return at;
    }
}

static bool starts_pair(const char *at)
{
    return isalpha((unsigned char)*at) && (after_assignment(at) || memchr(at, '_', key_length(at)));
}

static const char *value_end(const char *at)
{
    const char *list = at + strspn(at, BLANKS);
    if (*list == '[') {
        const char *close = list + 1 + strcspn(list + 1, "[]");
        at = *close == ']' ? close : at;
    }
    while (*at) {
        size_t blanks = strspn(at, BLANKS);
        if (blanks && starts_pair(at + blanks))
            break;
        /* "8,192" and "0,7" are kept whole and refused: their first halves would be obeyed. */
        if (is_one_of(*at, BREAKS) && !(*at == ',' && is_one_of(at[1], "0123456789>")))
            break;
        at += blanks ? blanks : 1;
    }
    return at;
}

bool cua_scan_pair(const char **cursor, cua_pair *pair)
{
    const char *at = skip_preamble(*cursor);
    if (!*at)
        return false;
    *pair = (cua_pair){0};

    size_t length = key_length(at);
    for (size_t i = 0; i < length && i < sizeof pair->key - 1; i++)
        pair->key[i] = (char)(at[i] == '-' ? '_' : tolower((unsigned char)at[i]));

    const char *value = after_assignment(at);
    *cursor = value_end(value ? value : at + length);
    for (size_t kept = 0; value && value < *cursor && !pair->too_long; value++) {
        if (isspace((unsigned char)*value))
            continue;
        pair->too_long = kept == sizeof pair->value - 1;
        if (!pair->too_long)
            pair->value[kept++] = *value;
    }
    return true;
}
