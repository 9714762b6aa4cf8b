"""What `inspect` has seen, as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import fmean, median

from ..base import hostlist
from ..base.cpulist import format_list
from ..base.text import clip, count
from ..diagnose.inspect import whole_job
from ..diagnose.inspect.many_jobs import JobRow
from ..diagnose.inspect.parts import SeenRank
from ..diagnose.inspect.whole_job import Coverage, SeenJob
from ..findings.catalogue import Finding
from ..findings.observations import Observed
from ..machine.model import Machine
from ..watch import stacks, time_split
from ..watch.evidence import STOPPED, Evidence, Frame
from ..watch.judge.timed import activity
from ..watch.judge.wording import name_ranks
from ..watch.time_split import Line, Split
from . import node_map
from .screen import Screen, aligned

_MAX_ROWS = 64
_MAX_PLACES = 12
_CONTENDED = 0.25  # a busy rank that waits for a CPU for this share of its time is mentioned
_PARTS = {
    "loader": "waiting for data",
    "other_ranks": "waiting for other ranks",
    "gc": "garbage collection",
    "own": "the rest",
}
_SHOWN_LINES, _LEAST_SHOWN = 5, 0.02
_NARROWEST_EVIDENCE = 60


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
    _show_time(screen, [rank.evidence for rank in job.ranks])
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
    drawn = []
    for rank in ranks:
        devices = tuple(by_address[device["pci"]] for device in rank.devices)
        drawn.append(Observed(rank.local_rank, frozenset(rank.cpus), devices))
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
    if rows:
        screen.line()
    for line in aligned(rows, gap="    "):
        screen.line(line)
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


def _show_time(screen: Screen, ranks: Sequence[Evidence]) -> None:
    splits = list(time_split.of_ranks(ranks).values())
    if not splits:
        return
    shares = {words: fmean(_shares(one)[name] for one in splits) for name, words in _PARTS.items()}
    parts = ", ".join(f"{words} {share:.0%}" for words, share in shares.items() if share >= 0.005)
    step = median(split.step_seconds for split in splits)
    text = f"{max(split.steps for split in splits):,} steps of {step:.3g} s so far: {parts}."
    if idle := [one.share(one.device_idle) for one in splits if one.device_idle is not None]:
        text += f" The GPUs have idled {fmean(idle):.0%} of the time."
    screen.line()
    screen.paragraph(text)
    lines = [line for line in _mean_lines(splits)[:_SHOWN_LINES] if line.seconds >= _LEAST_SHOWN]
    rows = [(f"{one.seconds:6.0%}", stacks.place([one.frame]), activity(one)) for one in lines]
    for row in aligned(rows):
        screen.line(row)


def _shares(split: Split) -> dict[str, float]:
    return {name: split.share(getattr(split, name)) for name in _PARTS}


def _mean_lines(splits: Sequence[Split]) -> list[Line]:
    """Greatest first. Their `seconds` are shares of all these ranks' time."""
    found: dict[Frame, Line] = {}
    for split in splits:
        for line in split.lines:
            known = found.get(line.frame) or line._replace(seconds=0.0)
            share = min(split.share(line.seconds), 1.0) / len(splits)
            found[line.frame] = known._replace(seconds=known.seconds + share)
    return sorted(found.values(), key=lambda line: -line.seconds)


def ranks_as_json(jobs: Sequence[SeenJob]) -> Iterator[dict[str, object]]:
    for number, job in enumerate(jobs):
        splits = time_split.of_ranks([rank.evidence for rank in job.ranks])
        for rank in job.ranks:
            yield _rank_json(rank, number) | _time_json(splits.get(rank.number))


def _rank_json(rank: SeenRank, job: int) -> dict[str, object]:
    origin, name = rank.mask_from
    return {
        "job": job,
        "host": rank.host,
        "pid": rank.pid,
        "name": rank.name,
        "launcher": rank.launcher,
        "rank": rank.rank,
        "local_rank": rank.local_rank,
        "state": rank.state,
        "cpu_use": round(rank.cpu_use, 3),
        "cpus": rank.cpus,
        "threads": rank.threads,
        "workers": rank.workers,
        "devices": rank.devices,
        "waiting": round(rank.waiting, 3),
        "bytes_by_numa": rank.bytes_by_numa,
        "mask_from": {"pid": origin, "name": name} if origin else None,
        "stack": [frame._asdict() for frame in rank.evidence.stack] or None,
        "stack_from": rank.evidence.source or None,
        "why_no_stack": rank.why_no_stack or None,
    }


def _time_json(split: Split | None) -> dict[str, object]:
    """The keys are those of a job's record."""
    if split is None:
        return dict.fromkeys(("time", "device_idle", "steps", "lines"))
    idle = split.device_idle
    return {
        "time": {name: round(share, 4) for name, share in _shares(split).items()},
        "device_idle": None if idle is None else round(split.share(idle), 4),
        "steps": {"count": split.steps, "seconds": split.step_seconds},
        "lines": [
            line.frame._asdict()
            | {"share": round(line.seconds, 4), "doing": line.doing, "through": line.through}
            for line in _mean_lines([split])
        ],
    }


def _cells(row: JobRow) -> list[str]:
    codes = list(dict.fromkeys(found.code for found in row.findings)) or ["none"]
    finding = codes[0] + (f" +{len(codes) - 1}" if len(codes) > 1 else "")
    return [row.id, row.user or "-", str(row.nodes or "-"), str(row.ranks or "-"), finding]


def show_rows(rows: Sequence[JobRow], is_narrowed: bool) -> None:
    screen = Screen()
    heading, *lines = aligned([["job", "user", "nodes", "ranks", "finding"], *map(_cells, rows)])
    room = max(screen.width - len(heading) - 2, _NARROWEST_EVIDENCE)
    screen.line(heading if rows else "No job runs.", "bold")
    for row, line in zip(rows, lines, strict=True):
        screen.line(f"{line}  {clip(row.findings[0].evidence, room) if row.findings else ''}")
    notes = ["Only your own jobs are shown; root sees all."] if is_narrowed else []
    if rows and rows[0].findings:
        notes.append("`rankbind inspect --job ID` shows a job's findings in full, with fixes.")
    for note in ["", *notes] if notes else ():
        screen.line(note)
