"""What a watching parent starts with: its place in the job, its settings and the first record."""

from __future__ import annotations

import os
import time

from ...base import cpulist, files
from ...base.errors import RankbindError
from ...base.hints import TYPE_CHECKING, Callable, Mapping, Record, Sequence
from ...base.options import Options
from ...base.text import say, whole_number
from ...machine.model import Device
from ...meeting.link import Link
from ...supervisor.model import LocalJob
from ...supervisor.parent import Parent
from .. import record as records
from ..protocol.messages import HELLO, Order
from ..protocol.state import Settings
from ..record import JobRecord
from ..step_variable import LaunchStep

if TYPE_CHECKING:
    from .slurm_job import SlurmJob


class ParentInfo(Record):
    """This parent's place in the job."""

    link: Link | None
    has_first_rank: bool
    job: str | None  # the scheduler's id
    devices: Mapping[int, Sequence[Device]]  # by local rank
    nics: Sequence[str]
    step: LaunchStep
    flush_output: Callable[[], None]  # see `Channel.flush_output`
    admitted: SlurmJob | None = None  # only the leader has it, under --requeue

    @property
    def is_leader(self) -> bool:
        return not self.link or self.link.serves


def _hears_all_ranks(local_job: LocalJob, info: ParentInfo) -> bool:
    """Whether the leader hears of all ranks."""
    ranks = {child.rank for child in local_job.children}
    return bool(info.link) or None in ranks or len(ranks) == local_job.world_size


def admit(local_job: LocalJob, options: Options, info: ParentInfo) -> ParentInfo | None:
    """Under --requeue no rank starts until the leader has found that the job can be requeued.

    Only the leader asks Slurm, since thousands of questions would hold up its controller. It then
    sends HELLO, which the others leave unread. Or it raises and hangs up, and they return None.
    """
    import select
    import socket

    from . import slurm_job

    if info.link and not info.link.serves:
        with socket.socket(fileno=os.dup(info.link.peers[0].fileno())) as line:
            poll = select.poll()
            poll.register(line, select.POLLIN)
            try:
                is_late = not poll.poll(3 * slurm_job.TIMEOUT * 1000)
                return info if is_late or line.recv(1, socket.MSG_PEEK) else None
            except OSError:
                return None
    is_whole = _hears_all_ranks(local_job, info)
    job = slurm_job.admit(options.save_before, is_whole, info.step.bad_hosts)
    for connection in info.link.peers.values() if info.link else ():
        connection.send(Order(HELLO))
    return info._replace(admitted=job)


def settings_for(parent: Parent, options: Options, info: ParentInfo, record: JobRecord) -> Settings:
    local_job, job = parent.local_job, info.admitted
    is_whole = _hears_all_ranks(local_job, info)
    if options.max_restarts and not is_whole and any(c.rank == 0 for c in local_job.children):
        say("warning: --max-restarts has no effect, as the ranks have held no roll call")
    # The record has attempts only if `launch` has moved the job.
    trained = (records.timestamp(old.started) for old in record.attempts if old.has_trained)
    return Settings(
        size=local_job.world_size or 0,
        watches=options.watch,
        stall=min(options.stall, options.hang_timeout or options.stall),
        hang_timeout=options.hang_timeout,
        max_restarts=options.max_restarts if is_whole else 0,
        shutdown_timeout=parent.timeout,
        epoch=time.time() - time.monotonic(),
        requeues=options.requeue,
        requeued=job.requeued if job else 0,
        save_before=options.save_before,
        save_signal=options.save_signal,
        has_after_save=bool(options.after_save),
        trained_since=(job.trained_since if job else None) or next(trained, None),
        spares=info.step.spares,
    )


def first_record(local_job: LocalJob, options: Options, info: ParentInfo) -> JobRecord:
    has_logs = options.log_dir and options.log_dir != os.devnull
    logs = os.path.abspath(f"{options.log_dir}/{local_job.run_id}") if has_logs else None
    if info.step.attempt and info.is_leader:
        # `launch` has moved the job to other hosts. Continue the record of its previous step.
        from .. import record_file

        try:
            left = records.parted(record_file.read(options.report or ""))[1]
            return left._replace(ended=None, end=None, status=None, logs=logs)
        except RankbindError:
            pass
    now, environ = time.time(), os.environ
    array, task = environ.get("SLURM_ARRAY_JOB_ID"), environ.get("SLURM_ARRAY_TASK_ID")
    restarts = whole_number(environ.get("SLURM_RESTART_COUNT", "")) or 0
    return JobRecord(
        f"{array}_{task}" if info.job and array and task else info.job,
        records.clock_time(now),
        logs=logs,
        requeues=info.admitted.restarts if info.admitted else restarts,
        run=os.urandom(4).hex(),
        allocation=_allocation(environ, now),
    )


def _allocation(environ: Mapping[str, str], now: float) -> records.Allocation:
    began, ends = (whole_number(environ.get(f"SLURM_JOB_{n}_TIME", "")) for n in ("START", "END"))
    siblings = files.read("/sys/devices/system/cpu/cpu0/topology/thread_siblings_list")
    return records.Allocation(
        name=environ.get("SLURM_JOB_NAME", "")[:200],
        lead_in=float(max(int(now) - began, 0)) if began else 0.0,
        time_limit=float(ends - began) if began and ends and ends > began else None,
        cpus_per_core=len(cpulist.parse_list(siblings or "0")),
    )
