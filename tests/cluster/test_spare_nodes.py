"""`launch --spare-nodes` on real hosts, of which one dies or keeps killing its rank."""

import json
import sys

import pytest

from support import local
from support.cluster import MPIS, NODES
from support.faults import TINY_TORCH

A, B, C = NODES
# It trains in its first attempts, and ends well as soon as it runs on the spare.
SCRIPT = """
import os, pathlib, sys, time
import torch.distributed as dist
folder, fault, host = pathlib.Path(sys.argv[1]), sys.argv[2], os.uname().nodename
attempt = os.environ["RANKBIND_ATTEMPT"]
dist.init_process_group("gloo")
dist.barrier()
(folder / f"up-{attempt}-{host}").write_text(os.environ["WORLD_SIZE"])
for step in range(10_000):
    dist.barrier()
    if fault == "always" and step == 5 and os.environ["RANK"] == "1":
        os.kill(os.getpid(), 9)
    if step == 10 and any(folder.glob("up-*-node03")) and fault != "always":
        break
    if step == 5 and host == "node02" and fault == "kills":
        os.kill(os.getpid(), 9)
    if step == 5 and host == "node02" and fault == "raises":
        raise ValueError("corrupt sample")
    time.sleep(0.02)
"""


def launch(cluster, folder, engine, fault, *flags):
    (folder / "train.py").write_text(SCRIPT)
    words = ["rankbind", "launch", "--spare-nodes", 1, "--report", folder / "report", *flags]
    if engine == "srun":
        words, env = ["salloc", "-Q", "-N3", "--no-kill", *words], {}
    else:
        words += ["--via", MPIS[engine].program, "--hosts", ",".join(NODES)]
        env = MPIS[engine].variables
    script = [sys.executable, folder / "train.py", folder, fault]
    return cluster.start("login", *words, *script, env=env | TINY_TORCH)


def places(folder):
    assert {path.read_text() for path in folder.glob("up-*")} == {"2"}
    return sorted(path.name.removeprefix("up-") for path in folder.glob("up-*"))


def story(folder):
    record = json.loads((folder / "report").read_text())
    ends = [attempt["end"] for attempt in record["attempts"]]
    return record["end"], ends, " ".join(event["text"] for event in record["events"])


def test_a_host_that_kills_twice_is_replaced(cluster, tmp_path):
    notify = ["--notify", f"grep -m1 '\"end\"' >> {tmp_path}/told"]
    local.succeeded(local.finish(launch(cluster, tmp_path, "srun", "kills", *notify)))
    assert places(tmp_path) == [f"0-{A}", f"0-{B}", f"1-{A}", f"1-{B}", f"2-{A}", f"2-{C}"]
    end, attempts, events = story(tmp_path)
    assert (end, attempts) == ("finished", ["failed", "failed", "finished"])
    assert f"--exclude={B}" in events
    *verdicts, last = (tmp_path / "told").read_text().split()[1::2]
    assert len(verdicts) >= 2 and (set(verdicts), last) == ({"null,"}, '"finished",')


def test_an_exception_costs_no_host(cluster, tmp_path):
    result = local.finish(launch(cluster, tmp_path, "srun", "raises"))
    assert result.returncode == 1 and "left out" not in result.stderr
    assert story(tmp_path)[:2] == ("failed", ["failed"] * 3)
    assert not any(C in place for place in places(tmp_path))


def test_a_failure_that_follows_its_rank_costs_no_second_host(cluster, tmp_path):
    result = local.finish(launch(cluster, tmp_path, "mpich5", "always", "--max-restarts", 3))
    assert (result.returncode, result.stderr.count("left out")) == (137, 1), result.stderr
    assert story(tmp_path)[:2] == ("failed", ["failed"] * 4)


@pytest.mark.parametrize(("engine", "host"), [("srun", A), ("mpich5", B), ("openmpi4", A)])
def test_a_host_that_dies_is_replaced(engine, host, broken_cluster, tmp_path):
    process = launch(broken_cluster, tmp_path, engine, "none", "--hang-timeout", 20)
    local.wait_until(lambda: len(list(tmp_path.glob("up-*"))) == 2, "the ranks")
    broken_cluster.crash(host)
    result = local.succeeded(local.finish(process))
    assert places(tmp_path)[2:] == [f"1-{name}" for name in NODES if name != host], result.stderr
    end, attempts, events = story(tmp_path)
    assert (end, len(attempts)) == ("finished", 2) and f"--exclude={host}" in events
    for name in {"login", *NODES} - {host}:
        local.wait_until(
            lambda name=name: not broken_cluster.sh(name, "pgrep -x 'python|rankbind|ssh' || true"),
            f"the old attempt to be gone from {name}",
        )
