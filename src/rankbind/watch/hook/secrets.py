"""In a rank there is no rankbind, so `folder.py` puts a copy of `base/secrets.py` here."""

from ...base.secrets import mask, mask_variable

__all__ = ["mask", "mask_variable"]
