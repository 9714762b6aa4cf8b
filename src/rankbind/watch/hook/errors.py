"""Exceptions as bounded text without secrets. No variable of the script is ever read."""

from __future__ import annotations

import os

from . import frames, secrets
from .facts import RawError

_MAX_CHAIN = 4
_MAX_MESSAGE = 6000  # a loader worker's whole traceback arrives as a message
_MAX_MASKED = 100_000


def describe(error: BaseException | None) -> tuple[RawError, ...]:
    """The exception, then those that led to it."""
    chain: list[RawError] = []
    while error is not None and len(chain) < _MAX_CHAIN:
        stack = frames.of_traceback(error.__traceback__)
        if isinstance(error, SyntaxError) and isinstance(error.lineno, int):
            stack.insert(0, (str(error.filename), error.lineno, "<module>"))
        short = frames.as_frames(frames.shorten(stack))
        chain.append(RawError(type(error).__name__, _message(error), short))
        error = error.__cause__ or error.__context__
    return tuple(chain)


def _message(error: BaseException) -> str:
    try:
        message = str(error)
    except Exception:
        return ""
    # Masked here, where the variables are known that the script has set itself.
    return _ends(secrets.mask(_ends(message, _MAX_MASKED), os.environ), _MAX_MESSAGE)


def _ends(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n{text[-limit // 2 :]}"
