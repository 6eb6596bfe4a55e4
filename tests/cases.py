"""Reads the tables in tests/data/cases."""

import gzip
import re
from pathlib import Path

ESCAPES = {"\\": "\\", "n": "\n", "r": "\r", "t": "\t"}


def decode(field):
    return re.sub(r"\\(x..|.)", lambda m: ESCAPES.get(m[1]) or chr(int(m[1][1:], 16)), field)


def read_table(name):
    """The rows of NAME.tsv.gz, the header first, with their escapes decoded."""
    data = (Path(__file__).parent / f"data/cases/{name}.tsv.gz").read_bytes()
    lines = gzip.decompress(data).decode().rstrip("\n").split("\n")
    return [[decode(field) for field in line.split("\t")] for line in lines]
