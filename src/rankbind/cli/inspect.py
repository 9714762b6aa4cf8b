"""`rankbind inspect`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from ..base.cpulist import format_list
from ..base.errors import UsageError
from ..base.options import Options
from ..base.text import clip, count, whole_number
from ..diagnose.inspect import RunningJob, RunningRank, inspect
from ..findings.catalogue import exit_status
from ..findings.running import contention
from ..machine.model import Machine
from . import node_map
from .screen import Screen, finding_json


def main(options: Options, flags: Mapping[str, str], operands: Sequence[str]) -> int:
    words = [word for operand in operands for word in operand.replace(",", " ").split()]
    if wrong := [word for word in words if not whole_number(word)]:
        raise UsageError(f"{clip(wrong[0])!r} is not a process id")
    machine, jobs = inspect([int(word) for word in words], options.interval)
    findings = [finding for job in jobs for finding in job.findings]
    if options.json:
        ranks = [_rank_json(rank, number) for number, job in enumerate(jobs) for rank in job.ranks]
        print(json.dumps({"findings": list(map(finding_json, findings)), "ranks": ranks}))
    elif jobs:
        screen = Screen()
        for number, job in enumerate(jobs):
            if number:
                screen.line()
            _show(screen, machine, job)
    else:
        Screen().paragraph(
            "No rank of yours runs on this host. Run this on the job's node, or name its processes."
        )
    return exit_status(findings)


def _rank_json(rank: RunningRank, job: int) -> dict[str, object]:
    origin, name = rank.mask_origin
    return {
        "job": job,
        "pid": rank.process.pid,
        "name": rank.name,
        "launcher": rank.process.launcher,
        "rank": rank.process.rank,
        "local_rank": rank.observed.local_rank,
        "cpus": sorted(rank.observed.cpus),
        "threads": rank.threads,
        "workers": rank.activity.workers,
        "devices": [
            {"vendor": device.vendor, "pci": device.pci} for device in rank.observed.devices
        ],
        "waiting": round(rank.activity.waiting, 3),
        "bytes_by_numa": rank.activity.pages,
        "mask_from": {"pid": origin, "name": name} if origin else None,
    }


def _pages(rank: RunningRank) -> str:
    pages = rank.activity.pages
    most = max(pages, key=pages.__getitem__, default=None)
    return "" if most is None else f"{pages[most] / sum(pages.values()):.0%} on {most}"


def _suspects(job: RunningJob) -> str:
    """Not a finding: whoever else is busy during the sample may be gone a moment later."""
    if waiting := contention(rank.activity for rank in job.ranks):
        return f"other processes use these CPUs too, and a rank waits {waiting:.0%} of its time"
    return "data loading, storage, the network"


def _show(screen: Screen, machine: Machine, job: RunningJob) -> None:
    first = job.ranks[-1].process
    under = f" under {first.mask_launcher}" * (first.mask_launcher not in ("none", first.launcher))
    launcher = "no launcher" if first.launcher == "none" else first.launcher + under
    screen.paragraph(
        f"{count(len(job.ranks), 'rank')} of {job.ranks[0].name} on this host ({launcher})", "bold"
    )
    screen.line()
    columns: dict[str, list[object]] = {
        "local": [rank.observed.local_rank for rank in job.ranks],
        "pid": [rank.process.pid for rank in job.ranks],
        "CPUs": [format_list(rank.observed.cpus) for rank in job.ranks],
        "threads": [rank.threads for rank in job.ranks],
        "workers": [rank.activity.workers for rank in job.ranks],
        "waits": [f"{rank.activity.waiting:.0%}" for rank in job.ranks],
        "pages": [_pages(rank) for rank in job.ranks],
        "mask from": [rank.mask_origin[1] for rank in job.ranks],
    }
    if not any(columns["pages"]):
        del columns["pages"]
    screen.table(list(columns), zip(*columns.values(), strict=True))
    screen.line()
    everything = machine._replace(allowed_cpus=machine.cpus)  # our own cpuset is not the job's
    for line in node_map.text(
        node_map.domains(everything, [rank.observed for rank in job.ranks]), screen.width
    ):
        screen.line(line)
    for finding in job.findings:
        screen.finding(finding)
    if not job.findings:
        screen.line()
        screen.paragraph(f"Placement is fine; look elsewhere: {_suspects(job)}.", "bold green")
