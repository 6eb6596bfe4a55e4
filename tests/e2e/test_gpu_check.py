"""tools/gpu-check.sh, as far as it can be tried without a GPU."""

import re
import shutil
from pathlib import Path

import pytest

from harness import BUILD, ROOT, SANITIZE

pytestmark = pytest.mark.skipif(bool(SANITIZE), reason="it runs release builds")
CARRY_LIMIT_BYTES = 64 << 20


@pytest.fixture
def script(tmp_path):
    """The script, in a copy of just what its help says to bring along."""
    tree = tmp_path / "carried"
    for part in ["tools", "tests/gpu"]:
        shutil.copytree(ROOT / part, tree / part)
    for part in ["bin", "lib", "check"]:
        shutil.copytree(BUILD / part, tree / "build" / part, symlinks=True)
    assert sum(path.lstat().st_size for path in tree.rglob("*")) < CARRY_LIMIT_BYTES
    return tree / "tools/gpu-check.sh"


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine has a driver")
def test_without_a_gpu_it_refuses(run, script):
    result = run(script, status=2)
    assert result.stdout == ""
    assert "no usable GPU" in result.stderr and "--rehearse" in result.stderr


def test_the_simulator_never_passes_for_a_gpu(run, script):
    assert "this driver is the simulator" in run(script, sim=True, status=2).stderr


@pytest.mark.extended
def test_a_rehearsal_passes_and_says_what_it_is(run, script):
    output = run(script, "--rehearse", "--out", "logs", timeout=500).stdout
    assert output.startswith("REHEARSAL")
    assert "ok    two-process IPC" in output and "skip  cuBLAS" in output
    assert re.search(
        r"\d\d passed, 0 failed, 0 out of time, \d+ skipped, in \d+ s, simulated", output
    )


def test_a_program_whose_results_change_is_caught(run, script):
    program = script.parent.parent / "build/check/ipc"
    program.write_text('#!/bin/sh\n"${0%/*}/handoff"\necho "$CUALLOC_CONF"\n')
    output = run(script, "--rehearse", "--out", "logs", "--only", "IPC|hand-off", status=1).stdout
    assert "FAIL  two-process IPC" in output and "1 passed, 1 failed" in output
