#include "capture/python_layout.h"

#include <stdbool.h>

#include "base/macros.h"

static const cua_python_layout layouts[] = {
#include "capture/python_layouts.inc"
};

/* The type of types is its own type, which tells a free-threaded object header from a plain one. */
const cua_python_layout *cua_python_layout_find(int minor, const void *type_type,
                                                const void *code_type)
{
    for (const cua_python_layout *at = layouts; at < layouts + CUA_COUNT(layouts); at++)
        if (at->minor == minor && cua_python_pointer(type_type, at->object_type) == type_type &&
            cua_python_size(code_type, at->type_basic_size) == (size_t)at->code_basic_size)
            return at;
    return NULL;
}

/* The tables are read here, and not by PyCode_Addr2Line, because nothing promises that it can be
 * called without the GIL. Their formats are in CPython's Objects/lnotab_notes.txt and
 * InternalDocs/code_objects.md. */
typedef struct {
    const unsigned char *at, *end;
    int line;
} line_reader;

/* Pairs: bytes of code to move on, then lines to move on. */
static int line_in_3_9(line_reader *reader, int position)
{
    for (int start = 0; reader->end - reader->at >= 2;) {
        start += reader->at[0];
        reader->at += 2;
        if (start > position)
            break;
        reader->line += (signed char)reader->at[-1];
    }
    return reader->line;
}

/* Pairs: the length of a run of code, and how far its line is from the last. */
static int line_in_3_10(line_reader *reader, int position)
{
    enum {
        NO_LINE = 0x80
    };
    for (int end = 0; reader->end - reader->at >= 2;) {
        bool has_line = reader->at[1] != NO_LINE;
        end += reader->at[0];
        reader->line += has_line ? (signed char)reader->at[1] : 0;
        reader->at += 2;
        if (end > position)
            return has_line ? reader->line : 0;
    }
    return 0;
}

/* Six bits a byte, lowest first, with the sign in the lowest bit. */
static int read_signed(line_reader *reader)
{
    enum {
        MORE = 0x40
    };
    unsigned value = 0, byte = MORE;
    for (unsigned shift = 0; byte & MORE && shift < 32 && reader->at < reader->end; shift += 6) {
        byte = *reader->at++;
        value |= (byte & (MORE - 1)) << shift;
    }
    return value & 1 ? -(int)(value >> 1) : (int)(value >> 1);
}

/* Entries of any length. The first byte has its top bit set, a form, and a count of code units. */
static int line_since_3_11(line_reader *reader, int position)
{
    enum {
        ENTRY_START = 0x80,
        FORM_SAME_LINE = 10, /* the next two forms are one and two lines on */
        FORM_NO_COLUMNS = 13,
        FORM_NO_LINE = 15,
    };
    for (int end = 0; reader->at < reader->end;) {
        int first = *reader->at++, form = first >> 3 & 15;
        if (!(first & ENTRY_START))
            continue;
        if (form > FORM_SAME_LINE && form != FORM_NO_LINE)
            reader->line += form < FORM_NO_COLUMNS ? form - FORM_SAME_LINE : read_signed(reader);
        end += 2 * ((first & 7) + 1);
        if (end > position)
            return form == FORM_NO_LINE ? 0 : reader->line;
    }
    return 0;
}

int cua_python_line(int minor, const unsigned char *table, size_t table_bytes, int first_line,
                    int position, size_t *used_bytes)
{
    line_reader reader = {table, table + table_bytes, first_line};
    int line = minor == 9    ? line_in_3_9(&reader, position)
               : minor == 10 ? line_in_3_10(&reader, position)
                             : line_since_3_11(&reader, position);
    *used_bytes = (size_t)(reader.at - table);
    return line > 0 ? line : 0;
}
