"""As much of the shell's grammar as it takes to tell which words are programs. Pure.

What only a running shell could know, such as `$(date)`, stays in its word with the dollar sign.
"""

from __future__ import annotations

from ..base.records import TYPE_CHECKING, Record
from .words import Word

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence

    from .words import Spot

_BRACKETS = {"$(": ")", "${": "}", "=(": ")", "<(": ")", ">(": ")"}
_OPERATORS = ("<<<", "<<-", "&>>", "<<", ">>", "&&", "||", ";;", ">&", "<&", "&>", ">|", "|&")
_PUNCTUATION = frozenset("\n;&|()<>")
_WORD_ENDS = _PUNCTUATION | {" ", "\t", "\r"}
_QUOTING = frozenset("\\'\"`$")
_OPENING = _QUOTING | {"=", "<", ">"}
_BLOCKS = {"if": "fi", "case": "esac", "{": "}"}
_KEYWORDS = ("then", "else", "elif", "while", "until", "do", "done", "!")
_TESTS = ("[", "[[", "test")


class Simple(Record):
    """A simple command as it is written, without its redirections."""

    words: Sequence[Word]
    is_conditional: bool  # in a branch, so the shell may never get to it
    function: str  # the one whose body it is in
    here_document: Word | None


def parse(text: Word) -> Iterator[Simple]:
    blocks: list[tuple[str, str]] = []  # each open block's last word, and its function's name
    defined = ""  # a function whose body comes next
    in_pattern = in_test = after_test = False
    for words, here_document, end in _phrases(text):
        while words and not in_test:
            first = words[0].text
            if blocks and first == blocks[-1][0]:
                blocks.pop()
                in_pattern = False
            elif in_pattern:
                break
            elif first in _BLOCKS:
                blocks.append((_BLOCKS[first], defined))
                defined, in_pattern = "", first == "case"
            elif first == "function" and words[1:]:
                defined = words.pop(1).text
            elif first not in _KEYWORDS:
                break
            del words[0]
        texts = [word.text for word in words]
        if in_pattern:
            in_pattern = end != ")"
            continue
        if in_test or texts[:1] == ["[["]:
            in_test = "]]" not in texts
            texts = ["[["]
        elif end == "(" and len(words) == 1 and texts[0] != "time":
            defined = texts[0]
        elif words:
            function = next((name for _, name in reversed(blocks) if name), "")
            in_branch = after_test or any(last != "}" for last, _ in blocks)
            yield Simple(words, in_branch, function, here_document)
        if end == "||" or (end == "&&" and texts and texts[0] in _TESTS):
            after_test = True
        elif end in ("\n", ";", "&") and texts:
            after_test = False
        in_pattern = end == ";;"


def _phrases(text: Word) -> Iterator[tuple[list[Word], Word | None, str]]:
    """The words up to each control operator, their here-document, and that operator."""
    source = text.text + "\n"
    words: list[Word] = []
    here_document = None
    redirection = ""
    position = next_line = 0  # the next line of code begins after this line's here-documents
    while position < len(source):
        char = source[position]
        if char in " \t\r" or source.startswith("\\\n", position):
            position += 2 if char == "\\" else 1
        elif char == "#":
            position = source.index("\n", position)
        elif char in _PUNCTUATION and source[position : position + 2] not in _BRACKETS:
            operator = next((op for op in _OPERATORS if source.startswith(op, position)), char)
            position += len(operator)
            if "<" in operator or ">" in operator:
                redirection = operator
                continue
            yield words, here_document, operator
            words, here_document, redirection = [], None, ""
            if operator == "\n":
                position = max(position, next_line)
        else:
            start = position
            while position < len(source) and (
                position == start or source[position] not in _WORD_ENDS
            ):
                is_plain = source[position] not in _OPENING
                position = position + 1 if is_plain else _after(source, position)
            word = text.part(start, position)
            if redirection in ("<<", "<<-"):
                first = max(next_line, source.find("\n", position) + 1)
                last, next_line = _document_end(source, first, word.text.strip("\\'\""))
                here_document = text.part(first, last)
            is_descriptor = word.text.isdigit() and source.startswith(("<", ">"), position)
            if not redirection and not is_descriptor:
                words.append(word)
            redirection = ""


def _document_end(source: str, start: int, delimiter: str) -> tuple[int, int]:
    """Where the delimiter's line begins and ends. Without one, `<<` was a shift of bits."""
    position = start
    while end := source.find("\n", position) + 1:
        if source[position:end].strip("\t\r\n") == delimiter:
            return position, end
        position = end
    return start, start


def _after(source: str, position: int) -> int:
    """The position after one character, or after all that it quotes or opens."""
    char, pair = source[position], source[position : position + 2]
    if char == "\\":
        return position + 2
    if char in "'`":
        return source.find(char, position + 1) + 1 or len(source)
    if pair in _BRACKETS:
        closing, position = _BRACKETS[pair], position + 2
    elif char in '"(':
        closing, position = '"' if char == '"' else ")", position + 1
    else:
        return position + 1
    while position < len(source) and (char := source[position]) != closing:
        if closing == '"' and char not in "\\`$":
            position += 1
        elif char == "#" and source[position - 1].isspace():
            position = source.find("\n", position) + 1 or len(source)
        else:
            position = _after(source, position)
    return position + 1


def expand(word: Word, values: Mapping[str, Sequence[Word]], splits: bool = True) -> list[Word]:
    """Without its quotes, and with the known variables filled in. Only `@` has several values."""
    source = word.text
    if _QUOTING.isdisjoint(source):
        return [word]
    fields: list[list[tuple[str, Spot | None]]] = [[]]
    is_quoted = has_quotes = False
    position = 0
    while position < len(source):
        start, char = position, source[position]
        name, position = _variable(source, position) if char == "$" else ("", position + 1)
        if name in values:
            for number, value in enumerate(values[name]):
                fields += [[]] if number else []
                for pair in zip(value.text, value.spots, strict=True):
                    if splits and not is_quoted and pair[0].isspace():
                        fields.append([])
                    else:
                        fields[-1].append(pair)
            if fields[-1] and name not in "@*":
                fields[-1][-1] = fields[-1][-1][0], word.spots[position - 1]
            continue
        if char == '"':
            is_quoted, has_quotes = not is_quoted, True
            continue
        end = position
        if char == "\\" and (not is_quoted or source[position : position + 1] in '\\"`$\n'):
            position += 1
            start, end = start + 1, position - source.startswith("\n", start + 1)
        elif char == "'" and not is_quoted:
            position, has_quotes = _after(source, start), True
            start, end = start + 1, position - 1
        elif char in "$`" and not name:
            position = end = _after(source, start)
        fields[-1] += zip(source[start:end], word.spots[start:end], strict=True)
    if fields[-1] and "$@" not in source and "$*" not in source:  # flags go after its last quote
        fields[-1][-1] = fields[-1][-1][0], word.spots[-1]
    kept = [field for field in fields if field] or [[]] * (has_quotes and "$@" not in source)
    return [Word("".join(char for char, _ in field), [spot for _, spot in field]) for field in kept]


def _variable(source: str, position: int) -> tuple[str, int]:
    """The name in `$NAME` or `${NAME}`, if the dollar sign has one, and the position after it."""
    end = position + 1
    if source.startswith("{", end):
        end = _after(source, position)
        return source[position + 2 : end - 1], min(end, len(source))
    if source.startswith((*"@*0123456789",), end):
        return source[end], end + 1
    while end < len(source) and (source[end].isalnum() or source[end] == "_"):
        end += 1
    return source[position + 1 : end], end
