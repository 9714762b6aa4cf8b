"""In a rank there is no rankbind, so `folder.py` puts a copy of `base/hints.py` here."""

from ...base.hints import TYPE_CHECKING, Any, Callable, Iterable, Iterator, Record, Sequence, T

__all__ = ["TYPE_CHECKING", "Any", "Callable", "Iterable", "Iterator", "Record", "Sequence", "T"]
