"""Call sites of PyTorch's backward threads, and PyTorch under the CUPTI module."""

import json
from pathlib import Path

import pytest

from harness import SANITIZER_RUNTIME

MIB = 1 << 20


def holders(dump):
    """Maps the MiB that each site held at most to its first frame that is not a library's."""
    found = {}
    for site in dump["devices"][0]["sites"]:
        frames = (dump["frames"][number] for number in site["stack"])
        frame = next(frame for frame in frames if not frame["library"])
        place = f"{Path(frame['file']).name}:{frame['line']} in " if frame["line"] else ""
        found.setdefault(site["own_peak_bytes"] / MIB, []).append(place + frame["function"])
    return found


def test_gradients_are_named_by_their_operation_and_never_by_an_earlier_pass(job):
    ended = job("backward")
    found = holders(ended.load("out/*exit.json"))
    assert f"{ended.line('implicit')} backward of MulBackward0" in found[4]
    assert "backward of ExpBackward0" in found[8]
    assert f"{ended.line('custom')} backward" in found[12]


def test_what_checkpointing_recomputes_is_named_by_the_users_backward_call(job):
    ended = job("checkpoint")
    found = holders(ended.load("out/*exit.json"))
    for mib in (4, 16):
        assert f"{ended.line('pass')} backward pass" in found[mib]
        assert all(name.startswith("checkpoint.py:") for name in found[mib])


def test_observing_names_the_python_line_of_a_segment(cli, torch_python, tmp_path):
    (tmp_path / "job.py").write_text(
        "import torch\n"
        "cached = torch.empty(600 << 20, dtype=torch.uint8, device='cuda')\n"
        "del cached\n"
        "kept = torch.empty(700 << 20, dtype=torch.uint8, device='cuda')\n"
    )
    options = ["--sim=1G", "--observe", "--out=out"]
    stderr = cli("run", *options, "--", torch_python, "job.py", preload=SANITIZER_RUNTIME).stderr
    assert "job.py:4 in <module>" in stderr
    assert "the program recovered" in stderr
    (dump,) = tmp_path.glob("out/*exit.json")
    assert json.loads(dump.read_text())["failure"]["recoveries"] == 1


@pytest.mark.parametrize("expandable", [False, True])
def test_observing_gives_no_verdict_on_a_cache_that_it_cannot_see_into(
    cli, torch_python, expandable
):
    script = (
        "import torch\n"
        "take = lambda mib: torch.empty(mib << 20, dtype=torch.uint8, device='cuda')\n"
        "take(3000)\n"
        f"kept = take({3000 if expandable else 2})\n"
        "take(3100)\n"
    )
    command = ["run", "--sim=4G", "--observe", "--", torch_python, "-c", script]
    env = {"PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{expandable}"}
    said = " ".join(cli(*command, env=env, preload=SANITIZER_RUNTIME, status=1).stderr.split())
    assert "Cause (unknown): PyTorch holds" in said and "again without --observe" in said
    assert "No setting will help" not in said
