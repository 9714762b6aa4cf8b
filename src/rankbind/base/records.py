"""Frozen records that type-check as `typing.NamedTuple` without importing `typing`.

Thousands of ranks import us at once, and `typing` or `dataclasses` alone would
double an interpreter's start-up time.
"""

from collections import namedtuple

__all__ = ["TYPE_CHECKING", "Record"]

TYPE_CHECKING = False

if TYPE_CHECKING:
    from typing import NamedTuple as Record
else:

    class _RecordType(type):
        def __new__(cls, name, bases, namespace):
            if not bases:
                return super().__new__(cls, name, bases, namespace)
            fields = list(namespace["__annotations__"])
            defaults = [namespace.pop(field) for field in fields if field in namespace]
            record = namedtuple(name, fields, defaults=defaults, module=namespace["__module__"])
            for key, value in namespace.items():
                setattr(record, key, value)
            return record

    class Record(metaclass=_RecordType):
        pass
