"""The command line with real PyTorch: its viewer, its snapshots and its launcher."""

import json
import re

from harness import SANITIZER_RUNTIME

SANITIZED = {"preload": SANITIZER_RUNTIME}

SCRIPT = """\
import os, torch
torch.cuda.memory._record_memory_history(stacks="python")
rank = int(os.environ.get("RANK", 0))
kept = torch.empty(100 << 20 + rank, dtype=torch.uint8, device="cuda")
small = [torch.empty(1000, device="cuda") for _ in range(9)]
del small[::2]
try:
    torch.empty(990 << 20, dtype=torch.uint8, device="cuda")
except torch.cuda.OutOfMemoryError:
    torch.cuda.memory._dump_snapshot(f"own{rank}.pickle")
print(torch.cuda.memory_allocated(), torch.cuda.memory_reserved())
"""


def test_pytorchs_viewer_reads_our_pickle_and_we_read_its_own(cli, run, torch_python, tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    job = cli("run", "--sim=1G", "--", torch_python, "job.py", **SANITIZED)
    [dump] = tmp_path.glob("*oom1.json")
    cli("report", dump, "--format", "pytorch", "-o", "ours.pickle")

    def view(action, path, *options):
        return run(torch_python, "-m", "torch.cuda._memory_viz", action, path, *options).stdout

    def sums(path):
        return re.findall(r"^total_\w+: .*", view("stats", path), re.M)

    assert sums("ours.pickle") == sums("own0.pickle") != []
    assert "OutOfMemoryError # 990.0MiB requested" in view("trace", "ours.pickle")
    view("segment_plot", "ours.pickle", "-o", "plot.html")
    assert (tmp_path / "plot.html").stat().st_size

    [device] = json.loads(cli("report", "own0.pickle", "--format", "json").stdout)["devices"]
    assert job.stdout.split() == [str(device["allocated_bytes"]), str(device["reserved_bytes"])]
    assert re.search(r"Failed request +job.py:8 ", cli("report", "own0.pickle").stdout)


def test_the_summary_folds_torchruns_ranks(cli, torch_python, tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    torchrun = [torch_python, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    result = cli(
        "run", "--sim=1G", "--", *torchrun, "--local-addr=127.0.0.1", "job.py", **SANITIZED
    )
    assert re.search(r"summary of 2 processes.*\n +highest peak +200\..*rank 1", result.stderr)
