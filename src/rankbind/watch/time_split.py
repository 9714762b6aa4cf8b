"""Where each rank's time has gone in this attempt, from its first step on. Pure."""

from __future__ import annotations

from ..base.records import TYPE_CHECKING, Record
from .hook.frames import Frame

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .evidence import Evidence

# What the host does at a line.
COMPUTES, WAITS_FOR_IO, WAITS_FOR_DEVICE, COMPILES = "computes", "io", "device", "compiles"


class Line(Record):
    """Where the host was while its device idled or, without one, while it did not wait."""

    frame: Frame
    seconds: float
    doing: str = COMPUTES
    through: str = ""  # the library's function that tells more, as below `trainer.train()`


class Start(Record):
    """Seconds up to the end of the first step. What is not listed here is the script's set-up."""

    seconds: float = 0.0  # in all, from the start of the process
    imports: float = 0.0
    rendezvous: float = 0.0
    compiling: float = 0.0
    fetching: float = 0.0  # batches, such as those that a resumed job skips
    batches: int = 0


class Split(Record):
    """Seconds from the end of the first step to the end of the last one."""

    loader: float
    other_ranks: float
    gc: float
    own: float
    device_idle: float | None = None  # lies within the four above; None without an accelerator
    lines: tuple[Line, ...] = ()  # greatest first
    steps: int = 0  # with the first
    step_seconds: float = 0.0  # the median
    since_last_step: float = 0.0  # up to when the evidence was taken
    start: Start = Start()


def of_ranks(ranks: Sequence[Evidence]) -> dict[int, Split]:
    """For those that have made steps."""
    totals = {rank.rank: rank.pace.windows[-1] for rank in ranks if rank.pace}
    idle = {rank.rank: rank.idle for rank in ranks}
    # Under NCCL only samples show a wait. What every rank has of it is its own device's work.
    on_device = min((t.pending / max(t.seconds, 1e-6) for t in totals.values()), default=0.0)
    found = {}
    for number, total in totals.items():
        waited = total.waited + total.pending - on_device * total.seconds
        parts = [max(seconds, 0.0) for seconds in (total.loader, waited, total.gc)]
        scale = min(total.seconds / max(sum(parts), 1e-9), 1.0)
        loader, other_ranks, gc = (part * scale for part in parts)
        found[number] = Split(
            loader,
            other_ranks,
            gc,
            own=total.seconds - sum(parts) * scale,
            steps=int(total.steps) + 1,
            step_seconds=total.seconds / max(total.steps, 1),
            since_last_step=idle[number],
        )
    return found
