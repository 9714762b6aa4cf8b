"""In a rank there is no rankbind, so `folder.py` puts a copy of `base/records.py` here."""

from ...base.records import Record

__all__ = ["Record"]
