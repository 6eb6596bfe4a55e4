"""Runs cualloc and its peers side by side, and prints the results as Markdown."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

import chart
import fit
import reports
import speed
import tensors
from allocators import Bench, Machine, torch_home
from table import Results

DOCS = Path(__file__).resolve().parents[2] / "docs"
RESULTS_HEADING = "\n## Results\n"
LARGE_DEVICE_BYTES = 1 << 40

PARTS: dict[str, Callable[[Bench, Results], None]] = {
    "speed": speed.on_traces,
    "blocks": speed.with_many_blocks,
    "threads": speed.on_threads,
    "fit": fit.on_traces,
    "tensors": tensors.watched,
    "reports": reports.at_scale,
}


def provenance(bench: Bench) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else os.uname().machine
    device = "the **simulated** GPU" if bench.machine.simulated else "a real GPU"
    version = torch_home().name.removeprefix("torch-")
    return f"Measured on {device}, with {bench.cores} cores of {processor} and PyTorch {version}."


def publish(text: str, results: Results) -> None:
    page = DOCS / "benchmarks.md"
    method = page.read_text().partition(RESULTS_HEADING)[0]
    page.write_text(f"{method}{RESULTS_HEADING}\n{text}\n")
    chart.draw(results.panels, DOCS / "benchmarks.png")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/bench.sh", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (all)")
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--gpu", action="store_true", help="time on GPU 0, not on the simulator")
    place.add_argument("--publish", action="store_true", help="rewrite the results in docs/")
    options = parser.parse_args()
    available = [name for name in PARTS if not (options.gpu and name == "fit")]
    if set(options.parts) - set(available):
        parser.error(f"the parts are {', '.join(available)}")
    if options.parts and options.publish:
        parser.error("--publish needs all the parts")

    build = Path(os.environ["CUALLOC_BUILD"])
    bench = Bench(Machine(build, None if options.gpu else LARGE_DEVICE_BYTES))
    results = Results()
    for name in options.parts or available:
        print(f"== Measuring {name}", file=sys.stderr)
        PARTS[name](bench, results)
    text = f"{provenance(bench)}\n\n{results.markdown()}"
    print(text)
    if options.publish:
        publish(text, results)


if __name__ == "__main__":
    main()
