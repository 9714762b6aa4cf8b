"""`rankbind report`."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Mapping, Sequence

from ..base import files
from ..base.errors import RankbindError, UsageError
from ..base.options import Options
from ..base.text import count, say
from ..watch import record_file
from ..watch.record import FILE_NAME
from . import report_svg, report_text


def main(options: Options, flags: Mapping[str, str], operands: Sequence[str]) -> int:
    if len(operands) != 1:
        raise UsageError("`report` needs one path", "give a job's --report file or its --log-dir")
    path = _newest(operands[0]) if os.path.isdir(operands[0]) else operands[0]
    record = record_file.read(path)
    if options.svg:
        if os.path.exists(options.svg) and os.path.samefile(options.svg, path):
            raise UsageError(f"--svg would overwrite the record {path}", "name another file")
        files.write_user_text(options.svg, report_svg.render(record, time.time()))
    if options.json:
        sys.stdout.write(record_file.render(record))
    elif "svg" not in flags:
        report_text.show(record, os.path.dirname(path), time.time())
    return 0


def _newest(folder: str) -> str:
    try:
        inside = [entry.path for entry in os.scandir(folder) if entry.is_dir()]
    except OSError as error:
        raise RankbindError(f"cannot read {folder}: {error.strerror}") from None
    # One level deeper lie the jobs of `--log-dir FOLDER/%j`.
    paths = record_file.in_folder(folder) or sorted(
        (path for job in inside for path in record_file.in_folder(job)),
        key=os.path.getmtime,
        reverse=True,
    )
    if not paths:
        raise RankbindError(
            f"{folder} holds no job's record ({FILE_NAME})",
            "run the job with --watch and this --log-dir; rank 0's host writes the record",
        )
    if len(paths) > 1:
        say(f"note: {folder} holds {count(len(paths), 'run')}; the newest is {paths[0]}")
    return paths[0]
