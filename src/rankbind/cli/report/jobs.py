"""Many jobs at once: one row each, failures first, and hosts that keep being at fault. Pure."""

from __future__ import annotations

import math
import os
import re
import shlex
from collections import Counter

from ...base.errors import RankbindError
from ...base.hints import Record, Sequence
from ...base.text import clip, count, masked
from ...findings.catalogue import Finding
from ...watch import record as records
from ...watch import record_file
from ...watch.record import JobRecord, totals
from ..screen import Screen, aligned
from . import wording

_UNREADABLE, _NO_END, _RUNNING, _STEP_FAILED = "unreadable", "no end", "running", "step failed"
_WRONG = (records.FAILED, records.HUNG, _STEP_FAILED, _NO_END, _UNREADABLE)
_ORDER = (*_WRONG, records.TIME_LIMIT, records.CANCELLED, records.REQUEUED, _RUNNING)
_AS_VERBS = {
    _UNREADABLE: "cannot be read",
    _NO_END: "recorded no end",
    _STEP_FAILED: "had a step that failed",
    _RUNNING: "still running",
    records.TIME_LIMIT: "reached the time limit",
}
_HARDWARE = ("device-fault", "host-lost")
_MAY_BE_THE_HOST = (*_HARDWARE, "rank-failed", "rank-killed", "rank-stuck", "slow-rank")
_SHOWN_OTHERS = 5
# A host is named if faults that fell on hosts at random would gather on one less often than this.
# An exception is more often the script's own, so that takes more evidence.
_BY_CHANCE, _EXCEPTIONS_BY_CHANCE = 0.2, 0.05


class Entry(Record):
    path: str
    record: JobRecord | None
    error: RankbindError | None = None  # why there is no record

    @property
    def short_path(self) -> str:
        return self.path.removesuffix(f"/{records.FILE_NAME}")

    @property
    def name(self) -> str:
        return (self.record and self.record.job) or self.short_path

    def state(self, now: float) -> str:
        if self.record is None:
            return _UNREADABLE
        if wording.failed_job_step(self.record):
            return _STEP_FAILED
        return self.record.end or (_RUNNING if wording.is_running(self.record, now) else _NO_END)


class BadHost(Record):
    host: str
    jobs: tuple[str, ...]  # in which it was at fault
    of: int  # the jobs that ran there
    codes: tuple[str, ...]


def _in_order(entries: Sequence[Entry], now: float) -> list[Entry]:
    """Failures first, then finished jobs with a finding. 26_2 comes before 26_10."""

    def key(entry: Entry) -> tuple[object, ...]:
        state = entry.state(now)
        name = re.sub(r"\d+", lambda digits: digits[0].zfill(20), entry.name)
        is_clean = not (entry.record and entry.record.findings)
        return _ORDER.index(state) if state in _ORDER else len(_ORDER), is_clean, name

    return sorted(entries, key=key)


def _counts(entries: Sequence[Entry], now: float) -> str:
    states = Counter(entry.state(now) for entry in _in_order(entries, now))
    return ", ".join(f"{n} {_AS_VERBS.get(state, state)}" for state, n in states.items())


def _problem(entry: Entry) -> str:
    if entry.record is None:
        whole_path = rf"(?<!\S){re.escape(entry.path)}(?=[ :])"
        return re.sub(whole_path, "it", entry.error.message, count=1) if entry.error else ""
    findings = wording.telling_findings(entry.record)
    found = next((f for f in findings if f.severity == "error"), next(iter(findings), None))
    return f"[{found.code}] {found.evidence}" if found else ""


def _figures(record: JobRecord | None) -> list[str]:
    if record is None:
        return [""] * 5
    spent, steps = totals.of_job(record), totals.steps(record)
    has_steps = spent.seconds and any(attempt.training for attempt in record.attempts)
    return [
        str(len(record.ranks) or ""),
        wording.duration(spent.seconds) if record.attempts else "",
        f"{spent.stepping / spent.seconds:.0%}" if has_steps else "",
        f"{steps.number:,}" if steps and steps.number else "",
        wording.duration(steps.seconds) if steps and steps.seconds else "",
    ]


def _show_table(screen: Screen, entries: Sequence[Entry], now: float) -> None:
    names = Counter(entry.name for entry in entries)
    rows = [["Job", "End", "Ranks", "Ran", "In steps", "Steps", "Step", "Finding"]]
    for entry in entries:
        name = entry.name
        if names[name] > 1:  # several steps of one job
            name = f"{name} ({os.path.basename(entry.short_path)})"
        figures = (figure or "-" for figure in _figures(entry.record))
        rows.append([name, entry.state(now), *figures, clip(_problem(entry), 160)])
    for number, line in enumerate(aligned(rows, widest=40)):
        screen.line(line, "" if number else "bold")


def show(screen: Screen, entries: Sequence[Entry], now: float) -> None:
    screen.paragraph(f"{count(len(entries), 'job')}: {_counts(entries, now)}.", "bold")
    for bad in bad_hosts(entries)[:10]:
        screen.paragraph(
            f"{bad.host} was at fault in {len(bad.jobs)} of the {bad.of} jobs that ran on it "
            f"({', '.join(bad.codes)}): {clip(', '.join(bad.jobs), 80)}. Leave it out with "
            f"--exclude={bad.host}, and tell the site.",
            "yellow",
        )
    screen.line()
    _show_table(screen, _in_order(entries, now), now)


def about_others(folder: str, others: Sequence[Entry], now: float) -> str:
    return f"{folder} holds {count(len(others), 'other run')}: {_counts(others, now)}."


def show_others(screen: Screen, folder: str, others: Sequence[Entry], now: float) -> None:
    """Below the newest run of a folder, so that an older one's failure is not hidden."""
    if not others:
        return
    screen.line()
    screen.paragraph(f"That was the newest run. {about_others(folder, others, now)}", "bold")
    if wrong := [entry for entry in _in_order(others, now) if entry.state(now) in _WRONG]:
        _show_table(screen, wrong[:_SHOWN_OTHERS], now)
    screen.line(f"For a row each: rankbind report {shlex.quote(folder.rstrip('/'))}/*")


def _may_be_the_host(found: Finding) -> bool:
    if found.code in _HARDWARE:
        return True
    return found.code in _MAY_BE_THE_HOST and len(found.hosts) == 1 and bool(found.ranks)


def bad_hosts(entries: Sequence[Entry]) -> list[BadHost]:
    """Hosts at fault in several jobs, and more often than the other hosts' record explains."""
    ran: Counter[str] = Counter()
    exposure: dict[str, float] = {}  # a job's fault falls on any one of its hosts
    faults: dict[str, list[tuple[Entry, list[Finding]]]] = {}
    for entry in entries:
        if entry.record:
            findings = list(filter(_may_be_the_host, entry.record.findings))
            blamed = {host for found in findings for host in found.hosts}
            hosts = blamed | {row.host for row in entry.record.ranks}
            ran.update(hosts)
            exposure |= {host: exposure.get(host, 0.0) + 1 / len(hosts) for host in hosts}
            for host in blamed:
                on_host = [found for found in findings if host in found.hosts]
                faults.setdefault(host, []).append((entry, on_host))
    all_exposure, all_faults = sum(exposure.values()), sum(map(len, faults.values()))
    named = []
    for host, own in faults.items():
        codes = tuple(sorted({f.code for _, findings in own for f in findings}))
        in_hardware = sum(any(f.code in _HARDWARE for f in findings) for _, findings in own)
        elsewhere = (all_faults - len(own) + 0.5) / (all_exposure - exposure[host] + 1)
        expected = min(elsewhere * exposure[host] / ran[host], 0.99)
        limit = _EXCEPTIONS_BY_CHANCE if codes == ("rank-failed",) else _BY_CHANCE
        stands_out = (
            len(own) > 1
            and len(ran) > 1
            and _chance(len(own), ran[host], expected) * len(ran) < limit
            and not _follows_rank_0(own)
        )
        if stands_out or in_hardware > 1:
            named.append(BadHost(host, tuple(entry.name for entry, _ in own), ran[host], codes))
    return sorted(named, key=lambda bad: (-len(bad.jobs), bad.host))


def _follows_rank_0(faults: Sequence[tuple[Entry, list[Finding]]]) -> bool:
    """Rank 0 runs code of its own, and the scheduler tends to put it on the same host."""
    return all(
        entry.record
        and len({row.host for row in entry.record.ranks}) > 1
        and all(f.ranks == (0,) and f.code not in _HARDWARE for f in findings)
        for entry, findings in faults
    )


def _chance(faults: int, jobs: int, rate: float) -> float:
    """The probability of at least so many faults in so many jobs, at that rate for each job."""

    def exactly(n: int) -> float:
        ways = math.lgamma(jobs + 1) - math.lgamma(n + 1) - math.lgamma(jobs - n + 1)
        return math.exp(ways + n * math.log(rate) + (jobs - n) * math.log(1 - rate))

    return sum(map(exactly, range(faults, jobs + 1)))


def as_json(entries: Sequence[Entry], now: float) -> dict[str, object]:
    ordered = _in_order(entries, now)
    return {
        "jobs": [{**record_file.as_json(e.record), "path": e.path} for e in ordered if e.record],
        "unreadable": [
            {"path": e.path, "message": masked(e.error.message)} for e in ordered if e.error
        ],
        "bad_hosts": [bad._asdict() for bad in bad_hosts(entries)],
    }
