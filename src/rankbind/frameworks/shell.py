"""A rough split of shell text into commands. Pure.

This is no shell parser, and what it finds is a guess. It is used to pass settings to an agent and
to warn. Whether a job must end is decided by what really starts (`startup/split_check.py`).
"""

from __future__ import annotations

import re

from ..base.hints import Iterator, Mapping
from .programs import Position, Word

_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""
_BRACKETED = r"`[^`]*`|[$=]\([^)]{0,4096}\)|\$\{[^}]{0,256}\}|\[\[.{0,256}?\]\]"
_WORD = rf"(?:{_QUOTED}|{_BRACKETED}|[^\s;&|()<>])+"
_IGNORED = rf"\\\r?\n|#[^\n]*|[\d&]?[<>]+[&|-]?[ \t]*{_WORD}"  # comments and redirections
_TOKEN = re.compile(rf"{_IGNORED}|(?P<end>&&|\|\||\(\)|[\n;&|()])|(?P<word>{_WORD})", re.S)
_HERE_DOCUMENT = re.compile(
    r"""(?<!<)<<-? *\\?(['"]?)(\w+)\1(?![\w)])[^\n]*(\n.*?)^\t*\2\r?$""", re.S | re.M
)
_BLOCKS = {"if": "fi", "case": "esac", "{": "}"}
_KEYWORDS = ("then", "else", "elif", "while", "until", "do", "!", *_BLOCKS)


def commands(text: Word) -> Iterator[tuple[list[Word], bool]]:
    """Each command's words, and whether it is in a branch or a function, and so may never run."""
    source = _HERE_DOCUMENT.sub(_without_body, text.inner) + "\n"
    words: list[Word] = []
    blocks: list[str] = []  # the word that will close each open block
    after_test = False
    for token in _TOKEN.finditer(source):
        if (word := token["word"]) and not words and word in (*_KEYWORDS, *blocks[-1:]):
            if word in _BLOCKS:
                blocks.append(_BLOCKS[word])
            elif word not in _KEYWORDS:
                blocks.pop()
        elif word:
            words.append(_unquoted(word, _moved(text.start, token.start())))
        elif (end := token["end"]) and words:
            if end != "()":
                yield words, after_test or bool(blocks)
            is_test = after_test or words[0].text.startswith(("[", "test"))
            after_test, words = end == "||" or (end == "&&" and is_test), []


def _without_body(document: re.Match[str]) -> str:
    """Spaces take its place, so that all later positions stay right."""
    return document[0][: document.start(3) - document.start()].ljust(len(document[0]))


def _moved(position: Position | None, offset: int) -> Position | None:
    return position and (position[0], position[1] + offset)


def _without_quotes(part: re.Match[str]) -> str:
    return part[0][1:] if part[0].startswith("\\") else part[0][1:-1]


def _unquoted(written: str, start: Position | None) -> Word:
    text = re.sub(_QUOTED, _without_quotes, written)
    end = _moved(start, len(written))
    if text in written:  # there are no quotes, or one pair around the whole word
        return Word(text, end, text, _moved(start, written.index(text)), text != written)
    name, _, value = text.partition("=")
    if f"{name}={written[len(name) + 2 : -1]}" == text:  # NAME="value"
        return Word(text, end, value, _moved(start, len(name) + 2), True)
    return Word(text, end, text, None, True)


def expand(word: Word, values: Mapping[str, list[Word]]) -> list[Word]:
    """Fill in the variables whose values are known. Others stay, with their dollar signs."""
    name = re.fullmatch(r"\$\{?([\w@]+)\}?", word.text)
    if not name or name[1] not in values:
        known = {name: value[0].text for name, value in values.items() if len(value) == 1}
        text = re.sub(
            r"\$\{(\w+)\}|\$(\w+)", lambda use: known.get(use[1] or use[2], use[0]), word.text
        )
        return [word._replace(text=text)]
    if name[1] == "@":
        return values["@"]
    (value,) = values[name[1]]
    if word.is_quoted:
        return [value._replace(end=word.end)]
    # A value may use other variables, as in CMD="$LAUNCHER train.py". One level of that is read.
    others = {key: each for key, each in values.items() if not any("$" in w.text for w in each)}
    parts = (part for words, _ in commands(value) for part in words)
    return [expanded for part in parts for expanded in expand(part, others)]
