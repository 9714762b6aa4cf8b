"""Which process gets the signal to save, and which signal. /proc shows who handles what.

The signal would kill any process without a handler, such as a wrapper or a loader's worker.
"""

from __future__ import annotations

import os
import signal
from itertools import takewhile

from ...base import procfs
from ...base.hints import Iterator, Record, Sequence
from ..evidence import HOOK, Evidence
from ..hook.facts import Files

# Handlers of SIGTERM that save nothing: Lightning's only stop the training, and submitit's logs.
_SAVE_NOTHING = {
    "_SignalConnector._sigterm_notifier_fn",
    "_SignalConnector._sigterm_handler_fn",
    "SignalHandler.bypass",
}
_SAVES_AND_TRAINS_ON = "_SignalConnector._slurm_sigusr_handler_fn"  # Lightning's
_SUBMITITS = "SignalHandler.checkpoint_and_try_requeue"
_IDENTITY = ("RANK", "LOCAL_RANK", "TORCHELASTIC_ERROR_FILE")


class Target(Record):
    pid: int
    signal: int
    may_exit: bool  # at this signal, so that status 0 no longer proves that it has finished
    below_wrapper: int | None  # the Python whose exit status a wrapper such as a shell reads


def find(children: Sequence[int], ranks: Sequence[Evidence], chosen: int | None) -> list[Target]:
    """`children` are the parent's own, and `chosen` is --save-signal."""
    facts = {rank.pid: rank.files for rank in ranks}
    found: dict[int, Target] = {}
    for script in scripts(children, ranks):
        above = list(takewhile(lambda pid: pid != os.getpid(), procfs.ancestors(script)))
        if target := _target(script, above, facts.get(script), chosen):
            found.setdefault(target.pid, target)
    return list(found.values())


def scripts(children: Sequence[int], ranks: Sequence[Evidence]) -> list[int]:
    """The processes that run the user's script, without their wrappers and their workers."""
    hooked = {rank.pid for rank in ranks if rank.source == HOOK and rank.is_alive}
    found = []
    for child in children:
        family = [child, *procfs.below(child)]
        found += [pid for pid in family if pid in hooked] or _unhooked_scripts(family)
    return found


def _unhooked_scripts(family: Sequence[int]) -> list[int]:
    """The outermost Python that is no agent. Without a Python, the outermost program."""
    pythons = list(filter(procfs.is_python, family))
    if pythons and _is_agent(pythons[0]):
        return [pid for pid in pythons[1:] if _has_own_rank(pid, procfs.parent(pid))]
    programs = [p for p in family if procfs.name(p) not in procfs.SHELLS and not _catches_all(p)]
    return pythons[:1] or programs[:1] or [family[0]]


def may_exit(files: Files | None, number: int) -> bool:
    return _functions(files, number) != {_SAVES_AND_TRAINS_ON}


def _functions(files: Files | None, number: int) -> set[str]:
    handlers = files.handlers if files else ()
    return {name for handler in handlers if handler.signal == number for name in handler.functions}


def _target(
    script: int, above: Sequence[int], files: Files | None, chosen: int | None
) -> Target | None:
    """`above` are the script's ancestors, nearest first.

    One of those may be the real trainer, with the script as a server that it has started.
    """
    pythons = list(filter(procfs.is_python, [script, *above]))
    wrapped = pythons[-1] if pythons and above and pythons[-1] != above[-1] else None
    for number in [chosen] if chosen else _preferred_signals(files):
        if _saves_at(script, number, files) and (chosen or not _is_librarys(files, number)):
            return Target(script, number, may_exit(files, number), wrapped)
        for pid in above:
            if procfs.catches(pid, number) and _may_be_trainer(pid, script, number):
                return Target(pid, number, True, wrapped)
    return None


def _preferred_signals(files: Files | None) -> Iterator[int]:
    if _SUBMITITS in _functions(files, signal.SIGUSR2):
        yield signal.SIGUSR2
    yield from (signal.SIGUSR1, signal.SIGTERM)
    if files:  # without the hook we cannot tell a handler from a Java VM's own use of this signal
        yield signal.SIGUSR2


def _is_librarys(files: Files | None, number: int) -> bool:
    """Whether a handler is in C, such as faulthandler's or a crash reporter's, which save nothing.

    JAX's is the exception: it passes SIGTERM on to the script as a notice of preemption.
    """
    if files is None or (number == signal.SIGTERM and "jax" in files.frameworks):
        return False
    return not _functions(files, number)


def _saves_at(pid: int, number: int, files: Files | None) -> bool:
    if not procfs.catches(pid, number) or (_catches_all(pid) and not procfs.is_python(pid)):
        return False
    functions = _functions(files, number)
    return not (files and functions and functions <= _SAVE_NOTHING and not files.saves_on_exception)


def _catches_all(pid: int) -> bool:
    """As a shell with an EXIT trap does, or a runtime such as Go's, only to die of the signal."""
    return procfs.catches(pid, signal.SIGVTALRM)


def _may_be_trainer(pid: int, script: int, number: int) -> bool:
    """As against a wrapper or an agent, which catches a signal only to end what is below it."""
    if procfs.name(pid) in procfs.SHELLS:
        return number != signal.SIGTERM and not _catches_all(pid)
    if not procfs.is_python(pid) or _is_agent(pid):
        return False
    command = procfs.command(script)
    is_own_worker = command == procfs.command(pid) or "--multiprocessing-fork" in command
    return number != signal.SIGTERM or is_own_worker


def _is_agent(pid: int) -> bool:
    return any(_has_own_rank(below, pid) for below in procfs.below(pid))


def _has_own_rank(pid: int, ancestor: int) -> bool:
    own, others = procfs.environ(pid) or {}, procfs.environ(ancestor) or {}
    return "LOCAL_RANK" in own and any(own.get(name) != others.get(name) for name in _IDENTITY)
