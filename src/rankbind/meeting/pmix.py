"""PMIx, through the launcher's own library.

Whoever connects must stay connected until the program has ended: an MPI_Init after a
disconnect hangs about one run in twelve. And the library must stay out of the program's
process, where it can clash with the MPI library's own.
"""

from __future__ import annotations

import _thread
import ctypes
import os

from ..base import procfs
from ..base.errors import RankbindError
from .channel import Channel
from .deadline import Deadline

_FIX = "set MASTER_ADDR, so that the launcher need not be asked"
_SHORTEST_WAIT = 2.0  # for a call that is made when the meeting's time is up
_FINALIZE_TIMEOUT = 10.0
_STRING, _UINT32 = 3, 14
_WILDCARD = 0xFFFFFFFE
_NO_INFO = (None, ctypes.c_size_t(0))  # an empty array of pmix_info_t, and its length
# Open MPI 4 may carry a private copy with renamed symbols.
_PREFIXES = ("", "OPAL_MCA_PMIX3X_", "OPAL_MCA_PMIX2X_")


class _Process(ctypes.Structure):
    _fields_ = (("namespace", ctypes.c_char * 256), ("rank", ctypes.c_uint32))


class _Data(ctypes.Union):
    # The union's size differs by version. We pass single items only, so more is harmless.
    _fields_ = (
        ("string", ctypes.c_char_p),
        ("uint32", ctypes.c_uint32),
        ("room", ctypes.c_char * 64),
    )


class _Value(ctypes.Structure):
    _fields_ = (("type", ctypes.c_uint16), ("data", _Data))


class _Info(ctypes.Structure):
    _fields_ = (("key", ctypes.c_char * 512), ("flags", ctypes.c_uint32), ("value", _Value))


class _Published(ctypes.Structure):
    _fields_ = (("process", _Process), ("key", ctypes.c_char * 512), ("value", _Value))


def _text(value: _Value) -> str | None:
    if value.type == _STRING and value.data.string:
        return str(value.data.string.decode("utf-8", "replace"))
    return str(value.data.uint32) if value.type == _UINT32 else None


def _library_paths() -> list[str]:
    """Prefer the library that the nearest ancestor has loaded, as it matches the PMIx server."""
    for pid in procfs.ancestors(os.getpid()):
        paths = procfs.libraries(pid, "pmix")
        for stem in ("libpmix.so", "mca_pmix_pmix"):
            if found := [path for path in paths if os.path.basename(path).startswith(stem)]:
                return [found[0], "libpmix.so.2"]
    return ["libpmix.so.2"]


def _load() -> tuple[ctypes.CDLL, str]:
    reason = "it has no PMIx_Init"
    for path in _library_paths():
        try:
            library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        except OSError as error:
            reason = str(error)
            continue
        for prefix in _PREFIXES:
            if hasattr(library, f"{prefix}PMIx_Init"):
                return library, prefix
    raise RankbindError(f"cannot load the launcher's PMIx library: {reason}", _FIX)


class Pmix(Channel):
    needs_parent = True

    def __init__(self, carries_contact: bool, deadline: Deadline) -> None:
        """Only Open MPI is known to serve publish and lookup; elsewhere we just read facts."""
        self.carries_contact = carries_contact
        self._deadline = deadline
        self._is_stuck = False
        self._library, self._prefix = _load()
        self._me = _Process()
        status = self._call("Init", ctypes.byref(self._me), *_NO_INFO)
        if status:
            raise RankbindError(f"cannot reach the launcher: PMIx_Init returned {status}", _FIX)
        self._key = b"rankbind-" + self._me.namespace

    def _call(self, function: str, *arguments: object) -> int:
        """In a thread, since the library waits for ever for a daemon that does not answer."""
        results: list[int] = []
        running = _thread.allocate_lock()

        def call() -> None:
            results.append(getattr(self._library, f"{self._prefix}PMIx_{function}")(*arguments))
            running.release()

        if not self._is_stuck:
            running.acquire()
            _thread.start_new_thread(call, ())
            self._is_stuck = not running.acquire(timeout=max(self._deadline.left, _SHORTEST_WAIT))
        if self._is_stuck:
            raise self._deadline.missed(
                f"the launcher's daemon on {os.uname().nodename} to answer PMIx_{function}",
                "look at that daemon and at the host's load, or raise --timeout",
            )
        return results[0]

    def post(self, contact: str, deadline: Deadline | None = None) -> None:
        """Published rather than put: a fence would hide which rank is late."""
        info = _Info(self._key, 0, _Value(_STRING, _Data(contact.encode())))
        status = self._call("Publish", ctypes.byref(info), ctypes.c_size_t(1))
        if status:
            raise RankbindError(f"PMIx_Publish of rank 0's address returned {status}", _FIX)

    def read(self, deadline: Deadline | None = None) -> str | None:
        wanted = _Published(key=self._key)
        self._call("Lookup", ctypes.byref(wanted), ctypes.c_size_t(1), *_NO_INFO)
        return _text(wanted.value)

    def withdraw(self) -> None:
        self._call("Unpublish", (ctypes.c_char_p * 2)(self._key), *_NO_INFO)

    def job_fact(self, key: str) -> str | None:
        owner = _Process(self._me.namespace, 0 if key == "pmix.hname" else _WILDCARD)
        found = ctypes.POINTER(_Value)()
        arguments = ctypes.byref(owner), key.encode(), *_NO_INFO, ctypes.byref(found)
        return None if self._call("Get", *arguments) or not found else _text(found.contents)

    def close(self, status: int = 0) -> None:
        self._deadline = Deadline(_FINALIZE_TIMEOUT)
        try:
            self._call("Finalize", *_NO_INFO)
        except RankbindError:
            pass  # the launcher will report that this rank did not finalize
