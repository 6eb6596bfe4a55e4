"""The operations that the benchmark plays, in the file format of drive.c."""

from __future__ import annotations

import lzma
import random
import struct
from dataclasses import dataclass
from pathlib import Path

FREE = -1
Operation = tuple[int, int, int]  # bytes, slot, call site or FREE


@dataclass(frozen=True)
class Workload:
    name: str
    path: Path
    timed_count: int
    peak_live_bytes: int


def save(path: Path, warm: list[Operation], timed: list[Operation]) -> Workload:
    live = peak = 0
    with path.open("wb") as file:
        slots = 1 + max(slot for _, slot, _ in warm + timed)
        file.write(struct.pack("QQQ", slots, len(warm), len(timed)))
        for size, slot, site in warm + timed:
            file.write(struct.pack("QIi", size, slot, site))
            live += -size if site == FREE else size
            peak = max(peak, live)
    return Workload(path.stem, path, len(timed), peak)


def from_trace(trace: Path, folder: Path) -> Workload:
    """The whole trace and then frees of what it leaves: once to warm up, and again to be timed."""
    operations: list[Operation] = []
    live: dict[str, tuple[int, int]] = {}
    spare_slots: list[int] = []
    sites: dict[int, int] = {}
    with lzma.open(trace, "rt") as lines:
        for words in map(str.split, lines):
            if words[:1] == ["a"]:
                size, slot = int(words[2]), spare_slots.pop() if spare_slots else len(live)
                live[words[1]] = size, slot
                operations.append((size, slot, sites.setdefault(size, len(sites))))
            elif words[:1] == ["f"]:
                size, slot = live.pop(words[1])
                spare_slots.append(slot)
                operations.append((size, slot, FREE))
    operations += [(size, slot, FREE) for size, slot in live.values()]
    return save(folder / f"{trace.name.split('.')[0]}.ops", operations, operations)


def random_sizes(live_blocks: int, timed_count: int, folder: Path) -> Workload:
    """Keeps `live_blocks` of 256 bytes to 64 KiB (log-uniform), and replaces them at random."""
    generator = random.Random(live_blocks)

    def any_size() -> int:
        return int(2 ** generator.uniform(8, 16))

    sizes = [any_size() for _ in range(live_blocks)]
    warm: list[Operation] = [(size, slot, slot) for slot, size in enumerate(sizes)]

    # Each change is undone later, so that a round can be repeated.
    changes = [(generator.randrange(live_blocks), any_size()) for _ in range(timed_count // 4)]
    undoing = [(slot, sizes[slot]) for slot, _ in changes]
    generator.shuffle(undoing)
    timed: list[Operation] = []
    for slot, size in changes + undoing:
        timed += [(sizes[slot], slot, FREE), (size, slot, slot)]
        sizes[slot] = size
    return save(folder / f"random-{live_blocks}-{timed_count}.ops", warm + timed, timed)
