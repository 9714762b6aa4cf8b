"""Two jobs side by side: their steps, the lines that differ, and what was changed. Pure."""

from __future__ import annotations

import os
import shlex
from difflib import SequenceMatcher

from ...base import hostlist
from ...base.hints import Iterable, Record, Sequence
from ...base.text import clip
from ...watch import record_file
from ...watch.record import JobRecord, totals
from ...watch.record.summaries import LineShare
from ..screen import Screen
from . import wording
from .wording import duration

_VERSIONS = ("GPU", "Python", "torch", "CUDA", "NCCL", "driver")  # in lower case, JobSetup's fields
_SAME = 0.03  # steps that differ by less are called equally long
_MAX_LINES, _MAX_CHANGES = 6, 20


class LineChange(Record):
    line: LineShare  # B's, or A's with no share if B has none there
    a: float  # seconds a step
    b: float


def median_step(record: JobRecord) -> float | None:
    steps = totals.steps(record)
    return steps and steps.seconds


def mean_step(record: JobRecord) -> float | None:
    """Unlike the median, it includes what happens only in some steps, such as a checkpoint."""
    trainings = [a.training for a in record.attempts if a.training and a.training.steps]
    steps = sum((training.steps or 1) - 1 for training in trainings)
    seconds = sum(training.last_step - training.first_step for training in trainings)
    return seconds / steps if steps and seconds else None


def _ratio(a: float | None, b: float | None) -> float | None:
    return round(b / a, 4) if a and b else None


def line_changes(a: JobRecord, b: JobRecord) -> list[LineChange]:
    """By the seconds a step that B has gained there, greatest first."""
    step_a, step_b = mean_step(a), mean_step(b)
    if not step_a or not step_b:
        return []

    def seconds(line: LineShare, step: float) -> float:
        """If one rank is there far more than the others, they all wait for that rank."""
        return step * (line.rank_share if wording.is_one_ranks(line) else line.share)

    left = {line: seconds(line, step_a) for line in a.lines}
    right = {line: seconds(line, step_b) for line in b.lines}

    def is_identical(old: LineShare, new: LineShare) -> bool:
        return old[:3] == new[:3]

    def is_in_other_folder(old: LineShare, new: LineShare) -> bool:
        return os.path.basename(old.file) == os.path.basename(new.file) and old[1:3] == new[1:3]

    def has_moved(old: LineShare, new: LineShare) -> bool:
        """An edit moves the lines below it, which still do the same and take about as long."""
        less, more = sorted((left[old], right[new]))
        return (old.function, old.doing) == (new.function, new.doing) and more < 1.5 * less

    changes = []
    for is_same in (is_identical, is_in_other_folder, has_moved):
        for line, spent in list(right.items()):
            if twins := [old for old in left if is_same(old, line)]:
                twin = min(twins, key=lambda old: abs(left[old] - spent))
                changes.append(LineChange(line, left.pop(twin), right.pop(line)))
    changes += [LineChange(line, 0.0, spent) for line, spent in right.items()]
    for line, spent in left.items():
        changes.append(LineChange(line._replace(share=0.0, rank=None, rank_share=0.0), spent, 0.0))
    return sorted(changes, key=lambda change: change.a - change.b)


def _span(numbers: Iterable[int]) -> str:
    known = sorted(set(numbers) - {0})
    return "" if not known else str(known[0]) if len(known) == 1 else f"{known[0]} to {known[-1]}"


def _facts(record: JobRecord) -> dict[str, str]:
    """Those that are known."""
    facts = {
        "ranks": str(len(record.ranks) or ""),
        "hosts": hostlist.fold(sorted({row.host for row in record.ranks})),
        "CPUs a rank": _span(row.cpus for row in record.ranks),
    }
    if setup := record.setup:
        facts |= {name: getattr(setup, name.lower()) for name in _VERSIONS}
        facts |= {"GPUs used": "" if setup.gpus_used is None else str(setup.gpus_used)}
        facts |= {"loader workers": str(setup.workers), "arguments": shlex.join(setup.arguments)}
    return {name: value for name, value in facts.items() if value}


def changes(a: JobRecord, b: JobRecord) -> list[tuple[str, str | None, str | None]]:
    """Each name whose values in A and B are known to differ. None is a variable that was unset."""
    old, new = _facts(a), _facts(b)
    names = [name for name in old if name in new]
    if a.setup and b.setup:
        was = dict(text.partition("=")[::2] for text in a.setup.settings)
        now = dict(text.partition("=")[::2] for text in b.setup.settings)
        names += sorted(was | now)
        old, new = old | was, new | now
    values = ((name, old.get(name), new.get(name)) for name in names)
    return [(name, in_a, in_b) for name, in_a, in_b in values if in_a != in_b]


def _differing_words(words: Sequence[str], spans: Iterable[tuple[int, int]]) -> str:
    """Those stretches of the arguments, each with the flag that it is the value of."""
    stretches = []
    for first, end in spans:
        if first < end:
            has_flag = first > 0 and words[first - 1][:1] == "-" and words[first][:2] != "--"
            stretches.append(shlex.join(words[first - has_flag : end]))
    return " ... ".join(stretches) or "(none)"


def change_rows(a: JobRecord, b: JobRecord) -> list[tuple[str, str, str]]:
    rows = []
    for what, old, new in changes(a, b):
        if what == "arguments" and a.setup and b.setup:
            matcher = SequenceMatcher(None, a.setup.arguments, b.setup.arguments, autojunk=False)
            edits = [edit for edit in matcher.get_opcodes() if edit[0] != "equal"]
            old = _differing_words(a.setup.arguments, (edit[1:3] for edit in edits))
            new = _differing_words(b.setup.arguments, (edit[3:] for edit in edits))
        old, new = ("(not set)" if value is None else clip(value, 200) for value in (old, new))
        rows.append((what, old, new))
    return rows


def verdict(a: JobRecord, b: JobRecord) -> str:
    step_a, step_b = median_step(a), median_step(b)
    if not step_a or not step_b:
        side, record = ("B", b) if step_a else ("A", a)
        why = "no steps were seen in it" if totals.steps(record) else "an earlier rankbind wrote it"
        return f"The steps cannot be compared: {side}'s record has no step time, as {why}."
    text = f"A step takes {_in_words(step_a, step_b)}."
    mean_a, mean_b = mean_step(a), mean_step(b)
    if mean_a and mean_b and abs(mean_b / mean_a / (step_b / step_a) - 1) > 0.1:
        text += f" With pauses such as checkpoints, it takes {_in_words(mean_a, mean_b)}."
    return text


def _in_words(a: float, b: float) -> str:
    times = f"{duration(a)} in A and {duration(b)} in B"
    if abs(b / a - 1) < _SAME:
        return f"{times}, which is about the same"
    return f"{times}, {b / a:.2f} times as long"


def notable_lines(a: JobRecord, b: JobRecord) -> list[LineChange]:
    least = _SAME * max(mean_step(a) or 0.0, mean_step(b) or 0.0)
    notable = [change for change in line_changes(a, b) if abs(change.b - change.a) >= least]
    return sorted(notable, key=lambda change: -abs(change.b - change.a))[:_MAX_LINES]


def signed(seconds: float) -> str:
    return f"{'-' if seconds < 0 else '+'}{duration(abs(seconds))}"


def _part_rows(a: JobRecord, b: JobRecord) -> list[tuple[str, ...]]:
    """Seconds a step if both are known, and otherwise shares."""
    old, new = dict(wording.step_parts(a)), dict(wording.step_parts(b))
    step_a, step_b = mean_step(a), mean_step(b)
    rows: list[tuple[str, ...]] = []
    for name in old | new:
        shares = old.get(name), new.get(name)
        if step_a and step_b and shares[0] is not None and shares[1] is not None:
            was, now = shares[0] * step_a, shares[1] * step_b
            change = signed(now - was) if abs(now - was) >= 0.005 * step_a else ""
            rows.append((name, duration(was), duration(now), change))
        elif any(shares):
            rows.append((name, *("" if s is None else f"{s:.0%}" for s in shares), ""))
    return rows


def show(screen: Screen, a: JobRecord, b: JobRecord, now: float) -> None:
    for side, record in (("A", a), ("B", b)):
        screen.paragraph(f"{side}: {wording.heading(record, now)}")
        screen.paragraph(" ".join(wording.accounts(record)[:2]), indent="   ")
    screen.line()
    screen.paragraph(verdict(a, b), "bold")
    if parts := _part_rows(a, b):
        screen.line()
        screen.table(("In a mean step", "A", "B", "Change"), parts)
    if lines := notable_lines(a, b):
        screen.line()
        rows = (
            (wording.place_and_doing(line), duration(was), duration(spent), signed(spent - was))
            for line, was, spent in lines
        )
        screen.table(("Lines that differ", "A", "B", "Change"), rows)
    screen.line()
    if changed := change_rows(a, b):
        screen.table(("What changed", "A", "B"), changed[:_MAX_CHANGES])
    if len(changed) > _MAX_CHANGES:
        screen.line(f"and {len(changed) - _MAX_CHANGES} more, which --json lists")
    screen.paragraph(about_changes(a, b))
    for side, record, other in (("A", a, b), ("B", b, a)):
        shared = {(found.code, found.ranks) for found in other.findings}
        own = (f for f in wording.telling_findings(record) if (f.code, f.ranks) not in shared)
        if found := next(own, None):
            screen.finding(found._replace(details=()), f"only in {side}")


def about_changes(a: JobRecord, b: JobRecord) -> str:
    if blind := [side for side, record in (("A", a), ("B", b)) if not record.setup]:
        return f"Versions, arguments and settings are not recorded in {' and '.join(blind)}."
    return "" if changes(a, b) else "Hosts, CPUs, versions, arguments and settings are the same."


def as_json(a: JobRecord, b: JobRecord) -> dict[str, object]:
    def side(record: JobRecord) -> dict[str, object]:
        whole = record_file.as_json(record._replace(timeline=(), events=()))
        keys = ("job", "end", "steps", "spent", "time", "device_idle", "setup")
        return {key: whole[key] for key in keys}

    def line(change: LineChange) -> dict[str, object]:
        seconds = {"a": change.a, "b": change.b, "seconds": change.b - change.a}
        return record_file.line_as_json(change.line) | {k: round(v, 6) for k, v in seconds.items()}

    return {
        "step_ratio": _ratio(median_step(a), median_step(b)),
        "mean_step_ratio": _ratio(mean_step(a), mean_step(b)),
        "lines": list(map(line, line_changes(a, b))),
        "changed": {what: {"a": old, "b": new} for what, old, new in changes(a, b)},
        "a": side(a),
        "b": side(b),
    }
