"""The faults of programs/faulty.py, and the verdict that each must get."""

import json
import re
import sys
from dataclasses import dataclass

from rankbind.findings.catalogue import SLOWDOWNS

from .local import PROGRAMS, wait_until

SCRIPT = PROGRAMS / "faulty.py"
TINY_TORCH = {"PYTHONPATH": str(PROGRAMS.parent / "tiny/site-packages")}


@dataclass(frozen=True)
class Fault:
    code: str
    status: int | None = None  # None where the job does not end by itself


FAULTS = {
    "raise": Fault("rank-failed", 1),
    "finally": Fault("rank-failed", 1),
    "caught": Fault("rank-failed", 1),
    "worker-raises": Fault("rank-failed", 1),
    "slow-exit": Fault("rank-failed", 1),
    "segv": Fault("rank-killed", 139),
    "kill": Fault("rank-killed", 137),
    "leave": Fault("rank-left", 1),
    "blocked": Fault("rank-failed"),
    "sleep": Fault("rank-stuck"),
    "spin": Fault("rank-stuck"),
    "gil": Fault("rank-stuck"),
    "stop": Fault("rank-stuck"),
    "worker-sleeps": Fault("rank-stuck"),
    "chain": Fault("rank-stuck"),
    "mismatch": Fault("collective-mismatch"),
}


def line_of(fault):
    """None for a fault that has no line."""
    if fault == "alike" or (fault in FAULTS and FAULTS[fault].code == "rank-failed"):
        fault = "raise"
    for number, line in enumerate(SCRIPT.read_text().splitlines(), 1):
        if fault in line.partition("  # ")[2].split():
            return number
    return None


def command(fault, culprit, step=5, steps=10_000):
    return [sys.executable, SCRIPT, fault, culprit, step, steps]


def findings(report):
    """But for those that depend on timing: its pace, and whether it had a checkpoint to resume."""
    left_out = (*SLOWDOWNS, "not-resumed")
    return [f for f in json.loads(report.read_text())["findings"] if f["code"] not in left_out]


def said(result):
    """rankbind's messages after the job's first line, each with its further lines."""
    found = re.findall(r"rankbind: .*(?:\n  [A-Zr].*)*", result.stderr)
    usual = "|".join([r" on \d+ nodes?", "one-core", "shared-cpus", *SLOWDOWNS])
    return [text for text in found if not re.search(usual, text)]


def check_verdict(result, report, fault, culprit, host, status=None):
    """One verdict, last of all, which the report repeats."""
    expected = FAULTS[fault]
    status = status or expected.status or 124
    assert result.returncode == status, result.stderr
    assert result.stderr.count(f"[{expected.code}]") == 1, result.stderr
    assert f"rank {culprit} on {host}" in said(result)[-1], result.stderr
    assert json.loads(report.read_text())["status"] == status
    (found,) = findings(report)
    assert (found["code"], found["ranks"], found["hosts"]) == (expected.code, [culprit], [host])
    assert found["line"] == line_of(fault), result.stderr
    assert found["file"] == (str(SCRIPT) if found["line"] else None)


def check_restarts(folder, size, attempts):
    """After programs/flaky.py: the same places, a new port and number, and nothing left over."""
    ports, run_ids = set(), set()
    for attempt in range(attempts):
        ranks = [json.loads((folder / f"{attempt}-{r}.json").read_text()) for r in range(size)]
        first = [json.loads((folder / f"0-{r}.json").read_text()) for r in range(size)]
        for rank, before in zip(ranks, first, strict=True):
            assert (rank["host"], rank["cpus"]) == (before["host"], before["cpus"])
            assert rank["env"]["TORCHELASTIC_RESTART_COUNT"] == str(attempt)
            assert rank["survivors"] == []
            run_ids.add(rank["env"]["RANKBIND_RUN_ID"])
        (port,) = {rank["env"]["MASTER_PORT"] for rank in ranks}
        ports.add(port)
    assert (len(ports), len(run_ids)) == (attempts, 1)
    assert not list(folder.glob(f"{attempts}-*"))


def wait_for_training(cluster):
    beats = "head -qn1 /dev/shm/rankbind-watch-*/*.rank 2>/dev/null | tr -d '\\0'"
    past_the_rendezvous = re.compile(r'"progress":([2-9]|\d\d)')
    wait_until(
        lambda: past_the_rendezvous.search(cluster.sh("node03", beats)), "the ranks to train"
    )
