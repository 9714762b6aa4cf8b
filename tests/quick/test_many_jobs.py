"""`inspect --job all` and `--job A,B`, on a Slurm that answers from files."""

import json
import os
import sys

import pytest

from rankbind.diagnose.inspect import host
from rankbind.findings.catalogue import Finding
from rankbind.findings.observations import Node
from rankbind.machine.load import load
from rankbind.watch.evidence import Frame
from rankbind.watch.hook.facts_loader import Loader
from rankbind.watch.hook.facts_pace import LineTime, Pace, Window
from support import docs, local
from support.inspected import parts
from support.local import PROJECT, rankbind, refused
from support.pretend_slurm import PretendSlurm


@pytest.fixture
def slurm(tmp_path):
    return PretendSlurm(tmp_path)


def rows(result):
    assert result.stdout, result.stderr
    jobs = json.loads(result.stdout)["jobs"]
    return [(job["id"], [found["code"] for found in job["findings"]]) for job in jobs]


def inspect(slurm, *flags):
    return rankbind("inspect", "--job", *flags, env=slurm.env)


def test_worst_first_and_a_dead_host_is_named(slurm):
    slurm.add(1, parts("mm mm", 2))
    slurm.add(2, parts("?? ??", 2))
    slurm.add(3, parts("ww wl", 2))
    slurm.add(4, parts("mm"), silent=["n7"])
    slurm.add(5, [parts("m")[0]._replace(world_size=10**12)])
    result = inspect(slurm, "all", "--json")
    assert result.returncode == 3
    assert rows(result) == [
        ("4", ["host-lost"]), ("5", ["host-lost"]), ("3", ["rank-stuck"]), ("2", ["not-checked"]),
        ("1", []),
    ]  # fmt: skip
    assert len(slurm.calls("squeue")) == 2
    lines = [" ".join(line.split()) for line in inspect(slurm, "all").stdout.splitlines()]
    assert lines[1].startswith("4 ada 2 2 host-lost n7 did not answer (srun: error: n7 is down")
    assert lines[5] == "1 ada 2 4 none"


def test_named_jobs_that_do_not_run_are_named(slurm):
    slurm.add(1, parts("mm"))
    slurm.add(2, [], state="PENDING")
    slurm.add(3, [], silent=["n0"])
    (slurm.folder / "later").write_text("")
    text = " ".join(inspect(slurm, "1, 2,3,9").stdout.split())
    assert "2 ada - - not-checked it is pending" in text
    assert "3 ada 1 - not-checked it stopped running" in text
    assert "9 - - - not-checked Slurm lists no such job" in text
    assert "1 ada 1 2 none" in text


def test_few_at_once_and_a_hung_host_holds_up_no_other(slurm):
    slurm.add(1, [], silent=["n7"])
    (slurm.folder / "n7.hangs").touch()
    for job in range(2, 14):
        slurm.add(job, parts("m"))
    scaled_down = (
        "from rankbind.diagnose.inspect import remote; from rankbind.cli.main import main;"
        "remote._AT_ONCE = 3; main()"
    )
    process = local.start(sys.executable, "-c", scaled_down, "inspect", "--job=all", env=slurm.env)
    log = slurm.folder / "srun.log"
    with local.running(process):
        local.wait_until(lambda: log.exists() and log.read_text().count("-") == 12, "the others")
        left = local.run("pgrep", "-P", process.pid, "sleep").stdout.split()
    assert len(left) == 1 and not local.is_alive(left[0])
    assert slurm.most_at_once() <= 3 and len(slurm.calls("srun")) == 13


def test_another_users_job_is_left_out_or_refused_and_never_asked(slurm):
    slurm.add(1, parts("m"))
    slurm.add(2, parts("m"), user="bob", uid=54321)
    assert rows(inspect(slurm, "all", "--json", "--user", os.getuid())) == [("1", [])]
    assert rows(inspect(slurm, "1,2", "--json")) == [("2", ["not-checked"]), ("1", [])]
    assert slurm.calls("srun") == ["+ 1", "+ 1"]


def test_users_text_stays_text(slurm):
    found = Finding("one-core", "\x1b]0;x\x07\nhunter2hunter2", "none")
    slurm.add(1, [parts("m")[0]._replace(findings=[found])], user="a\x1b[2J")
    text = rankbind("inspect", "--job=all", env=slurm.env | {"A_TOKEN": "hunter2hunter2"}).stdout
    assert "\\x1b]0;x\\x07\\n" in text and "\x1b" not in text and "hunter2" not in text


def test_a_watched_jobs_time_is_shown_as_report_shows_it(slurm):
    line = LineTime(Frame("/job/data.py", 88, "decode"), "loader", 40.0, computing=40.0)
    pace = Pace((Window(100.0, 1000, loader=40.0),), {}, totals=(line,))
    (part,) = parts("mm")
    timed, untimed = part.ranks
    timed = timed._replace(evidence=timed.evidence._replace(pace=pace, loader=Loader(1)))
    slurm.add(1, [part._replace(ranks=[timed, untimed])])
    text = " ".join(inspect(slurm, 1).stdout.split())
    assert "1,001 steps of 0.1 s so far." in text and "No steps were seen in rank 1." in text
    assert "wait for the loader" in text and "40% data.py:88 in decode computes" in text
    first, second = json.loads(inspect(slurm, 1, "--json").stdout)["ranks"]
    assert (first["time"]["loader"], first["lines"][0]["share"]) == (0.4, 0.4)
    assert first["steps"] == {"count": 1001, "seconds": 0.1}
    assert second["time"] is second["steps"] is second["lines"] is None


def test_refusals(slurm):
    refused(inspect(slurm, "1,x"), 2, "'x' is not a Slurm job's id")
    refused(inspect(slurm, ","), 2, "names no job")
    refused(inspect(slurm, "all", "--hosts", "a"), 2, "narrow one job")
    (slurm.folder / "squeue").write_text("#!/bin/sh\necho no controller; exit 1")
    refused(inspect(slurm, "all"), 2, "squeue failed: no controller")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_only_granted_devices_are_called_idle(monkeypatch):
    machine = load(str(PROJECT / "examples/lumi.json"))
    held = machine.devices[:4]
    node = Node(machine, (), {"SLURM_STEP_GPUS": "0,1,2,3"}, "slurm", 1, held)
    assert "3 of the job's 4 GPUs" in host.idle_finding(node, [held[0].pci]).evidence
    assert host.idle_finding(node, [device.pci for device in held]) is None
    assert host.idle_finding(node._replace(variables={}), []) is None
    with local.running(local.start("sleep", 600)) as young:
        assert host.idle_in_job(node, [young.pid], [young.pid]) is None
        monkeypatch.setattr(host, "_START_UP", 0)
        assert "4 of the job's 4" in host.idle_in_job(node, [young.pid], [young.pid]).evidence


def test_the_page_shows_real_output(slurm):
    slurm.add(4711, parts("mm mm", 2))
    slurm.add(4712, parts("ww wl", 2))
    table = inspect(slurm, "4711,4712").stdout.partition("\n\n")[0]
    head, _, rest = (PROJECT / "docs/cluster.md").read_text().partition("```text\n")
    docs.check_file("docs/cluster.md", f"{head}```text\n{table}\n{rest[rest.index('```') :]}")
