"""One-line messages of `key=value` fields, for the roll call and for our own variables.

JSON would cost more to import than the rest of `run` takes.
"""

from __future__ import annotations

from .errors import RankbindError
from .records import TYPE_CHECKING
from .text import clip, whole_number

if TYPE_CHECKING:
    from collections.abc import Mapping

_ESCAPES = (("%", "%25"), (" ", "%20"), ("\n", "%0A"))


def encode(values: Mapping[str, object]) -> str:
    """None is left out, and booleans become 0 and 1."""
    words = []
    for key, value in values.items():
        if value is not None:
            text = str(int(value) if isinstance(value, bool) else value)
            for plain, escaped in _ESCAPES:
                text = text.replace(plain, escaped)
            words.append(f"{key}={text}")
    return " ".join(words)


class Fields(dict[str, str]):
    """A decoded message. A field that is missing or malformed is a RankbindError."""

    def __init__(self, line: str) -> None:
        for word in filter(None, line.split(" ")):
            key, _, text = word.partition("=")
            if "%" in text:
                for plain, escaped in reversed(_ESCAPES):
                    text = text.replace(escaped, plain)
            self[key] = text

    def __missing__(self, key: str) -> str:
        raise RankbindError(f"a message lacks its field {key!r}")

    def number(self, key: str) -> int:
        value = whole_number(self[key])
        if value is None:
            raise RankbindError(f"a message's field {key!r} is {clip(self[key])!r}, not a number")
        return value

    def optional_number(self, key: str) -> int | None:
        return self.number(key) if key in self else None

    def flag(self, key: str) -> bool:
        return self.get(key) == "1"

    def words(self, key: str) -> tuple[str, ...]:
        return tuple(filter(None, self.get(key, "").split(",")))
