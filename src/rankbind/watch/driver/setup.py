"""What a watching parent starts with: its place in the job, its settings and the first record."""

from __future__ import annotations

import time

from ...base.errors import RankbindError
from ...base.records import TYPE_CHECKING, Record
from ...base.text import say
from ..protocol.state import Settings
from ..record import JobRecord, parted
from .output import new_record

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from ...base.options import Options
    from ...machine.model import Device
    from ...meeting.link import Link
    from ...supervisor.model import LocalJob
    from ...supervisor.parent import Parent
    from ..protocol.state import Limit
    from ..step_variable import LaunchStep
    from .slurm_job import SlurmJob


class ParentInfo(Record):
    """This parent's place in the job."""

    link: Link | None
    has_first_rank: bool
    job: str | None  # the scheduler's id
    devices: Mapping[int, Sequence[Device]]  # by local rank
    nics: Sequence[str]
    step: LaunchStep
    admitted: tuple[SlurmJob, Limit] | None = None  # only the leader has it, under --requeue


def hears_all_ranks(local_job: LocalJob, info: ParentInfo) -> bool:
    """Whether the leader hears of all ranks."""
    ranks = {child.rank for child in local_job.children}
    return bool(info.link) or None in ranks or len(ranks) == local_job.world_size


def settings_for(parent: Parent, options: Options, info: ParentInfo, record: JobRecord) -> Settings:
    ranks, size = {child.rank for child in parent.local_job.children}, parent.local_job.world_size
    is_whole = hears_all_ranks(parent.local_job, info)
    if options.max_restarts and not is_whole and 0 in ranks:
        say("warning: --max-restarts has no effect, as the ranks have held no roll call")
    return Settings(
        size=size or 0,
        watches=options.watch,
        stall=min(options.stall, options.hang_timeout or options.stall),
        hang_timeout=options.hang_timeout,
        max_restarts=options.max_restarts if is_whole else 0,
        shutdown_timeout=parent.timeout,
        epoch=time.time() - time.monotonic(),
        requeues=options.requeue,
        requeued=info.admitted[0].requeued if info.admitted else 0,
        save_before=options.save_before,
        save_signal=options.save_signal,
        has_after_save=bool(options.after_save),
        trained_since=(info.admitted and info.admitted[0].trained_since) or _trained_since(record),
        spares=info.step.spares,
    )


def first_record(local_job: LocalJob, options: Options, info: ParentInfo) -> JobRecord:
    record = new_record(info.job, local_job.run_id, options)
    if info.admitted:
        record = record._replace(requeues=info.admitted[0].restarts)
    is_leader = not info.link or info.link.serves
    return _after_last_step(record, options) if info.step.attempt and is_leader else record


def _after_last_step(new: JobRecord, options: Options) -> JobRecord:
    """`launch` has moved the job to other hosts. Continue the record of its previous step."""
    from .. import record_file

    try:
        left = parted(record_file.read(options.report or ""))[1]
    except RankbindError:
        return new
    return left._replace(ended=None, end=None, status=None, logs=new.logs)


def _trained_since(record: JobRecord) -> float | None:
    """The start of the first attempt that made steps, before `launch` moved the job."""
    for attempt in record.attempts:
        if attempt.has_trained:
            from datetime import datetime

            return datetime.fromisoformat(attempt.started).timestamp()
    return None
