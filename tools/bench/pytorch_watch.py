#!/usr/bin/env python3
"""Times what watching adds to one PyTorch tensor, and prints a table in Markdown.

Run it with a Python that has a CUDA build of PyTorch. The processes take turns, and each figure is
the CPU time of its best round, so that a busy machine favours none of them.
"""

from __future__ import annotations

import argparse
import importlib
import os
import subprocess
import sys
import time
from pathlib import Path

FRAMES = 16
TENSORS = 2000
ROUNDS = 200
SIMULATOR = "lib/cualloc/sim/libcualloc_sim.so"


def work(history: bool) -> None:
    """For each line of input, prints the nanoseconds to make and drop one tensor."""
    torch = importlib.import_module("torch")
    like = torch.empty(256, device="cuda")
    if history:
        torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)

    def nested(frames: int) -> float:
        if frames > 1:
            return nested(frames - 1)
        start = time.thread_time_ns()
        for _ in range(TENSORS):
            torch.empty_like(like)
        return (time.thread_time_ns() - start) / TENSORS

    for _ in sys.stdin:
        print(nested(FRAMES - 3), flush=True)  # this, main and the module are frames too


def start(preload: list[Path], kind: str) -> subprocess.Popen[str]:
    env = {**os.environ, "LD_PRELOAD": ":".join(map(str, preload))}
    command = [sys.executable, __file__, "--work", kind]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True)


def take_turn(worker: subprocess.Popen[str]) -> float:
    assert worker.stdin and worker.stdout
    print(file=worker.stdin, flush=True)
    return float(
        worker.stdout.readline() or sys.exit("PyTorch did not run; with no GPU, add --sim")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[2] / "build")
    parser.add_argument("--sim", action="store_true", help="use the simulated GPU")
    parser.add_argument("--work", choices=["plain", "history"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        work(options.work == "history")
        return

    build = options.build.resolve()
    device = [build / SIMULATOR] if options.sim else []
    workers = {
        "None": start(device, "plain"),
        "cualloc": start([build / "lib/libcualloc.so", *device], "plain"),
        '`_record_memory_history(stacks="python")`': start(device, "history"),
    }
    rounds = [[take_turn(worker) for worker in workers.values()] for _ in range(ROUNDS)]
    best = [min(times) / 1000 for times in zip(*rounds)]
    print("| Watcher | One tensor, made and dropped | Added |\n| --- | --- | --- |")
    for (name, worker), micros in zip(workers.items(), best):
        worker.communicate()
        print(f"| {name} | {micros:.2f} µs | {micros - best[0]:.2f} µs |")


if __name__ == "__main__":
    main()
