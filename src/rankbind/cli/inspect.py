"""`rankbind inspect`."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence

from ..base.errors import RankbindError, UsageError
from ..base.options import Options
from ..base.text import clip, whole_number
from ..diagnose.executing import tidy_up_on_signals
from ..diagnose.inspect import accounts, many_jobs, remote, whole_job
from ..diagnose.inspect.host import Scope, inspect
from ..diagnose.inspect.parts import SeenRank
from ..findings.catalogue import exit_status
from ..launchers import hostfile
from ..watch import time_split
from . import inspect_jobs, inspect_text, inspect_time


def main(options: Options, flags: Mapping[str, str], operands: Sequence[str]) -> int:
    tidy_up_on_signals()
    if operands == [remote.OPERAND]:
        scope = Scope(_uid(options), job_id=options.job or "", has_peers=True)
        remote.answer(os.uname().nodename, inspect(scope, options.interval)[1])
        return 0
    pids, hosts = _pids(operands), _hosts(options, flags)
    if pids and (hosts or "job" in flags):
        raise UsageError("process ids mean this host, so they exclude --job and --hosts")
    if options.job and not pids and many_jobs.is_several(options.job):
        if hosts:
            raise UsageError("--hosts and --hostfile narrow one job, but --job names several")
        return inspect_jobs.main(options)
    machine = None
    if hosts or (options.job and not pids):
        parts, coverage = remote.collect(options, hosts)
    else:
        machine, parts = inspect(Scope(_uid(options), pids), options.interval)
        coverage = whole_job.Coverage()
    jobs = whole_job.join(parts, coverage, options.interval)
    lost = whole_job.silent_hosts(coverage)
    findings = [*lost, *(finding for job in jobs for finding in job.findings)]
    if options.json:
        ranks = [row for number, job in enumerate(jobs) for row in _ranks_json(job.ranks, number)]
        print(json.dumps({"findings": [found.as_json() for found in findings], "ranks": ranks}))
    else:
        inspect_text.show(jobs, lost, coverage, machine)
    return exit_status(findings)


def _uid(options: Options) -> int:
    if not options.user:
        return os.getuid()
    return accounts.uid(options.user)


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


def _ranks_json(ranks: Sequence[SeenRank], job: int) -> list[dict[str, object]]:
    splits = time_split.of_ranks([rank.evidence for rank in ranks])
    return [
        _rank_json(rank, job) | inspect_time.as_json(splits.get(rank.evidence.rank))
        for rank in ranks
    ]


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
