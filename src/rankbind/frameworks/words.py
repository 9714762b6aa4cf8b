"""A command's words, which remember where they were written so that flags can be inserted."""

from __future__ import annotations

from ..base.records import Record

# An offset in one of the command's arguments (by its number) or in a variable (by its name).
Position = tuple[int | str, int]


class Word(Record):
    """A word of a command. Its positions are None in a file, where we cannot insert flags."""

    text: str
    end: Position | None
    inner: str  # what a shell would read if it ran this word: no outer quotes, nothing filled in
    start: Position | None  # of `inner`
    is_quoted: bool = False
