"""`rankbind inspect`: whom to look at, and what was seen there, as text and as JSON."""

from __future__ import annotations

import json
import os
import time

from ..base import hostlist
from ..base.cpulist import format_list
from ..base.errors import RankbindError, UsageError
from ..base.hints import Iterator, Mapping, Sequence
from ..base.options import Options
from ..base.text import clip, count, whole_number
from ..diagnose.executing import tidy_up_on_signals
from ..diagnose.inspect import many_jobs, remote, whole_job
from ..diagnose.inspect.discovery import Survey
from ..diagnose.inspect.host import inspect
from ..diagnose.inspect.many_jobs import JobRow
from ..diagnose.inspect.parts import SeenRank
from ..diagnose.inspect.whole_job import Coverage, SeenJob
from ..findings.catalogue import Finding, exit_status
from ..findings.observations import Observed
from ..launchers import hostfile
from ..machine.model import Machine
from ..watch import record as records
from ..watch import record_file, time_split
from ..watch.evidence import STOPPED, Evidence
from ..watch.judge.wording import name_ranks
from ..watch.record import JobRecord, totals
from ..watch.time_split import Split
from . import node_map
from .report.text import show_time
from .screen import Progress, Screen, aligned

_MAX_ROWS = 64
_MAX_PLACES = 12
_CONTENDED = 0.25  # a busy rank that waits for a CPU for this share of its time is mentioned
_NARROWEST_EVIDENCE = 60
_NOT_IN_JSON = ("mask_launcher", "is_busy", "evidence")  # fields of SeenRank


def main(options: Options, flags: Mapping[str, str], operands: Sequence[str]) -> int:
    tidy_up_on_signals()
    if operands == [remote.OPERAND]:
        _, parts = inspect(_survey(options), options.interval, options.job or "", has_peers=True)
        for line in remote.answer_lines(os.uname().nodename, parts):
            os.write(1, line.encode())  # one at a time, as other hosts share the output
        return 0
    pids, hosts = _pids(operands), _hosts(options, flags)
    if pids and (hosts or "job" in flags):
        raise UsageError("process ids mean this host, so they exclude --job and --hosts")
    if options.job and not pids and many_jobs.is_several(options.job):
        if hosts:
            raise UsageError("--hosts and --hostfile narrow one job, but --job names several")
        return _several_jobs(options)
    machine, coverage = None, Coverage()
    if hosts or (options.job and not pids):
        parts, coverage = remote.collect(options, hosts)
    else:
        machine, parts = inspect(_survey(options, pids), options.interval)
    jobs = whole_job.join(parts, coverage, options.interval)
    lost = whole_job.silent_hosts(coverage)
    findings = [*lost, *(finding for job in jobs for finding in job.findings)]
    if options.json:
        ranks = list(_ranks_as_json(jobs))
        print(json.dumps({"findings": [found.as_json() for found in findings], "ranks": ranks}))
    else:
        _show(jobs, lost, coverage, machine)
    return exit_status(findings)


def _several_jobs(options: Options) -> int:
    rows = many_jobs.survey(options, Progress("inspected", "job"))
    if options.json:
        jobs = [{**r._asdict(), "findings": [f.as_json() for f in r.findings]} for r in rows]
        print(json.dumps({"jobs": jobs}))
    else:
        _show_rows(rows, is_narrowed=bool(os.geteuid()) and "," not in (options.job or ""))
    return exit_status(found for row in rows for found in row.findings)


def _survey(options: Options, pids: Sequence[int] = ()) -> Survey:
    return Survey(pids, remote.uid_of(options.user) if options.user else os.getuid())


def _pids(operands: Sequence[str]) -> list[int]:
    words = [word for operand in operands for word in operand.replace(",", " ").split()]
    if wrong := [word for word in words if not whole_number(word)]:
        raise UsageError(f"{clip(wrong[0])!r} is not a process id")
    return [int(word) for word in words]


def _hosts(options: Options, flags: Mapping[str, str]) -> list[str]:
    """By flag only: the variables are there for `launch`, and a bare `inspect` means this host."""
    if "hosts" in flags and "hostfile" in flags:
        raise UsageError("--hosts and --hostfile are both given", "choose one")
    try:
        if "hosts" in flags:
            return list(hostfile.parse_option(options.hosts or "", "--hosts").slots)
        if "hostfile" in flags:
            return list(hostfile.read(options.hostfile or ""))
    except RankbindError as error:
        raise UsageError(error.message, error.fix) from None
    return []


def _show(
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


def _as_record(ranks: Sequence[Evidence], splits: Mapping[int, Split]) -> JobRecord:
    """The attempt so far, as --report would store it."""
    now = time.time()
    started = records.clock_time(now)
    empty = JobRecord(None, started, attempts=(records.Attempt(0, started),))
    return records.with_splits(empty, ranks, splits, now)


def _show_time(screen: Screen, ranks: Sequence[Evidence]) -> None:
    record = _as_record(ranks, time_split.of_ranks(ranks))
    if (steps := totals.steps(record)) and steps.seconds:
        screen.line()
        screen.paragraph(f"{steps.number:,} steps of {steps.seconds:.3g} s so far.")
        show_time(screen, record)


def _ranks_as_json(jobs: Sequence[SeenJob]) -> Iterator[dict[str, object]]:
    for number, job in enumerate(jobs):
        splits = time_split.of_ranks([rank.evidence for rank in job.ranks])
        for rank in job.ranks:
            origin, name = rank.mask_from
            evidence, record = rank.evidence, {}
            if split := splits.get(rank.number):
                record = record_file.as_json(_as_record([evidence], {rank.number: split}))
            yield {
                "job": number,
                **{key: value for key, value in rank._asdict().items() if key not in _NOT_IN_JSON},
                "cpu_use": round(rank.cpu_use, 3),
                "waiting": round(rank.waiting, 3),
                "mask_from": {"pid": origin, "name": name} if origin else None,
                "stack": [frame._asdict() for frame in evidence.stack] or None,
                "stack_from": evidence.source or None,
                "why_no_stack": rank.why_no_stack or None,
                **{key: record.get(key) for key in ("time", "device_idle", "steps", "lines")},
            }


def _cells(row: JobRow) -> list[str]:
    codes = list(dict.fromkeys(found.code for found in row.findings)) or ["none"]
    finding = codes[0] + (f" +{len(codes) - 1}" if len(codes) > 1 else "")
    return [row.id, row.user or "-", str(row.nodes or "-"), str(row.ranks or "-"), finding]


def _show_rows(rows: Sequence[JobRow], is_narrowed: bool) -> None:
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
