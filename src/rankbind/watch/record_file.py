"""A job's record on disk, as JSON without secrets. The records of all releases can be read."""

from __future__ import annotations

import json
import os
import stat

from ..base import codec, files
from ..base.errors import RankbindError
from ..base.hints import Any, Iterator, Sequence
from ..base.text import masked
from ..findings.catalogue import Finding
from . import record as records
from .record import Attempt, JobRecord, RankRow, totals
from .record.summaries import LineShare, Training

_SPENT = ("starting", "stepping", "stalled", "ending")
_MOST_RANKS = 1 << 24
_LATEST = 1e11  # seconds since 1970; beyond it no date can be shown
_MAX_BYTES = 256 << 20
_MANY_RANKS = 1000  # with more, the file is written without spaces
_TELLING_KEYS = {"findings", "attempts", "events"}
_HUNG_STATUS, _BY_SIGNAL = 124, (129, 130, 143)
_WHAT_TO_GIVE = "give the --report file or the --log-dir of a job that ran with --watch"
_COPY_AGAIN = "copy it again from where the job wrote it"


def render(record: JobRecord) -> str:
    """A line for each key, and for each item of a list."""
    lines, separators = [], (",", ":") if len(record.ranks) > _MANY_RANKS else None
    for key, value in as_json(record).items():
        if isinstance(value, list) and value:
            items = (json.dumps(item, separators=separators) for item in value)
            text = "[\n    " + ",\n    ".join(items) + "\n  ]"
        else:
            text = json.dumps(value)
        lines.append(f"  {json.dumps(key)}: {text}")
    return "{\n" + ",\n".join(lines) + "\n}\n"


def as_json(record: JobRecord) -> dict[str, object]:
    mean, idle = totals.mean_time(record), totals.device_idle(record)
    steps, spent = totals.steps(record), totals.of_job(record)
    allocation, setup = record.allocation, record.setup
    nested = {
        "time": mean and mean._asdict(),
        "device_idle": _share(idle),
        "steps": steps and {"count": steps.number, "seconds": steps.seconds},
        "spent": {n: round(getattr(spent, n), 2) for n in _SPENT} if record.attempts else None,
        "allocation": allocation and allocation._replace(name=masked(allocation.name))._asdict(),
        "setup": setup and setup._asdict(),  # the hook has masked it, with the rank's variables
        "omitted": record.omitted._asdict(),
        "lines": list(map(line_as_json, record.lines)),
        "attempts": list(map(_attempt, record.attempts)),
        "events": [event._replace(text=masked(event.text))._asdict() for event in record.events],
        "findings": [found.as_json() for found in record.findings],
        "ranks": list(map(_rank, record.ranks)),
        "timeline": [period._asdict() for period in record.timeline],
    }
    plain = {key: value for key, value in record._asdict().items() if key not in nested}
    return {"version": records.VERSION, **plain, **nested}


def _share(value: float | None) -> float | None:
    return None if value is None else round(value, 4)


def line_as_json(line: LineShare) -> dict[str, object]:
    return {**line._asdict(), "share": _share(line.share), "rank_share": _share(line.rank_share)}


def _attempt(attempt: Attempt) -> dict[str, object]:
    training = attempt.training
    return {
        **attempt._replace(failure=masked(attempt.failure))._asdict(),
        "training": training and {**training._asdict(), "start": training.start._asdict()},
    }


def _rank(row: RankRow) -> dict[str, object]:
    fields = row._asdict()
    del fields["counted"]
    fields["time"] = row.time and totals.rounded(row.time)._asdict()
    return {**fields, "seconds": round(row.seconds, 2), "device_idle": _share(row.device_idle)}


def is_stream(path: str) -> bool:
    """Such as /dev/stdout or a pipe, which can be written only once."""
    try:
        return path.startswith(("/dev/std", "/dev/fd/")) or not stat.S_ISREG(os.stat(path).st_mode)
    except OSError:
        return False


def write(path: str, text: str) -> None:
    """A file is replaced whole, so that nobody reads half of it. Raises OSError."""
    if is_stream(path):
        with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK), "w") as stream:
            os.set_blocking(stream.fileno(), True)
            stream.write(text)
        return
    path = os.path.realpath(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    new = f"{path}.{os.urandom(4).hex()}"
    try:
        with open(new, "x") as file:
            file.write(text)
        os.replace(new, path)
    finally:
        if os.path.exists(new):
            os.unlink(new)


def read(path: str, is_brief: bool = False) -> JobRecord:
    """Raises RankbindError, which names the cause.

    A brief record is much quicker to read. It has no timeline, and only each rank's host.
    """
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES)
    except OSError as error:
        raise RankbindError(f"cannot read {path}: {error.strerror}", _WHAT_TO_GIVE) from None
    if not data.strip():
        raise RankbindError(f"{path} is empty", _COPY_AGAIN)
    try:
        stored = json.loads(data)
    except (ValueError, RecursionError) as error:
        if not any(key in data[:100] for key in (b'"version"', b'"status"')):
            raise _foreign(path, "it is not JSON") from None
        is_cut = data.count(b"{") > data.count(b"}") and b"\n}" not in data
        why = "it is cut short" if is_cut else f"its JSON is broken ({error})"
        raise RankbindError(f"{path} is damaged: {why}", _COPY_AGAIN) from None
    stored = _migrated(path, stored)
    if is_brief and "spent" in stored:  # older records have their steps only in the timeline
        stored.pop("timeline", None)
        try:
            stored["ranks"] = [{"rank": r["rank"], "host": r["host"]} for r in stored["ranks"]]
        except (LookupError, TypeError):
            raise _damaged(path, "ranks") from None
    return _from_json(path, stored)


def _foreign(path: str, why: str) -> RankbindError:
    return RankbindError(f"{path} is not a job's record: {why}", _WHAT_TO_GIVE)


def _migrated(path: str, stored: Any) -> dict[str, Any]:
    """Check the version, and add the keys that an older release did not write."""
    if not isinstance(stored, dict):
        raise _foreign(path, "it is not a JSON object")
    version, lacking = stored.get("version"), sorted({"status", "findings"} - stored.keys())
    if type(version) is int and version > records.VERSION and stored.keys() & _TELLING_KEYS:
        raise RankbindError(
            f"{path} is from a newer rankbind: its version is {version}, and this one reads "
            f"up to {records.VERSION}",
            "upgrade rankbind",
        )
    if lacking:
        raise _foreign(path, f"it has no {' and no '.join(map(repr, lacking))}")
    if "version" not in stored:  # 0.2.0 wrote only those two keys
        return {"job": None, "started": None, "end": _end_by_status(stored), **stored}
    if version != records.VERSION:
        raise _damaged(path, "version")
    return stored


def _from_json(path: str, stored: dict[str, Any]) -> JobRecord:
    """It goes key by key, so that a message can name the wrong one."""
    fields = {}
    for key in JobRecord._fields:
        if key not in stored and key in JobRecord._field_defaults:
            continue
        try:
            value = stored[key]
            if key == "findings":
                value = [{**found, "evidence": found["message"]} for found in value]
            one = codec.from_plain(JobRecord, {"job": None, "started": None, key: value})
            is_possible = all(_checks(one))
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RankbindError):
            is_possible = False
        if not is_possible:
            raise _damaged(path, key)
        fields[key] = getattr(one, key)
    record = JobRecord(**fields)
    record = record._replace(findings=tuple(map(_bare, record.findings)))
    return record if "spent" in stored else _with_steps_from_timeline(record)


def _bare(found: Finding) -> Finding:
    """Strip a stored message of the hosts, consequence and details that `Finding` adds again."""
    before, _, after = found._replace(evidence="\0").message.partition("\0")
    text = found.evidence.removesuffix(" ".join(["", *found.details]))
    return found._replace(evidence=text.removeprefix(before).removesuffix(after))


def _with_steps_from_timeline(record: JobRecord) -> JobRecord:
    """Release 0.3.0 did not count steps, but its timeline shows when each attempt made them."""
    nodes, attempts = len({row.host for row in record.ranks}), []
    for attempt in record.attempts:
        began = records.timestamp(attempt.started)
        ended = records.timestamp(attempt.ended) + 1 if attempt.ended else _LATEST
        own = [p for p in record.timeline if began <= (p.began + p.ended) / 2 <= ended]
        training = Training(own[0].began, own[-1].ended) if own else None
        attempts.append(attempt._replace(nodes=nodes, training=training))
    return record._replace(attempts=tuple(attempts))


def _checks(record: JobRecord) -> Iterator[bool]:
    """False, or ValueError, for values of the right type that no job can have."""
    times = [record.started, record.ended, record.updated, *(e.at for e in record.events)]
    times += [found.at for found in record.findings]
    times += [time for attempt in record.attempts for time in (attempt.started, attempt.ended)]
    yield all(0 <= records.timestamp(time) < _LATEST for time in times if time is not None)
    amounts: list[float | None] = [record.node_peak_memory, *record.omitted]
    shares = [share for line in record.lines for share in (line.share, line.rank_share)]
    for row in record.ranks:
        yield 0 <= row.rank < _MOST_RANKS
        amounts += [row.seconds, row.cpus, row.cpus_used, row.peak_memory]
        shares += [row.device_idle or 0.0, *(row.time or ())]
        yield row.time is None or abs(sum(row.time) - 1) < 0.01
    for attempt in record.attempts:
        amounts += [attempt.nodes, attempt.gpus]
        yield 0 <= attempt.before < _LATEST and 0 <= attempt.after < _LATEST
        if training := attempt.training:
            amounts += [training.steps, training.step_seconds, training.resumed_from]
            amounts += training.start
            yield 0 <= training.first_step <= training.last_step < _LATEST
    for period in record.timeline:
        amounts += [period.steps, *period.idle, *(n for band in period.bands for n in band)]
        amounts += [n for late in period.late for n in late]
        yield 0 <= period.began <= period.ended < _LATEST
        yield all(len(band) in (0, 4) for band in period.bands)
    if record.setup:
        amounts += [record.setup.gpus_held, record.setup.gpus_used, record.setup.workers]
    if record.allocation:
        amounts += record.allocation[1:]
    yield all(amount is None or 0 <= amount < 1e18 for amount in amounts)
    yield all(0 <= share <= 1.0001 for share in shares)


def _end_by_status(stored: dict[str, Any]) -> str | None:
    status = stored["status"]
    if status in _BY_SIGNAL and not stored["findings"]:
        return records.CANCELLED
    if status == _HUNG_STATUS and stored["findings"]:
        return records.HUNG
    return None if status is None else records.FAILED if status else records.FINISHED


def _damaged(path: str, key: str) -> RankbindError:
    why = f"its {key!r} is not as rankbind writes it"
    return RankbindError(f"{path} is damaged: {why}", _COPY_AGAIN)


def in_folder(folder: str) -> list[str]:
    """The records in a --log-dir, or in one run's folder of it, newest first."""
    found = []
    for run in ("", *files.names(folder)):
        path = os.path.join(folder, run, records.FILE_NAME)
        try:
            found.append((os.stat(path).st_mtime, path))
        except OSError:
            continue
    return [path for _, path in sorted(found, reverse=True)]


def _has(path: str, key: str, value: str | None) -> bool:
    """By the file's first lines, since a record may be large and a --log-dir may hold thousands."""
    with open(path, "rb") as file:
        return f'"{key}": {json.dumps(value)}'.encode() in file.read(8192)


def earlier_runs(report: str | None, record: JobRecord) -> JobRecord | None:
    """What the job of `record` has left so far, in its --report file or in its --log-dir.

    Steps of one job add to the --report file that they share. In a --log-dir each step has its own
    folder, so there only what came before a requeue is continued. A result without attempts
    is a record that has nothing to keep, and may be replaced.
    """
    in_logs = in_folder(os.path.dirname(record.logs)) if record.logs and record.requeues else []
    replaced = None
    for path in filter(None, (report, *in_logs)):
        try:
            if is_stream(path) or not _has(path, "job", record.job):
                continue
            left = read(path)
        except (OSError, RankbindError):
            continue
        if _is_older_job(left, record):
            continue
        is_other_step = path == report and left.run != record.run and _has_news(left)
        if left.requeues == record.requeues and not is_other_step:
            left = records.parted(left)[0]._replace(run=left.run)
        if left.attempts:
            return left
        replaced = replaced or left
    return replaced


def _has_news(left: JobRecord) -> bool:
    """False if its last run has only begun, as that of an outer `rankbind run` around us has."""
    last = records.parted(left)[1]
    return bool(last.end or last.findings or any(attempt.training for attempt in last.attempts))


def _is_older_job(left: JobRecord, record: JobRecord) -> bool:
    """Schedulers use ids again, as when a cluster has been set up anew."""
    if left.requeues != record.requeues or not (record.allocation and record.allocation.time_limit):
        return left.requeues > record.requeues
    return records.seconds_between(left.updated, record.started) > record.allocation.lead_in + 2


def has_other_writer(path: str, record: JobRecord, known_runs: Sequence[str | None]) -> bool:
    """Whether a step of the same job that runs beside this one has written its record there."""
    try:
        if any(_has(path, "run", run) for run in known_runs) or not _has(path, "job", record.job):
            return False
        left = read(path, is_brief=True)
    except (OSError, RankbindError):
        return False
    return bool(left.run) and left.requeues == record.requeues and not _is_older_job(left, record)
