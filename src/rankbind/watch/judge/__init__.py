"""From all ranks' evidence to findings. Pure: the same evidence always gives the same findings.

A rule takes a `Job`, and returns a finding or None. In each table, the first rule that returns a
finding wins. A rule decides on fields, words its finding last, and never reads another's text.
"""

from __future__ import annotations

from ...findings.catalogue import Finding
from . import (
    coverage,
    failures,
    hardware,
    host,
    loader,
    memory,
    mismatch,
    pace,
    settings,
    slowing,
    stalls,
)
from .job import Job

__all__ = ["Job", "remarks", "slowdown", "verdict"]

# Why the job has failed, or does not get on.
VERDICTS = (
    hardware.device_fault,
    mismatch.calls_have_parted,
    stalls.device_stuck,
    failures.own_fault,
    failures.blocked_clean_up,
    stalls.host_lost,
    stalls.world_too_large,
    stalls.stopped,
    stalls.rank_stuck,
    stalls.rank_left,
    mismatch.waits_cross,
    failures.lost_contact,
    stalls.all_stuck,
    failures.crash_at_exit,
    stalls.no_progress,
    stalls.all_spin,
)
# Why a job that gets on is slow. These rules run only once `job.timed` has enough steps.
SLOWDOWNS = (
    settings.debug_setting,
    loader.crowded_workers,
    slowing.growing_steps,
    host.recompiling,
    pace.late_rank,
    host.cpu_starved,
    loader.loader_bound,
    host.long_pauses,
    host.host_bound,
    host.generator_bound,
    pace.uneven_steps,
    pace.transfer_bound,
    slowing.longer_steps,
    settings.any_debug_setting,
)
# These hold beside any other finding.
REMARKS = (coverage.split_job, coverage.not_watched, memory.memory_growth)


def verdict(job: Job) -> Finding | None:
    found = next(filter(None, (rule(job) for rule in VERDICTS)), None)
    return found and hardware.with_xids(job, found)


def slowdown(job: Job) -> Finding | None:
    return next(filter(None, (rule(job) for rule in SLOWDOWNS)), None) if job.timed else None


def remarks(job: Job) -> list[Finding]:
    return list(filter(None, (rule(job) for rule in REMARKS)))
