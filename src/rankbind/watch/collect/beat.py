"""Reading the file that the hook keeps for a process (see `hook/store.py`)."""

from __future__ import annotations

import os
import stat

from ...base import codec
from ...base.errors import RankbindError
from ..hook import store
from ..hook.facts import Beat


def read_part(path: str, offset: int, size: int) -> bytes:
    """Root's `inspect` reads a folder that a user controls, so only a plain file is opened."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError:
        return b""
    try:
        is_plain = stat.S_ISREG(os.fstat(descriptor).st_mode)
        return os.pread(descriptor, size, offset) if is_plain else b""
    finally:
        os.close(descriptor)


def read(path: str) -> Beat | None:
    for _ in range(3):  # it may be rewritten as we read
        data = read_part(path, store.BEAT_AT, 1 << 14)
        if b"\n" not in data:
            data = read_part(path, store.BEAT_AT, store.OUTPUT_AT)
        try:
            beat = codec.decode(Beat, data.partition(b"\n")[0])
        except RankbindError:
            continue
        return beat if path.endswith(f"/{beat.name}.rank") else None
    return None


def dump(path: str) -> str:
    """What faulthandler has written."""
    return read_part(path, store.DUMP_AT, 1 << 20).decode("latin-1")


def last_output(path: str) -> str:
    data = read_part(path, store.OUTPUT_AT, store.TABLE_AT - store.OUTPUT_AT)
    return data.rstrip(b"\0").decode(errors="replace")
