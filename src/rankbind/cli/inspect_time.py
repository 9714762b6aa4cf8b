"""What `inspect` shows of the time of ranks that run under --watch."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean, median

from ..watch import stacks, time_split
from ..watch.evidence import Evidence, Frame
from ..watch.judge.timed import activity
from ..watch.time_split import Line, Split
from .screen import Screen

_PARTS = {
    "loader": "waiting for data",
    "other_ranks": "waiting for other ranks",
    "gc": "garbage collection",
    "own": "the rest",
}
_SHOWN_LINES, _LEAST_SHOWN = 5, 0.02


def show(screen: Screen, ranks: Sequence[Evidence]) -> None:
    splits = list(time_split.of_ranks(ranks).values())
    if not splits:
        return
    shares = {words: fmean(_shares(one)[name] for one in splits) for name, words in _PARTS.items()}
    parts = ", ".join(f"{words} {share:.0%}" for words, share in shares.items() if share >= 0.005)
    step = median(split.step_seconds for split in splits)
    text = f"{max(split.steps for split in splits):,} steps of {step:.3g} s so far: {parts}."
    if idle := [one.device_idle / _seconds(one) for one in splits if one.device_idle is not None]:
        text += f" The GPUs have idled {fmean(idle):.0%} of the time."
    screen.line()
    screen.paragraph(text)
    lines = [line for line in _mean_lines(splits)[:_SHOWN_LINES] if line.seconds >= _LEAST_SHOWN]
    places = [stacks.place([line.frame]) for line in lines]
    for line, place in zip(lines, places, strict=True):
        screen.line(f"  {line.seconds:4.0%}  {place:<{max(map(len, places))}}  {activity(line)}")


def as_json(split: Split | None) -> dict[str, object]:
    """With the names that the record of a job has."""
    if split is None:
        return dict.fromkeys(("time", "device_idle", "steps", "lines"))
    idle = split.device_idle
    return {
        "time": {name: round(share, 4) for name, share in _shares(split).items()},
        "device_idle": None if idle is None else round(idle / _seconds(split), 4),
        "steps": {"count": split.steps, "seconds": split.step_seconds},
        "lines": [
            line.frame._asdict()
            | {"share": round(line.seconds, 4), "doing": line.doing, "through": line.through}
            for line in _mean_lines([split])
        ],
    }


def _seconds(split: Split) -> float:
    return max(split.loader + split.other_ranks + split.gc + split.own, 1e-6)


def _shares(split: Split) -> dict[str, float]:
    return {name: getattr(split, name) / _seconds(split) for name in _PARTS}


def _mean_lines(splits: Sequence[Split]) -> list[Line]:
    """Greatest first. Their `seconds` are shares of all these ranks' time."""
    found: dict[Frame, Line] = {}
    for split in splits:
        for line in split.lines:
            known = found.get(line.frame) or line._replace(seconds=0.0)
            share = min(line.seconds / _seconds(split), 1.0) / len(splits)
            found[line.frame] = known._replace(seconds=known.seconds + share)
    return sorted(found.values(), key=lambda line: -line.seconds)
