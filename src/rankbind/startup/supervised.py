"""Handing the decided ranks to the supervisor."""

from __future__ import annotations

import os

from ..base.errors import shell_status
from ..base.hints import Callable, Mapping, NoReturn
from ..base.options import Options
from ..launchers import allocations
from ..supervisor.model import Child, LocalJob
from ..supervisor.parent import supervise
from ..supervisor.processes import signal
from ..supervisor.signals import die_of
from .apply import become
from .decide import decide
from .model import Spec
from .steps import Prepared

_NO_ARRAY_TASK, _MAX_PADDING = "4294967294", 10  # both as in Slurm


def stay_as_parent(prepared: Prepared, starts_ranks: bool) -> int:
    options, placed = prepared.options, prepared.decision.specs[0].placed
    local_job = LocalJob(
        children=_children(prepared),
        host=prepared.seen.host,
        run_id=placed.run_id or f"pid{os.getpid()}",
        world_size=placed.me.world_size,
        starts_ranks=starts_ranks,
    )
    job = _job_id(prepared) or local_job.run_id
    options = options._replace(
        log_dir=with_job_id(options.log_dir, job), report=with_job_id(options.report, job)
    )
    if options.needs_link:
        status = _watch(prepared, local_job, options)
    else:
        status = supervise(local_job, options)
    if prepared.channel:
        prepared.channel.close(shell_status(status))
    if status == -signal.SIGINT or (status < 0 and not starts_ranks):  # SIGINT ends a shell's loop
        die_of(-status)
    return shell_status(status)


def _watch(prepared: Prepared, local_job: LocalJob, options: Options) -> int:
    from ..meeting.channel import Channel
    from ..watch import step_variable
    from ..watch.driver.watcher import ParentInfo, watch

    plan, own = prepared.decision.plan, [spec.placed.me for spec in prepared.decision.specs]
    local_ranks = {me.local_rank or 0 for me in own}
    rows = [row for row in plan.rows if row.local_rank in local_ranks] if plan else []
    info = ParentInfo(
        link=prepared.meeting.link if prepared.meeting else None,
        has_first_rank=not (prepared.layout and prepared.layout.first_rank),
        job=_job_id(prepared),
        devices={row.local_rank: row.known_devices for row in rows},
        nics=[nic for me in own for nic in me.nics],
        step=step_variable.take(os.environ),
        flush_output=(prepared.channel or Channel()).flush_output,
    )
    if info.step.attempt:
        local_job = local_job._replace(children=_children(prepared, info.step.attempt))
    return watch(local_job, options, info, lambda attempt, port: _children(prepared, attempt, port))


def _job_id(prepared: Prepared) -> str | None:
    allocation = allocations.find(prepared.seen.environ)
    return allocation.job_id or None if allocation else None


def with_job_id(path: str | None, job: str, environ: Mapping[str, str] = os.environ) -> str | None:
    """Fill in `%j`, `%A`, `%a`, `%x` and `%%` as Slurm does. `%3a` pads with zeros."""
    if not path or "%" not in path:
        return path
    values = {
        "j": job,
        "A": environ.get("SLURM_ARRAY_JOB_ID") or job,
        "a": environ.get("SLURM_ARRAY_TASK_ID") or _NO_ARRAY_TASK,
        "x": environ.get("SLURM_JOB_NAME") or job,
    }

    def filled(text: str) -> str:
        """`text` is what follows one percent sign."""
        rest = text.lstrip("0123456789")
        if rest[:1] not in values:
            return f"%{text}"
        value = values[rest[0]].replace("/", "_")
        if rest[0] != "x" and value.isdigit():
            value = value.zfill(min(int(text[: -len(rest)][:9] or 0), _MAX_PADDING))
        return (value if value.strip(".") else "_" * len(value)) + rest[1:]  # `..` stays a name

    parts = (part.split("%") for part in path.split("%%"))
    return "%".join(first + "".join(map(filled, others)) for first, *others in parts)


def _children(prepared: Prepared, attempt: int = 0, port: int = 0) -> list[Child]:
    """A later attempt gets its own port, and its ranks keep their CPUs and devices."""
    specs = prepared.decision.specs
    if attempt:
        seen, layout = prepared.seen, prepared.layout
        if port and layout:
            layout = layout._replace(master_port=port)
        specs = decide(seen, layout, prepared.options, attempt).specs
        if port and seen.under_agent:
            specs = [_on_own_store(spec, port) for spec in specs]
    return [_child(prepared, spec, announces=not attempt) for spec in specs]


def _on_own_store(spec: Spec, port: int) -> Spec:
    """An agent's store still holds the last attempt's keys, so rank 0 must serve a new one."""
    changes = {"MASTER_PORT": str(port), "TORCHELASTIC_USE_AGENT_STORE": "False"}
    placed = spec.placed._replace(me=spec.placed.me._replace(master_port=port))
    return spec._replace(placed=placed, variables={**spec.variables, **changes})


def _child(prepared: Prepared, spec: Spec, announces: bool) -> Child:
    def start(variables: Mapping[str, str], before_exec: Callable[[], None]) -> NoReturn:
        more = dict(variables)
        # The rank's variables are passed into containers, where this would replace the image's own.
        if "PYTHONPATH" in more:
            os.environ["PYTHONPATH"] = more.pop("PYTHONPATH")
        whole = spec._replace(variables={**spec.variables, **more})
        become(prepared, whole, announces, before_exec)

    me = spec.placed.me
    return Child(me.rank if me.role != "node" else None, me.local_rank or 0, start)
