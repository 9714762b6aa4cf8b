"""py-spy, if it is installed: it reads a process's stack from outside, without pausing it."""

from __future__ import annotations

import os
import select
import sys
import time

from ...base import files
from ...base.hints import Record
from ...base.text import clip
from ..evidence import Frame
from ..hook import frames

_FETCH_TIMEOUT = 5.0
_WATCH = "start the job with `rankbind run --watch`"


class Dump(Record):
    stack: tuple[Frame, ...] = ()  # the main thread's
    why_not: str = ""


def _command(pid: int) -> list[str] | None:
    import shutil

    folders = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    program = shutil.which("py-spy", path=folders)
    flags = ["dump", "--json", "--nonblocking", "--full-filenames", "--pid", str(pid)]
    return [program, *flags] if program else None


def dump(pid: int, timeout: float = 10.0) -> Dump:
    import subprocess

    words = _command(pid)
    if words is None:
        return Dump(why_not=f"py-spy is not installed; `pip install py-spy`, or {_WATCH}")
    try:
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, errors="replace"
        )
    except OSError as error:
        return Dump(why_not=f"py-spy cannot run: {error.strerror}")
    except subprocess.TimeoutExpired:
        return Dump(why_not=f"py-spy did not answer within {timeout:g} s")
    if stack := _main_thread(pid, done.stdout):
        return Dump(stack)
    if done.returncode == 0:
        return Dump(why_not="py-spy sees no Python code in the main thread")
    return Dump(why_not=_explain(done.stdout + done.stderr))


class Fetch:
    """A stack that py-spy reads in the background, since a parent's loop must never block."""

    def __init__(self, pid: int) -> None:
        from subprocess import DEVNULL, PIPE, Popen

        self._pid, self._deadline = pid, time.monotonic() + _FETCH_TIMEOUT
        self._output = b""
        self._process: Popen[bytes] | None = None
        try:
            if words := _command(pid):
                self._process = Popen(words, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL)
        except OSError:
            pass

    @property
    def is_done(self) -> bool:
        process = self._process
        if process is None or process.stdout is None:
            return True
        while select.select([process.stdout], [], [], 0)[0]:
            if not (data := os.read(process.stdout.fileno(), 1 << 16)):
                break
            self._output += data
        else:
            if time.monotonic() < self._deadline:
                return False
            process.kill()
        process.stdout.close()
        self._process = None
        return True

    def stack(self) -> tuple[Frame, ...]:
        """Empty until py-spy has answered, and if it cannot."""
        return _main_thread(self._pid, os.fsdecode(self._output)) if self.is_done else ()


def _main_thread(pid: int, text: str) -> tuple[Frame, ...]:
    import json

    try:
        for thread in json.loads(text):
            stack = [Frame(f["filename"], f["line"], f["name"]) for f in thread["frames"]]
            # In another pid namespace, and without `threading`, only its stack shows which it is.
            is_main = thread["os_thread_id"] == pid or thread["thread_name"] == "MainThread"
            if is_main or frames.is_script(stack):
                return tuple(frame for frame in stack if not frames.is_hook(frame.file))
    except (ValueError, KeyError, TypeError):
        pass
    return ()


def _explain(output: str) -> str:
    said = output.lower()
    if "permission" in said or "not permitted" in said:
        scope = files.read("/proc/sys/kernel/yama/ptrace_scope")
        cause = f" (kernel.yama.ptrace_scope is {scope})" if scope not in (None, "0") else ""
        return f"py-spy may not read the ranks{cause}; {_WATCH}, or have root add `--user`"
    if "python version" in said:
        return "the program is not a Python that py-spy knows; `gdb -p PID` shows other stacks"
    first_line = output.strip().partition("\n")[0]
    return f"py-spy failed with {clip(first_line)!r}; {_WATCH}"
