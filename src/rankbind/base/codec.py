"""Any record as one line of JSON, and back, checked against the record's annotations.

Fields go by name, so a reader skips those that it does not know. A field at its default is left
out, and a set of numbers is written as a list such as `0-3,8`. The annotations of a record that
travels may use only names that its module imports at run time.
"""

from __future__ import annotations

import _json  # the `json` package would load `re`, which costs more than all of `run`
import sys

from . import cpulist
from .errors import RankbindError
from .hints import Any, T
from .text import clip


class _Grammar:
    """What `json.JSONDecoder` would tell the scanner."""

    strict = True
    object_hook = object_pairs_hook = array_hook = None  # Python 3.15 added the last
    parse_float = parse_constant = float
    parse_int = int


_scan = _json.make_scanner(_Grammar())  # type: ignore[arg-type]
_quoted = _json.encode_basestring_ascii
_UNION: Any = type(int | None)
_REQUIRED = object()
_types: dict[tuple[str, str], Any] = {}  # by module and annotation
_field_types: dict[type, dict[str, Any]] = {}


def encode(value: Any) -> str:
    if type(value) is int:
        return str(value)
    if isinstance(value, str):
        return _quoted(value)
    if hasattr(value, "_fields"):
        defaults = value._field_defaults
        fields = [
            f'"{name}":{encode(item)}'
            for name, item in zip(value._fields, value, strict=True)
            if item != defaults.get(name, _REQUIRED)
        ]
        return "{" + ",".join(fields) + "}"
    if value is None:
        return "null"
    if isinstance(value, int | float):
        return str(value).lower()
    if isinstance(value, frozenset):
        return _quoted(cpulist.format_list(value))
    if isinstance(value, dict):
        pairs = (f"{_quoted(str(key))}:{encode(item)}" for key, item in value.items())
        return "{" + ",".join(pairs) + "}"
    return "[" + ",".join(map(encode, value)) + "]"


def decode(kind: type[T], text: str | bytes) -> T:
    """Raises RankbindError for anything but a whole value of that kind."""
    try:
        text = text.decode() if isinstance(text, bytes) else text
        value, end = _scan(text, 0)
        if text[end:].strip():
            raise ValueError("text after the value")
        return from_plain(kind, value)
    # Without the `json` package, some Pythons report bad syntax as a SystemError.
    except (ValueError, TypeError, ArithmeticError, StopIteration, RecursionError, SystemError):
        raise RankbindError(f"{clip(repr(text), 80)} is not a {kind.__name__}") from None


def from_plain(kind: type[T], value: object) -> T:
    """For what `json.loads` returns. Raises TypeError or ValueError if it is of another kind."""
    built: T = _build(kind, value)
    return built


def _build(kind: Any, value: Any) -> Any:
    if type(value) is kind:
        return value
    if type(value) is dict and hasattr(kind, "_fields"):
        return _record(kind, value)
    if type(value) is list and hasattr(kind, "_fields"):  # the hook writes its records as lists
        return _record(kind, dict(zip(kind._fields, value, strict=True)))
    if kind is float and type(value) is int:
        return float(value)
    if isinstance(kind, _UNION):  # such as `int | None` or `Device | None`
        return value if type(value) in kind.__args__ else _build(kind.__args__[0], value)
    container = getattr(kind, "__origin__", None)
    if container is frozenset and type(value) is str:
        return cpulist.parse_list(value)
    if container is tuple and type(value) is list and kind.__args__[-1] is not ...:
        return tuple(_build(*pair) for pair in zip(kind.__args__, value, strict=True))
    if container in (tuple, list) and type(value) is list:
        each = kind.__args__[0]
        return container([item if type(item) is each else _build(each, item) for item in value])
    if container is dict and type(value) is dict:
        key_kind, item_kind = kind.__args__
        return {key_kind(key): _build(item_kind, item) for key, item in value.items()}
    raise TypeError(kind)


def _record(record: Any, given: dict[str, Any]) -> Any:
    """Rank 0 builds one for each member of the job, so a field that is right costs no call."""
    types = _field_types.setdefault(record, {})
    fields = dict(record._field_defaults)
    for name, item in given.items():
        if name not in types:
            if name not in record._fields:
                continue
            types[name] = _type_of(record, name)
        fields[name] = item if type(item) is types[name] else _build(types[name], item)
    if len(fields) < len(record._fields):
        raise TypeError(record)
    return record(*map(fields.__getitem__, record._fields))


def _type_of(record: type, field: str) -> Any:
    """As `typing.get_type_hints` would give it. Most fields never travel, so only on demand."""
    hint, module = record.__annotations__[field], record.__module__
    if not isinstance(hint, str):
        return hint
    if (module, hint) not in _types:
        _types[module, hint] = eval(hint, vars(sys.modules[module]))
    return _types[module, hint]
