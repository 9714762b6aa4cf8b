"""The last step: bind this process and export its variables. `run` then execs the command."""

from __future__ import annotations

import os

from ..base import files, procfs
from ..base.errors import RankbindError
from ..base.hints import Callable, Mapping, MutableMapping, NoReturn, Sequence
from ..base.options import Options
from ..process import affinity, command, inherited, memory
from ..process.rank import Placed
from . import messages
from .model import Applied, Spec
from .planning import trouble
from .steps import Prepared

_CPU_FIX = "check the job's cpuset, and that no seccomp profile denies sched_setaffinity"
_MEMORY_FIX = "drop --memory, or in Docker allow memory policies with --cap-add SYS_NICE"


def become(
    prepared: Prepared, spec: Spec, announces: bool, before_exec: Callable[[], None] | None = None
) -> NoReturn:
    if spec.attachment:
        spec = _with_attachment(spec)
    applied = apply(spec, prepared.options)
    if announces:
        messages.announce(prepared, spec, applied)
    if prepared.needs_split_check:
        from . import split_check

        split_check.start(applied.placed.me)
    if before_exec:
        before_exec()
    files.restore_open_limit()
    command.become(prepared.seen.command.path, spec.argv)


def apply(spec: Spec, options: Options) -> Applied:
    """A binding that fails is reported in the result, or raised with --strict."""
    host, placed = os.uname().nodename, spec.placed
    troubles = []
    is_bound = True
    # A running program may have threads on other CPUs than its main one.
    if spec.cpus is not None and (spec.cpus != procfs.affinity(0) or not spec.argv):
        try:
            affinity.bind(spec.cpus)
        except RankbindError as error:
            troubles.append(trouble(error.message, _CPU_FIX, host, options))
            is_bound = False
            placed = placed._replace(me=placed.me._replace(cpus=tuple(sorted(procfs.affinity(0)))))
    if spec.memory:
        try:
            memory.set_policy(spec.memory.mode, spec.memory.numa, spec.memory.move_from)
        except RankbindError as error:
            denied = trouble(error.message, _MEMORY_FIX, host, options)
            # All ranks get the same error, so only the first reports it.
            if not placed.me.local_rank:
                troubles.append(denied)
    if not spec.argv and (threads := spec.variables.get("OMP_NUM_THREADS")):
        affinity.resize_pools(int(threads))
    export(placed, spec.variables, os.environ, spec.forward)
    return Applied(placed, is_bound, memory.current(), troubles)


def export(
    placed: Placed,
    changes: Mapping[str, str | None],
    environ: MutableMapping[str, str],
    forward: Sequence[str] = (),
) -> None:
    stale = inherited.stale(environ)
    values = {name: value for name, value in changes.items() if value is not None}
    ours = {
        name: text for name, text in values.items() if name in stale or environ.get(name) != text
    }
    for name in changes.keys() - values.keys():
        environ.pop(name, None)
    environ.update(values)
    # If the user has set a prefixed variable, it stays, and the container gets that value.
    copies = {prefix + name: text for prefix in forward for name, text in values.items()}
    copies = {name: text for name, text in copies.items() if name not in environ}
    environ.update(copies)
    stamp = inherited.stamp(placed, environ, ours | copies)
    environ.update({prefix + inherited.VARIABLE: stamp for prefix in ("", *forward)})


def _with_attachment(spec: Spec) -> Spec:
    """Write the spec's attachment to a file in memory, and put its path into the command."""
    from ..frameworks import containers
    from ..frameworks.agents import ATTACHMENT

    descriptor = os.memfd_create("rankbind", 0)
    os.write(descriptor, spec.attachment.encode())
    # A wrapper such as `conda run` keeps the descriptor open but does not pass it on, so the path
    # names our pid. A container passes it on but may hide our pid.
    owner = "self" if containers.is_named(spec.argv) else os.getpid()
    path = f"/proc/{owner}/fd/{descriptor}"
    return spec._replace(
        argv=tuple(word.replace(ATTACHMENT, path) for word in spec.argv),
        variables={
            name: text and text.replace(ATTACHMENT, path) for name, text in spec.variables.items()
        },
    )
