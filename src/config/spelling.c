#include "config/spelling.h"

#include <string.h>
#include <strings.h>

#include "base/macros.h"
#include "base/units.h"

size_t cua_edit_distance(const char *typed, const char *name)
{
    size_t row[64];
    size_t typed_length = strnlen(typed, CUA_COUNT(row) - 1);
    size_t name_length = strnlen(name, CUA_COUNT(row) - 1);

    for (size_t j = 0; j <= name_length; j++)
        row[j] = j;
    for (size_t i = 1; i <= typed_length; i++) {
        size_t diagonal = row[0];
        row[0] = i;
        for (size_t j = 1; j <= name_length; j++) {
            size_t changed = diagonal + (typed[i - 1] != name[j - 1]);
            diagonal = row[j];
            row[j] = cua_min(changed, cua_min(row[j], row[j - 1]) + 1);
        }
    }
    return row[name_length];
}

int cua_word_find(const char *words, const char *text, const char **found)
{
    for (int place = 0; words && *words; place++) {
        size_t length = strcspn(words, "|");
        if (strlen(text) == length && !strncasecmp(words, text, length)) {
            *found = words;
            return place;
        }
        words += length + (words[length] == '|');
    }
    return -1;
}
