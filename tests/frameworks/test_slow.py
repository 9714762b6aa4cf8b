"""A real job that waits for its loader is told so, with the dataset's own line."""

import json
import re
import sys

import pytest

from rankbind.findings.catalogue import SLOWDOWNS
from support import cases, local
from support.needs import need_modules

SCRIPT = cases.FOLDER / "slow_loader.py"
LINES = cases.Fault("slow_loader", codes=()).lines


@pytest.mark.parametrize(
    ("framework", "modules", "workers"),
    [
        ("plain", ("torch",), 0),
        ("lightning", cases.LIGHTNING, 1),
        ("accelerate", cases.ACCELERATE, 0),
        ("transformers", cases.TRANSFORMERS, 1),
    ],
)
def test_through_each_framework(framework, modules, workers):
    need_modules(*modules)
    case = cases.Case("slow_loader", arguments=(framework, str(workers)))
    outcome = cases.run(case, stall=120, hang_timeout=120)
    assert outcome.status == 0, outcome.stderr
    # Beside other tests the job may truly be slow in further ways.
    assert {found["code"] for found in outcome.findings} <= set(SLOWDOWNS), outcome.stderr
    (found,) = [found for found in outcome.findings if found["code"] == "loader-bound"]
    assert cases.shows(found, SCRIPT, LINES), outcome.stderr
    assert "for I/O" in cases.text_of(found) and "raise num_workers" in found["fix"]
    # No share is certain: a rank whose worker began first has its data, and waits for the other.
    assert outcome.report["time"]["loader"] > 0


VERY_SHORT_STEPS = """
import sys, torch
weight = torch.nn.Parameter(torch.ones(1))
optimizer = torch.optim.SGD([weight], lr=0.1)
for epoch in range(3):
    for batch in torch.utils.data.DataLoader(range(1001)):
        if sys.argv[1] == "optimizer":
            optimizer.step()
"""


@pytest.mark.parametrize("source", ["optimizer", "loader"])
def test_steps_that_are_only_counted_are_all_counted(source, tmp_path):
    need_modules("torch")
    report = tmp_path / "report.json"
    command = [sys.executable, "-c", VERY_SHORT_STEPS, source]
    local.succeeded(local.rankbind("run", "--per-node", 1, "--report", report, *command))
    record = json.loads(report.read_text())
    assert record["steps"]["count"] == 3003 and record["time"]["loader"] > 0.1


def test_it_is_said_during_the_run_and_by_inspect(tmp_path):
    need_modules("torch")
    report = tmp_path / "report.json"
    flags = ["--per-node", 2, "--device", "cpu", "--report", report]
    command = [local.RANKBIND, "run", *flags, sys.executable, SCRIPT, "plain", 1, 10_000]
    job = local.start(*command, env=cases.OFFLINE)
    try:
        local.wait_until(
            lambda: report.exists() and "loader-bound" in report.read_text(), "the finding"
        )
        inspected = json.loads(local.rankbind("inspect", "--json", job.pid).stdout)
        shown = local.rankbind("inspect", job.pid).stdout
    finally:
        job.terminate()
        local.finish(job)
    (found,) = [found for found in inspected["findings"] if found["code"] == "loader-bound"]
    assert cases.shows(found, SCRIPT, LINES)
    assert all(rank["time"]["loader"] > 0 and rank["lines"] for rank in inspected["ranks"])
    assert "s so far." in shown and "wait for the loader" in shown
    assert re.search(r"\d% +slow_loader\.py:\d+ in ", shown), shown
