"""How long the training thread has been at each line of the user's, by samples of its stack."""

from __future__ import annotations

import sys

from . import frames
from .facts_pace import DRAINING, HIDDEN, OWN, PAUSED, LineTime
from .frames import Frame, Place, as_frame
from .hints import TYPE_CHECKING, Any, Sequence

if TYPE_CHECKING:
    Where = tuple[Place, str]  # the user's line, and the library's functions below it
    Key = tuple[str, Where]  # with the kind of time
else:
    Where = tuple

_MAX_KEYS = 400
_REMEMBERED_SECONDS = 10.0  # of each kind of time, for its commonest lines of late
_KEPT_RECENT, _KEPT_TOTALS, _KEPT_GROWN = 3, 12, 2
_MODEL = ("_call_impl", "backward")  # torch's functions that run a model
_NAMELESS = ("_call_impl", "call_impl", "apply")
_FETCHING = {"item", "cpu"}  # methods in C, which no stack shows
_CO_GENERATOR = 0x20
SECOND_LOOK = 0.003  # seconds after a sample, to see whether the thread computes at that line
_SECOND_LOOKS, _READ_CODE_AT = range(3, 28), (4, 8)  # by the number of samples at a line


class Sample:
    def __init__(self, at: float, cpu: float, where: Where | None, steps: float, delay: float):
        self.at, self.cpu, self.where, self.steps, self.delay = at, cpu, where, steps, delay
        self.kind = OWN
        # After this long, Python makes the thread that holds the GIL give it up.
        self.was_forced = delay >= sys.getswitchinterval()


def locate(stack: Sequence[Place]) -> Where | None:
    own = frames.own_frames(stack)
    return (own[0], _through(stack[: stack.index(own[0])])) if own else None


def _through(called: Sequence[Place]) -> str:
    """The function by which the innermost file of a library was entered, after its caller.

    Helpers within that file tell less than its entry, and the standard library's still less.
    """
    named = [place for place in called if _tells(place[2])]
    named = [place for place in named if "-packages/" in place[0]] or named[-1:]
    depth = 0
    while depth + 1 < len(named) and named[depth + 1][0] == named[0][0]:
        depth += 1
    return " > ".join(dict.fromkeys([place[2][:60] for place in named[depth : depth + 2][::-1]]))


def _tells(function: str) -> bool:
    is_nameless = function.startswith(("<", "__")) or function in _NAMELESS
    return not (is_nameless or frames.is_decorator(function))


class LineLog:
    """Only the hook's thread uses it."""

    def __init__(self) -> None:
        self._in_this_step: dict[Key, float] = {}
        self._totals: dict[Key, float] = {}
        self._recent: dict[str, dict[Place, float]] = {}
        self._observed: dict[Where, tuple[int, int]] = {}  # times seen, and times seen on a CPU
        self._at_borders: dict[float, dict[tuple[str, Place], float]] = {0.0: {}}  # by step
        self._visits: dict[Where, int] = {}
        self._in_model: set[Where] = set()
        self._fetching: set[Place] = set()  # lines that call such a method as `item`
        self._generators: dict[Place, str] = {}
        # For a line that the thread reaches without letting go of the GIL, where that began.
        self.gil_taken_at: dict[Where, Key] = {}
        self._growth: dict[tuple[str, Place], float] = {}

    def add(self, kind: str, where: Where, seconds: float) -> None:
        _add(self._in_this_step, (kind, where), seconds)

    def observe(self, where: Where, last: Sample, now: Sample) -> None:
        """Learn whether this line computes, and at which earlier line the GIL was taken."""
        elapsed, cpu, taken_at = now.at - last.at, now.cpu - last.cpu, self.gil_taken_at
        has_stayed = where == last.where and (now.steps == last.steps or elapsed < 4 * SECOND_LOOK)
        if now.was_forced:
            # Without that much CPU time, another thread has held the GIL, or the CPU.
            is_seen = is_computing = cpu > now.delay / 4
        else:
            is_seen, is_computing = has_stayed and not last.was_forced, cpu > elapsed / 5
        if is_seen:
            seen, on_cpu = self._observed.get(where, (0, 0))
            self._observed[where] = seen + 1, on_cpu + is_computing
        has_kept_gil = last.was_forced and elapsed - now.delay < SECOND_LOOK
        if has_kept_gil and last.where and where != last.where:
            taken_at[where] = taken_at.get(last.where, (last.kind, last.where))

    def visit(self, where: Where, stack: Sequence[Place], thread: int, has_device: bool) -> bool:
        """Note a sample at this line. Returns whether a second look is worth its cost."""
        if len(self._visits) + len(self._observed) + len(self.gil_taken_at) > 8 * _MAX_KEYS:
            self._visits, self._observed, self.gil_taken_at, self._in_model = {}, {}, {}, set()
        visits = self._visits[where] = self._visits.get(where, 0) + 1
        if visits == 1 and any(name in _MODEL and "/torch/" in file for file, _, name in stack):
            self._in_model.add(where)
        may_fetch = has_device and visits in _READ_CODE_AT and where[0] == stack[0]
        if may_fetch and fetches_from_device(thread, where[0]):
            self._fetching.add(where[0])
        if visits == _READ_CODE_AT[0] and (generator := _generator_of(thread)):
            self._generators[where[0]] = generator
        return visits in _SECOND_LOOKS

    def end_step(self, had_pause: bool) -> None:
        """Samples count only once their step has ended, so that the job's ending is left out."""
        samples, self._in_this_step = self._in_this_step, {}
        for (sampled, where), seconds in samples.items():
            kind = PAUSED if had_pause and sampled == OWN else sampled
            if kind not in (DRAINING, HIDDEN):
                _add(self._totals, (kind, where), seconds)
            recent = self._recent.setdefault(kind, {})
            recent[where[0]] = recent.get(where[0], 0.0) + seconds
        for kind in {kind for kind, _ in samples} | {PAUSED}:
            recent = self._recent.get(kind, {})
            if sum(recent.values()) > _REMEMBERED_SECONDS:
                kept = sorted(recent, key=recent.__getitem__)[-20:]
                self._recent[kind] = {place: recent[place] / 2 for place in kept}

    def end_period(self, borders: Sequence[float]) -> None:
        """`borders` are the steps that had been made at the borders of all periods so far."""
        now: dict[tuple[str, Place], float] = {}
        for (kind, (place, _)), seconds in self._totals.items():
            now[kind, place] = now.get((kind, place), 0.0) + seconds
        self._at_borders = {steps: self._at_borders.get(steps, now) for steps in borders}
        if quarter := (len(borders) - 1) // 4:
            first, last = borders[quarter], borders[-1 - quarter]
            early, before_late = self._at_borders[first], self._at_borders[last]
            self._growth = {
                key: (seconds - before_late.get(key, 0.0)) / (borders[-1] - last)
                - early.get(key, 0.0) / first
                for key, seconds in now.items()
            }

    def recent(self) -> dict[str, list[tuple[Frame, float]]]:
        found = {}
        for kind, seconds in self._recent.items():
            total = sum(seconds.values()) or 1.0
            places = sorted(seconds, key=seconds.__getitem__, reverse=True)[:_KEPT_RECENT]
            found[kind] = [(as_frame(place), round(seconds[place] / total, 2)) for place in places]
        return found

    def totals(self) -> list[LineTime]:
        """The greatest, and those that have grown most."""
        parts: dict[tuple[str, Place], dict[str, float]] = {}
        for (kind, (place, through)), seconds in self._totals.items():
            parts.setdefault((kind, place), {})[through] = seconds
        greatest = sorted(parts, key=lambda key: -sum(parts[key].values()))[:_KEPT_TOTALS]
        grown = sorted(parts, key=lambda key: -self._growth.get(key, 0.0))[:_KEPT_GROWN]
        return [self._describe(*key, parts[key]) for key in dict.fromkeys(greatest + grown)]

    def _describe(self, kind: str, place: Place, parts: dict[str, float]) -> LineTime:
        total, computing = sum(parts.values()), 0.0
        for through, seconds in parts.items():
            seen, on_cpu = self._observed.get((place, through), (1, 1))  # too brief to be a wait
            computing += seconds * on_cpu / seen
        most = max(parts, key=parts.__getitem__)
        growth = round(self._growth.get((kind, place), 0.0), 6)
        through = most if parts[most] > total / 4 else ""
        return LineTime(
            as_frame(place),
            kind,
            round(total, 3),
            round(computing, 3),
            through,
            growth,
            (place, most) in self._in_model,
            place in self._fetching and not most,
            self._generators.get(place, ""),
        )


def _add(sums: dict[Key, float], key: Key, seconds: float) -> None:
    sums[key] = sums.get(key, 0.0) + seconds
    if len(sums) > _MAX_KEYS:
        # The smallest sums are added to their plain line, or forgotten if they are a plain line.
        for kind, (place, through) in sorted(sums, key=sums.__getitem__)[: _MAX_KEYS // 2]:
            lost = sums.pop((kind, (place, through)))
            if through:
                sums[kind, (place, "")] = sums.get((kind, (place, "")), 0.0) + lost


def _generator_of(thread: int) -> str:
    """The name of the user's outermost generator function that is running, if any."""
    for code in reversed(frames.code_of_thread(thread)):
        is_own = frames.distance(code.co_filename) == frames.OWN
        if is_own and code.co_flags & _CO_GENERATOR and code.co_name != "<genexpr>":
            return str(code.co_name[:100])
    return ""


def fetches_from_device(thread: int, place: Place) -> bool:
    """`place` is the thread's innermost frame. False before Python 3.10."""
    codes = frames.code_of_thread(thread)
    opcode: Any = sys.modules.get("opcode")  # torch has imported it
    if not (codes and opcode and hasattr(codes[0], "co_lines")):
        return False
    code, names = codes[0], set()
    if (code.co_filename, code.co_name) != (place[0], place[2]):
        return False
    instructions, shift = code.co_code, sys.version_info >= (3, 12)
    for start, end, line in code.co_lines():
        high = 0
        for offset in range(start, end, 2) if line == place[1] else ():
            name, argument = opcode.opname[instructions[offset]], high | instructions[offset + 1]
            high = argument << 8 if name == "EXTENDED_ARG" else 0
            if name in ("LOAD_ATTR", "LOAD_METHOD"):
                names.add(code.co_names[argument >> shift])
    return bool(names & _FETCHING)
