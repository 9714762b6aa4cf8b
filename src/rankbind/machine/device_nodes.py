"""Whether this process may use a device, found out without opening it."""

from __future__ import annotations

import os

from ..base import files


def reachable(root: str, path: str, family: str) -> bool:
    """On this machine `access` answers, since it honours the device cgroup.

    In a copied tree, a missing file means a hidden device only if others of its family were copied.
    """
    if not root:
        return os.access(path, os.R_OK | os.W_OK)
    copied = any(name.startswith(family) for name in files.names(root + os.path.dirname(path)))
    return not copied or os.path.lexists(root + path)
