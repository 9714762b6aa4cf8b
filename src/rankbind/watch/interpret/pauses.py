"""What a rank does while it makes no progress: it is busy, it is still, or it waits for others.

This is the host's view. `judge/clocks.py` corrects it by what the devices do.
"""

from __future__ import annotations

from .. import stacks
from ..evidence import FROZEN, STOPPED, Evidence, Frame, Site
from ..hook import frames
from ..hook.facts import Beat
from ..hook.facts_pace import LOADER, WAITED
from . import waits
from .observation import Observation

_BLOCKING_BACKENDS = ("", "gloo", "mpi", "cpu:gloo")
# A thread in one of these wakes now and then only to look whether it can go on.
_POLLERS = (
    "/threading.py", "/queue.py", "/multiprocessing/", "/subprocess.py", "/filelock/", "/jax/",
    "/torch/utils/data/", "/file_baton.py", "/torch/distributed/", "/concurrent/futures/",
)  # fmt: skip


def read(rank: Evidence, found: Observation) -> Evidence:
    beat = found.beat
    is_mute = rank.state in (FROZEN, STOPPED) or (beat.exiting and rank.is_alive)
    since = found.unheard if is_mute else 0.0
    idle, still = beat.idle + since, min(beat.idle, beat.unmoved) + since
    if rank.is_alive:
        still = min(still, _quiet_for(found))
    blocked = min(idle, max(beat.blocked + since, still))
    call, is_waiting = _wait(rank, found)
    # JAX computes and waits in the same place, so there only rest is a sign of waiting.
    waited = still if waits.in_jax(found.stack) else blocked
    if not (beat.hooks_calls or beat.progress) and {"jax", "mpi4py"} & {*beat.libraries}:
        idle = waited if is_waiting else still  # nothing counts their calls
    is_looping = found.source.loops and beat.blocked < 1 and rank.state != FROZEN
    return rank._replace(
        idle=round(min(idle, beat.at - beat.imported_at + since), 2),  # an import is progress
        still=round(still, 2),
        blocked=round(blocked, 2),
        waited=round(waited, 2) if is_waiting else 0.0,
        last_wait=beat.last_wait,
        spun=round(min(idle, found.quiet.transfers), 2) if is_looping else 0.0,
        loop=beat.span.frame if beat.span and is_looping else None,
        waits_at=Site(call, rank.stack, condition=found.source.condition) if call else None,
        threads=(*found.children, *rank.threads) if still >= 1 else rank.threads,
    )


def _quiet_for(found: Observation) -> float:
    """For how long the kernel has seen no sign of work.

    Its counters miss what comes through a socket. So a thread that wakes is taken to be at work,
    unless it only polls.
    """
    quiet, stack = found.quiet, found.stack
    signs = [quiet.cpu, quiet.transfers]
    if not _polls(stack):
        signs.append(quiet.main_thread)
    elif stacks.awaits_child(stack):
        signs.append(quiet.children)
    elif not found.beat.ended and found.beat.inside != LOADER:  # it may wait for one of its threads
        for thread, seconds in zip(found.beat.threads, quiet.threads, strict=False):
            signs += [] if _polls(thread.innermost) else [seconds]
    return min(signs)


def _polls(stack: tuple[Frame, ...]) -> bool:
    # Those that wait in `select` are told apart by their callers, such as asyncio or a queue.
    innermost = next((frame for frame in stack if not frame.file.endswith("/selectors.py")), None)
    if innermost is None:
        return True
    is_library = frames.distance(innermost.file) != frames.OWN
    return is_library and any(part in innermost.file for part in _POLLERS)


def _wait(rank: Evidence, found: Observation) -> tuple[str, bool]:
    """The call that its stack shows it in, if any, and whether it waits for other ranks."""
    beat, stack = found.beat, found.stack
    if rank.state == STOPPED or rank.in_debugger or beat.exiting:
        return "", False
    if rank.state == FROZEN:  # its last heartbeat is from before it froze
        call = waits.in_torch(stack) if found.is_fetched and not beat.closing else ""
        return call, bool(call)
    call = ""
    if beat.idle and not (beat.ended or beat.closing):
        call = waits.in_torch(stack)
        if "jax" in beat.libraries and beat.world:
            call = call or waits.in_jax(stack)
        if "mpi4py" in beat.libraries or lacks_recorder(beat):
            call = call or waits.by_names(stack, found.source.calls)
    is_timed = beat.inside == WAITED or beat.issuing or beat.setting_up
    return call, bool(call or is_timed or (beat.unfinished and beat.inside != LOADER))


def lacks_recorder(beat: Beat) -> bool:
    """Its collectives return before they finish, and nothing says when they do."""
    is_recorded = any(name != "gloo" for name in beat.recorders)
    uses_gloo = "gloo" in beat.backend and "gloo" in beat.recorders
    return bool(beat.logs_calls and beat.backend not in _BLOCKING_BACKENDS) and not (
        is_recorded or uses_gloo or beat.backend == "undefined"
    )
