"""Times `cualloc report` on large dumps and on a large job."""

from __future__ import annotations

import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from allocators import Bench
from made_dumps import large_dump
from table import Results, Target, table

FORMATS = ["text", "json", "html", "folded", "pytorch"]
BLOCKS, SITES = 100_000, 10_000
RANKS, RANK_BLOCKS, RANK_SITES = 1024, 2000, 200
REPEATS = 3

# Runs after the page's own script. Each action is timed up to the end of the layout that it causes.
PAGE_PROBE = """<script>
const timed = (action) => {
  const start = performance.now();
  action();
  document.body.offsetHeight;
  return performance.now() - start;
};
const ready = performance.now();
const controls = ["#sites th button", "#sites tbody tr", "#flame input",
  "#flame .switch :last-child", "#map .switch :last-child"];
const times = controls.map((control) => timed(() => find(control).click()));
times.push(timed(() => Object.assign(find("#sites input"), { value: "layer9" }).oninput()));
document.body.replaceChildren(`timings ${Math.round(ready)} ${Math.round(Math.max(...times))}`);
</script>"""


@dataclass(order=True)
class Cost:
    cpu_s: float
    wall_s: float
    resident_mib: int

    def __str__(self) -> str:
        return f"{self.wall_s:.2f} s ({self.cpu_s:.2f} s CPU, {self.resident_mib} MiB)"


def measure(cli: Path, path: Path, form: str) -> Cost:
    start = time.perf_counter()
    process = subprocess.Popen([cli, "report", path, "--format", form, "-o", os.devnull])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"cualloc report {path} --format {form} failed")
    wall_s = time.perf_counter() - start
    return Cost(usage.ru_utime + usage.ru_stime, wall_s, usage.ru_maxrss // 1024)


def measure_page(chromium: str, cli: Path, path: Path) -> str:
    page = path.with_suffix(".html")
    subprocess.run([cli, "report", path, "-o", page], check=True)
    with page.open("a") as file:
        file.write(PAGE_PROBE)
    command = [chromium, "--headless", "--dump-dom", f"--user-data-dir={page}.profile"]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []  # it has none for root
    dom = subprocess.run([*command, page.as_uri()], capture_output=True, text=True, check=True)
    timings = re.search(r"timings (\d+) (\d+)", dom.stdout)
    if not timings:
        sys.exit("the page's script failed")
    return f"opens in {timings[1]} ms, slowest click or search {timings[2]} ms"


def write_inputs(folder: Path) -> None:
    large_dump(BLOCKS, SITES).save(folder / "1x.json")
    large_dump(10 * BLOCKS, 10 * SITES).save(folder / "10x.json")
    dump = large_dump(RANK_BLOCKS, RANK_SITES)
    for rank in range(RANKS):
        dump.root.update(rank=rank, pid=1000 + rank, host=f"node{rank // 8}", epoch_ns=rank)
        dump.save(folder / f"job/cualloc-rank{rank}-oom1.json")


def at_scale(bench: Bench, results: Results) -> None:
    cli = bench.machine.build / "bin/cualloc"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In a process of its own: a child's peak memory starts from that of its parent.
        writer = multiprocessing.Process(target=write_inputs, args=[folder])
        writer.start()
        writer.join()

        def best(path: str, form: str) -> Cost:
            return min(measure(cli, folder / path, form) for _ in range(REPEATS))

        costs = {form: (best("1x.json", form), best("10x.json", form)) for form in FORMATS}
        rows = [[form, str(small), str(large)] for form, (small, large) in costs.items()]
        if chromium := shutil.which("chromium"):
            pages = [measure_page(chromium, cli, folder / path) for path in ("1x.json", "10x.json")]
            rows.append(["the page in Chromium", *pages])
        job = best("job", "text")

    results.add(
        "Reports",
        table(["Format", f"{BLOCKS:,} blocks, {SITES:,} sites", "Ten times that"], rows),
        f"{RANKS:,} ranks with {RANK_BLOCKS:,} blocks and {RANK_SITES} sites each: {job}.",
    )
    slowest = max(small.wall_s for small, _ in costs.values())
    results.targets.append(Target(f"Report of {BLOCKS:,} blocks: seconds", 2, slowest, 2))
