"""Copied as `sitecustomize.py`: start the hook, then run the module that this one hides.

Where a wrapper has replaced PYTHONPATH, `rankbind.pth` runs this file instead. Every Python below
the job runs it, however old, so it keeps to syntax that Python 2.7 understands.
"""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))

if __name__ in ("sitecustomize", "rankbind.pth") and sys.hexversion >= 0x030800F0:
    sys.path.insert(0, _folder)
    try:
        __import__("_rankbind_hook").start(_folder)
    except Exception:
        pass  # the script runs unwatched, and its parent says so
    finally:
        sys.path.remove(_folder)

if __name__ == "sitecustomize":
    sys.path[:] = [_entry for _entry in sys.path if _entry != _folder]
    _ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as _error:
        if getattr(_error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", _ours)
