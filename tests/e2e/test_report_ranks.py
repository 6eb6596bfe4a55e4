"""`cualloc report` on a folder of ranks."""

import json

import pytest

from made_dumps import GIB, MIB, Dump

SECOND = 10**9


def rank(number, held=GIB, at_s=100, per_host=4):
    local = number % per_host
    dump = Dump(rank=number, local_rank=local, pid=1000 + local, host=f"node{number // per_host}")
    dump.root.update(reason="exit", epoch_ns=at_s * SECOND)
    dump.gpu(ordinal=local, uuid=f"GPU-{number}", total_bytes=8 * GIB, free_bytes=7 * GIB - held)
    return dump.hold(held, "/proj/train.py:7:step")


@pytest.fixture
def job(cli, tmp_path):
    """job(DUMP...) gives the text and the JSON of the report on a folder of them."""

    def job(*dumps):
        for i, dump in enumerate(dumps):
            dump.save(tmp_path / f"job/cualloc-{i}.json")
        text = cli("report", "job").stdout
        assert max(map(len, text.splitlines()[1:])) <= 80
        return " ".join(text.split()), json.loads(cli("report", "job", "--format=json").stdout)

    return job


def test_the_first_rank_to_fail_leads_and_is_compared_with_a_typical_one(job):
    first = rank(2, 2 * GIB, at_s=50).hold(4 * GIB, "/proj/loader.py:9:prefetch")
    first.device["free_bytes"] = GIB
    later_oom, its_exit = rank(2, 7 * GIB, at_s=70).fail(GIB), rank(2, at_s=90)
    second = rank(1, 7 * GIB, at_s=53).fail(GIB)
    text, report = job(rank(0), second, later_oom, first.fail(2 * GIB), its_exit, rank(3))
    assert (
        "2 of 4 processes ran out of memory. First to fail: rank 2 on node0 (full), 3.0 s" in text
    )
    assert text.startswith("cualloc: CUDA out of memory. Tried to allocate 2.00 GiB (GPU 2;")
    assert [
        (r["rank"], r["failed"], r["failed_first"], r["peak_bytes"]) for r in report["ranks"]
    ] == [
        (0, False, False, GIB),
        (1, True, False, 7 * GIB),
        (2, True, True, 7 * GIB),
        (3, False, False, GIB),
    ]
    assert "+4.00 GiB +4.00 GiB loader.py:9 in prefetch (new)" in text


def test_stray_contexts_are_found_from_either_side(job):
    zero, one, two = rank(0), rank(1), rank(2)
    # Rank 1 loaded more onto GPU 0 than it has on its own; only rank 0 knows of rank 2's context.
    one.gpu(ordinal=0, uuid="GPU-0", process_bytes=3 * GIB).hold(2 * GIB, "/proj/load.py:1:load")
    zero.device["neighbours"] = [{"pid": 1002, "bytes": 400 * MIB, "name": "python"}]
    text, report = job(zero, one, two, rank(3), rank(6))
    assert {r["rank"]: r["stray_context"] for r in report["ranks"] if r["stray_context"]} == {
        1: {"ordinal": 0, "bytes": 3 * GIB},
        2: {"ordinal": 0, "bytes": 400 * MIB},
    }
    assert "rank 2 (pid 1002 on node0) works on GPU 2 but holds 400.00 MiB on GPU 0" in text


def test_ranks_that_each_see_only_their_own_gpu_are_not_strays(job):
    dumps = [rank(0), rank(1)]
    dumps[1].device["ordinal"] = 0
    assert "Stray" not in job(*dumps)[0]


def test_a_large_job_is_summed_up_and_its_outlier_shown(job, cli):
    text, report = job(
        *(rank(i, 5 * GIB if i == 777 else 2 * GIB, per_host=8) for i in range(1024))
    )
    assert "None of 1024 processes ran out of memory" in text
    assert "to 5.00 GiB (rank 777)" in text
    assert "and 1021 more" in text
    assert [r["rank"] for r in report["ranks"]] == list(range(1024))
    cli("report", "job", "--max-peak=4G", status=1)


def test_one_bad_file_costs_only_its_rank_but_no_budget_passes_without_it(job, cli, tmp_path):
    job(rank(0), rank(1))
    (tmp_path / "job/config.json").write_text("{}")
    (tmp_path / "job/cualloc-2.json").write_text('{"format":"cualloc-dump","for')
    result = cli("report", "job")
    assert "None of 2 processes" in result.stdout
    (warning,) = result.stderr.splitlines()
    assert "cualloc-2.json is truncated" in warning
    assert "cannot be checked" in cli("report", "job", "--max-peak=8G", status=2).stderr
    cli("report", "job/cualloc-0.json", "job/cualloc-2.json", status=2)


def test_renamed_dumps_are_found(cli, tmp_path):
    for number in range(2):
        rank(number).save(tmp_path / f"r{number}.JSON")
    assert "None of 2 processes" in cli("report", ".").stdout
