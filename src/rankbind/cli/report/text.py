"""A job's record on one screen."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from ...base.text import clip, count
from ...findings.catalogue import Finding
from ...watch.record import JobRecord, totals
from ..screen import Screen, aligned
from . import request, wording

_BAR = 30
_EIGHTHS = " ▏▎▍▌▋▊▉"
_MAX_LINES, _LEAST_SHARE = 6, 0.02
_MAX_EVENTS, _MAX_DETAILS, _MAX_MESSAGE = 6, 5, 400
_MAX_FINDINGS = 3


def show(screen: Screen, record: JobRecord, folder: str, now: float) -> None:
    """`folder` is where the record lies."""
    screen.paragraph(wording.heading(record, now), "bold")
    screen.paragraph(" ".join(wording.accounts(record)))
    show_time(screen, record)
    findings = wording.telling_findings(record)
    shown = findings[:_MAX_FINDINGS]
    for found in shown:
        _show_finding(screen, record, found, folder)
    if rest := findings[len(shown) :]:
        codes = clip(", ".join(dict.fromkeys(found.code for found in rest)))
        screen.line()
        screen.paragraph(f"and {count(len(rest), 'more finding')} ({codes}), which --json lists")
    if advice := request.advice(record):
        screen.line()
        screen.paragraph(advice)
    _show_events(screen, record, shown)


def _bar(share: float) -> str:
    if not (sys.stdout.encoding or "").lower().startswith("utf"):
        return "#" * round(share * _BAR)
    whole, eighths = divmod(round(share * _BAR * 8), 8)
    return "█" * whole + _EIGHTHS[eighths].strip()


def show_time(screen: Screen, record: JobRecord) -> None:
    parts, mean = wording.step_parts(record), totals.mean_time(record)
    has_gpus = totals.device_idle(record) is not None
    if mean:
        screen.line()
        screen.line("During the steps:" if has_gpus else "During the steps, the ranks:")
    for name, share in parts:
        bar = "not seen" if share is None else f"{_bar(share):<{_BAR}} {share:4.0%}"
        screen.line(f"{name:<21} {bar}")
    rows = [
        (f"{line.share:5.0%}", wording.place(line), wording.doing(line))
        for line in record.lines
        if line.share >= _LEAST_SHARE or wording.is_one_ranks(line)
    ]
    if rows:
        screen.line("While the GPUs idle, the ranks are at:" if has_gpus else "They are at:")
    for row in aligned(rows[:_MAX_LINES], widest=48):
        screen.line(row)
    if mean and has_gpus and mean.loader >= _LEAST_SHARE:
        screen.line(f"The GPUs wait for the loader {mean.loader:.0%} of the time.")
    screen.paragraph(wording.unseen_time(record))


def _show_finding(screen: Screen, record: JobRecord, found: Finding, folder: str) -> None:
    when = [f"at {wording.clock(record, found.at)}"] if found.at else []
    if len(record.attempts) > 1 or any(other.attempt for other in record.findings):
        when.append(f"in attempt {found.attempt}")
    details = [clip(line, _MAX_MESSAGE) for line in found.details[:_MAX_DETAILS]]
    if len(found.details) > len(details):
        details.append(f"and {count(len(found.details) - len(details), 'more line')} in --json")
    if log := _log(record, found, folder):
        details = [line for line in details if not line.startswith("Its output is in ")]
        details.append(f"Log of rank {found.ranks[0]}: {log}")
    # Reports of 0.2.0 have all their details in the message.
    evidence = clip(found.evidence, _MAX_MESSAGE) if found.at else found.evidence
    screen.finding(found._replace(evidence=evidence, details=tuple(details)), " ".join(when))


def _log(record: JobRecord, found: Finding, folder: str) -> str:
    """The first culprit's log. The logs may have been moved since, or lie on another host."""
    logs = next((a.logs for a in record.attempts if a.number == found.attempt), None)
    if not logs or not found.ranks:
        return ""
    rank = found.ranks[0]
    hosts = [row.host for row in record.ranks if row.rank == rank]
    if len(found.hosts) == 1:
        hosts = list(found.hosts)
    moved = os.path.normpath(os.path.join(folder, "..", *logs.split("/")[-2:]))
    # Below an agent such as torchrun, a host's ranks share one log.
    places = [f"{root}/{name}" for root in (moved, logs) for name in (rank, *hosts)]
    files = (f"{place}/{stream}.log" for place in places for stream in ("stderr", "stdout"))
    elsewhere = f" on {hosts[0]}" if hosts else ""
    return next(filter(os.path.exists, files), f"not found from here; see {logs}{elsewhere}")


def _show_events(screen: Screen, record: JobRecord, shown: Sequence[Finding]) -> None:
    repeats = {(found.at, found.evidence) for found in shown}
    events = [event for event in record.events if (event.at, event.text) not in repeats]
    if events:
        screen.line()
    if (hidden := len(events) - _MAX_EVENTS) > 0:
        screen.line(f"{count(hidden, 'earlier event')}, which --json lists, and then:")
    for event in events[-_MAX_EVENTS:]:
        screen.line(clip(f"{wording.clock(record, event.at)}  {event.text}", 2 * screen.width))
