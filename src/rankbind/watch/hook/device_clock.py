"""How long the device's steps take, and for how much of them collectives hold it up.

The host runs ahead of the device, so its own timers cannot tell. Two events are recorded around
each place where a stream may wait, and the hook's thread reads them once the device has passed
them. Only some steps get events that keep time. In the others, a sample can still see that the
device stays between two plain events, which finds the rare long wait, as for a checkpoint.
"""

from __future__ import annotations

import os
from _collections import deque  # type: ignore[import-not-found]
from time import perf_counter

from . import budget
from .hints import Any, Iterator, Record

# What lies between the two events of a span.
STEP = "step"
DIRECT = "direct"  # a wait for a collective, in the stream that runs the step
ASIDE = "aside"  # the same in another stream, as under FSDP; the step may go on beside it
JOIN = "join"  # the step's stream waits for another stream

_MAX_SPANS = 512
_ALLOWED = 0.001  # the share of the time for timed steps, and again for the others
_LEAST_TIMED = 0.002  # a share of the steps
_FIRST_STEPS = 12  # the host queues them at once, so their length is not known yet
_SLOWEST_RECORD = 50e-6  # a slower one has waited for room in the launch queue
_SHORTEST_LONG_WAIT = 0.2


class Span:
    def __init__(self, kind: str, site: int, start: Any, weight: float, always: bool) -> None:
        self.kind, self.site, self.start = kind, site, start
        self.weight = weight  # the number of steps for which its step stands; 0 if not timed
        self.is_always_marked = always
        self.end: Any = None
        self.seen = 0.0  # seconds for which samples have found the device inside it
        self.sightings = 0  # the number of those samples; one alone does not show a long wait


class Measured(Record):
    """A step that the device has finished, or a long wait in a step that was not timed."""

    duration: float
    weight: float
    waits: dict[int, float]  # seconds by site
    scale: float  # the number of steps for which the waits stand


class DeviceClock:
    def __init__(self, device: Any) -> None:
        self._device = device
        # Under this setting, events that keep time stop collectives from overlapping other work.
        has_one_queue = os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS") == "1"
        self._most_timed = 0.02 if has_one_queue else 0.5  # a share of the steps
        self._spans: deque[Span] = deque()
        self.step: Span | None = None  # the present step, if it is timed
        self.stream: int | None = None  # in which the last step ended
        self._waits = self._always_marked = 0  # so far in this step; allowed in every step
        self._last_timed = 0.0
        self._record_cost = 10e-6
        self._finished: list[tuple[Span, float]] = []  # of the step that is being read
        self.has_aside = False

    def _mark(self, timing: bool) -> Any:
        if len(self._spans) >= _MAX_SPANS:
            return None
        began = perf_counter()
        event = self._device.mark(timing)
        cost = min(perf_counter() - began, _SLOWEST_RECORD)
        self._record_cost += (cost - self._record_cost) / 16
        budget.spend(cost)
        return event

    def end_step(self, number: float, usual: float) -> None:
        """`usual` is a step's length."""
        span_cost = 4 * self._record_cost  # two events, each recorded and read
        affordable = _ALLOWED * budget.scale() * usual / span_cost
        share = max(min(affordable / (self._waits + 1), self._most_timed), _LEAST_TIMED)
        share = self._most_timed if number < _FIRST_STEPS else share
        self._always_marked, self._waits = int(affordable), 0
        # Every rank picks the same steps, in a pattern that no period of the script's can match.
        is_timed = number * budget.GOLDEN_RATIO % 1 < share
        ended, self.step = self.step, None
        if not (ended or is_timed or self.stream is None):
            return
        self.stream = self._device.stream_id()
        event = self._mark(True) if ended or is_timed else None
        if ended:
            ended.end = event if ended.start else None
            self._spans.append(ended)
        if event and is_timed:
            self.step = Span(STEP, 0, event, number - self._last_timed, False)
            self._last_timed = number

    def begin_wait(self, site: int, is_join: bool = False) -> Span | None:
        self._waits += 1
        step, always = self.step, self._waits <= self._always_marked and not is_join
        if not (step or always):
            return None
        is_aside = self._device.stream_id() != self.stream
        if is_join and is_aside:
            return None
        self.has_aside |= is_aside and self.stream is not None
        event = self._mark(step is not None)
        if step and not event:
            step.start = None
        kind = JOIN if is_join else ASIDE if is_aside else DIRECT
        return Span(kind, site, event, step.weight if step else 0.0, always) if event else None

    def end_wait(self, span: Span) -> None:
        span.end = self._mark(span.weight > 0)
        if span.end:
            self._spans.append(span)
        elif self.step:
            self.step.start = None

    def read(
        self, elapsed: float, usual: float, waiting: Span | None, kept_away: float
    ) -> Iterator[Measured]:
        """For the hook's thread, `elapsed` seconds after its last call.

        `waiting` is the span that the host is in now, which has no end yet. `kept_away` is for how
        long this sample has waited for the GIL, if the device is busy.
        """
        spans, long = self._spans, max(2 * usual, _SHORTEST_LONG_WAIT)
        # A host that waits for room in the launch queue may hold the GIL, and keep samples away.
        unseen = elapsed if kept_away > long else 0.0
        while spans and (spans[0].end is None or self._device.has_reached(spans[0].end)):
            span = spans.popleft()
            if span.kind == STEP:
                finished, self._finished = self._finished, []
                if span.end and (duration := self._device.seconds_between(span.start, span.end)):
                    yield _add_up(duration, span.weight, finished, long)
            elif span.weight:
                seconds = self._device.seconds_between(span.start, span.end) or 0.0
                self._finished.append((span, seconds))
                del self._finished[: -8 * _MAX_SPANS]
                unseen -= seconds
            elif (seen := span.seen * (span.sightings > 1) + unseen * (unseen > long)) > long:
                yield Measured(0.0, 0.0, {span.site: seen}, 1.0)
                elapsed, unseen = 0.0, 0.0
        oldest = spans[0] if spans else waiting
        if oldest and elapsed and not oldest.weight and self._device.has_reached(oldest.start):
            oldest.sightings += 1
            oldest.seen += elapsed


def _add_up(
    duration: float, weight: float, spans: list[tuple[Span, float]], long: float
) -> Measured:
    """A collective in another stream costs only as much as the step waits for that stream."""
    aside = sum([seconds for span, seconds in spans if span.kind == ASIDE])
    joined = sum([seconds for span, seconds in spans if span.kind == JOIN])
    parts = {DIRECT: 1.0, ASIDE: min(joined / aside, 1.0) if aside else 0.0, JOIN: 0.0}
    waits: dict[int, float] = {}
    for span, seconds in spans:
        waits[span.site] = waits.get(span.site, 0.0) + seconds * parts[span.kind]
    # Where every step has events, long waits are found in untimed steps too, so none is scaled up.
    is_rare = any(span.is_always_marked and seconds > long for span, seconds in spans)
    return Measured(duration, weight, waits, 1.0 if is_rare else weight)
