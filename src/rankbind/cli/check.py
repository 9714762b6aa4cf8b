"""`rankbind check`."""

from __future__ import annotations

import json
import time

from ..base.errors import RankbindError, UsageError
from ..base.hints import Any, Mapping, Sequence
from ..base.options import Options
from ..base.text import count
from ..diagnose.check.command import check
from ..diagnose.check.notes import LAUNCHED, PLACED, Report
from .screen import Screen

_RANK_ZEROS_HEAD_START = 2.0  # seconds


def main(options: Options, flags: Mapping[str, str], operands: Sequence[str]) -> int:
    report = gather(options)
    if report is None:
        return 0  # a failing status here would make the launcher cut off rank 0's report
    if options.json:
        print(json.dumps(as_json(report)))
    else:
        show(report)
    return report.status


def gather(options: Options) -> Report | None:
    """None on every rank but the first."""
    try:
        return check(options)
    except RankbindError as error:
        if not isinstance(error, UsageError):
            time.sleep(_RANK_ZEROS_HEAD_START)  # mpirun ends all ranks at the first failure
        raise


def as_json(report: Report) -> dict[str, object]:
    findings = [{**finding.as_json(), "when": when} for finding, when in report.findings]
    return {**report._asdict(), "findings": findings}


def show(report: Report) -> None:
    screen = Screen()
    if job := report.job:
        screen.paragraph(
            f"{count(job['world_size'], 'rank')} on {count(job['num_nodes'], 'node')} "
            f"({job['launcher']}) met, and reached {job['master_addr']}:{job['master_port']}."
        )
    for text in report.devices:
        screen.paragraph(f"Devices: {text}.")
    if report.collective:
        screen.paragraph(f"All-reduce: {report.collective}.")
    for node in report.nodes:
        if node["ranks"]:
            screen.line()
            screen.paragraph(f"{node['hosts']}: {node['action']}", "bold")
            headings = ("local rank", f"CPUs {LAUNCHED}", PLACED, "NUMA", "device")
            screen.table(headings, map(_cells, node["ranks"]))
    for finding, when in report.findings:
        screen.finding(finding, when[0] if len(when) == 1 else "")
    screen.line()
    screen.paragraph(_verdict(report), "bold")


def _cells(row: Mapping[str, Any]) -> Sequence[object]:
    devices = " ".join(pci or "?" for pci in row["devices"])
    return row["local_rank"], row["launched_cpus"], row["cpus"], row["numa"], devices


def _verdict(report: Report) -> str:
    if report.status == 3:
        return "The job will fail."
    if any(finding.code == "not-checked" for finding, _ in report.findings):
        return "The ranks meet, but some of the requested checks could not be run."
    if report.findings and all(when == [LAUNCHED] for _, when in report.findings):
        return "The job will start, with warnings. With `rankbind run` there would be none."
    if report.findings:
        return "The job will start, with warnings."
    if any("not confirmed" in text for text in report.devices):
        return "The job will start. It is well placed if the devices are in the planned order."
    return "The job will start, and is well placed."
