"""`rankbind report`. Only this file reads records; each view is a pure function of them."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Iterable, Mapping, Sequence

from ...base import files
from ...base.errors import RankbindError, UsageError
from ...base.options import Options
from ...base.text import say
from ...watch import record_file
from ...watch.record import FILE_NAME, JobRecord
from ..screen import Screen
from . import compare, jobs, picture, text
from .jobs import Entry


def main(options: Options, flags: Mapping[str, str], operands: Sequence[str]) -> int:
    if options.compare and len(operands) != 2:
        raise UsageError(
            f"--compare needs two jobs, and got {len(operands)}",
            "write `rankbind report --compare A B`, each a --report file or a --log-dir",
        )
    if not operands:
        raise UsageError("`report` needs a path", "give a job's --report file or its --log-dir")
    shows_text = not options.json and "svg" not in flags
    if options.compare:
        _compare(options, operands, shows_text)
    elif len(operands) == 1:
        _one(options, operands[0], shows_text)
    elif "svg" in flags:
        raise UsageError("--svg draws one job, or two with --compare", "give one path")
    elif options.json:
        print(json.dumps(jobs.as_json(_every(operands, is_brief=False), time.time())))
    else:
        jobs.show(Screen(), _every(operands, is_brief=True), time.time())
    return 0


def _one(options: Options, operand: str, shows_text: bool) -> None:
    path, record, others = _newest(operand, notes_others=not shows_text)
    now = time.time()
    if options.svg:
        _draw(options.svg, picture.of_job(record, now), [path])
    if options.json:
        sys.stdout.write(record_file.render(record))
    elif shows_text:
        text.show(Screen(), record, os.path.dirname(path), now)
        jobs.show_others(Screen(), operand, others, now)


def _compare(options: Options, operands: Sequence[str], shows_text: bool) -> None:
    (path_a, a, _), (path_b, b, _) = (_newest(operand, notes_others=True) for operand in operands)
    if options.svg:
        _draw(options.svg, picture.of_two_jobs(a, b, time.time()), [path_a, path_b])
    if options.json:
        print(json.dumps(compare.as_json(a, b), indent=2))
    elif shows_text:
        compare.show(Screen(), a, b, time.time())


def _draw(target: str, drawing: str, records: Sequence[str]) -> None:
    for path in records:
        if os.path.exists(target) and os.path.samefile(target, path):
            raise UsageError(f"--svg would overwrite the record {path}", "name another file")
    files.write_user_text(target, drawing)


def _newest(operand: str, notes_others: bool) -> tuple[str, JobRecord, list[Entry]]:
    """The newest record there with its path, and the other runs, which a note may mention."""
    path, *rest = _paths(operand)
    record = record_file.read(path)
    entries = _without_continued([Entry(path, record), *(_entry(p, True) for p in rest)])
    others = [entry for entry in entries if entry.path != path]
    if others and notes_others:
        say(f"note: this is {path}. {jobs.about_others(operand, others, time.time())}")
    return path, record, others


def _every(operands: Iterable[str], is_brief: bool) -> list[Entry]:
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
