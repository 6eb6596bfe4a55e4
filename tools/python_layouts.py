#!/usr/bin/env python3
"""Prints src/capture/python_layouts.inc from the headers of the given CPython interpreters.

    tools/python_layouts.py PYTHON... > src/capture/python_layouts.inc

Name one interpreter for each version to be supported, and each free-threaded build as well.
"""

import argparse
import subprocess
import tempfile
import textwrap
from pathlib import Path

PREAMBLE = """\
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif
#define STATE_BIT(field) ({                                                  \\
    PyASCIIObject text = {.state.field = 1};                                 \\
    __builtin_ctz(*(unsigned *)&text.state);                                 \\
})
"""

# Each field of cua_python_layout, as a C expression from each minor version on.
FIELDS: dict[str, dict[int, str]] = {
    "minor": {9: "PY_MINOR_VERSION"},
    "object_type": {9: "offsetof(PyObject, ob_type)"},
    "object_size": {9: "offsetof(PyVarObject, ob_size)"},
    "type_basic_size": {9: "offsetof(PyTypeObject, tp_basicsize)"},
    "thread_id": {9: "offsetof(PyThreadState, thread_id)"},
    "thread_frame": {
        9: "offsetof(PyThreadState, frame)",
        11: "offsetof(PyThreadState, cframe)",
        13: "offsetof(PyThreadState, current_frame)",
    },
    "cframe_frame": {9: "-1", 11: "offsetof(_PyCFrame, current_frame)", 13: "-1"},
    "frame_back": {
        9: "offsetof(PyFrameObject, f_back)",
        11: "offsetof(_PyInterpreterFrame, previous)",
    },
    "frame_code": {
        9: "offsetof(PyFrameObject, f_code)",
        11: "offsetof(_PyInterpreterFrame, f_code)",
        13: "offsetof(_PyInterpreterFrame, f_executable)",
    },
    "frame_position": {
        9: "offsetof(PyFrameObject, f_lasti)",
        11: "offsetof(_PyInterpreterFrame, prev_instr)",
        12: "-1",
    },
    "frame_locals": {
        9: "offsetof(PyFrameObject, f_localsplus)",
        11: "offsetof(_PyInterpreterFrame, localsplus)",
    },
    "frame_owner": {9: "-1", 12: "offsetof(_PyInterpreterFrame, owner)"},
    "first_internal_owner": {
        9: "-1",
        12: "FRAME_OWNED_BY_CSTACK",
        14: "FRAME_OWNED_BY_INTERPRETER",
    },
    "code_basic_size": {9: "sizeof(PyCodeObject)", 11: "offsetof(PyCodeObject, co_code_adaptive)"},
    "code_file": {9: "offsetof(PyCodeObject, co_filename)"},
    "code_name": {9: "offsetof(PyCodeObject, co_name)"},
    "code_first_line": {9: "offsetof(PyCodeObject, co_firstlineno)"},
    "code_lines": {
        9: "offsetof(PyCodeObject, co_lnotab)",
        10: "offsetof(PyCodeObject, co_linetable)",
    },
    "code_version": {9: "-1", 12: "offsetof(PyCodeObject, co_version)"},
    "bytes_data": {9: "offsetof(PyBytesObject, ob_sval)"},
    "string_length": {9: "offsetof(PyASCIIObject, length)"},
    "string_state": {9: "offsetof(PyASCIIObject, state)"},
    "string_kind_bit": {9: "STATE_BIT(kind)"},
    "string_compact_bit": {9: "STATE_BIT(compact)"},
    "string_ascii_bit": {9: "STATE_BIT(ascii)"},
    "string_ascii_data": {9: "sizeof(PyASCIIObject)"},
    "string_wide_data": {9: "sizeof(PyCompactUnicodeObject)"},
}

DESCRIBE = (
    "import sys, sysconfig; print(sys.version_info[1]); print(sys.abiflags or '-');"
    "print(sysconfig.get_paths()['include'])"
)


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def measure(python: str) -> tuple[int, str, list[str]]:
    """Returns the interpreter's minor version, its ABI flags and its field initialisers."""
    version, flags, include = output_of(python, "-c", DESCRIBE).splitlines()
    minor = int(version)
    prints = [
        f'printf(".{name}=%d,\\n", (int)({since[max(v for v in since if v <= minor)]}));'
        for name, since in FIELDS.items()
    ]
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "layout.c"), Path(folder, "layout")
        source.write_text(PREAMBLE + "int main(void) {\n" + "\n".join(prints) + "\n}\n")
        output_of("cc", "-I", include, source, "-o", program)
        return minor, flags.strip("-"), output_of(program).split()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pythons", nargs="+", metavar="PYTHON")
    layouts = sorted(measure(python) for python in parser.parse_args().pythons)
    print("/* Made by tools/python_layouts.py: the rows of the table in python_layout.c. */")
    for minor, flags, fields in layouts:
        print(f"/* 3.{minor}{flags} */")
        row = "{" + " ".join(fields).rstrip(",") + "},"
        print(textwrap.fill(row, width=100, subsequent_indent=" "))


if __name__ == "__main__":
    main()
