"""A command's words, which remember where they were written, and what their names say."""

from __future__ import annotations

import os

from ..base.records import TYPE_CHECKING, Record

if TYPE_CHECKING:
    from collections.abc import Sequence

    # An argument's number or a variable's name, and a position in its text.
    Spot = tuple[int | str, int]


class Word(Record):
    text: str
    spots: Sequence[Spot | None]  # after each character. None in a file, which we cannot change

    @property
    def name(self) -> str:
        return os.path.basename(self.text)

    def part(self, start: int, end: int | None = None) -> Word:
        return Word(self.text[start:end], self.spots[start:end])


def written(text: str, source: int | str | None = None) -> Word:
    if source is None:
        return Word(text, [None] * len(text))
    return Word(text, [(source, end) for end in range(1, len(text) + 1)])


def is_python(word: str) -> bool:
    return os.path.basename(word).rstrip("0123456789.t") in ("python", "pypy")


def python_target(words: Sequence[str]) -> tuple[str, str, int]:
    """What an interpreter runs: `-c`, `-m` or nothing; the code, module or file; its position."""
    position = 1
    while position < len(words) and (word := words[position]).startswith("-"):
        switches = word[1:].lstrip("bBdEiIOPqsSuvx")
        if switches.startswith(("c", "m")):
            position += not switches[1:]
            target = switches[1:] or "".join(words[position : position + 1])
            return f"-{switches[0]}", target, position
        position += 2 if switches in ("W", "X") else 1
    return "", "".join(words[position : position + 1]), position


def shell_operand(words: Sequence[str]) -> tuple[int, bool]:
    """The position of a shell's script or text, and whether it is a text, as in `bash -lc TEXT`."""
    position, is_text = 1, False
    while position < len(words) and (word := words[position]).startswith(("-", "+")):
        is_short = not word.startswith("--")
        is_text |= is_short and "c" in word
        position += 2 if is_short and word.endswith(("o", "O")) else 1  # as in `-o pipefail`
    return position, is_text
