"""Rules for a GPU or a network port that has failed, or is throttled."""

from __future__ import annotations

from ...findings.catalogue import Finding
from ..evidence import Evidence
from . import wording
from .failures import describe_fault
from .job import Job
from .wording import finding, numbers, sentence, who


def device_fault(job: Job) -> Finding | None:
    faulty = [rank for rank in job.ranks if rank.health.faults]
    if not faulty or not (job.failed or job.victims or job.is_stalled):
        return None
    hosts = wording.hosts_of(faulty)
    details = [sentence(fault) for fault in faulty[0].health.faults[1:3]]
    if len(hosts) > 1:
        details.append(f"The hosts of {who([r for r in faulty if r.host != hosts[0]])} report too.")
    hit = [rank for rank in job.failed if rank.host in hosts]
    if hit:
        details.append(sentence(f"{numbers(hit[:1])} {describe_fault(hit[0], several=False)[1]}"))
    lines, sites = wording.those_in_need(job)
    evidence = f"on {hosts[0]}, {faulty[0].health.faults[0]}"
    fix = wording.exclude(hosts[0])
    found = finding("device-fault", evidence, fix, hit, (), [*details, *lines], sites)
    return found._replace(hosts=hosts)


def throttling(rank: Evidence) -> str:
    """A sentence about the GPU of a rank that has been measured as slow. Empty if it is fine."""
    if not rank.health.throttled:
        return ""
    return f"The GPU {rank.health.throttled[0]} on its host is slowed by heat or by its hardware."
