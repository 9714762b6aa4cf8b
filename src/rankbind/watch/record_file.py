"""A job's record on disk. It is replaced whole, so that nobody reads half of it."""

from __future__ import annotations

import json
import os
import stat

from ..base import files
from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING
from . import record as records
from .record import stored as record_json

if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from .record import JobRecord

_MAX_BYTES = 256 << 20
_MANY_RANKS = 1000  # with more, the file is written without spaces
_TELLING_KEYS = {"findings", "attempts", "events"}
_HUNG_STATUS, _BY_SIGNAL = 124, (129, 130, 143)
_WHAT_TO_GIVE = "give the --report file or the --log-dir of a job that ran with --watch"
_COPY_AGAIN = "copy it again from where the job wrote it"


def render(record: JobRecord) -> str:
    """A line for each key, and for each item of a list."""
    lines, separators = [], (",", ":") if len(record.ranks) > _MANY_RANKS else None
    for key, value in record_json.as_json(record).items():
        if isinstance(value, list) and value:
            items = (json.dumps(item, separators=separators) for item in value)
            text = "[\n    " + ",\n    ".join(items) + "\n  ]"
        else:
            text = json.dumps(value)
        lines.append(f"  {json.dumps(key)}: {text}")
    return "{\n" + ",\n".join(lines) + "\n}\n"


def is_stream(path: str) -> bool:
    """Such as /dev/stdout or a pipe, which can be written only once."""
    try:
        return path.startswith(("/dev/std", "/dev/fd/")) or not stat.S_ISREG(os.stat(path).st_mode)
    except OSError:
        return False


def write(path: str, text: str) -> None:
    """Raises OSError."""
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
            stored["ranks"] = [
                {"rank": row["rank"], "host": row["host"]} for row in stored["ranks"]
            ]
        except (LookupError, TypeError):
            raise _damaged(path, "ranks") from None
    try:
        return record_json.from_json(stored)
    except record_json.WrongKeyError as error:
        raise _damaged(path, error.args[0]) from None


def _foreign(path: str, why: str) -> RankbindError:
    return RankbindError(f"{path} is not a job's record: {why}", _WHAT_TO_GIVE)


def _migrated(path: str, stored: Any) -> dict[str, Any]:
    """In this version's form."""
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


def _end_by_status(stored: dict[str, Any]) -> str | None:
    status = stored["status"]
    if status in _BY_SIGNAL and not stored["findings"]:
        return records.CANCELLED
    if status == _HUNG_STATUS and stored["findings"]:
        return records.HUNG
    return None if status is None else records.FAILED if status else records.FINISHED


def _damaged(path: str, key: str) -> RankbindError:
    return RankbindError(
        f"{path} is damaged: its {key!r} is not as rankbind writes it", _COPY_AGAIN
    )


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
