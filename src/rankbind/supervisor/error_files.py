"""The file in which torch's `@record` leaves a rank's exception."""

from __future__ import annotations

import os

from ..base import files
from ..base.text import clip, masked

VARIABLE = "TORCHELASTIC_ERROR_FILE"


def make_private_folder(prefix: str) -> str | None:
    """Like `tempfile.mkdtemp`, whose import takes longer than starting the ranks."""
    for base in filter(None, (os.environ.get("TMPDIR"), "/tmp")):
        path = os.path.join(os.path.abspath(base), prefix + os.urandom(6).hex())
        try:
            os.mkdir(path, 0o700)
        except OSError:
            continue
        return path
    return None


def summary(path: str | None) -> str:
    """Such as `ValueError: corrupt sample`; empty if nothing was recorded."""
    if not (text := path and files.read(path)):
        return ""
    import json

    try:
        message = json.loads(text)["message"]
        message = message if isinstance(message, str) else message["message"]
        return clip(masked(message, is_ours=False).strip().partition("\n")[0], 200)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return ""  # the rank was killed while writing the file, or another program wrote it
