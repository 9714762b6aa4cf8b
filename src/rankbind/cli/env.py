"""`rankbind env`. It needs only the standard library, so it works from the single-file build."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Mapping, Sequence

from .. import flags as option_table
from ..base.cpulist import format_list
from ..base.errors import UsageError
from ..base.options import Options
from ..base.secrets import HIDDEN
from ..base.text import masked, printable
from ..frameworks import exports
from ..launchers.job import VALUES, Job
from ..process.rank import unplaced
from ..startup import identity


def _setting(options: Options, field: str) -> object:
    value = getattr(options, field)
    if field == "token":
        return HIDDEN
    if isinstance(value, str):
        return masked(value)
    if field == "show_ranks":
        return ",".join(f"{span[0]}-{span[-1]}" for span in value)
    if isinstance(value, range):
        return f"{value[0]}-{value[-1]}"
    return format_list(value) if isinstance(value, frozenset) else value


def _job(options: Options) -> Job:
    return identity.job_of(os.environ, identity.this_host(), options, os.getpid())


def _settings(options: Options) -> dict[str, dict[str, object]]:
    return {
        field: {"value": _setting(options, field), "source": source}
        for field, source in options.sources
        if field.replace("_", "-") in option_table.RUN
    }


def as_json(options: Options) -> dict[str, object]:
    return {**_job(options)._asdict(), "options": _settings(options)}


def as_text(options: Options) -> str:
    job = _job(options)
    rows = [("role", job.role, ""), ("launcher", job.launcher, "")]
    for name in VALUES:
        if (value := getattr(job, name)) is None:
            rows.append((name, "?", "left to the meeting"))
        else:
            rows.append((name, str(value), job.sources.get(name, "")))
    rows += [(name, str(s["value"]), str(s["source"])) for name, s in _settings(options).items()]
    width = max(len(value) for _, value, _ in rows)
    lines = (f"{name:<17} {value:<{width}}  {source}".rstrip() for name, value, source in rows)
    return "\n".join(map(printable, lines))


def main(options: Options, flags: Mapping[str, str], operands: Sequence[str]) -> int:
    if "json" in flags and "shell" in flags:
        raise UsageError("--json and --shell exclude each other")
    if options.shell and "json" not in flags:
        pairs = exports.identity(unplaced(_job(options))).items()
        text = "\n".join(f"export {name}={shlex.quote(value)}" for name, value in pairs if value)
    else:
        text = json.dumps(as_json(options)) if options.json else as_text(options)
    os.write(1, f"{text}\n".encode())  # at once, as other ranks share the output
    return 0
