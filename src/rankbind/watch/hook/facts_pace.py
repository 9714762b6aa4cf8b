"""What the hook measures about a rank's steps."""

from __future__ import annotations

from .frames import Frame
from .records import Record

LOADER, WAITED = "loader", "waited"  # the kinds of time that have timers


class Window(Record):
    """Sums over a stretch of steps that ends with the last one. Times are in seconds."""

    seconds: float
    steps: float
    loader: float = 0.0
    loader_cpu: float = 0.0  # the part of that in which the main thread computed
    waited: float = 0.0  # for other ranks
    gc: float = 0.0
    gc_steps: float = 0.0  # in which it took a notable part
    paused: float = 0.0  # by which single steps were far longer than usual
    pauses: float = 0.0
    steady: float = 0.0  # in the other steps
    steady_waited: float = 0.0
    noise: float = 0.0  # how waiting falls as work rises, from step to step; in seconds squared
    pending: float = 0.0  # with an unfinished collective on the accelerator, by samples


class Pace(Record):
    windows: tuple[Window, ...]  # ever longer; the last is from the first step on
    # The commonest lines of "own", "loader", "paused" and "gc" time, with their shares of it.
    lines: dict[str, list[tuple[Frame, float]]]
