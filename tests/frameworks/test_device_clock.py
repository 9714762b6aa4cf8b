"""Slow and healthy jobs on emulated GPUs, whose time is judged by the device's clock.

The GPUs' work is a few long kernels, so a crowded machine changes little.
benchmarks/watch_device_clock.py compares the shares with the emulator's own account.
"""

import pytest

from support import simgpu

SOURCE = (simgpu.CASES / "train.py").read_text().splitlines()


def watch(version=simgpu.VERSIONS[0], **knobs):
    job = simgpu.watch("train.py", version=version, **{"STEPS": 32, "KERNELS": 12, **knobs})
    assert job.status == 0, job.stderr
    return job


def only_finding(job):
    assert len(job.report["findings"]) == 1, job.stderr
    return job.report["findings"][0]


@pytest.mark.parametrize(("fsdp", "version"), [(0, "2.11"), (1, "2.16")])
def test_a_slow_gpu(fsdp, version):
    # Steps are long, so that FSDP's work on a crowded host stays a small part of them.
    job = watch(version, FSDP=fsdp, SIMGPU_SLOWNESS="1,2", GPU_MS=800, STEPS=16, ITEM_EVERY=1)
    found = only_finding(job)
    assert (found["code"], found["ranks"], found["line"]) == ("slow-rank", [1], None), job.stderr
    waits = [rank["time"]["other_ranks"] for rank in job.report["ranks"]]
    assert waits[0] > 0.3 > waits[1] and job.report["steps"]["count"] == 16


def test_a_slow_host():
    found = only_finding(watch(HOST_MS="0,250", ITEM_EVERY=1, STEPS=20))
    assert (found["code"], found["ranks"]) == ("slow-rank", [1])
    assert "sleep(host)" in SOURCE[found["line"] - 1]


def test_a_host_that_has_only_begun_later_is_not_slow():
    job = simgpu.watch("pace.py", "offset", STEPS=70)
    found = only_finding(job)
    assert (found["code"], found["ranks"]) == ("host-bound", [])
    assert "offset" in (simgpu.CASES / "pace.py").read_text().splitlines()[found["line"] - 1]


def test_a_hidden_loader_and_an_occasional_item_cost_nothing():
    job = watch(LOAD_MS=60, GPU_MS=300, ITEM_EVERY=10, STEPS=28)
    assert job.report["findings"] == [], job.stderr
    assert job.report["time"]["loader"] < 0.1 and job.report["device_idle"] < 0.15


def test_host_work_after_an_item_leaves_the_gpus_idle():
    job = watch(HOST_MS=250, ITEM_EVERY=1, STEPS=20)
    found = only_finding(job)
    assert found["code"] == "host-bound" and "sleep(host)" in SOURCE[found["line"] - 1]
    assert job.report["lines"][0]["line"] == found["line"] and job.report["device_idle"] > 0.3
