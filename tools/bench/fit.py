"""How much of a simulated device each allocator needs for each trace."""

from __future__ import annotations

import csv
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import geometric_mean, mean

from allocators import TRACES, Allocator, Bench, Machine
from table import Results, Target, cell, table
from workloads import Workload

PRECISION = 0.0001  # of the smallest device, as a share of the peak


@dataclass(frozen=True)
class Fit:
    """Sizes are over the trace's peak of live bytes."""

    smallest_device: float
    reserved: float
    driver_calls: int
    hit_rate: float


def fit_of(machine: Machine, allocator: Allocator, trace: Workload) -> Fit:
    roomy = machine.play(allocator, trace, rounds=0)
    if not roomy:
        raise SystemExit(f"{allocator.name} ran out of memory on the large device")
    reserved = roomy["peak_reserved_bytes"] / trace.peak_live_bytes

    def completes(ratio: float) -> bool:
        device = machine.sized(int(ratio * trace.peak_live_bytes))
        return device.play(allocator, trace, rounds=0) is not None

    # A larger device can fail where a smaller one did not, so the search starts from below.
    low, step = 1.0, 0.002
    while not completes(low + step):
        low, step = low + step, step * 1.5
    high = low + step
    while high - low > PRECISION:
        middle = (low + high) / 2
        low, high = (low, middle) if completes(middle) else (middle, high)
    calls = roomy["malloc_calls"] + roomy["map_calls"]
    return Fit(high, reserved, calls, 1 - calls / (trace.timed_count / 2))


def uncached_needs() -> dict[str, float]:
    with (TRACES / "peers.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["peer"] == "direct"]
    return {row["trace"]: float(row["min_capacity_over_live"]) for row in rows}


def add_targets(results: Results, names: list[str], fits: dict[str, list[Fit]]) -> None:
    segments, pages = fits["cualloc"], fits["cualloc pages"]
    uncached = uncached_needs()
    excess = max(fit.smallest_device - uncached[name] for name, fit in zip(names, segments))
    misses = 1 - mean(fit.hit_rate for fit in segments)
    devices = [fit.smallest_device for fit in pages]
    maps = max(
        ours.driver_calls / theirs.driver_calls
        for ours, theirs in zip(pages, fits["PyTorch expandable"])
    )
    results.targets += [
        Target("cualloc: smallest device beyond no cache at all, worst trace", 0.02, excess, 4),
        Target("cualloc: peak reserved, worst trace", 1.3, max(f.reserved for f in segments), 3),
        Target("cualloc: share of requests that need the driver, mean", 0.05, misses, 3),
        Target("cualloc pages: smallest device, worst trace", 1.01, max(devices), 4),
        Target("cualloc pages: smallest device, geometric mean", 1.004, geometric_mean(devices), 4),
        Target(
            "cualloc pages: peak reserved, worst trace", 1.08, max(f.reserved for f in pages), 3
        ),
        Target("cualloc pages: map calls over PyTorch's, worst trace", 3, maps, 2),
    ]


def on_traces(bench: Bench, results: Results) -> None:
    names = [trace.name for trace in bench.traces]
    with ThreadPoolExecutor(bench.cores) as pool:
        jobs = {
            name: [pool.submit(fit_of, bench.machine, allocator, trace) for trace in bench.traces]
            for name, allocator in bench.allocators.items()
            if name != "cualloc with sites"  # call sites change no placement
        }
    fits = {name: [job.result() for job in row] for name, row in jobs.items()}

    def add(title: str, figure: Callable[[Fit], float], decimals: int) -> None:
        rows = [[name, *(cell(figure(f), decimals) for f in row)] for name, row in fits.items()]
        results.add(title, table(["Allocator", *names], rows))

    add("Smallest device over peak live bytes", lambda fit: fit.smallest_device, 4)
    add("Peak reserved over peak live bytes, on a large device", lambda fit: fit.reserved, 3)
    add("Driver allocations and mappings, on a large device", lambda fit: fit.driver_calls, 0)
    add_targets(results, names, fits)
    results.panels["Extra GPU memory needed, worst trace (%)"] = {
        name: 100 * (max(fit.smallest_device for fit in row) - 1) for name, row in fits.items()
    }
    results.panels["Reserved beyond live, worst trace (%)"] = {
        name: 100 * (max(fit.reserved for fit in row) - 1) for name, row in fits.items()
    }
