"""A job's record on disk. It is replaced whole, so that nobody reads half of it."""

from __future__ import annotations

import json
import os
import stat

from ..base import codec
from ..base.errors import RankbindError
from . import record as records
from .record import JobRecord

_MAX_BYTES = 256 << 20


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
    """Raises RankbindError."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            stored = json.loads(file.read(_MAX_BYTES))
        for found in stored["findings"]:
            details = " ".join(["", *found.get("details", ())])
            found["evidence"] = found["message"].removesuffix(details).removesuffix(".")
        return codec.decode(JobRecord, json.dumps(stored))
    except OSError as error:
        raise RankbindError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, RankbindError):
        raise RankbindError(f"{path} is not a job's record") from None
