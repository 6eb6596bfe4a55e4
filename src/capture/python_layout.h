/* python_layout.h: where each version of CPython keeps what a stack needs. */
#pragma once

#include <stddef.h>

/* Offsets in bytes, but for those that say otherwise; -1 where a version has no such field. */
typedef struct {
    int minor;
    int object_type, object_size, type_basic_size;
    int thread_id, thread_frame, cframe_frame;
    int frame_back, frame_code, frame_position, frame_locals, frame_owner;
    int first_internal_owner; /* frames with this owner or a later one run no Python code */
    int code_basic_size;      /* from 3.11 on, instructions follow at this offset */
    int code_file, code_name, code_first_line, code_lines, code_version;
    int bytes_data;
    int string_length, string_state, string_ascii_data, string_wide_data;
    int string_kind_bit, string_compact_bit, string_ascii_bit;
} cua_python_layout;

/* The layout of Python 3.`minor` that agrees with its PyType_Type and PyCode_Type, or NULL. */
const cua_python_layout *cua_python_layout_find(int minor, const void *type_type,
                                                const void *code_type);

/* The source line of the instruction `position` bytes into a code object with this line table, or
 * 0 if it has none. Stores in *used_bytes how much of the table decided that. */
int cua_python_line(int minor, const unsigned char *table, size_t table_bytes, int first_line,
                    int position, size_t *used_bytes);

static inline const char *cua_python_pointer(const void *object, int offset)
{
    return *(const char *const *)((const char *)object + offset);
}

static inline size_t cua_python_size(const void *object, int offset)
{
    return *(const size_t *)((const char *)object + offset);
}

static inline int cua_python_int(const void *object, int offset)
{
    return *(const int *)((const char *)object + offset);
}
