"""Rules for a GPU or a network port that has failed, or is throttled."""

from __future__ import annotations

from ...findings.catalogue import Finding
from ...machine import xids
from ..evidence import Evidence
from . import wording
from .failures import describe_fault
from .job import Job
from .wording import finding, numbers, sentence, who

_THROTTLED = 0.1  # the share of the time from which lowered clocks can explain a slow rank


def device_fault(job: Job) -> Finding | None:
    """In a job that has failed or stalled, broken hardware explains whatever the ranks show."""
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
    evidence = f"on {hosts[0]}, {faulty[0].health.faults[0]}"
    fix = wording.exclude(hosts[0])
    found = finding("device-fault", evidence, fix, hit, (), [*details, *wording.those_in_need(job)])
    return found._replace(hosts=hosts)


def with_xids(job: Job, found: Finding) -> Finding:
    """Adds to a verdict the Xids of its ranks' GPUs that do not count against the hardware."""
    ranks = [rank for rank in job.ranks if rank.rank in found.ranks] or job.ranks
    reported = list(dict.fromkeys((rank.host, xid) for rank in ranks for xid in rank.health.xids))
    if found.code == "device-fault" or not reported:
        return found
    lines = [
        sentence(xids.describe(f"GPU {xid.pci} on {host}", xid.number)) for host, xid in reported
    ]
    found = found._replace(details=(*found.details, *lines[:2]))
    # CUDA fails a process whose memory was hit with "uncorrectable ECC error encountered".
    is_hit = any(rank.error and "ECC error" in rank.error.message for rank in ranks)
    if is_hit and any(xid.number == xids.CONTAINED for _, xid in reported):
        return found._replace(fix="run the job again; the GPU is still fit for use")
    return found


def throttling(rank: Evidence) -> str:
    """A sentence about the GPU of a rank that has been measured as slow. Empty if it is fine."""
    worst = max(rank.health.throttled, key=lambda throttle: throttle.share, default=None)
    if worst is None or worst.share < _THROTTLED:
        return ""
    period = f"{worst.share:.0%} of the last {worst.seconds:.0f} s"
    return f"GPU {worst.pci} was slowed by {worst.cause} for {period}."
