"""Joining the hosts' parts into jobs, and judging each as a whole. Pure."""

from __future__ import annotations

from ...base import hostlist
from ...base.hints import Mapping, Record, Sequence
from ...base.text import clip, count
from ...findings import catalogue
from ...findings.catalogue import Finding
from ...watch import judge
from ...watch.judge import stalls, wording
from ...watch.judge.coverage import split_job
from .looks import stall_seconds
from .parts import HostPart, SeenRank


class SeenJob(Record):
    ranks: list[SeenRank]
    judged: judge.Job
    findings: list[Finding]
    unseen: list[int]  # ranks on hosts that were not asked, or did not answer


class Coverage(Record):
    """Which hosts were looked at."""

    answered: Sequence[str] = ()  # empty for a look at this host alone
    silent: Mapping[str, str] | None = None  # each with its reason
    is_allocation: bool = False  # the job has no hosts besides these


def join(parts: Sequence[HostPart], coverage: Coverage, interval: float) -> list[SeenJob]:
    jobs: list[list[HostPart]] = []
    by_key: dict[str, list[tuple[set[object], list[HostPart]]]] = {}
    for part in parts:
        # Two parts with one key are of different jobs if they share a rank or a host.
        marks: set[object] = {part.host, *(rank.number for rank in part.ranks)}
        alike = by_key.setdefault(part.key, [])
        for taken, members in alike:
            if part.world_size and taken.isdisjoint(marks):
                taken |= marks
                members.append(part)
                break
        else:
            jobs.append([part])
            alike.append((marks, jobs[-1]))
    return [_judge(members, coverage, interval) for members in jobs]


def _judge(parts: Sequence[HostPart], coverage: Coverage, interval: float) -> SeenJob:
    ranks = sorted((rank for part in parts for rank in part.ranks), key=lambda rank: rank.number)
    size = parts[0].world_size or 0
    unseen = set(range(size)) - {rank.number for rank in ranks}
    job = judge.Job([rank.evidence for rank in ranks], size, stall_seconds(interval), "--interval")
    findings = list(filter(None, [stalls.stopped(job), _missing(parts, unseen, coverage)]))
    unseen -= {number for found in findings for number in found.ranks}
    if not findings and not coverage.silent:  # otherwise the cause is known, or out of sight
        findings = _verdicts(job)
    for part in parts:
        hosts = (part.host,) if coverage.answered else ()
        findings += [finding._replace(hosts=hosts) for finding in part.findings]
    return SeenJob(ranks, job, catalogue.fold(findings), sorted(unseen))


def _verdicts(job: judge.Job) -> list[Finding]:
    found = judge.verdict(job) or split_job(job) or judge.slowdown(job)
    is_elsewhere = found and found.code == "all-stuck" and len(job.ranks) < job.size
    return [found] if found and not is_elsewhere else []


def _missing(parts: Sequence[HostPart], unseen: set[int], coverage: Coverage) -> Finding | None:
    if not all(part.is_whole for part in parts):
        unseen = set()  # some unseen ranks do run, so trust only each host's own count
    short = [part.host for part in parts if part.absent]
    absent = [number for part in parts for number in part.absent]
    with_ranks = {part.host for part in parts}
    empty = [host for host in coverage.answered if host not in with_ranks]
    num_nodes = parts[0].num_nodes
    all_are_here = len(parts) == num_nodes
    # Without a count of nodes, a host that the user has named should have had ranks.
    all_were_asked = len(coverage.answered) >= num_nodes if num_nodes else bool(empty)
    all_have_answered = not coverage.silent and (coverage.is_allocation or all_were_asked)
    if unseen and all_have_answered and not all_are_here:
        fits = num_nodes is None or len(parts) + len(empty) == num_nodes
        return _about_missing(sorted(unseen), [*short, *empty] if fits else short)
    if unseen and (all_are_here or len(absent) == len(unseen)):
        return _about_missing(sorted(unseen), short)
    numbers = [number for number in absent if number is not None]
    return _about_missing(numbers, short, len(absent) - len(numbers)) if absent else None


def _about_missing(ranks: Sequence[int], hosts: Sequence[str], unnumbered: int = 0) -> Finding:
    """`unnumbered` counts the missing ranks whose global number is not known."""
    parts = [wording.name_ranks(ranks)] if ranks else []
    if unnumbered:
        parts.append(f"{count(unnumbered, 'rank')} of unknown number")
    return Finding(
        "rank-missing",
        f"no process was found for {' and '.join(parts)}, though the job's other ranks run",
        "look for its last lines in the job's output; `rankbind run --watch` says why a rank ends",
        tuple(hosts),
        ranks=tuple(ranks),
    )


def silent_hosts(coverage: Coverage) -> list[Finding]:
    fix = "see whether it is up, and has rankbind at the same path as here"
    by_reason: dict[str, list[str]] = {}
    for host, why in (coverage.silent or {}).items():
        by_reason.setdefault(why, []).append(host)
    return [
        Finding("host-lost", f"{clip(hostlist.fold(hosts))} did not answer ({why})", fix, (*hosts,))
        for why, hosts in by_reason.items()
    ]


def by_place(job: SeenJob) -> list[tuple[str, list[SeenRank]]]:
    """Ranks that are at the same place, the odd ones first."""
    by_number = {rank.number: rank for rank in job.ranks if rank.evidence.stack}
    places = wording.by_place(job.judged, [rank.evidence for rank in by_number.values()])
    blamed = {number for finding in job.findings for number in finding.ranks}
    places.sort(key=lambda p: (blamed.isdisjoint(r.rank for r in p[1]), len(p[1]), p[1][0].waited))
    return [(place, [by_number[rank.rank] for rank in ranks]) for place, ranks in places]
