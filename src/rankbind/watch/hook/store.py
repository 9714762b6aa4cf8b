"""The one file in which a process leaves its evidence. It outlives a process that crashes.

    BEAT_AT    its heartbeat, as one line of JSON (see `facts.py`)
    OUTPUT_AT  the last message that C code has printed on stderr
    TABLE_AT   a line of JSON for each process group, and for each site that calls into one
    RINGS_AT   for each group, its last calls
    DUMP_AT    stacks, as faulthandler writes them

It is written in place through one descriptor, which faulthandler needs anyway. Opening a file now
and then would take a number that the script may count on.
"""

from __future__ import annotations

import _json
import fcntl
import os
import sys

from .hints import Any, Callable

CALL = "<QqIQi"  # its number in the group, size, site, the rank's progress so far, and its root
CALL_SIZE = 32
NO_ROOT = -1
RING_CALLS = 256
MAX_GROUPS = 128
BEAT_AT = 0
OUTPUT_AT = 3 << 16
TABLE_AT = 4 << 16
RINGS_AT = TABLE_AT + (1 << 19)
DUMP_AT = RINGS_AT + MAX_GROUPS * RING_CALLS * CALL_SIZE
WAKE_UP = "wake-up"  # a pipe in the folder, through which a rank wakes its parent
_READ_AND_WRITE, _SHARED = 3, 1  # for mmap
_LINE_BUFFERED, _UNBUFFERED = 1, 2  # for setvbuf
_HIGH_DESCRIPTOR = 700  # a script that closes all descriptors will not soon reuse this one

_encoder: Any = _json.make_encoder(
    None, repr, _json.encode_basestring_ascii, None, ":", ",", False, False, True
)


def start_time() -> str:
    """The time at which this process started. With the pid, it names a process uniquely."""
    try:
        with open("/proc/self/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()[19].decode()
    except OSError:
        return ""


def as_line(value: object) -> bytes:
    return ("".join(_encoder(value, 0)) + "\n").encode()


def open_high(path: str, flags: int) -> int:
    low = os.open(path, os.O_RDWR | flags, 0o600)
    try:
        lowest = min(_HIGH_DESCRIPTOR, os.sysconf("SC_OPEN_MAX") // 2)
        return fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, lowest)
    finally:
        os.close(low)


def identity(descriptor: int) -> object:
    """The script may have closed all descriptors, and another file may have that number now."""
    try:
        return os.fstat(descriptor)[1:3]
    except OSError:
        return None


def ring_offset(group: int, number: int = 0) -> int:
    return RINGS_AT + (group * RING_CALLS + number % RING_CALLS) * CALL_SIZE


class Store:
    def __init__(self, path: str, descriptor: int | None = None) -> None:
        """`descriptor` is the number to take, if it still holds what `discard_output` put there."""
        self._path = path
        self._table_end = TABLE_AT
        if descriptor and identity(descriptor) == os.stat(os.devnull)[1:3]:
            os.close(descriptor)
        self._open(os.O_CREAT | os.O_TRUNC)

    def _open(self, flags: int = 0) -> None:
        self.descriptor = open_high(self._path, flags)
        os.lseek(self.descriptor, DUMP_AT, os.SEEK_SET)
        self._identity = identity(self.descriptor)

    def write(self, data: bytes, offset: int) -> None:
        if identity(self.descriptor) != self._identity:
            self._open()
        os.pwrite(self.descriptor, data, offset)

    def map(self, start: int, end: int) -> Any:
        """That part of the file as memory, so that writing to it takes no system call.

        The module `mmap` would keep a descriptor of its own. torch has imported ctypes anyway.
        """
        ctypes, size = sys.modules["ctypes"], end - start
        function = ctypes.PyDLL(None).mmap
        function.restype = ctypes.c_ssize_t
        length, offset = ctypes.c_size_t(size), ctypes.c_long(start)
        address = function(None, length, _READ_AND_WRITE, _SHARED, self.descriptor, offset)
        if address == -1:
            raise OSError("the file cannot be mapped")
        return (ctypes.c_char * size).from_address(address)

    def keep_last_output(self) -> Callable[..., object]:
        """Keep the last message that C code prints on stderr. Returns a function to flush stderr.

        If NCCL's watchdog or a destructor is the first to meet a CUDA error, torch raises no
        exception in Python. C++ prints the error and aborts, and a pipe or a terminal cannot be
        read again. So the C library's stderr gets a line buffer that lies in this file. Each line
        still goes out at once, and the last one stays behind in the buffer.
        """
        ctypes, size = sys.modules["ctypes"], TABLE_AT - OUTPUT_AT
        library = ctypes.CDLL(None)
        stderr = ctypes.c_void_p.in_dll(library, "stderr")
        # Without this write, a full disk would raise SIGBUS when the buffer is first used.
        self.write(bytes(size), OUTPUT_AT)
        # A forked child must not share the buffer.
        os.register_at_fork(after_in_child=lambda: library.setvbuf(stderr, None, _UNBUFFERED, 0))
        library.setvbuf(stderr, self.map(OUTPUT_AT, TABLE_AT), _LINE_BUFFERED, size)
        return lambda *_: library.fflush(stderr)

    def write_beat(self, facts: object) -> None:
        if len(line := as_line(facts)) <= OUTPUT_AT:
            self.write(line, BEAT_AT)

    def add_row(self, row: object) -> bool:
        """False once the table is full."""
        line, offset = as_line(row), self._table_end
        if offset + len(line) > RINGS_AT:
            return False
        self._table_end += len(line)
        self.write(line, offset)
        return True

    def discard_output(self) -> None:
        """In a forked child, whose crash must not be taken for its parent's."""
        if identity(self.descriptor) == self._identity:
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, self.descriptor, inheritable=False)
            os.close(nowhere)
