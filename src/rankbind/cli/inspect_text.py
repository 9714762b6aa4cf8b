"""What `inspect` has seen, for people."""

from __future__ import annotations

from collections.abc import Sequence

from ..base import hostlist
from ..base.cpulist import format_list
from ..base.text import clip, count
from ..diagnose.inspect import whole_job
from ..diagnose.inspect.parts import SeenRank
from ..diagnose.inspect.whole_job import Coverage, SeenJob
from ..findings.catalogue import Finding
from ..findings.observations import Observed
from ..machine.model import Machine
from ..watch.evidence import STOPPED
from ..watch.judge.wording import name_ranks
from . import inspect_time, node_map
from .screen import Screen

_MAX_ROWS = 64
_MAX_PLACES = 12
_CONTENDED = 0.25  # the share of its time that a busy rank may wait for a CPU unremarked


def show(
    jobs: Sequence[SeenJob], lost: Sequence[Finding], coverage: Coverage, machine: Machine | None
) -> None:
    """`machine` is this host, if it is the one that was inspected."""
    screen = Screen()
    for number, job in enumerate(jobs):
        if number:
            screen.line()
        _show_job(screen, job, machine, all_answered=not lost)
    if not jobs and machine:
        screen.paragraph(
            "No rank of yours runs on this host. Run this on the job's node, name its processes, "
            "or give --job or --hosts."
        )
    elif not jobs and coverage.answered:
        screen.paragraph(f"No rank runs on {clip(hostlist.fold(coverage.answered))}.")
    for finding in lost:
        screen.finding(finding)


def _show_job(screen: Screen, job: SeenJob, machine: Machine | None, all_answered: bool) -> None:
    screen.paragraph(_heading(job, is_local=machine is not None), "bold")
    screen.line()
    _show_ranks(screen, job, is_local=machine is not None)
    if machine:
        screen.line()
        _show_node(screen, machine, job.ranks)
    _show_places(screen, job)
    inspect_time.show(screen, [rank.evidence for rank in job.ranks])
    for finding in job.findings:
        screen.finding(finding)
    gaps = _not_checked(job)
    if gaps or (all_answered and not job.findings):
        screen.line()
    for gap in gaps:
        screen.paragraph(f"Not checked: {gap}.", "yellow")
    if all_answered and not job.findings:
        screen.paragraph(_verdict(job), "bold" if gaps else "bold green")


def _heading(job: SeenJob, is_local: bool) -> str:
    last = job.ranks[-1]
    launcher = "no launcher" if last.launcher == "none" else last.launcher
    if last.mask_launcher not in ("none", last.launcher):
        launcher += f" under {last.mask_launcher}"
    hosts = "this host" if is_local else count(len({rank.host for rank in job.ranks}), "host")
    return f"{count(len(job.ranks), 'rank')} of {job.ranks[0].name} on {hosts} ({launcher})"


def _show_ranks(screen: Screen, job: SeenJob, is_local: bool) -> None:
    blamed = {number for finding in job.findings for number in finding.ranks}
    shown = sorted(job.ranks, key=lambda rank: rank.number not in blamed)[:_MAX_ROWS]
    shown.sort(key=lambda rank: rank.number)
    columns = {
        "rank": ["" if rank.rank is None else str(rank.rank) for rank in shown],
        "host": [rank.host for rank in shown],
        "local": [str(rank.local_rank) for rank in shown],
        "pid": [str(rank.pid) for rank in shown],
        "state": [rank.state for rank in shown],
        "busy": [f"{rank.cpu_use:.0%}" for rank in shown],
        "waits": [f"{rank.waiting:.0%}" for rank in shown],
        "CPUs": [format_list(rank.cpus) for rank in shown],
        "threads": [str(rank.threads) for rank in shown],
        "workers": [str(rank.workers) for rank in shown],
        "pages": [_pages(rank) for rank in shown],
        "mask from": [rank.mask_from[1] for rank in shown],
    }
    left_out = ["host"] if is_local else ["local", "pages", "mask from"]
    left_out += [name for name in ("rank", "pages", "mask from") if not any(columns[name])]
    if columns["rank"] == columns["local"]:
        left_out.append("local")
    if not any(rank.workers for rank in shown):
        left_out.append("workers")
    kept = {name: cells for name, cells in columns.items() if name not in left_out}
    screen.table(list(kept), zip(*kept.values(), strict=True))
    if len(shown) < len(job.ranks):
        screen.line(f"and {len(job.ranks) - len(shown)} more, which --json lists")


def _pages(rank: SeenRank) -> str:
    pages = rank.bytes_by_numa
    most = max(pages, key=pages.__getitem__, default=None)
    return "" if most is None else f"{pages[most] / sum(pages.values()):.0%} on {most}"


def _show_node(screen: Screen, machine: Machine, ranks: Sequence[SeenRank]) -> None:
    by_address = {device.pci: device for device in reversed(machine.devices)}
    drawn = [
        Observed(
            rank.local_rank,
            frozenset(rank.cpus),
            tuple(by_address[device["pci"]] for device in rank.devices),
        )
        for rank in ranks
    ]
    everything = machine._replace(allowed_cpus=machine.cpus)  # our own cpuset is not the job's
    for line in node_map.text(node_map.domains(everything, drawn), screen.width):
        screen.line(line)


def _show_places(screen: Screen, job: SeenJob) -> None:
    groups = whole_job.by_place(job)
    rows = []
    for place, ranks in groups[:_MAX_PLACES]:
        who = name_ranks(rank.number for rank in ranks)
        if len(ranks) == 1:
            who += f" on {ranks[0].host}"
        states = {rank.state for rank in ranks}
        is_telling = len(states) == 1 and (not ranks[0].evidence.waited or STOPPED in states)
        notes = [*states] if is_telling else []
        if not all(rank.evidence.exact for rank in ranks):
            notes.append("last seen there")
        rows.append((who, place, ", ".join(notes)))
    if not rows:
        return
    screen.line()
    who_width = max(len(who) for who, _, _ in rows)
    place_width = max(len(place) for _, place, _ in rows)
    for who, place, note in rows:
        screen.line(f"{who:<{who_width}}    {place:<{place_width}}    {note}".rstrip())
    if len(groups) > len(rows):
        screen.line(f"and {count(len(groups) - len(rows), 'more place')}, which --json lists")


def _not_checked(job: SeenJob) -> list[str]:
    reasons: dict[str, list[int]] = {}
    for rank in job.ranks:
        if rank.why_no_stack:
            reasons.setdefault(rank.why_no_stack, []).append(rank.number)
    gaps = [f"the progress of {name_ranks(ranks)}, as {why}" for why, ranks in reasons.items()]
    if job.unseen:
        gaps.append(f"{name_ranks(job.unseen)}; --job or --hosts looks at a whole job")
    return gaps


def _verdict(job: SeenJob) -> str:
    # Not a finding: whoever else is busy during the sample may be gone a moment later.
    waiting = max((rank.waiting for rank in job.ranks if rank.is_busy), default=0)
    if waiting >= _CONTENDED:
        suspects = f"other processes use these CPUs too, and a rank waits {waiting:.0%} of its time"
    elif all(rank.evidence.waited >= 1 for rank in job.ranks):
        seconds = round(min(rank.evidence.waited for rank in job.ranks))
        suspects = f"at every look over {seconds:g} s, each of these ranks waited for others"
    elif all(rank.evidence.pace for rank in job.ranks):
        suspects = "the split of the time above"
    else:
        suspects = "data loading, storage, the network"
    return f"Placement is fine; look elsewhere: {suspects}."
