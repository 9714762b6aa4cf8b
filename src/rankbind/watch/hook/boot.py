"""Copied as `sitecustomize.py`: start the hook, then run the module that this one hides.

Where a wrapper has replaced PYTHONPATH, `rankbind.pth` runs this file instead.
"""

from __future__ import annotations

import os
import sys


def _start(folder: str) -> None:
    sys.path.insert(0, folder)
    try:
        __import__("_rankbind_hook.install").install.install(folder)
    except Exception:
        pass  # the script runs unwatched, and its parent says so
    finally:
        sys.path.remove(folder)


def _run_hidden(folder: str) -> None:
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ in ("sitecustomize", "rankbind.pth"):
    _folder = os.path.dirname(os.path.abspath(__file__))
    _start(_folder)
    if __name__ == "sitecustomize":
        _run_hidden(_folder)
