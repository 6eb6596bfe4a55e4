"""PyTorch's snapshot pickles, read by `report` and `replay` and written by `report`."""

import json
import os
import pickle

import pytest

from harness import PROGRAMS, SHARED

MIB = 1 << 20
BASE = 0x7F00_0000_0000


def frames(line):
    return [
        {"filename": "??", "line": 0, "name": "torch::unwind::unwind()"},
        {"filename": "/env/site-packages/torch/nn/linear.py", "line": 9, "name": "forward"},
        {"filename": "/proj/train.py", "line": line, "name": "step"},
    ]


def block(mib, line=None, state="active_allocated"):
    if line is None:
        return {"size": mib * MIB, "state": "inactive"}
    return {"size": mib * MIB, "requested_size": mib * MIB, "state": state, "frames": frames(line)}


def segment(blocks, at=0, device=0):
    size = sum(b["size"] for b in blocks)
    return {"device": device, "address": BASE + at * MIB, "total_size": size, "blocks": blocks}


def event(action, at, mib, line=1):
    return {"action": action, "addr": BASE + at * MIB, "size": mib * MIB, "frames": frames(line)}


def training():
    """Of 40 MiB, 10 predate the trace and last; 8 predate it and are freed; 20 come and go."""
    trace = [
        event("segment_alloc", 20, 20),
        event("alloc", 20, 20, line=30),
        event("free_requested", 20, 20),
        event("free_completed", 20, 20),
        event("free_completed", 10, 8),
        event("alloc", 10, 4, line=20),
    ]
    for tick, entry in enumerate(trace):
        entry["time_us"] = 1_700_000_000_000_000 + tick * 1000
    return {
        "segments": [segment([block(20)], at=20), segment([block(10, 10), block(4, 20), block(6)])],
        "device_traces": [trace],
        "allocator_settings": {"PYTORCH_CUDA_ALLOC_CONF": "", "max_split_size": 2**64 - 1},
    }


@pytest.fixture
def save(tmp_path):
    def save(snapshot, protocol=4):
        data = snapshot if isinstance(snapshot, bytes) else pickle.dumps(snapshot, protocol)
        (tmp_path / "snapshot.pickle").write_bytes(data)
        return "snapshot.pickle"

    return save


@pytest.fixture
def report(cli):
    return lambda path: json.loads(cli("report", path, "--format", "json").stdout)


def totals(device):
    return device["allocated_bytes"], device["reserved_bytes"]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_totals_and_the_peak_go_to_the_users_lines(report, save, protocol):
    [device] = report(save(training(), protocol))["devices"]
    assert totals(device) == (14 * MIB, 40 * MIB)
    assert device["peak_allocated_bytes"] == 38 * MIB
    sites = {s.get("line") or 0: (s["live_bytes"], s["at_peak_bytes"]) for s in device["sites"]}
    assert sites == {10: (10 * MIB,) * 2, 20: (4 * MIB, 0), 30: (0, 20 * MIB), 0: (0, 8 * MIB)}


def test_a_replay_includes_blocks_from_before_the_trace(cli, save):
    assert (
        json.loads(cli("replay", save(training()), "--json").stdout)["peak_live_bytes"] == 38 * MIB
    )


def test_the_old_schema_a_bare_list_and_several_devices(report, save):
    old = {"size": MIB, "state": "active_allocated", "history": [{"frames": frames(7)}]}
    pending = block(2, 8, state="active_pending_free")
    first, second = report(save([segment([block(3, 9)], device=2), segment([old, pending])]))[
        "devices"
    ]
    assert (totals(first), first["sites"][0]["line"]) == ((MIB, 3 * MIB), 7)
    assert totals(second) == (3 * MIB, 3 * MIB)


def test_an_oom_is_diagnosed_only_if_the_snapshot_shows_that_moment(cli, save):
    snapshot = training()
    oom = {"action": "oom", "size": 64 * MIB, "device_free": MIB, "frames": frames(44)}
    snapshot["device_traces"][0].append(oom)
    text = cli("report", save(snapshot)).stdout
    assert "Tried to allocate 64.00 MiB" in text
    assert "train.py:44 in step" in text
    snapshot["device_traces"][0].append(event("free_completed", 60, 30))
    assert "Tried to allocate" not in cli("report", save(snapshot)).stdout


class Touch:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("protocol", [2, 4])
def test_nothing_in_a_pickle_is_run(cli, save, tmp_path, protocol):
    result = cli("report", save({"segments": [Touch()]}, protocol), status=2)
    assert "Python objects" in result.stderr
    assert not (tmp_path / "ran").exists()


def self_containing():
    segments = []
    segments.append(segments)
    return {"segments": segments}


BAD = {
    "cut short": pickle.dumps(training())[:-30],
    "no 'segments'": {"weights": [1.5]},
    "should be in a dict": self_containing(),
    "'address' is not": [{**segment([block(1)]), "address": -1}],
    "do not add up": [{**segment([block(1)]), "total_size": 5}],
    "overlap": [segment([block(2)]), segment([block(2)], at=1)],
    "repeats the same data": [segment([block(1, 1)] * 30_000)] * 30_000,
    "unpacks to far more": b"\x80\x04" + b"]" * 8_000_000,
    "leads nowhere": b"\x80\x04h\x05.",
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_pickle_is_refused_with_its_cause(cli, save, message):
    assert message in cli("report", save(BAD[message]), status=2).stderr


def test_a_written_pickle_tiles_its_segments_and_reads_back(cli, run, report, tmp_path):
    dumping = {"CUALLOC_DUMP_AT_EXIT": 1}
    steps = ["weights=3", "scratch=100", "cycle=1"]
    run(PROGRAMS / "job", *steps, sim=True, preload=True, env=dumping)
    [dump] = tmp_path.glob("*.json")
    cli("report", dump, "--format", "pytorch", "-o", "out.pickle")

    segments = pickle.loads((tmp_path / "out.pickle").read_bytes())["segments"]
    assert [sum(b["size"] for b in s["blocks"]) for s in segments] == [
        s["total_size"] for s in segments
    ]
    names = {b["frames"][0]["name"] for s in segments for b in s["blocks"] if b["frames"]}
    assert names == {"weights", "scratch"}
    assert totals(report("out.pickle")["devices"][0]) == totals(report(dump)["devices"][0])
    assert "simulated" in cli("report", "out.pickle").stdout


@pytest.mark.skipif(not (SHARED / "snapshots").is_dir(), reason="needs the public snapshots")
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("transformer-short", (1377753600, 14180941824)),
        ("transformer-training", (6874481152, 25178406912)),
        ("old-schema-oom", (11840159744, 11844714496)),
    ],
)
def test_public_snapshots_give_their_totals(report, name, expected):
    [device] = report(SHARED / f"snapshots/{name}.pickle")["devices"]
    assert totals(device) == expected
    assert sum(site["at_peak_bytes"] for site in device["sites"]) == device["peak_allocated_bytes"]
