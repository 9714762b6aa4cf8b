"""`rankbind report`. Only `found.py` reads files; each view is a pure function of records."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Mapping, Sequence

from ...base import files
from ...base.errors import UsageError
from ...base.options import Options
from ...base.text import say
from ...watch import record_file
from ..screen import Screen
from . import compare, found, jobs, picture, text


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
    else:
        _many(options, operands)
    return 0


def _one(options: Options, operand: str, shows_text: bool) -> None:
    path, record, others = found.newest(operand)
    now = time.time()
    if options.svg:
        _draw(options.svg, picture.of_job(record, now), [path])
    if options.json:
        sys.stdout.write(record_file.render(record))
    if shows_text:
        screen = Screen()
        text.show(screen, record, os.path.dirname(path), now)
        jobs.show_others(screen, operand, others, now)
    elif others:
        say(f"note: this is {path}. {jobs.about_others(operand, others, now)}")


def _compare(options: Options, operands: Sequence[str], shows_text: bool) -> None:
    (path_a, a, others_a), (path_b, b, others_b) = map(found.newest, operands)
    now = time.time()
    for operand, path, others in zip(operands, (path_a, path_b), (others_a, others_b), strict=True):
        if others:
            say(f"note: this is {path}. {jobs.about_others(operand, others, now)}")
    if options.svg:
        _draw(options.svg, picture.of_two_jobs(a, b, now), [path_a, path_b])
    if options.json:
        print(json.dumps(compare.as_json(a, b), indent=2))
    elif shows_text:
        compare.show(Screen(), a, b, now)


def _many(options: Options, operands: Sequence[str]) -> None:
    entries = found.every(operands, is_brief=not options.json)
    if options.json:
        print(json.dumps(jobs.as_json(entries, time.time())))
    else:
        jobs.show(Screen(), entries, time.time())


def _draw(target: str, drawing: str, records: Sequence[str]) -> None:
    for path in records:
        if os.path.exists(target) and os.path.samefile(target, path):
            raise UsageError(f"--svg would overwrite the record {path}", "name another file")
    files.write_user_text(target, drawing)
