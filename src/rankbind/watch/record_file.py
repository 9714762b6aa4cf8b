"""A job's record on disk. It is replaced whole, so that nobody reads half of it."""

from __future__ import annotations

import json
import os
import stat

from ..base import codec, files
from ..base.errors import RankbindError
from ..base.records import TYPE_CHECKING
from . import record as records
from .record import JobRecord

if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from ..findings.catalogue import Finding

_MAX_BYTES = 256 << 20
_TELLING_KEYS = {"findings", "attempts", "events"}
_HUNG_STATUS, _BY_SIGNAL = 124, (129, 130, 143)
_WHAT_TO_GIVE = "give the --report file or the --log-dir of a job that ran with --watch"
_COPY_AGAIN = "copy it again from where the job wrote it"


def render(record: JobRecord) -> str:
    """A line for each key, and for each item of a list."""
    lines = []
    for key, value in records.as_json(record).items():
        text = json.dumps(value)
        if isinstance(value, list) and value:
            text = "[\n" + ",\n".join(f"    {json.dumps(item)}" for item in value) + "\n  ]"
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


def read(path: str) -> JobRecord:
    """Raises RankbindError, which names the cause."""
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
    return _decoded(path, _migrated(path, stored))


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


def _decoded(path: str, stored: dict[str, Any]) -> JobRecord:
    """Key by key, so that a message can name the one that is wrong."""
    fields = {}
    for key in JobRecord._fields:
        if key not in stored and key in JobRecord._field_defaults:
            continue
        try:
            part = {"job": None, "started": None, key: stored[key]}
            one = codec.decode(JobRecord, json.dumps(_as_fields(part), allow_nan=False))
            _check(one)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, RankbindError):
            raise _damaged(path, key) from None
        fields[key] = getattr(one, key)
    record = JobRecord(**fields)
    return record._replace(findings=tuple(map(_bare, record.findings)))


def _as_fields(part: dict[str, Any]) -> dict[str, Any]:
    if "findings" not in part:
        return part
    return {**part, "findings": [{**f, "evidence": f["message"]} for f in part["findings"]]}


def _bare(found: Finding) -> Finding:
    """A stored message has what `Finding` adds to the evidence, which must not come twice."""
    before, _, after = found._replace(evidence="\0").message.partition("\0")
    text = found.evidence.removesuffix(" ".join(["", *found.details]))
    return found._replace(evidence=text.removeprefix(before).removesuffix(after))


def _check(record: JobRecord) -> None:
    """Raises ValueError for values of the right type that no job can have."""
    from datetime import datetime

    times = [record.started, record.ended, record.updated, *(e.at for e in record.events)]
    times += [found.at for found in record.findings]
    times += [time for attempt in record.attempts for time in (attempt.started, attempt.ended)]
    for time in times:
        if time is not None:
            datetime.fromisoformat(time.replace("Z", "+00:00")).timestamp()
    rows, bands = record.ranks, [band for period in record.timeline for band in period.bands]
    amounts = [n for r in rows for n in (r.rank, r.cpus, r.cpus_used or 0, r.peak_memory or 0)]
    amounts += [seconds for band in bands for seconds in band]
    if not (
        all(0 <= amount < 1e18 for amount in amounts)
        and all(min(r.time) >= 0 and abs(sum(r.time) - 1) < 0.01 for r in rows if r.time)
        and all(len(band) in (0, 4) for band in bands)
        and all(0 <= period.began <= period.ended < 1e11 for period in record.timeline)
    ):
        raise ValueError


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


def before_requeue(paths: Sequence[str], record: JobRecord) -> JobRecord | None:
    """What the job of `record` has left so far, at one of `paths` or in an earlier run's logs."""
    beside = in_folder(os.path.dirname(record.logs)) if record.logs else []
    for path in (*paths, *beside):
        try:
            if is_stream(path):
                continue
            with open(path, "rb") as file:  # a --log-dir may hold thousands of other jobs
                if f'"job": {json.dumps(record.job)}'.encode() not in file.read(4096):
                    continue
            left = read(path)
        except (OSError, RankbindError):
            continue
        # With the same count, it is an earlier step of this run, whose place we take.
        earlier = left if left.requeues < record.requeues else records.parted(left)[0]
        if earlier.attempts:
            return earlier
    return None
