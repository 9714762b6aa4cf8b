"""Helpers for messages, which often quote text that users or strangers control."""

from __future__ import annotations

import os

from .hints import Iterable


def printable(text: str) -> str:
    """Spell out control characters, so that a terminal shows them instead of obeying them."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def masked(text: str, is_ours: bool = True) -> str:
    """Without secrets. The filter is imported late, since most ranks never print anything."""
    from .secrets import mask

    return mask(text, os.environ, is_ours)


def clip(text: str, limit: int = 120) -> str:
    if len(text) > limit:
        text = masked(text)  # half a secret would no longer be recognised
    return text if len(text) <= limit else text[: limit - 3] + "..."


def shown(name: str, value: str) -> str:
    """`NAME=value` as evidence, quoted where it would otherwise be hard to see."""
    plain = value and value.isprintable() and " " not in value
    return f"{name}={clip(value) if plain else repr(clip(value))}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def signal_name(number: int) -> str:
    import signal

    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIGRTMIN{number - signal.SIGRTMIN:+}"


def whole_number(text: str) -> int | None:
    """Plain decimal digits only: `int` would also take `1_0`, `-1` and other scripts."""
    text = text.strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 18 else None


def whole_range(text: str) -> range:
    """`4` or `4-7`. The range is empty for any other text, such as `7-4`."""
    first, dash, last = text.partition("-")
    low = whole_number(first)
    high = whole_number(last) if dash else low
    return range(0) if low is None or high is None else range(low, high + 1)


def closest(word: str, choices: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    return next(iter(get_close_matches(word, list(choices), n=1)), None)


def say(message: str) -> None:
    say_unmasked(masked(message))


def say_unmasked(message: str) -> None:
    """One line on stderr in one write, so that ranks do not interleave.

    Call it only with rankbind's own words and numbers. A healthy start then loads no filter, which
    would add a third to its time.
    """
    try:
        os.write(2, f"rankbind: {printable(message)}\n".encode())
    except OSError:
        pass  # a closed stderr must not stop the job
