"""The records that the paths on the command line lead to."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from ...base import files
from ...base.errors import RankbindError
from ...base.records import Record
from ...watch import record_file
from ...watch.record import FILE_NAME, JobRecord


class Entry(Record):
    path: str
    record: JobRecord | None
    error: RankbindError | None = None  # why there is no record


def newest(operand: str) -> tuple[str, JobRecord, list[Entry]]:
    """The newest record there with its path, and the other runs. Raises RankbindError."""
    path, *rest = _paths(operand)
    record = record_file.read(path)
    entries = _without_continued([Entry(path, record), *(_entry(p, True) for p in rest)])
    return path, record, [entry for entry in entries if entry.path != path]


def every(operands: Iterable[str], is_brief: bool) -> list[Entry]:
    """Each file once. Raises RankbindError only if no record at all can be read."""
    entries: dict[str, Entry] = {}
    for operand in operands:
        try:
            for path in _paths(operand):
                entries.setdefault(os.path.realpath(path), _entry(path, is_brief))
        except RankbindError as error:
            entries[operand] = Entry(operand, None, error)
    listed = list(entries.values())
    if listed[0].error and not any(entry.record for entry in listed):
        raise listed[0].error
    return _without_continued(listed)


def _entry(path: str, is_brief: bool) -> Entry:
    try:
        return Entry(path, record_file.read(path, is_brief))
    except RankbindError as error:
        return Entry(path, None, error)


def _without_continued(entries: Sequence[Entry]) -> list[Entry]:
    """A requeued job leaves a record in each run's folder, and the last one includes the others."""
    requeues: dict[object, int] = {}
    for record in filter(None, (entry.record for entry in entries)):
        requeues[record[:2]] = max(record.requeues, requeues.get(record[:2], 0))
    return [e for e in entries if not e.record or e.record.requeues == requeues[e.record[:2]]]


def _paths(operand: str) -> list[str]:
    """Newest first."""
    if not os.path.isdir(operand):
        return [operand]
    try:
        inside = [entry.path for entry in os.scandir(operand)]
    except OSError as error:
        raise RankbindError(f"cannot read {operand}: {error.strerror}") from None
    # The jobs of `--log-dir FOLDER/%j` lie one level deeper, and those of FOLDER/%A/%a two.
    folders = [operand, *filter(os.path.isdir, inside)]
    paths = {path for folder in folders for path in record_file.in_folder(folder)}
    if not paths:
        deeper = (os.path.join(f, name) for f in folders[1:] for name in files.names(f))
        paths = {path for folder in deeper for path in record_file.in_folder(folder)}
    paths = paths or set(filter(_is_report, inside))
    if not paths:
        raise RankbindError(
            f"{operand} holds no job's record ({FILE_NAME})",
            "run the job with --watch and this --log-dir; rank 0's host writes the record",
        )
    return sorted(paths, key=lambda path: (os.path.getmtime(path), path), reverse=True)


def _is_report(path: str) -> bool:
    """Whether a file begins as those of `--report FOLDER/%j.json` do."""
    head = files.read(path, 100) if path.endswith(".json") and os.path.isfile(path) else ""
    return '"version"' in (head or "") and '"job"' in (head or "")
