"""How long the training thread has been at each line of the user's, by samples of its stack."""

from __future__ import annotations

from . import frames
from .facts_pace import DRAINING, HIDDEN, OWN, PAUSED, LineTime
from .frames import Frame, Place, as_frame
from .hints import TYPE_CHECKING, Sequence

if TYPE_CHECKING:
    Where = tuple[Place, str]  # the user's line, and the library's functions below it
    Key = tuple[str, Where]  # with the kind of time
else:
    Where = tuple

_MAX_KEYS = 400
_REMEMBERED_SECONDS = 10.0  # of each kind of time, for its commonest lines of late
_KEPT_RECENT, _KEPT_TOTALS, _KEPT_GROWN = 3, 12, 2
_MODEL = ("_call_impl", "backward")  # torch's functions that run a model
_NAMELESS = ("_call_impl", "call_impl", "inner", "_fn", "apply")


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
    is_decorator = "wrap" in function or "decorate" in function
    return not (is_decorator or function.startswith(("<", "__")) or function in _NAMELESS)


class LineLog:
    """Only the hook's thread uses it."""

    def __init__(self) -> None:
        self._in_this_step: dict[Key, float] = {}
        self._totals: dict[Key, float] = {}
        self._recent: dict[str, dict[Place, float]] = {}
        self._observed: dict[Where, list[int]] = {}  # times seen, and times seen on a CPU
        self._at_borders: dict[float, dict[tuple[str, Place], float]] = {0.0: {}}  # by step
        self._visits: dict[Where, int] = {}
        self._in_model: set[Where] = set()
        self.fetching: set[Place] = set()  # lines that call such a method as `item`
        self.generators: dict[Place, str] = {}
        # For a line that the thread reaches without letting go of the GIL, where that began.
        self.gil_taken_at: dict[Where, Key] = {}
        self._growth: dict[tuple[str, Place], float] = {}

    def add(self, kind: str, where: Where, seconds: float) -> None:
        _add(self._in_this_step, (kind, where), seconds)

    def observe(self, where: Where, is_computing: bool) -> None:
        counts = self._observed.setdefault(where, [0, 0])
        counts[0] += 1
        counts[1] += is_computing

    def note_visit(self, where: Where, stack: Sequence[Place]) -> int:
        """Returns how many samples have found the thread there."""
        if len(self._visits) + len(self._observed) + len(self.gil_taken_at) > 8 * _MAX_KEYS:
            self._visits, self._observed, self.gil_taken_at, self._in_model = {}, {}, {}, set()
        visits = self._visits[where] = self._visits.get(where, 0) + 1
        if visits == 1 and any(name in _MODEL and "/torch/" in file for file, _, name in stack):
            self._in_model.add(where)
        return visits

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
            place in self.fetching and not most,
            self.generators.get(place, ""),
        )


def _add(sums: dict[Key, float], key: Key, seconds: float) -> None:
    sums[key] = sums.get(key, 0.0) + seconds
    if len(sums) > _MAX_KEYS:
        # The least lose their library's functions, and those that have none are forgotten.
        for kind, (place, through) in sorted(sums, key=sums.__getitem__)[: _MAX_KEYS // 2]:
            lost = sums.pop((kind, (place, through)))
            if through:
                sums[kind, (place, "")] = sums.get((kind, (place, "")), 0.0) + lost
