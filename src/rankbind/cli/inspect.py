"""`rankbind inspect`."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence

from ..base.errors import RankbindError, UsageError
from ..base.options import Options
from ..base.text import clip, whole_number
from ..diagnose.executing import tidy_up_on_signals
from ..diagnose.inspect import many_jobs, remote, whole_job
from ..diagnose.inspect.discovery import Survey
from ..diagnose.inspect.host import inspect
from ..findings.catalogue import exit_status
from ..launchers import hostfile
from . import inspect_output
from .screen import Progress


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
    machine, coverage = None, whole_job.Coverage()
    if hosts or (options.job and not pids):
        parts, coverage = remote.collect(options, hosts)
    else:
        machine, parts = inspect(_survey(options, pids), options.interval)
    jobs = whole_job.join(parts, coverage, options.interval)
    lost = whole_job.silent_hosts(coverage)
    findings = [*lost, *(finding for job in jobs for finding in job.findings)]
    if options.json:
        ranks = list(inspect_output.ranks_as_json(jobs))
        print(json.dumps({"findings": [found.as_json() for found in findings], "ranks": ranks}))
    else:
        inspect_output.show(jobs, lost, coverage, machine)
    return exit_status(findings)


def _several_jobs(options: Options) -> int:
    rows = many_jobs.survey(options, Progress("inspected", "job"))
    if options.json:
        jobs = [{**r._asdict(), "findings": [f.as_json() for f in r.findings]} for r in rows]
        print(json.dumps({"jobs": jobs}))
    else:
        is_narrowed = bool(os.geteuid()) and "," not in (options.job or "")
        inspect_output.show_rows(rows, is_narrowed)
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
