"""What the hook measures about a rank's steps. All times are in seconds."""

from __future__ import annotations

from .frames import Frame
from .hints import Record

# Kinds of time. LOADER and WAITED have timers. The others are told apart when a sample is taken.
OWN, LOADER, WAITED, GC, PAUSED, COMPILING = "own", "loader", "waited", "gc", "paused", "compiling"
# Not lost time: where the host was while its device finished the last work that was queued, and
# where it was whenever its device had anything queued.
DRAINING, HIDDEN = "draining", "hidden"


class Window(Record):
    """Sums over a stretch of steps that ends with the last one.

    On an accelerator, `loader`, `gc`, `paused` and `compiling` count only while the device idles,
    and `waited` is the time for which the device, not the host, was held up by collectives.
    """

    seconds: float
    steps: float
    loader: float = 0.0
    fetching: float = 0.0  # the host's time in the loader, even if the device's work hides it
    loader_cpu: float = 0.0  # the part of `fetching` in which the main thread computed
    batches: float = 0.0
    waited: float = 0.0  # for other ranks, and for the transfers
    idle: float = 0.0  # with nothing queued on the device
    gc: float = 0.0
    gc_steps: float = 0.0  # steps in which the collector took a notable part
    compiling: float = 0.0
    compiling_steps: float = 0.0
    paused: float = 0.0  # by which single steps were far longer than usual
    pauses: float = 0.0
    steady: float = 0.0  # in steps of ordinary length
    steady_steps: float = 0.0
    steady_waited: float = 0.0
    measured_steps: float = 0.0  # from which the three above are estimated
    noise: float = 0.0  # how waiting falls as work rises, from step to step; in seconds squared
    updates: float = 0.0  # steps of any optimizer
    reductions: float = 0.0  # backward passes in which gradients were reduced


class LineTime(Record):
    """One kind of time at one line of the user's, from the first step on."""

    frame: Frame
    kind: str
    seconds: float
    computing: float = 0.0  # the part of it in which the thread used a CPU
    through: str = ""  # the library's functions in which most of it was spent
    growth: float = 0.0  # what a step spends there in the run's last quarter, less its first
    in_model: bool = False  # it is part of a forward or backward pass
    fetches: bool = False  # it fetches a value from the device, with `item` or `cpu`
    generator: str = ""  # the user's generator function within which it runs


class CallTime(Record):
    """The collectives at one place, from the first step on."""

    frame: Frame | None
    kind: str  # such as all_reduce
    waited: float
    calls: float = 0.0
    size: float = 0.0  # of all those calls, in bytes


class Period(Record):
    """One of the parts, of about equal length, into which the run is cut."""

    seconds: float
    steps: float
    usual_step: float  # the mean of its ordinary steps; 0 if none was measured
    paused: float = 0.0


class Start(Record):
    """Seconds up to the end of the first step. What is not listed here is the script's set-up."""

    seconds: float = 0.0  # in all, from the start of the process
    imports: float = 0.0
    rendezvous: float = 0.0
    compiling: float = 0.0
    fetching: float = 0.0  # batches, such as those that a resumed job skips
    batches: int = 0


class Pace(Record):
    windows: tuple[Window, ...]  # ever longer; the last is from the first step on
    # For each kind of time, its commonest lines of late, with their shares of it.
    lines: dict[str, list[tuple[Frame, float]]]
    has_device: bool = False
    totals: tuple[LineTime, ...] = ()
    calls: tuple[CallTime, ...] = ()
    periods: tuple[Period, ...] = ()  # oldest first
    median_step: float = 0.0
    since_last_step: float = 0.0
    start: Start = Start()
    has_captured_calls: bool = False  # a CUDA graph holds collectives, whose waits cannot be seen
    sees_calls: bool = True  # False once collectives were too many to follow; waits are then missed
