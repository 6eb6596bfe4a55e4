"""What watching PyTorch adds to each tensor."""

from __future__ import annotations

import subprocess
from pathlib import Path

from allocators import Bench, torch_home
from table import Results, Target, cell, table

REPEATS = 3


def watched(bench: Bench, results: Results) -> None:
    def nanoseconds(preloaded: bool, *arguments: str) -> float:
        command = [torch_home() / "bin/python", Path(__file__).with_name("tensor_loop.py")]
        env = bench.machine.environment({}, preloaded)
        return float(subprocess.check_output([*command, *arguments], env=env))

    runs = [
        (nanoseconds(False), nanoseconds(True), nanoseconds(False, "history"))
        for _ in range(REPEATS)
    ]
    plain, ours, theirs = map(min, zip(*runs))
    rows = [
        ["Nobody", cell(plain), ""],
        ["cualloc, with Python lines", cell(ours), cell(ours - plain)],
        ['`_record_memory_history(stacks="python")`', cell(theirs), cell(theirs - plain)],
    ]
    results.add("Watching PyTorch", table(["Watcher", "Nanoseconds per tensor", "Added"], rows))
    results.targets += [
        Target("Watching PyTorch: microseconds added per tensor", 2, (ours - plain) / 1000, 2),
        Target("The same over PyTorch's own history", 1, (ours - plain) / (theirs - plain), 2),
    ]
