"""What the text and the picture both say about a job's record. Pure."""

from __future__ import annotations

import os
from datetime import datetime
from itertools import pairwise

from ...base.text import clip, count
from ...findings.catalogue import Finding
from ...watch import record as records
from ...watch import time_split
from ...watch.judge.wording import name_ranks
from ...watch.record import Attempt, JobRecord, totals
from ...watch.record.summaries import LineShare, Totals

_DOING = {
    time_split.COMPUTES: "computes",
    time_split.WAITS_FOR_IO: "sleeps or waits for I/O",
    time_split.WAITS_FOR_DEVICE: "waits for the GPU",
    time_split.COMPILES: "compiles",
}
_ENDS = {
    records.TIME_LIMIT: "reached its time limit",
    records.CANCELLED: "was cancelled",
    records.REQUEUED: "was requeued",
}

_NOTABLE = 0.005  # smaller shares are left out


def duration(seconds: float) -> str:
    """Such as `2.5 ms`, `0.48 s`, `137 s`, `12 min`, `6 h 09 min` or `3 d 04 h`."""
    if 0 < seconds < 0.1:
        return f"{seconds * 1000:.2g} ms" if seconds < 0.01 else f"{seconds * 1000:.0f} ms"
    if seconds < 10:
        return f"{seconds:.2f} s" if 0 < seconds < 2 else f"{round(seconds, 1):g} s"
    minutes = round(seconds / 60)
    if seconds < 300 or minutes < 60:
        return f"{seconds:.0f} s" if seconds < 300 else f"{minutes} min"
    hours = round(seconds / 3600)
    if hours < 48:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{hours // 24} d {hours % 24:02} h"


def moment(time: str) -> datetime:
    return datetime.fromisoformat(time.replace("Z", "+00:00"))


def clock(record: JobRecord, time: str) -> str:
    """In a job of less than a day, the time of day is enough."""
    is_long = records.seconds_between(record.started, record.ended or record.updated) >= 86400
    return moment(time).strftime("%b %d %H:%M:%S" if is_long else "%H:%M:%S")


def heading(record: JobRecord, now: float) -> str:
    facts = []
    if record.ranks:
        nodes = count(len({row.host for row in record.ranks}), "node")
        facts.append(f"{count(len(record.ranks), 'rank')} on {nodes}")
    if record.started:
        start = moment(record.started).strftime("%Y-%m-%d %H:%M:%S")
        end = record.ended and clock(record, record.ended)
        facts.append(f"{start} to {end}" if end else f"since {start}")
    name = f"Job {record.job}" if record.job else "Job"
    state = _state(record, now)
    if step := failed_job_step(record):
        state += f", but an earlier step of the job {step.end} (attempt {step.number})"
    return f"{name}: {', '.join([*facts, state])}."


def failed_job_step(record: JobRecord) -> Attempt | None:
    """The last attempt of an earlier step of the job, if it failed. No restart made up for that."""
    pairs = pairwise(record.attempts)
    ended = (attempt for attempt, following in pairs if following.follows == records.JOB_STEP)
    failed = (attempt for attempt in ended if attempt.end in (records.FAILED, records.HUNG))
    return next(failed, None) if record.end not in (records.FAILED, records.HUNG) else None


def is_running(record: JobRecord, now: float) -> bool:
    """A running job writes its record every minute or so, and a large one less often."""
    if record.end or not record.updated:
        return not record.end
    return now - records.timestamp(record.updated) < 180 + len(record.ranks) * 0.03


def _state(record: JobRecord, now: float) -> str:
    numbers = [a.number for a in record.attempts] or [f.attempt for f in record.findings]
    attempt = f" in attempt {max(numbers)}" if any(numbers) else ""
    if record.end:
        status = f" with status {record.status}" if record.status else ""
        return _ENDS.get(record.end, record.end) + status + attempt
    if not record.updated:
        return f"running{attempt} when this was written"
    if is_running(record, now):
        return f"running{attempt} as of {clock(record, record.updated)}"
    return (
        f"last heard of{attempt} at {clock(record, record.updated)}. It recorded no end: it was "
        "killed outright, or is suspended, or could no longer write"
    )


def telling_findings(record: JobRecord) -> list[Finding]:
    """The newest finding for each code and ranks. Later attempts come first, then errors."""
    last = {(found.code, found.ranks): found for found in record.findings}
    newest_first = [f for f in reversed(record.findings) if last[f.code, f.ranks] is f]
    return sorted(newest_first, key=lambda found: (-found.attempt, found.severity != "error"))


def _cost(spent: Totals) -> str:
    """Such as ` (98 GPU-hours)`; empty if the nodes are not known."""
    hours = (spent.gpu_seconds or spent.node_seconds) / 3600
    number = f"{hours:,.0f}" if hours >= 10 else f"{float(f'{hours:.2g}'):g}"
    unit = "GPU-hour" if spent.gpu_seconds else "node-hour"
    return f" ({number} {unit}{'' if number == '1' else 's'})" if hours else ""


def accounts(record: JobRecord) -> list[str]:
    """Sentences on what the whole allocation went into."""
    spent, steps = totals.of_job(record), totals.steps(record)
    if not spent.seconds:
        return []
    sentences = [f"It ran for {duration(spent.seconds)}{_cost(spent)}."]
    if any(attempt.training for attempt in record.attempts):
        what = "Steps"
        if steps and steps.seconds:
            noun = "step" if steps.number == 1 else "steps"
            what = f"{steps.number:,} {noun} of {duration(steps.seconds)}"
        names = {
            "starting": spent.starting,
            "stalled before a failure": spent.stalled,
            "ending" if record.end else "since the last step": spent.ending,
        }
        shares = {name: seconds / spent.seconds for name, seconds in names.items()}
        rest = [f"{name} {share:.0%}" for name, share in shares.items() if share >= _NOTABLE]
        took = f"{what} took {spent.stepping / spent.seconds:.0%} of that"
        sentences += [f"{took}{'; ' if rest else ''}{', '.join(rest)}.", _start(record)]
    # The times of a checkpoint and of the last step are only exact to a step or two.
    if (again := totals.repeated(record)) and again >= 3 * ((steps and steps.seconds) or 1):
        sentences.append(f"Restarts repeated {duration(again)} of those steps.")
    if queued := sum(seconds for _, seconds in queue_times(record).values()):
        sentences.append(f"Between its runs it queued for {duration(queued)}.")
    if (seconds := lead_in(record)) >= max(10, 0.02 * spent.seconds):
        sentences.append(f"The allocation began {duration(seconds)} before rankbind did.")
    return list(filter(None, sentences))


def lead_in(record: JobRecord) -> float:
    """Seconds from the allocation's start to the last run, unless earlier job steps cover them."""
    has_steps = any(attempt.follows == records.JOB_STEP for attempt in record.attempts)
    return record.allocation.lead_in if record.allocation and not has_steps else 0.0


def queue_times(record: JobRecord) -> dict[int, tuple[float, float]]:
    """For each attempt that had to queue: since when, in seconds since 1970, and for how long."""
    found = {}
    for attempt, following in pairwise(record.attempts):
        # Records of 0.3.0 mark only the last requeue.
        is_last = following.number == record.first_attempt and not following.follows
        if attempt.ended and (following.follows == records.REQUEUE or is_last):
            began = records.timestamp(attempt.ended) + attempt.after
            ended = records.timestamp(following.started) - following.before
            found[following.number] = began, max(ended - began, 0.0)
    return found


def _start(record: JobRecord) -> str:
    starts = [attempt.training.start for attempt in record.attempts if attempt.training]
    _, imports, rendezvous, compiling, fetching, batches = map(sum, zip(*starts, strict=True))
    seconds = totals.of_job(record).starting
    # A loader fetches a few batches ahead, and a step may take several.
    has_skipped = batches > 10 * len(starts)
    fetched = f"{batches:,} batches without a step" if has_skipped else "the first batches"
    parts = {
        "imports": imports,
        "the rendezvous": rendezvous,
        "compiling": compiling,
        f"fetching {fetched}": fetching,
    }
    parts = {name: part for name, part in parts.items() if part >= max(0.02 * seconds, 0.5)}
    if not parts:
        return ""
    named = [f"{name} {duration(parts[name])}" for name in sorted(parts, key=lambda n: -parts[n])]
    if (rest := seconds - sum(parts.values())) >= max(0.02 * seconds, 0.5):
        named.append(f"the rest {duration(rest)}")
    return f"Starting took {duration(seconds)}: {', '.join(named)}."


def step_parts(record: JobRecord) -> list[tuple[str, float | None]]:
    """What the time in steps went into, as shares. None is for a part that could not be seen."""
    mean, idle = totals.mean_time(record), totals.device_idle(record)
    if mean is None:
        return []

    def waits(share: float) -> list[tuple[str, float]]:
        return [("wait for other ranks", share)] if len(record.ranks) > 1 or share else []

    if idle is not None:
        waiting = min(mean.other_ranks, 1 - idle)
        busy = max(1 - waiting - idle, 0.0)
        return [("GPUs compute", busy), *waits(waiting), ("idle", idle)]
    has_loader = mean.loader >= _NOTABLE or any(row.has_loader for row in record.ranks)
    return [
        ("wait for the loader", mean.loader if has_loader else None),
        *waits(mean.other_ranks),
        *([("collect garbage", mean.gc)] if mean.gc >= _NOTABLE else []),
        ("run other code", mean.own),
    ]


def place(line: LineShare) -> str:
    return f"{clip(os.path.basename(line.file), 40)}:{line.line} in {clip(line.function, 40)}"


def is_one_ranks(line: LineShare) -> bool:
    """Whether one rank spends far more time on that line than the ranks do on average."""
    return line.rank is not None and line.rank_share >= max(1.5 * line.share, line.share + 0.05)


def doing(line: LineShare) -> str:
    what = _DOING.get(line.doing, line.doing)
    what += f", in {clip(line.through, 80)}" if line.through else ""
    return f"{what}; {line.rank_share:.0%} on rank {line.rank}" if is_one_ranks(line) else what


def place_and_doing(line: LineShare) -> str:
    return f"{place(line)} ({doing(line)})"


def unseen_time(record: JobRecord) -> str:
    timed = [row for row in record.ranks if row.time]
    if not timed:
        return "No steps were seen, so the time is not split." if record.attempts else ""
    notes = []
    if untimed := [row.rank for row in record.ranks if not row.time]:
        notes.append(f"No steps were seen in {name_ranks(untimed)}.")
    # The lines show any other kind of loader.
    if not record.lines and (blind := [row.rank for row in timed if not row.has_loader]):
        where = f" in {name_ranks(blind)}" if len(blind) < len(timed) else ""
        notes.append(
            f"No torch DataLoader was seen{where}, so loading is not told from other code."
        )
    return " ".join(notes)
