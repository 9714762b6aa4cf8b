"""`inspect --job all` and `--job A,B`: a row for each job, worst first."""

from __future__ import annotations

import os

from ...base.errors import RankbindError, UsageError
from ...base.hints import Callable, Record, Sequence
from ...base.options import Options
from ...base.text import clip
from ...findings.catalogue import CONSEQUENCES, Finding
from ...launch import visit
from ...launch.visit import Listed
from . import remote, whole_job

ALL = "all"
# Within a severity: what wastes the whole job, then the catalogue's order, then blind spots.
_FIRST = ("rank-missing", "rank-stuck", "all-stuck", "no-progress", "idle-devices")
_LAST = ("not-checked", "not-watched")
_ORDER = [*_FIRST, *(code for code in CONSEQUENCES if code not in _FIRST + _LAST), *_LAST]


class JobRow(Record):
    id: str
    user: str | None
    nodes: int = 0
    ranks: int = 0  # that were seen
    findings: Sequence[Finding] = ()  # worst first


def is_several(job: str) -> bool:
    return job.lower() == ALL or "," in job


def _gravity(found: Finding) -> tuple[bool, int]:
    return found.severity != "error", _ORDER.index(found.code)


def survey(options: Options, progress: Callable[[int, int], None]) -> list[JobRow]:
    """It asks the controller for one list, and for a second only if a job has not answered."""
    named = _named(options.job or ALL)
    uid = remote.uid_of(options.user) if options.user else None
    if not named and uid is None and os.geteuid():
        uid = os.getuid()
    jobs = _listed(named, None if named else uid)
    rows = [
        _unchecked(JobRow(name, None), "Slurm lists no such job", "take the id from `squeue`")
        for name in named
        if not any(name in (job.number, job.name, _parent(job)) for job in jobs)
    ]
    visits: dict[remote.Visit, Listed] = {}
    for job in jobs:
        row = JobRow(job.name, job.user)
        if uid is not None and job.owner != str(uid):
            continue
        if not job.has_processes:
            rows.append(_unchecked(row, f"it is {job.state.lower()}", "look while it runs"))
            continue
        route = job.route()
        try:
            visits[remote.Visit(route, options)] = job
        except RankbindError as error:
            row = row._replace(nodes=len(route.hosts))
            rows.append(_unchecked(row, error.message, error.fix or "run this on another host"))
    unanswered = set()
    progress(0, len(visits))
    for done, one in enumerate(remote.ask_all(list(visits), options.interval), 1):
        rows.append(_judged(visits[one], one, options.interval))
        if one.silent:
            unanswered.add(visits[one].name)
        one.found.clear()  # a cluster's stacks need not all be in memory
        progress(done, len(visits))
    # A job that ended meanwhile could not answer, which is no fault of its hosts.
    ended = unanswered - _still_running(unanswered, uid)
    why, fix = "it stopped running before it answered", "see `sacct` for its end"
    rows = [_unchecked(row, why, fix) if row.id in ended else row for row in rows]
    return sorted(rows, key=_place)


def _named(text: str) -> list[str]:
    if text.lower() == ALL:
        return []
    names = list(dict.fromkeys(text.replace(",", " ").split()))
    if not names:
        raise UsageError(f"--job {clip(text)!r} names no job", "take ids from `squeue`, or say all")
    return names


def _parent(job: Listed) -> str:
    """The id of the whole array, or heterogeneous job."""
    return job.name.replace("+", "_").partition("_")[0]


def _listed(named: Sequence[str], uid: int | None) -> list[Listed]:
    query = remote.ask_scheduler(named, uid)
    if query.status and "Invalid job id" not in query.output:
        raise RankbindError(f"squeue failed: {clip(query.last_line)}", "try `squeue` by itself")
    return list(dict.fromkeys(visit.listed(query.output)))


def _still_running(names: set[str], uid: int | None) -> set[str]:
    try:
        return {job.name for job in _listed([], uid)} if names else names
    except RankbindError:
        return names


def _unchecked(row: JobRow, why: str, fix: str) -> JobRow:
    return row._replace(findings=[Finding("not-checked", why, fix)])


def _judged(job: Listed, one: remote.Visit, interval: float) -> JobRow:
    coverage = one.coverage()
    steps = whole_job.join(one.parts(), coverage, interval)
    ranks = [rank for step in steps for rank in step.ranks]
    findings = [*whole_job.silent_hosts(coverage), *(f for step in steps for f in step.findings)]
    if not ranks and not findings:
        findings = [Finding("not-checked", "no rank runs in it", "ask its owner what it is for")]
    elif why := next((rank.why_no_stack for rank in ranks if rank.why_no_stack), None):
        fix = "install py-spy beside rankbind, or start the job with `rankbind run --watch`"
        findings.append(Finding("not-checked", f"its progress was not seen, as {why}", fix))
    nodes = len(one.route.hosts)
    return JobRow(job.name, job.user, nodes, len(ranks), sorted(findings, key=_gravity))


def _place(row: JobRow) -> tuple[object, ...]:
    worst = _gravity(row.findings[0]) if row.findings else (True, len(_ORDER))
    return worst, -row.nodes, -row.ranks, len(row.id), row.id
