"""`rankbind check`."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence

from ..base.errors import RankbindError, UsageError
from ..base.options import Options
from ..base.text import count
from ..diagnose.check import LAUNCHED, PLACED, Report, check
from ..findings.catalogue import exit_status
from .screen import Screen, finding_json

_RANK_ZEROS_HEAD_START = 2.0  # seconds
_VERDICTS = {
    0: "The job will start, and sits well.",
    1: "The job will start, with warnings.",
    3: "The job will fail.",
}


def main(options: Options, flags: Mapping[str, str], operands: Sequence[str]) -> int:
    try:
        report = check(options)
    except RankbindError as error:
        if not isinstance(error, UsageError):
            time.sleep(_RANK_ZEROS_HEAD_START)  # mpirun ends all ranks at the first failure
        raise
    if report is None:
        return 0  # a failing status here would make the launcher cut off rank 0's report
    status = exit_status(finding for finding, _ in report.findings)
    if options.json:
        findings = [{**finding_json(finding), "when": when} for finding, when in report.findings]
        print(json.dumps({**report._asdict(), "findings": findings}))
    else:
        _show(report, status)
    return status


def _show(report: Report, status: int) -> None:
    screen = Screen()
    if job := report.job:
        screen.paragraph(
            f"{count(job['world_size'], 'rank')} on {count(job['num_nodes'], 'node')} "
            f"({job['launcher']}) met, and reached {job['master_addr']}:{job['master_port']}."
        )
    if report.collective:
        screen.paragraph(f"All-reduce: {report.collective}.")
    for node in report.nodes:
        if node["ranks"]:
            screen.line()
            screen.paragraph(f"{node['hosts']}: {node['action']}", "bold")
            screen.table(
                ("local rank", f"CPUs {LAUNCHED}", PLACED, "NUMA", "device"),
                [
                    (
                        *(row[key] for key in ("local_rank", "launched_cpus", "cpus", "numa")),
                        " ".join(pci or "?" for pci in row["devices"]),
                    )
                    for row in node["ranks"]
                ],
            )
    for finding, when in report.findings:
        screen.finding(finding, when[0] if len(when) == 1 else "")
    screen.line()
    cured = report.findings and all(when == [LAUNCHED] for _, when in report.findings)
    screen.paragraph(
        _VERDICTS[status] + " With `rankbind run` there would be none." * bool(cured), "bold"
    )
