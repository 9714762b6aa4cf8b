"""A light stand-in for `typing`: the names that annotations need, and `Record` for `NamedTuple`.

Thousands of ranks import us at once. `typing` or `dataclasses` alone would double an interpreter's
start-up time, and `namedtuple` compiles code for every class. `collections.abc` would load all of
`collections`, whereas Python has already loaded the module behind it. The hook of --watch uses a
copy of this file, so it must run on Python 3.8.
"""

from _collections_abc import (
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
    Sequence,
)

__all__ = [
    "TYPE_CHECKING", "Any", "Callable", "Collection", "Iterable", "Iterator", "Mapping",
    "MutableMapping", "NoReturn", "Record", "Sequence", "T",
]  # fmt: skip

TYPE_CHECKING = False

if TYPE_CHECKING:
    from typing import Any, NoReturn, TypeVar
    from typing import NamedTuple as Record

    T = TypeVar("T")
else:
    from _collections import _tuplegetter  # as namedtuple's fields, which need no Python call

    Any = NoReturn = T = object  # these stand only in annotations, which are not evaluated

    class _RecordType(type):
        def __new__(cls, name, bases, namespace):
            record = super().__new__(cls, name, bases, {**namespace, "__slots__": ()})
            fields = tuple(getattr(record, "__annotations__", ()))
            record._fields = record.__match_args__ = fields
            record._field_defaults = {key: namespace[key] for key in fields if key in namespace}
            for position, field in enumerate(fields):
                setattr(record, field, _tuplegetter(position, None))
            return record

    class Record(tuple, metaclass=_RecordType):
        def __new__(cls, *values, **named):
            if named or len(values) != len(cls._fields):
                rest = cls._fields[len(values) :]
                known = {**cls._field_defaults, **named}
                try:
                    values += tuple([known[field] for field in rest])
                except KeyError:
                    rest = ()
                if not rest or named.keys() - rest:
                    raise TypeError(f"{cls.__name__} has the fields {', '.join(cls._fields)}")
            return tuple.__new__(cls, values)

        @classmethod
        def _make(cls, values):
            return cls(*values)

        def _replace(self, **changes):
            values = tuple.__new__(type(self), map(changes.pop, self._fields, self))
            if changes:
                raise TypeError(f"{type(self).__name__} has no field {', '.join(changes)}")
            return values

        def _asdict(self):
            return dict(zip(self._fields, self))  # noqa: B905 (Python 3.8)

        def __getnewargs__(self):
            return tuple(self)

        def __repr__(self):
            fields = ", ".join(f"{name}={value!r}" for name, value in self._asdict().items())
            return f"{type(self).__name__}({fields})"
